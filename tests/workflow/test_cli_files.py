"""Ordinary files give the same findings as clean ones, and bad ones cost one line."""

import builtins
import json
import os

import pytest
from workflow_support import HAZARD, notebook

from inplace_lint.sources.read import MAX_CODE_BYTES

HEAD = HAZARD.replace("import torch\n\n", "import torch\n{}\n")

KOI8_BODY = HAZARD.replace("\n\n", ";") + "вес = 1\n"

ORDINARY = {
    "bom": HAZARD.encode("utf-8-sig"),
    "crlf": HAZARD.replace("\n", "\r\n"),
    "cr": HAZARD.replace("\n", "\r"),
    "no final newline": HAZARD.rstrip(),
    "utf-16": HAZARD.encode("utf-16"),
    "coding line": ("# coding: koi8-r\n" + HAZARD.replace("\n\n", "\n") + "шиш = 1\n").encode("koi8-r"),
    "coding line after a comment": ("# é\r# coding: latin-1\r" + HAZARD.replace("\n\n", ";")).encode("latin-1"),
    "coding line after a long one": (f"#{'-' * 2000}\n# coding: koi8-r\n" + KOI8_BODY).encode("koi8-r"),
    "coding that is not text": HEAD.format("").replace("import torch\n", "# coding: hex\nimport torch"),
    "utf-16 with a torn end": (HAZARD + "# note").encode("utf-16")[:-1],
    "unknown coding": HEAD.format("# coding: nonesuch"),
    "undeclared gbk": HEAD.format("name = '模型訓練'  # 训练模型").encode("gbk"),
    "gbk declared as utf-8": HEAD.format("# coding: utf-8 训练模型").encode("gbk"),
    "undeclared latin-1": HEAD.format("# Müller\x85").encode("latin-1"),
    "form feed": HEAD.format("\f"),
    "line separator in a string": HEAD.format("text = 'a\u2028b\x0bc'"),
    "non-ascii names": HAZARD.replace("weight", "权重"),
    "async keyword": HEAD.format("batch = torch.ones(3).cuda(async=True)"),
    "annotated parentheses": HEAD.format("(a): int; (b.c): int = x[a:(b):c].cuda(async=True)"),
    "new syntax": HEAD.format("type Pair[T = int] = tuple[T, T]; text = t'{f'{1}'}'"),
    "long sum": HEAD.format("total = " + " + ".join(["1"] * 900)),
}

BAD = {
    "python2.py": (HAZARD + 'print "done"\n', 7),
    "torn.py": (HAZARD + "model = torch.nn.Linear(3,", None),
    "binary.py": (b"\x80\x04\0\0torch", 1),
    "huge.py": (HAZARD + "#" * MAX_CODE_BYTES, 1),
    "brackets.py": (HAZARD + "x = " + "(" * 20_000 + ")" * 20_000, None),
    "sum.py": (HAZARD + "x = " + "+".join(["1"] * 30_000), None),
    "torn.ipynb": (notebook(HAZARD)[:200], None),
    "empty.ipynb": ("", 1),
    "list.ipynb": ("[]", 1),
    "cell.ipynb": ('{"cells": [{"cell_type": "code", "source": 3}]}', 1),
    "deep.ipynb": ("[" * 100_000, 1),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_file(project, name):
    path = f"my données/{name}.py"
    project.write({path: ORDINARY[name]})
    assert project.found() == [f"{path}:5 IPL101"]
    assert "5 | out += 1\n  | ^^^^^^^^" in project.lint().out


@pytest.mark.parametrize(("word", "encoding"), [("größe", "latin-1"), ("训练模型", "gbk"), ("привет", "cp1251")])
def test_an_undeclared_encoding_is_not_guessed(project, word, encoding):
    project.write({"main.py": HAZARD.replace("+= 1", f"+= 1  # {word}").encode(encoding)})
    (line,) = [line for line in project.lint().out.splitlines() if line.startswith("5 | ")]
    assert "\ufffd" in line


SAVED = {
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "ansi": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r").rstrip().encode(),
}


@pytest.mark.parametrize("editor", SAVED)
def test_every_kind_of_file_reads_the_same_however_it_was_saved(project, editor):
    script = HAZARD.replace("+= 1", "+= len('größe')")
    files = {
        "pyproject.toml": '# größe\n[tool.inplace-lint]\nexclude = ["old"]\n',
        "nb.ipynb": json.dumps(json.loads(notebook(script)), indent=1, ensure_ascii=False),
        **dict.fromkeys(["größe.py", "old/a.py"], script),
    }
    project.write(files)
    project.lint("--write-baseline", "accepted.json")
    files |= {"accepted.json": (project.root / "accepted.json").read_text("utf-8"), "new.py": script}
    project.write({name: SAVED[editor](text) for name, text in files.items()})
    assert project.flagged() == ["größe.py", "nb.ipynb", "new.py"]
    assert project.flagged("--baseline", "accepted.json") == ["new.py"]


def test_a_baseline_tells_names_apart_that_are_not_ascii(project):
    project.write({"main.py": HAZARD.replace("out", "输出")})
    project.lint("--write-baseline", "accepted.json")
    project.write({"main.py": HAZARD.replace("out", "损失")})
    assert project.flagged("--baseline", "accepted.json") == ["main.py"]


def test_a_configured_path_that_cannot_be_decoded_is_an_error(project):
    project.write({"pyproject.toml": '[tool.inplace-lint]\nexclude = ["données"]\n'.encode("cp1252")})
    outcome = project.lint()
    assert outcome.status == 2
    assert "pyproject.toml: `exclude` holds bytes that are not UTF-8" in outcome.err


def test_columns_are_exact_after_an_annotated_target_in_parentheses(project):
    project.write({"main.py": HAZARD.replace("out += 1", "(out): torch.Tensor = out.add_(1)")})
    project.lint("--fix")
    assert "(out): torch.Tensor = out.add(1)\n" in (project.root / "main.py").read_text()


def test_carets_line_up_under_tabs_and_wide_characters(project):
    project.write({"main.py": HAZARD.replace("out += 1", "if True:\n\t名 = '字'; out += 1")})
    assert f"6 |     名 = '字'; out += 1\n  | {' ' * 15}^^^^^^^^" in project.lint().out


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize("output_format", ["full", "concise", "json", "sarif", "github", "gitlab", "junit"])
def test_a_console_without_unicode(project, encoding, output_format):
    project.write({"模型.py": HAZARD.replace("out", "输出")})
    outcome = project.lint("--output-format", output_format, encoding=encoding)
    assert outcome.status == 1
    assert "IPL101" in outcome.out
    if output_format == "json":
        assert outcome.json["findings"][0]["path"] == "模型.py"
    if output_format == "github":
        assert ",file=模型.py," in outcome.out
    else:
        assert outcome.out.isascii()


@pytest.mark.parametrize("name", BAD)
def test_bad_file(project, name):
    content, line = BAD[name]
    project.write({name: content, "main.py": HAZARD})
    outcome = project.lint("--output-format", "concise", "--quiet")
    finding, error = outcome.out.splitlines()
    assert (outcome.status, outcome.err) == (1, "")
    assert finding.startswith("main.py:5:1: error[IPL101]")
    assert error.startswith(f"{name}:{line}: error: " if line else f"{name}:")


def test_unreadable_file_and_pipe(project, monkeypatch):
    real_open = builtins.open

    def guarded(path, *arguments, **options):  # a mode would not stop root
        if str(path).endswith("secret.py"):
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    project.write({"secret.py": HAZARD, "main.py": HAZARD})
    os.mkfifo("pipe.py")
    monkeypatch.setattr(builtins, "open", guarded)
    report = project.report()
    assert len(report["findings"]) == 1
    assert [(error["path"], error["message"]) for error in report["errors"]] == [
        ("pipe.py", "cannot read: not a regular file"),
        ("secret.py", "cannot read: permission denied"),
    ]


SETUP = "import torch\nweight = torch.ones(3, requires_grad=True)\nout = torch.sigmoid(weight)"
BACKWARD = "out.sum().backward()"


def test_a_notebook_is_one_program_located_by_cell(project):
    project.write({"nb.ipynb": notebook("md:# Title", SETUP, "", "# shift\nout += 1", BACKWARD)})
    (finding,) = project.report()["findings"]
    assert (finding["cell"], finding["line"], finding["column"]) == (4, 2, 1)
    assert {(each["role"], each["cell"], each["line"]) for each in finding["related"]} >= {("saved", 2, 3)}
    assert "--> nb.ipynb:cell 4:2:1\n2 | out += 1\n" in project.lint().out


@pytest.mark.parametrize(
    "cell",
    [
        "%matplotlib inline\n!pip install torch \\\n  numpy 'it\ntorch.add?\n??torch.add",
        "files = !ls -l\nfolder, n = %pwd",
        "pip install torch",
        "cd /content/drive",
        "for i in range(3):\n    !echo {i}\n    %time for j in (): pass",
        "%%bash\nout += (\n",
        "# notes\n%%writefile x.py\nout *= 2",
        "rest = (7\n% 2\n!= 0)\ntext = '''\n%s'''",
        "  indented = 1\n  also = 2",
        "await task()",
    ],
)
def test_ipython_syntax_is_tolerated(project, cell):
    project.write({"nb.ipynb": notebook(cell, SETUP, "out += 1", BACKWARD)})
    assert project.found() == ["nb.ipynb:1 IPL101"]


@pytest.mark.parametrize(("cell", "line", "column"), [("%%time\nout += 1", 2, 1), ("%time out += 1", 1, 7)])
def test_timed_code_is_checked_in_place(project, cell, line, column):
    project.write({"nb.ipynb": notebook(SETUP, cell, BACKWARD)})
    (finding,) = project.report()["findings"]
    assert (finding["cell"], finding["line"], finding["column"]) == (2, line, column)
    assert f"{line} | {cell.splitlines()[-1]}\n" in project.lint().out


def test_other_notebook_forms(project):
    old = {"nbformat": 3, "worksheets": [{"cells": [{"cell_type": "code", "input": HAZARD}]}]}
    project.write(
        {
            "old.ipynb": json.dumps(old),
            "r.ipynb": notebook("x <- c(1, 2) %>% f(", kernelspec={"language": "R"}),
            "windows.ipynb": notebook(HAZARD.replace("\n", "\r\n"), loss=float("nan")).encode("utf-8-sig"),
        }
    )
    assert project.found() == ["old.ipynb:5 IPL101", "windows.ipynb:5 IPL101"]
    assert project.found("--stdin-filename", "a.ipynb", stdin=notebook(HAZARD).encode()) == ["a.ipynb:5 IPL101"]
