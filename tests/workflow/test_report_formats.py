import json
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from pydantic import ValidationError
from pydantic_sarif.model import StaticAnalysisResultsFormatSarifVersion210JsonSchema as Sarif
from workflow_support import CLEAN, HAZARD, WARNING, notebook

from inplace_lint.findings import Edit, Finding, Fix, Location, Related, Verdict
from inplace_lint.report import OutputFormat, Report, render

HOSTILE_PATH = "a b,c:%25<&>#\x1b[2J\n::error::é.py"
HOSTILE_SOURCE = HAZARD.replace("out += 1", "out += len('\x1b[2J\u202e]]>{0}')")


@pytest.fixture
def story(project):
    """A finding with every part, made by hand so that its text does not change with a rule's wording."""
    project.write({"net.py": "\n" * 8 + "def shift(out):\n    out += 1\n", "main.py": HAZARD})
    net, main = str(project.root / "net.py"), str(project.root / "main.py")
    write = Location(net, 10, 5, 10, 13)
    return Finding(
        "IPL101",
        "saved-tensor-overwritten",
        "error",
        "this changes `out`",
        write,
        "but changed here",
        (
            Related("backward", "and needed here", Location(main, 6, 1, 6, 21)),
            Related("saved", "`out` is saved here", Location(main, 4, 7, 4, 28)),
        ),
        "make a new tensor",
        Verdict("confirmed", "RuntimeError: modified", "2.13.0", "cpu", ("with a stand-in",)),
        Fix("add out of place", True, (Edit(replace(write, column=9, end_column=11), "= out +"),)),
    )


def test_full_tells_the_story_across_files(story):
    assert render(Report([story]), "full") == (
        "error[IPL101] saved-tensor-overwritten: this changes `out`\n"
        "  --> net.py:10:5\n"
        "10 |     out += 1\n"
        "   |     ^^^^^^^^ but changed here\n"
        "  ::: main.py:6:1\n"
        " 4 | out = torch.sigmoid(weight)\n"
        "   |       --------------------- `out` is saved here\n"
        " 6 | out.sum().backward()\n"
        "   | -------------------- and needed here\n"
        "   = confirmed by torch 2.13.0 on cpu: RuntimeError: modified\n"
        "   = note: with a stand-in\n"
        "   = help: make a new tensor\n"
        "   = fix: add out of place\n"
        "10 -     out += 1\n"
        "10 +     out = out + 1\n\n"
    )


def test_a_fix_that_wraps_a_statement(story):
    at = story.location
    opening, closing = replace(at, end_column=5), replace(at, column=13)
    fix = Fix("wrap", False, (Edit(closing, "  # init"), Edit(opening, "with torch.no_grad():\n        ")))
    assert render(Report([replace(story, fix=fix)]), "full").endswith(
        "= unsafe fix: wrap\n10 -     out += 1\n10 +     with torch.no_grad():\n11 +         out += 1  # init\n\n"
    )


@pytest.mark.parametrize("output_format", OutputFormat)
def test_a_finding_whose_source_is_gone(project, story, output_format):
    (project.root / "net.py").unlink()
    assert "this changes `out`" in render(Report([story]), output_format)


def test_a_very_long_line_is_cut_around_the_label(project):
    project.write({"main.py": HAZARD.replace("out += 1", f"text = '{'x' * 5000}'; out += 1")})
    lines = project.lint().out.splitlines()
    index = next(i for i, line in enumerate(lines) if line.startswith("5 | ..."))
    assert len(lines[index]) < 100
    assert lines[index].index("out += 1") == lines[index + 1].index("^^^^^^^^")


def test_json_holds_the_verdict_and_the_fix(story):
    (finding,) = json.loads(render(Report([story]), "json"))["findings"]
    assert (finding["verdict"], finding["help"]) == ("confirmed", "make a new tensor")
    assert finding["verification"].items() >= {"torch_version": "2.13.0", "device": "cpu"}.items()
    where = {"path": "net.py", "cell": None, "line": 10, "column": 9, "end_line": 10, "end_column": 11}
    assert finding["fix"] == {"title": "add out of place", "safe": True, "edits": [{**where, "text": "= out +"}]}


def test_sarif_holds_the_fix_and_escapes_its_markup(story):
    text = render(Report([replace(story, message="`layers[0](x)` in {0}")]), "sarif")
    (result,) = Sarif.model_validate_json(text).runs[0].results
    (replacement,) = result.fixes[0].artifactChanges[0].replacements
    assert (replacement.deletedRegion.startColumn, replacement.insertedContent.text) == (9, "= out +")
    assert json.loads(text)["runs"][0]["results"][0]["message"]["text"].startswith(r"`layers\[0\](x)` in {{0}}")
    with pytest.raises(ValidationError):
        Sarif.model_validate_json(text.replace("deletedRegion", "removedRegion"))


@pytest.fixture
def hostile(project):
    project.write({HOSTILE_PATH: HOSTILE_SOURCE, "gate.py": WARNING, "nb.ipynb": notebook("", HAZARD), "z.py": b"\0"})
    return project


def test_sarif(hostile):
    outcome = hostile.lint("--output-format", "sarif")
    Sarif.model_validate_json(outcome.out)
    (run,) = outcome.json["runs"]
    first, second, third = run["results"]
    assert [run["tool"]["driver"]["rules"][each["ruleIndex"]]["id"] for each in (first, second)] == ["IPL101", "IPL106"]
    steps = [step["location"]["physicalLocation"] for step in first["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert [step["region"]["startLine"] for step in steps][-3:] == [4, 5, 6]
    uri = steps[0]["artifactLocation"]["uri"]
    assert unquote(uri) == HOSTILE_PATH
    assert not set(uri) & set(" :#<\n")
    assert third["message"]["text"].startswith("cell 2, line 5: ")
    assert len(run["invocations"][0]["toolExecutionNotifications"]) == 1


def test_github(hostile):
    lines = hostile.lint("--output-format", "github").out.splitlines()
    assert [line.split()[0] for line in lines] == ["::error", "::warning", "::error", "::error"]
    properties = dict(each.split("=") for each in lines[0].split("::")[1].removeprefix("error ").split(","))
    assert unquote(properties["file"]) == HOSTILE_PATH.replace("\x1b", r"\x1b")
    assert (properties["line"], properties["col"]) == ("5", "1")
    assert "nb.ipynb:cell 2:5:1" in lines[2]


def test_gitlab_fingerprints_are_unique_and_survive_moved_lines(hostile):
    before = hostile.lint("--output-format", "gitlab").json
    hostile.write({"gate.py": "\n\n" + WARNING})
    after = hostile.lint("--output-format", "gitlab").json
    assert [(issue["check_name"], issue["severity"]) for issue in before[:2]] == [
        ("IPL101", "major"),
        ("IPL106", "minor"),
    ]
    assert after[1]["location"] == {"path": "gate.py", "lines": {"begin": 10}}
    assert [issue["fingerprint"] for issue in before] == [issue["fingerprint"] for issue in after]
    assert len({issue["fingerprint"] for issue in before}) == 4


@pytest.mark.parametrize(
    ("repositories", "workspace", "path"),
    [
        ([], None, "a.py"),
        (["."], None, "one/two/a.py"),
        (["."], "elsewhere", "one/two/a.py"),
        ([".."], ".", "one/two/a.py"),
        (["one"], ".", "two/a.py"),
        ([".", "one"], ".", "one/two/a.py"),
    ],
    ids=["no checkout", "git", "another workspace", "download", "below the workspace", "submodule"],
)
def test_ci_formats_name_paths_from_the_checkout(project, monkeypatch, repositories, workspace, path):
    project.write({"one/two/a.py": HAZARD, **{f"{folder}/.git/HEAD": "" for folder in repositories}})
    monkeypatch.chdir("one/two")

    def lint(output_format, variable):
        with monkeypatch.context() as patch:
            if workspace:
                patch.setenv(variable, str(project.root / workspace))
            return project.lint("--output-format", output_format)

    assert f",file={path}," in lint("github", "GITHUB_WORKSPACE").out
    assert lint("gitlab", "CI_PROJECT_DIR").json[0]["location"]["path"] == path
    (run,) = lint("sarif", "GITHUB_WORKSPACE").json["runs"]
    assert run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == path
    assert run["originalUriBaseIds"]["%SRCROOT%"]["uri"] + path == (project.root / "one/two/a.py").as_uri()
    assert lint("json", "GITHUB_WORKSPACE").json["findings"][0]["path"] == "a.py"
    assert lint("concise", "GITHUB_WORKSPACE").out.startswith("a.py:5:1")


def test_findings_in_one_notebook_keep_their_own_identity_on_github(project):
    def identities(*cells):
        project.write({"nb.ipynb": notebook(*cells)})
        results = project.lint("--output-format", "sarif").json["runs"][0]["results"]
        return {result["partialFingerprints"]["primaryLocationLineHash"] for result in results}

    assert len(identities(HAZARD, HAZARD)) == 2
    assert identities(HAZARD, HAZARD) == identities("md:# Title", HAZARD, "x = 1", "\n" + HAZARD)


def test_junit(hostile):
    root = ElementTree.fromstring(hostile.lint("--output-format", "junit").out)
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("4", "3", "1")
    assert root.find("testsuite[@name='gate.py']/testcase/failure").get("type") == "IPL106"


def test_a_clean_run_is_still_a_valid_report(project):
    project.write({"main.py": CLEAN})
    assert Sarif.model_validate_json(project.lint("--output-format", "sarif").out).runs[0].results == []
    assert project.lint("--output-format", "gitlab").json == []
    assert project.lint("--output-format", "github").out == ""
    assert ElementTree.fromstring(project.lint("--output-format", "junit").out).get("failures") == "0"


@pytest.mark.parametrize("output_format", OutputFormat)
def test_checked_text_cannot_control_the_terminal(hostile, output_format):
    outcome = hostile.lint("--output-format", output_format.value)
    assert outcome.status == 1
    assert not set(outcome.out) & {"\x1b", "\u202e"}
    assert "\n::error::é" not in outcome.out
