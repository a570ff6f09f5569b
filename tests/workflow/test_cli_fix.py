"""`--fix`, `--unsafe-fixes` and `--diff` through the command line: what is written, and what is left alone."""

import codecs
import json
import os
import subprocess
import sys

import pytest
from workflow_support import CALLEE, CALLER, CLEAN, COMMAND, HAZARD, WARNING, git, notebook

from inplace_lint.workflow import fixing

# Its unsafe fix adds a line, so line ends matter.
INDEXED = HAZARD.replace("out += 1", "out, _ = out.chunk(2)\nout[0] = 1  # größe")
UNSAFE = ("--fix", "--unsafe-fixes")
INDEXED_FIXED = INDEXED.replace("out[0]", "out = out.clone()\nout[0]")
LEAF = "from torch import nn\n\nlayer = nn.Linear(2, 2)\nlayer.bias.zero_()\n"


def content(project, name="main.py"):
    return (project.root / name).read_bytes()


def test_fix_writes_and_reports_what_is_left(project):
    project.write({"main.py": HAZARD, "leaf.py": LEAF})
    outcome = project.lint("--fix", "--output-format", "concise")
    assert (content(project), content(project, "leaf.py")) == (CLEAN.encode(), LEAF.encode())
    assert outcome.status == 1
    assert outcome.out.splitlines()[1:] == [
        "Found 1 error in 2 files checked; 1 fixed in 1 file; 1 fixable with --fix --unsafe-fixes."
    ]
    assert project.lint("--fix", "--unsafe-fixes").status == 0
    assert content(project, "leaf.py").decode() == "import torch\n" + LEAF.replace(
        "layer.bias", "with torch.no_grad():\n    layer.bias"
    )


def test_fix_only_and_the_status_after_a_fix(project):
    project.write({"main.py": HAZARD, "leaf.py": LEAF})
    outcome = project.lint("--fix-only")
    assert (outcome.status, outcome.out) == (0, "Left 1 finding in 2 files checked; 1 fixed in 1 file.\n")
    assert [project.lint("--fix", "--unsafe-fixes", "--exit-non-zero-on-fix").status for _ in range(2)] == [1, 0]


def test_one_edit_that_mends_two_findings_is_the_only_edit(project):
    project.write({"main.py": HAZARD.replace("out += 1", "out += 1\nout *= 2")})
    assert project.lint("--fix").out == "No findings in 1 file checked; 2 fixed in 1 file.\n"
    assert content(project).decode() == CLEAN.replace("+ 1", "+ 1\nout *= 2")


def test_an_unsafe_fix_of_a_warning_waits_while_the_program_cannot_run(project):
    source = CLEAN.replace("out + 1", "out.log()") + "out.argmax().float().backward()\n"
    project.write({"main.py": source})
    outcome = project.lint("--fix", "--unsafe-fixes")
    assert content(project) == source.encode()
    assert "unsafe fixes held back" in outcome.err
    assert "fixable" not in outcome.out
    project.lint("--fix", "--unsafe-fixes", "--select", "IPL4")
    assert content(project) != source.encode()


def test_nothing_is_written_unless_asked(project):
    project.write({"main.py": HAZARD})
    assert (
        "= fix: assign a new tensor to `out`\n5 - out += 1\n5 + out = out + 1\n" in project.lint("--unsafe-fixes").out
    )
    assert content(project) == HAZARD.encode()


def test_fixing_twice_touches_nothing(project):
    project.write({"main.py": HAZARD})
    project.lint("--fix", "--unsafe-fixes")
    before = (project.root / "main.py").stat()
    assert project.lint("--fix", "--unsafe-fixes").out == "No findings in 1 file checked.\n"
    after = (project.root / "main.py").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_the_config_can_ask_for_fixes(project):
    project.write({"main.py": LEAF})
    project.configure("fix = true\nunsafe-fixes = true")
    assert [project.lint(flag).status for flag in ("--no-fix", "--no-unsafe-fixes", "-q")] == [1, 1, 0]


def test_json_and_sarif_hold_the_edit(project):
    project.write({"main.py": HAZARD})
    fix = project.report()["findings"][0]["fix"]
    (edit,) = fix["edits"]
    assert (fix["safe"], edit["path"], edit["line"], edit["end_line"]) == (True, "main.py", 5, 5)
    assert "out += 1"[: edit["column"] - 1] + edit["text"] + "out += 1"[edit["end_column"] - 1 :] == "out = out + 1"
    result = project.lint("--output-format", "sarif").json["runs"][0]["results"][0]
    (replacement,) = result["fixes"][0]["artifactChanges"][0]["replacements"]
    assert replacement["insertedContent"]["text"] == edit["text"]
    assert replacement["deletedRegion"]["startColumn"] == edit["column"]


FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no final line end": lambda text: text.rstrip().encode(),
    "coding line": lambda text: f"# coding: cp1252\n# €\n{text}".encode("cp1252"),
    "undeclared latin-1": lambda text: text.encode("latin-1"),
    "undeclared gbk": lambda text: text.replace("größe", "第一个元素").encode("gbk"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "form feed and blanks": lambda text: f"\f\n{text}  \n\n".encode(),
    "tabs": lambda text: ("if True:\n\t" + text.replace("\n", "\n\t")).encode(),
    "old async keyword": lambda text: text.replace("(weight)", "(weight); other.cuda(async=True)").encode(),
    "wide characters": lambda text: text.replace("out", "出力𝐱").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_other_byte_is_kept(project, form):
    project.write({"main.py": FORMS[form](INDEXED)})
    assert project.lint(*UNSAFE).status == 0
    assert content(project) == FORMS[form](INDEXED_FIXED)


@pytest.mark.parametrize("wrap", [str, notebook])
def test_undecodable_bytes_before_an_edit_do_not_shift_it(project, wrap):
    def saved(text):
        return wrap(text.replace("\nout ", "\n'@'; out ")).encode().replace(b"@", b"\xe8\xae \xf0\x9f\x98\xff")

    name = "main.py" if wrap is str else "main.ipynb"
    project.write({name: saved(HAZARD)})
    assert project.lint("--fix").status == 0
    assert content(project, name) == saved(CLEAN)


def test_a_fix_never_copies_undecodable_bytes(project):
    kept = "kept = {'größe': torch.nn.Sequential(torch.nn.Tanh())(out)}"  # no clone can be spelled for this save
    source = HAZARD.replace("out += 1", f"{kept}\nkept['größe'] += 1\nout = kept['größe']")
    project.write({"main.py": source.encode("latin-1")})
    (finding,) = project.report("--fix", "--unsafe-fixes")["findings"]
    assert finding["verification"]["notes"][0].endswith("was dropped: it would copy bytes that are not valid utf-8")
    assert content(project) == source.encode("latin-1")


def with_outputs(text, *, as_string=False, **style):
    document = json.loads(notebook("md:# 结果", '%matplotlib inline\n# é 😀 "/"\n' + text, kernel={"x": 1.5}))
    cell = document["cells"][1]
    cell["outputs"] = [{"output_type": "stream", "source": "out[0] = 1", "text": ["out[0] = 1\n"]}]
    cell["source"] = "".join(cell["source"]) if as_string else cell["source"]
    return json.dumps(document, **style).replace("1.5", "1.50")


@pytest.mark.parametrize(
    "style",
    [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {"separators": (",", ":")}, {"as_string": True}],
    ids=["jupyter", "escaped", "minified", "one string"],
)
def test_a_notebook_keeps_its_outputs_metadata_and_spelling(project, style):
    project.write({"a.ipynb": with_outputs(INDEXED, **style)})
    assert project.lint(*UNSAFE).status == 0
    assert content(project, "a.ipynb").decode() == with_outputs(INDEXED_FIXED, **style)


def test_a_timed_line_and_a_one_line_cell_are_fixed(project):
    setup, backward = HAZARD.split("out += 1\n")
    parts = setup + "out, _ = out.chunk(2)\n"
    project.write(
        {"a.ipynb": notebook(setup, "%time out += 1", backward), "b.ipynb": notebook(parts, "out[0] = 1", backward)}
    )
    project.lint(*UNSAFE)
    assert content(project, "a.ipynb").decode() == notebook(setup, "%time out = out + 1", backward)
    assert content(project, "b.ipynb").decode() == notebook(parts, "out = out.clone()\nout[0] = 1", backward)


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes and links")
def test_modes_and_links_survive(project):
    project.write({"store/real.py": HAZARD})
    (project.root / "store/real.py").chmod(0o750)
    (project.root / "link.py").symlink_to("store/real.py")
    assert project.lint("--fix", "link.py", "store/real.py").status == 0
    assert (project.root / "link.py").is_symlink()
    assert content(project, "store/real.py") == CLEAN.encode()
    assert (project.root / "store/real.py").stat().st_mode & 0o777 == 0o750
    assert os.listdir(project.root / "store") == ["real.py"]


def test_a_hard_link_stays_one_file(project):
    project.write({"main.py": HAZARD})
    os.link("main.py", "other.py")
    assert project.lint("--fix").out == "No findings in 2 files checked; 2 fixed in 2 files.\n"
    assert content(project) == CLEAN.encode()
    assert os.path.samefile("main.py", "other.py")


def test_the_longest_name_is_fixed(project):
    name = "n" * 252 + ".py"
    project.write({name: HAZARD})
    assert (project.lint("--fix").status, content(project, name)) == (0, CLEAN.encode())


@pytest.mark.parametrize("linked", [False, True])
def test_a_failed_write_loses_nothing(project, monkeypatch, linked):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    project.write({"main.py": HAZARD})
    if linked:
        os.link("main.py", "../other.py")
    monkeypatch.setattr(os, "fsync", refuse)
    outcome = project.lint("--fix", "--no-cache", "--output-format", "concise")
    assert (outcome.status, content(project)) == (1, HAZARD.encode())
    assert "main.py:1: error: not fixed: cannot write: no space left on device" in outcome.out
    assert "IPL101" in outcome.out
    assert sorted(os.listdir(project.root)) == ["main.py", "pyproject.toml"]


@pytest.mark.parametrize("moment", ["apply", "write"])
def test_a_file_that_changes_meanwhile_is_left_alone(project, monkeypatch, moment):
    saved, real = HAZARD + "print('saved in an editor')\n", getattr(fixing.Fixing, moment)

    def interrupted(*arguments):
        project.write({"main.py": saved})
        return real(*arguments)

    project.write({"main.py": HAZARD, "other.py": HAZARD})
    monkeypatch.setattr(fixing.Fixing, moment, interrupted)
    outcome = project.lint("--fix")
    assert (content(project), content(project, "other.py")) == (saved.encode(), CLEAN.encode())
    assert outcome.status == 1
    assert "main.py:1: error: not fixed: it changed while it was being checked" in outcome.out
    assert "1 fixed in 1 file; 1 file could not be fixed" in outcome.out


def test_only_the_files_given_are_edited(project):
    project.write({"main.py": CALLER, "helpers.py": CALLEE})
    outcome = project.lint("--fix", "helpers.py")
    assert (outcome.status, content(project), content(project, "helpers.py")) == (1, CALLER.encode(), CALLEE.encode())
    assert "fixable" not in outcome.out
    assert project.lint("--fix", "main.py").status == 0
    assert b"torch.sigmoid(weight).clone()" in content(project)


def test_accepted_findings_are_not_fixed(project):
    silenced = HAZARD.replace("+= 1", "+= 1  # inplace-lint: ignore[IPL101]")
    project.write({"main.py": HAZARD, "silenced.py": silenced})
    assert project.lint("--write-baseline", "old.json", "--fix").status == 2
    project.lint("--write-baseline", "old.json")
    assert project.lint("--baseline", "old.json", "--fix").status == 0
    assert (content(project), content(project, "silenced.py")) == (HAZARD.encode(), silenced.encode())


def test_a_fix_that_adds_a_finding_is_dropped(project):
    # Out of place, `exp` saves the tensor that the next line writes to.
    revealing = (
        "import torch\nweight = torch.ones(4, requires_grad=True)\nfirst, _ = (weight + 1).chunk(2)\n"
        "first.exp_()\nfirst += 1\nfirst.sum().backward()\n"
    )
    project.write({"main.py": revealing.replace("first += 1", "first += 1  # noqa: IPL104"), "good.py": HAZARD})
    (finding,) = project.report(*UNSAFE, "--select", "IPL101,IPL104")["findings"]
    assert finding["fix"] is None
    assert finding["verification"]["notes"][0].endswith("was dropped: it would add IPL101")
    assert b"first.exp_()" in content(project)
    assert content(project, "good.py") == CLEAN.encode()


def test_a_write_that_two_scripts_share_gets_a_clone_in_each(project):
    project.write({"helpers.py": CALLEE, "a.py": CALLER, "b.py": CALLER})
    assert project.lint("--fix").status == 0
    assert (
        content(project, "a.py") == content(project, "b.py") == CALLER.replace("(weight)", "(weight).clone()").encode()
    )


def test_a_fix_that_leaves_its_finding_is_dropped(project):
    # No clone can be spelled for the op in the second script, so the one in the first cannot mend the write.
    callee, caller = "def shift(values):\n    values += 1\n", CALLER.replace("shift(out)", "shift(out)\nout")
    other = caller.replace("out = torch.sigmoid", "squash = torch.sigmoid\nout = squash")
    project.write({"helpers.py": callee, "a.py": caller, "b.py": other})
    (finding,) = project.report("--fix", "--unsafe-fixes")["findings"]
    assert finding["verification"]["notes"][0].endswith("was dropped: the finding would remain")
    assert (content(project, "a.py"), content(project, "b.py")) == (caller.encode(), other.encode())


def test_a_diff_is_what_fix_would_write(project):
    files = {"my main.py": FORMS["crlf"](HAZARD), "b.py": FORMS["no final line end"](HAZARD), "gate.py": WARNING}
    project.write({**files, "a.ipynb": notebook(HAZARD), "leaf.py": LEAF})
    outcome = project.lint("--diff")
    assert (outcome.status, content(project, "b.py")) == (1, files["b.py"])
    assert outcome.err == "Would fix 4 findings in 4 files; 1 finding would remain; 1 fixable with --unsafe-fixes.\n"
    git(project.root, "apply", "-p0", input=outcome.out.encode(), text=False)
    assert content(project, "my main.py") == FORMS["crlf"](CLEAN)
    assert content(project, "a.ipynb").decode() == notebook(CLEAN)
    again = project.lint("--diff")
    assert (again.status, again.out) == (0, "")
    assert "\x1b[32m+with torch.no_grad():" in project.lint("--diff", "--unsafe-fixes", "--color", "always").out
    assert project.lint("--diff", "--output-format", "json").status == 2


@pytest.mark.parametrize(("source", "fixed"), [(HAZARD, CLEAN), (CLEAN, CLEAN), ("def (", "def (")])
def test_standard_input_is_fixed_to_standard_output(project, source, fixed):
    project.write({"main.py": HAZARD})
    outcome = project.lint("--fix", "--stdin-filename", "main.py", stdin=source.encode())
    assert (outcome.out, content(project)) == (fixed, HAZARD.encode())
    assert "in 1 file checked" in outcome.err


def test_a_cached_run_shows_fixes_without_the_parser(project):
    project.write({"main.py": HAZARD})
    project.lint()
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], "--no-verify"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "5 + out = out + 1" in done.stdout
    assert not {line.split()[-1] for line in done.stderr.splitlines()} & {"libcst", "torch"}
