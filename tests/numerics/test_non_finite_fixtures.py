"""Torch and the linter must agree on every program in fixtures/non_finite."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

import inplace_lint

FOLDER = Path(__file__).parents[2] / "fixtures" / "non_finite"
FIXTURES = sorted(path.name for path in FOLDER.glob("*.py"))
RULES = {"select": ["IPL4"], "ignore": ["IPL455"]}  # it supposes an autocast that these programs do not have
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def non_finite_scenarios(path):
    scenarios = {name: run for name, run in runpy.run_path(str(path)).items() if name.startswith(("fails_", "holds_"))}
    failing = {name for name, run in scenarios.items() if not all(each.isfinite().all() for each in run())}
    return set(scenarios), failing


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = shutil.copytree(FOLDER, tmp_path_factory.mktemp("fixtures") / "copy")  # away from this project's files
    result = inplace_lint.check(folder, **RULES, verify=True, device="cpu", isolated=True, cache=False)
    assert not result.errors
    return result.findings


@pytest.mark.parametrize("name", FIXTURES)
def test_torch_agrees_with_the_names(name):
    scenarios, failing = non_finite_scenarios(FOLDER / name)
    assert failing == {scenario for scenario in scenarios if scenario.startswith("fails_")}


@pytest.mark.parametrize("name", FIXTURES)
def test_marked_lines_are_reported_and_no_others(findings, name):
    lines = enumerate((FOLDER / name).read_text().splitlines(), 1)
    expected = [(number, mark[1]) for number, line in lines if (mark := re.search(r"# expect: (\w+)", line))]
    assert sorted((f.location.line, f.code) for f in findings if Path(f.location.path).name == name) == expected


def test_every_finding_is_confirmed(findings):
    assert [(f.location.line, f.message, f.verdict.detail) for f in findings if f.verdict.status != "confirmed"] == []


def test_messages_say_can_be_and_give_the_input(findings):
    assert [f.message for f in findings if not re.search(r"can be .*where ", f.message)] == []


def test_the_numbers_that_a_fix_writes_are_in_the_help(findings):
    written = 0
    for finding in findings:
        line = Path(finding.location.path).read_text().splitlines()[finding.location.line - 1]
        for edit in finding.fix.edits if finding.fix else ():
            for number in re.findall(r"\de-\d+|(?<=max=)\d+|-30, 20", edit.text):
                written += 1
                assert number in finding.help or number in line
    assert written


def test_fixes_make_the_programs_finite(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "copy")
    options = {**RULES, "verify": False, "isolated": True, "cache": False}
    inplace_lint.check(folder, fix=True, unsafe_fixes=True, **options)
    left = {scenario for name in FIXTURES for scenario in non_finite_scenarios(folder / name)[1]}
    without_edit = ("hypot", "in_numpy", "one_element", "contrastive_pairs", "sharp_cosine", "mask_on_queries")
    without_edit += ("mask_of_the_wrong_sign",)
    # Clamping the divisor of a written norm would leave a singular root.
    assert left == {f"fails_{name}" for name in (*without_edit, "written_norm", "written_logsumexp")}
    assert "F.log_softmax(x, dim=0)\n    return trained" in re.sub(r"  #.*", "", (folder / "logs.py").read_text())
