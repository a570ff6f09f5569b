"""Each lost gradient is reported, torch trains otherwise once it is mended, and a fix trains as the mending does."""

import re

import pytest
import torch
from flow_support import FIXTURES, marked

import inplace_lint

FILES = pytest.mark.parametrize("path", sorted((FIXTURES / "lost").glob("*.py")), ids=lambda path: path.stem)
REFUSED = "does not require grad|non-leaf"
pytestmark = pytest.mark.filterwarnings("ignore")


def mended(path):
    return re.sub(r"^( *)\S.*# mended: (.*)", r"\1\2", path.read_text(encoding="utf-8"), flags=re.M)


def lint(source, folder):
    (folder / "main.py").write_text(source, encoding="utf-8")
    result = inplace_lint.check(folder / "main.py", select="IPL6", isolated=True, verify=False, cache=False)
    assert not result.errors
    return result.findings


def scenarios(source):
    scope = {}
    exec(source, scope)
    return {name: it for name, it in scope.items() if re.match("raises_|lost_|safe_", name)}


def outcome(scenario):
    torch.manual_seed(0)
    return scenario()


def with_fixes(source, findings):
    starts = [0, 0, *(match.end() for match in re.finditer("\n", source))]
    edits = [edit for finding in findings for edit in finding.fix.edits]
    for edit in sorted(edits, key=lambda edit: (-edit.location.line, -edit.location.column)):
        at = edit.location
        source = (
            source[: starts[at.line] + at.column - 1] + edit.text + source[starts[at.end_line] + at.end_column - 1 :]
        )
    return source


def holder(source, line):
    return re.findall(r"^def (\w+)", "\n".join(source.splitlines()[:line]), re.M)[-1]


@FILES
def test_findings_are_the_marked_lines(path, tmp_path):
    source = path.read_text(encoding="utf-8")
    findings = lint(source, tmp_path)
    marks = {(line, code[:6]) for _, line, code in marked([path]) if code.startswith("IPL")}
    assert {(it.location.line, it.code) for it in findings} == marks
    assert not lint(mended(path), tmp_path)
    for finding in findings:
        raises = holder(source, finding.location.line).startswith("raises_")
        assert finding.level == ("error" if raises else "warning")
        assert finding.witness is None


@FILES
def test_torch_agrees_and_fixes_train_as_the_mended_code_does(path, tmp_path):
    source = path.read_text(encoding="utf-8")
    findings = [finding for finding in lint(source, tmp_path) if finding.fix]
    fixable = {holder(source, finding.location.line) for finding in findings}
    good, fixed = scenarios(mended(path)), scenarios(with_fixes(source, findings))
    assert len(fixable) > 4
    for name, scenario in scenarios(source).items():
        wanted = outcome(good[name])
        if name.startswith("raises_"):
            with pytest.raises((RuntimeError, ValueError), match=REFUSED):
                outcome(scenario)
        elif name.startswith("lost_"):
            assert not torch.allclose(outcome(scenario), wanted), name
        if name in fixable:
            assert torch.allclose(outcome(fixed[name]), wanted), name
