"""Suppression comments and baselines."""

import json

import pytest
from workflow_support import CALLEE, CALLER, CLEAN, HAZARD, WARNING, notebook

TWO_FUNCTIONS = """\
import torch


def first():
    out = torch.ones(3, requires_grad=True).sigmoid()
    out = out + 1
    out.sum().backward()


def second():
    out = torch.ones(3, requires_grad=True).sigmoid()
    out += 1
    out.sum().backward()
"""


@pytest.mark.parametrize(
    ("write", "silenced"),
    [
        ("out += 1  # inplace-lint: ignore[IPL101]", True),
        ("out += 1  # inplace-lint: ignore[leaf-write, saved-tensor-overwritten] never trained", True),
        ("out += 1  # type: ignore  #inplace-lint:ignore", True),
        ("out += 1  # noqa: E501, IPL101", True),
        ("# inplace-lint: ignore[IPL1]\n# because\nout += 1", True),
        ("out += (\n    1\n)  # inplace-lint: ignore[IPL101]", True),
        ("out += 1\n# inplace-lint: ignore-file[IPL101]", True),
        ("out += 1\n# inplace-lint: ignore-file[IPL201]", False),
        ("out += 1  # inplace-lint: ignore[IPL102]", False),
        ("out += 1  # noqa", False),
        ("out += 1  # noqa: E501", False),
        ("pass  # inplace-lint: ignore[IPL101]\nout += 1", False),
        ("out += len('# inplace-lint: ignore[IPL101]')", False),
        ("'''\n# inplace-lint: ignore-file\n'''\nout += 1", False),
    ],
)
def test_comment(project, write, silenced):
    project.write({"main.py": HAZARD.replace("out += 1", write)})
    outcome = project.lint()
    assert (outcome.status, "; 1 suppressed" in outcome.out, outcome.err) == (int(not silenced), silenced, "")


@pytest.mark.parametrize(
    ("comment", "warning"),
    [
        ("ignore[IPL100]", "unknown rule `IPL100`; did you mean `IPL101`?"),
        *((c, "silences nothing") for c in ["ignore[IPL102", "ignore IPL102", "ignore[]", "disable=IPL101"]),
    ],
)
def test_a_mistyped_comment_silences_nothing_and_says_so(project, comment, warning):
    project.write({"main.py": HAZARD.replace("out += 1", f"out += 1  # inplace-lint: {comment}")})
    outcome = project.lint()
    assert outcome.status == 1
    assert outcome.err.startswith("warning: main.py:5: ")
    assert warning in outcome.err


def test_comments_work_in_notebooks_and_in_files_that_were_not_named(project):
    comment = "+= 1  # inplace-lint: ignore[IPL101]"
    project.write({"main.py": CALLER, "helpers.py": CALLEE.replace("+= 1", comment)})
    project.write({"nb.ipynb": notebook("x = 1\ny = 2", HAZARD.replace("+= 1", comment))})
    assert project.lint("main.py", "nb.ipynb").out == "No findings in 2 files checked; 2 suppressed.\n"


def test_unused_ignores(project):
    project.write({"a.py": HAZARD.replace("+= 1", "+= 1  # inplace-lint: ignore[IPL101, IPL201, IPL151]")})
    project.write({"b.py": CLEAN.replace("+ 1", "+ 1  # noqa: E501,IPL101")})
    assert project.lint().status == 0
    outcome = project.lint("--report-unused-ignores", "--quiet")
    assert outcome.status == 1
    assert outcome.out.splitlines() == [
        "a.py:5: warning: unused ignore: `IPL201` silences no finding here",
        "b.py:5: warning: unused ignore: `IPL101` silences no finding here",
    ]
    assert len(project.report("--report-unused-ignores", "--select", "ALL")["unused_ignores"]) == 3


def recorded(project):
    document = json.loads((project.root / "baseline.json").read_text())
    assert document["version"] == 1
    return [(entry["path"], entry["code"]) for entry in document["findings"]]


def test_a_baseline_survives_moved_and_reformatted_lines(project):
    project.write({"main.py": HAZARD.replace("+= 1", "+= float('1')")})
    outcome = project.lint("--write-baseline", "baseline.json")
    assert (outcome.status, outcome.out) == (0, "Wrote 1 finding from 1 file to baseline.json.\n")
    project.write({"main.py": '"""Moved."""\r\n\r\n' + HAZARD.replace(" += 1", '+=float(\n    "1",\n)  # why')})
    project.write({"new.py": HAZARD})
    assert project.found("--baseline", "baseline.json") == ["new.py:5 IPL101"]


def test_a_second_copy_of_an_accepted_line_is_new(project):
    project.write({"main.py": TWO_FUNCTIONS})
    project.lint("--write-baseline", "baseline.json")
    project.write({"main.py": TWO_FUNCTIONS.replace("out = out + 1", "out += 1")})
    assert project.found("--baseline", "baseline.json") == ["main.py:6 IPL101"]
    project.write({"main.py": TWO_FUNCTIONS.replace("second", "renamed")})
    assert project.found("--baseline", "baseline.json") == []


def test_a_configured_baseline_works_from_any_folder(project, monkeypatch):
    project.write({"lib/main.py": HAZARD})
    project.configure('baseline = "baseline.json"')
    assert project.lint().err == "error: baseline.json: no such baseline; create it with --write-baseline\n"
    for _ in range(2):
        project.lint("--write-baseline", "baseline.json")
    monkeypatch.chdir("lib")
    assert project.lint().out == "No findings in 1 file checked; 1 in the baseline.\n"


def test_rewriting_keeps_what_this_run_did_not_look_at(project):
    project.write({"a.py": HAZARD, "b.py": HAZARD, "c.py": WARNING, "d.py": HAZARD, "e.py": HAZARD})
    project.lint("--write-baseline", "baseline.json")
    project.write({"a.py": CLEAN, "e.py": HAZARD + "("})
    (project.root / "d.py").unlink()
    project.lint("a.py", "c.py", "e.py", "--select", "IPL101", "--write-baseline", "baseline.json")
    assert recorded(project) == [("b.py", "IPL101"), ("c.py", "IPL106"), ("e.py", "IPL101"), ("e.py", "unparsable")]


def test_a_baseline_saved_on_windows(project):
    project.write({"lib/é.py": HAZARD})
    project.lint("--write-baseline", "baseline.json")
    text = (project.root / "baseline.json").read_text("utf-8").replace("\n", "\r\n").replace("lib/", "lib\\\\")
    project.write({"baseline.json": text.encode("utf-16")})
    assert project.found("--baseline", "baseline.json") == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<<<<<<< HEAD", "invalid JSON"),
        ('{"version": 2}', "has version 2"),
        ('{"version": 1, "findings": [{"path": "a.py"}]}', "missing required field"),
        ("[]", "not a baseline"),
    ],
)
@pytest.mark.parametrize("flag", ["--baseline", "--write-baseline"])
def test_another_file_is_neither_used_nor_replaced(project, flag, content, cause):
    project.write({"main.py": HAZARD, "other.json": content})
    outcome = project.lint(flag, "other.json")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert outcome.err.startswith("error: other.json: ")
    assert cause in outcome.err
    assert (project.root / "other.json").read_text() == content


def test_a_baseline_accepts_a_cell_or_a_file_that_does_not_parse(project):
    project.write({"a.ipynb": notebook(HAZARD, "x = ___ (fill in"), "old.py": "print 'a'"})
    assert project.lint("--write-baseline", "b.json").status == 0
    project.write({"a.ipynb": notebook("md:New title", "y = 1\nx = ___ (fill in", HAZARD)})
    outcome = project.lint("--baseline", "b.json")
    assert (outcome.status, "3 in the baseline" in outcome.out) == (0, True)

    project.write({"a.ipynb": notebook("x = ___ (fill in", "def broken(:"), "old.py": "print('a')"})
    assert [error["cell"] for error in project.report("--baseline", "b.json")["errors"]] == [2]
    project.lint("--write-baseline", "b.json")
    assert "old.py" not in (project.root / "b.json").read_text()
