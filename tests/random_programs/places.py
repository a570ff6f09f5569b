"""Disguise a program, and compare the linter's line and rule with those that the tracer sees as torch raises."""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Literal
from unittest import mock

import torch

import inplace_lint
from inplace_lint.findings import Finding
from inplace_lint.trace import watch
from tests.flow import disguises

from .agreement import CODES, raises_on_the_cpu
from .oracle import EACH_MODEL_ALONE, judge
from .programs import Program

Placing = Literal["clean", "same", "other rule", "other line", "missed", "false-alarm", "crashed"]


def disguised(program: Program) -> dict[str, str]:
    random = Random(program.seed)
    return disguises.split(disguises.renamed({"main.py": program.source}, random), random)


def placing(program: Program) -> Placing:
    outcome = judge(program)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        for name, text in {**disguised(program), "pyproject.toml": ""}.items():
            (root / name).write_text(text, encoding="utf-8")
        result = inplace_lint.check(root, select=sorted(CODES), verify=False, cache=False, jobs=1)
        found = list(filter(raises_on_the_cpu, result.findings))
        if result.errors:
            return "crashed"
        if outcome.kind != "hazard" or not found:
            return "false-alarm" if found else "missed" if outcome.kind == "hazard" else "clean"
        with mock.patch.dict(os.environ, outcome.environment):
            seen = [each for each in _traced(root / "main.py") if each.code in CODES]
    here = [each for each in found if seen and _is_at(each, seen[-1])]
    return "same" if any(each.code == seen[-1].code for each in here) else "other rule" if here else "other line"


def _is_at(finding: Finding, traced: Finding) -> bool:
    """The tracer sees a layer's call before its constructor, and does not see the assignment that carries a graph."""
    places = [traced.location, *(each.location for each in traced.related if traced.code == "IPL102")]
    is_there = any((at.path, at.line) == (finding.location.path, finding.location.line) for at in places)
    return is_there or finding.code == traced.code == "IPL203"


def _traced(main: Path) -> tuple[Finding, ...]:
    namespace, known = {"__name__": "__main__"}, set(sys.modules)
    with (
        mock.patch.object(sys, "path", [str(main.parent), *sys.path]),
        warnings.catch_warnings(),
        torch.random.fork_rng(devices=()),
        suppress(RuntimeError),
        watch(quiet=True) as watched,
    ):
        warnings.simplefilter("ignore")
        exec(compile(main.read_text(encoding="utf-8"), str(main), "exec"), namespace)
        exec(EACH_MODEL_ALONE, namespace)
    for name in [name for name in sys.modules.keys() - known if name.startswith("main_")]:
        del sys.modules[name]
    return watched.findings
