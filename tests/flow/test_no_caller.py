"""Hazards in library code are found with no caller in sight, and the models of libraries give the marked lines."""

import runpy

import pytest
import torch
from flow_support import AUTOGRAD_ERROR, FIXTURES, marked, reported

LIBRARY = FIXTURES / "no_caller.py"
NAMES = runpy.run_path(str(LIBRARY))


@pytest.mark.parametrize("path", [LIBRARY, *sorted(FIXTURES.glob("libraries/*.py"))], ids=lambda path: path.stem)
def test_findings_are_the_marked_lines(path):
    assert reported(path) == marked([path])


@pytest.mark.parametrize("name", NAMES["USES"])
def test_torch_agrees_with_the_marks(name):
    def twice(layer):
        for _ in range(2):
            layer(torch.rand(2, 4)).sum().backward()

    names = {**NAMES, "x": torch.rand(2, 4), "twice": twice}
    if name.startswith("safe_"):
        exec(NAMES["USES"][name], names)
    else:
        with pytest.raises(RuntimeError, match=AUTOGRAD_ERROR):
            exec(NAMES["USES"][name], names)
