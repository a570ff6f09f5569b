"""The linter reports exactly the marked lines of each scenario, and torch fails on exactly those scenarios."""

import re
import runpy
import sys
from functools import cache

import pytest
import torch
from flow_support import AUTOGRAD_ERROR, FIXTURES, marked, reported

FILES = sorted((FIXTURES / "scenarios").glob("*.py"))
MISSES = sorted(marked(FILES, "miss"))
pytestmark = pytest.mark.filterwarnings("ignore")


@cache
def findings_in(path):
    return reported(path)


def lines_run(path, action):
    seen = set()

    def trace(frame, event, _):
        if frame.f_code.co_filename == str(path):
            seen.add(frame.f_lineno)
            return trace
        return None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return seen


def behaves_as_named(name, scenario):
    torch.manual_seed(0)
    if name.startswith("raises_"):
        with pytest.raises(RuntimeError, match=AUTOGRAD_ERROR):
            scenario()
    elif name.startswith("differs_"):
        careless = scenario(False)
        torch.manual_seed(0)
        assert not torch.allclose(careless, scenario(True)), name
    else:
        scenario()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_findings_are_the_marked_lines(path):
    assert findings_in(path) == marked([path])


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_torch_agrees_with_the_marks(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    marks = {line for _, line, _ in marked([path], "(?:expect|miss)")}
    explained = set()
    for name, scenario in runpy.run_path(str(path)).items():
        if re.match("raises_|differs_|safe_", name):
            touched = marks & lines_run(path, lambda: behaves_as_named(name, scenario))  # noqa: B023
            assert bool(touched) != name.startswith("safe_"), name
            explained |= touched
    assert explained == marks


@pytest.mark.xfail(strict=True, reason="listed in docs/accuracy.md")
@pytest.mark.parametrize("miss", MISSES, ids=lambda miss: f"line {miss[1]}")
def test_known_miss(miss):
    assert miss in findings_in(miss[0])
