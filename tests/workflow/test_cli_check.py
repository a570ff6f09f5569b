"""Exit statuses, selection, standard input and the other flags of `check`."""

import json
from string import ascii_letters

import pytest
from msgspec.structs import replace
from workflow_support import CALLEE, CALLER, CLEAN, HAZARD, OPT_IN, OUT_OF_REACH, WARNING

from inplace_lint import verify
from inplace_lint.engine import judging
from inplace_lint.engine.request import Analysis
from inplace_lint.findings import FileError, Verdict
from inplace_lint.version import VERSION, build
from inplace_lint.workflow import pipeline


@pytest.mark.parametrize(
    ("source", "flags", "status"),
    [
        (CLEAN, [], 0),
        (HAZARD, [], 1),
        (HAZARD, ["--exit-zero"], 0),
        (WARNING, [], 0),
        (WARNING, ["--fail-on", "warning"], 1),
        ("import torch\nx += (\n", [], 1),
        (CLEAN, ["--no-such-flag"], 2),
        (CLEAN, ["--output-format", "yaml"], 2),
        (CLEAN, ["--select", "IPL999", "--exit-zero"], 2),
        (CLEAN, ["--select", ""], 2),
        (CLEAN, ["--repro-dir", "out"], 2),
    ],
)
def test_exit_status(project, source, flags, status):
    project.write({"main.py": source})
    assert project.lint("main.py", *flags).status == status


def test_a_path_alone_means_check(project):
    project.write({"main.py": HAZARD})
    outcomes = [project.lint(*arguments) for arguments in (["check", "main.py"], ["main.py"], ["."], [], ["check"])]
    assert all(outcome == outcomes[0] for outcome in outcomes)
    assert outcomes[0].out.endswith("\nFound 1 error in 1 file checked; 1 fixable with --fix.\n")


def test_no_arguments_check_the_working_directory(project):
    project.write({"main.py": CLEAN})
    assert project.run().out == "No findings in 1 file checked.\n"


def test_version_and_help(project):
    assert project.run("--version").out == f"inplace-lint {VERSION} ({build()})\n"
    assert all(f"\n  {command} " in project.run("-h").out for command in ("check", "rule", "run"))
    assert "--write-baseline" in project.run("check", "--help").out


def test_json_keeps_the_contract(project):
    project.write({"src/main.py": HAZARD})
    report = project.report("src")
    (finding,) = report["findings"]
    assert (report["version"], report["errors"]) == (1, [])
    expected = {"code": "IPL101", "name": "saved-tensor-overwritten", "level": "error", "verdict": "unverified"}
    expected |= {"path": "src/main.py", "line": 5, "column": 1, "end_line": 5, "end_column": 9}
    assert finding.items() >= expected.items()
    assert {(related["role"], related["line"]) for related in finding["related"]} >= {("saved", 4), ("backward", 6)}


@pytest.mark.parametrize(
    ("flags", "codes"),
    [
        ("", "IPL101 IPL106"),
        ("--select ALL", "IPL101 IPL106 IPL151"),
        ("--select IPL10", "IPL101 IPL106"),
        ("--select ipl101,IPL151", "IPL101 IPL151"),
        ("--select saved-tensor-overwritten --select IPL106", "IPL101 IPL106"),
        ("--extend-select function-not-differentiable", "IPL101 IPL106 IPL151"),
        ("--ignore IPL101", "IPL106"),
        ("--select IPL101 --ignore IPL1", "IPL101"),
        ("--select IPL101 --ignore IPL101", ""),
    ],
)
def test_selection(project, flags, codes):
    project.write({"a.py": HAZARD, "b.py": WARNING, "c.py": OPT_IN})
    assert [finding.split()[1] for finding in project.found(*flags.split())] == codes.split()


@pytest.mark.parametrize(
    ("wrong", "right"), [("IPL100", "IPL101"), ("ILP201", "IPL201"), ("leaf-writes", "leaf-write")]
)
def test_unknown_rule_names_the_nearest(project, wrong, right):
    outcome = project.lint("--ignore", wrong)
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err == f"error: --ignore: unknown rule `{wrong}`; did you mean `{right}`?\n"


def test_standard_input(project):
    assert project.found("-", stdin=HAZARD.encode()) == ["-:5 IPL101"]
    assert "5 | out += 1" in project.lint("-", stdin=HAZARD.encode()).out
    assert "NUL" in project.report("-", stdin=b"\0\1")["errors"][0]["message"]


def test_named_standard_input_replaces_the_file_in_its_project(project):
    project.write({"main.py": CLEAN, "helpers.py": CALLEE})
    assert project.found("-", "--stdin-filename", "main.py", stdin=CALLER.encode()) == ["helpers.py:2 IPL101"]
    assert project.found("--stdin-filename", "new.py", stdin=HAZARD.encode()) == ["new.py:5 IPL101"]
    assert project.lint("main.py", "--stdin-filename", "new.py").status == 2


def test_a_missing_path_is_wrong_usage_but_the_rest_is_checked(project):
    project.write({"main.py": HAZARD})
    outcome = project.lint("mian.py", "main.py", "--exit-zero")
    assert outcome.status == 2
    assert "mian.py:1: error: cannot read: no such file or directory\n" in outcome.out
    assert "IPL101" in outcome.out


def test_nothing_to_check_is_said(project):
    outcome = project.lint()
    assert outcome.status == 0
    assert "no Python files" in outcome.err


def test_quiet_prints_only_findings(project):
    project.write({"a.py": HAZARD, "b.py": CLEAN})
    outcome = project.lint("a.py", "--quiet", "--output-format", "concise")
    assert outcome.out.startswith("a.py:5:1: error[IPL101] saved-tensor-overwritten: ")
    assert (outcome.out.count("\n"), outcome.err) == (1, "")
    assert project.lint("b.py", "-q").out == ""


def test_statistics(project):
    project.write({"a.py": HAZARD, "b.py": HAZARD, "c.py": WARNING})
    rows = [line.split() for line in project.lint("--statistics").out.splitlines()]
    assert rows[:2] == [["2", "IPL101", "saved-tensor-overwritten"], ["1", "IPL106", "write-if-input-needs-grad"]]
    assert ["0", "budgets", "exhausted"] in rows
    assert project.report("--statistics")["statistics"]["entry_points"] >= 3
    assert "entry points" in project.lint("--statistics", "--output-format", "sarif").err


def test_a_run_that_is_cut_short_says_nothing_if_every_suspect_is_judged(project):
    loops = "".join(f"{' ' * depth}for a{depth} in {ascii_letters!r}:\n" for depth in range(4))
    project.write({"a.py": f"{loops}    print(a0)\n{HAZARD}"})
    assert "judged" not in project.lint().out
    assert ["1", "budgets", "exhausted"] in [line.split() for line in project.lint("--statistics").out.splitlines()]
    report = project.report()
    assert report["gaps"] == []
    assert [(finding["level"], finding["assumptions"]) for finding in report["findings"]] == [("error", [])]


def test_gaps_are_reported(project):
    project.write({"a.py": OUT_OF_REACH})
    assert "; 1 line could not be judged (see --statistics)" in project.lint().out
    lines = project.lint("--statistics").out.splitlines()
    assert any(line.startswith("a.py:1003:5: not judged: the budget ran out") for line in lines)
    assert [(gap["path"], gap["line"]) for gap in project.report()["gaps"]] == [("a.py", 1003)]
    assert project.lint("--why", "a.py:1003").out.startswith("a.py:1003:5: write: open: the budget ran out")


WHY = """import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        h = self.fc(x)
        h += 1
        g = h * 2
        g += 1
        y = g.exp()
        y += 1
        return y
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (10, ["net.py:10:9: write: safe: gradients reach it", "  reached from: `Net`", "also runs from: train.py"]),
        (12, ["net.py:12:9: write: safe: it changes a new tensor that nothing has used"]),
        (14, ["net.py:14:9: write: hazard", "  IPL101 at net.py:14:9: "]),
        (9, ["net.py:9: no suspect"]),
    ],
)
def test_why_tells_the_fate_of_a_line(project, line, expected):
    train = "import torch, net\nnet.Net()(torch.rand(4)).sum().backward()\n"
    project.write({"net.py": WHY, "train.py": train, "pyproject.toml": ""})
    outcome = project.lint("--why", f"net.py:{line}")
    assert outcome.status == 0
    assert all(text in outcome.out for text in expected), outcome.out


@pytest.mark.skipif(build() == "compiled", reason="compiled code would not see the patch")
def test_a_line_is_open_if_a_rule_could_not_finish(project, monkeypatch):
    train = "import torch\nnet = torch.nn.Linear(2, 2)\nsgd = torch.optim.SGD(net.parameters())\n"
    loop = "loss = sum(net(net(x)).sum() for x in [torch.rand(2)] * 20)\n"
    loop += "loss.backward(retain_graph=True)\nsgd.step()\nloss.backward()\n"
    project.write({"a.py": train + loop})
    assert ": hazard" in project.lint("--why", "a.py:6", "--no-cache").out
    monkeypatch.setattr(judging, "RULE_STEPS", -1)
    assert "open: the budget ran out while" in project.lint("--why", "a.py:6", "--no-cache").out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["a.py"], "--why takes FILE:LINE"),
        (["gone.py:3"], "gone.py: no such Python file"),
        (["broken.py:1"], "broken.py:1"),
        (["a.py:1", "--fix"], "--why explains one line"),
    ],
)
def test_why_refuses_what_it_cannot_explain(project, words, complaint):
    project.write({"a.py": HAZARD, "broken.py": "def (:\n"})
    outcome = project.lint("--why", *words)
    assert (outcome.status, complaint in outcome.err) == (2, True), outcome.err


def test_output_file(project):
    project.write({"main.py": HAZARD})
    outcome = project.lint("--output-format", "json", "--output-file", "reports/lint.json")
    assert (outcome.status, outcome.out) == (1, "")
    assert json.loads((project.root / "reports/lint.json").read_text()) == project.report()
    assert project.lint("-o", "reports").err.startswith("error: reports: cannot write the report: ")


def test_output_file_never_replaces_a_source(project):
    project.write({"a.py": HAZARD, "b.py": HAZARD})
    assert project.lint("--output-file", "a.py", "b.py").status == 2
    assert (project.root / "a.py").read_text() == HAZARD


def test_cache_flags_and_jobs_reach_the_engine(project, monkeypatch):
    requests, analyze = [], pipeline.analyze
    monkeypatch.setattr(pipeline, "analyze", lambda request: requests.append(request) or analyze(request))
    project.write({"pkg/main.py": CLEAN})
    for flags in ([], ["--no-cache", "--jobs", "1"], ["--cache-dir", "elsewhere"]):
        assert project.run("pkg", *flags).status == 0
    assert [(request.cache_dir, request.jobs) for request in requests] == [
        (str(project.root / ".inplace_lint_cache"), None),
        (None, 1),
        (str(project.root / "elsewhere"), None),
    ]
    assert project.run("--jobs", "0").status == 2


def test_an_internal_failure_comes_after_the_findings(project, monkeypatch):
    analyze = pipeline.analyze

    def failing(request):
        analysis = analyze(request)
        failure = FileError(request.targets[0], 3, "internal failure: KeyError", internal=True)
        return Analysis(analysis.findings, (failure,), analysis.statistics)

    monkeypatch.setattr(pipeline, "analyze", failing)
    project.write({"main.py": HAZARD})
    outcome = project.lint("--exit-zero")
    assert outcome.status == 2
    assert outcome.out.index("IPL101") < outcome.out.index("main.py:3: error: internal failure")


def test_a_crash_of_our_own_is_one_line(project, monkeypatch):
    monkeypatch.setattr(pipeline, "analyze", lambda request: 1 / 0)
    project.write({"main.py": HAZARD})
    outcome = project.lint()
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "ZeroDivisionError" in outcome.err


@pytest.fixture
def verifier_calls(monkeypatch):
    """Replaces torch, which never refutes a correct finding, with a judge that refutes all in `wrong.py`."""
    calls = []

    def judge(findings, options):
        calls.append((findings, options))
        statuses = ["refuted" if finding.location.path.endswith("wrong.py") else "confirmed" for finding in findings]
        judged = [replace(f, verdict=Verdict(s, "why", "9.9", "cpu")) for f, s in zip(findings, statuses, strict=True)]
        return verify.Verification(tuple(judged), ("the GPU is full",))

    monkeypatch.setattr(verify, "verify_findings", judge)
    return calls


def test_refuted_findings_are_counted_and_hidden(project, verifier_calls):
    project.write({"wrong.py": HAZARD})
    hidden, shown = project.run(), project.run("--show-refuted")
    assert (hidden.status, shown.status) == (0, 0)
    assert hidden.out == "No findings in 1 file checked; 1 refuted (see --show-refuted).\n"
    assert hidden.err == "warning: the GPU is full\n"
    assert "= refuted by torch 9.9 on cpu: why" in shown.out


def test_only_surviving_findings_are_verified(project, verifier_calls):
    project.write({"old.py": HAZARD, "silenced.py": "# inplace-lint: ignore-file\n" + HAZARD})
    project.run("--write-baseline", "baseline.json")
    project.write({"new.py": HAZARD})
    flags = ["--verify", "--device", "cuda:1", "--python", "env/bin/python", "--repro-dir", "out"]
    assert project.run("--baseline", "baseline.json", *flags).status == 1
    project.run("--no-verify")
    (((finding,), options),) = verifier_calls
    assert finding.location.path == str(project.root / "new.py")
    assert (options.required, options.device, options.python, options.repro_dir) == (True, *flags[2::2])


def test_a_missing_interpreter_is_wrong_usage(project):
    project.write({"main.py": HAZARD})
    outcome = project.run("--python", project.root / "no-such-python")
    assert outcome.status == 2
    assert "no-such-python" in outcome.err
