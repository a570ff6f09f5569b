"""Safe fixes make random programs run, with the values and the gradients that their authors meant."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

import inplace_lint

from .agreement import CODES
from .oracle import environments, run
from .programs import generate

COUNT = int(os.environ.get("INPLACE_LINT_RANDOM_PROGRAMS", "120"))


def fix_safely(programs, folder):
    """Each program that has a safe fix: as it was, as it is now, and whether no finding is left in it.

    A program that uses uninitialised memory has no values to compare.
    """
    (folder / "pyproject.toml").write_text("")
    paths = {folder / f"program_{program.seed}.py": program for program in programs if "empty" not in program.source}
    for path, program in paths.items():
        path.write_text(program.source, encoding="utf-8")
    result = inplace_lint.check(folder, select=CODES, fix=True, verify=False, cache=False)
    assert result.errors == ()
    left = {Path(finding.location.path) for finding in result.findings}
    return [
        (program, replace(program, source=source), path not in left)
        for path, program in paths.items()
        if (source := path.read_text(encoding="utf-8")) != program.source
    ]


def forward_values(source, environment):
    """Every loss, with autograd out of the way so that no hazard can stop the program."""
    losses = []
    with (
        mock.patch.object(torch.Tensor, "backward", lambda loss, **_: losses.append(loss.clone())),
        mock.patch.object(torch.autograd, "backward"),
        torch.no_grad(),
    ):
        outcome = run(source, environment)
    assert outcome.kind == "clean", outcome.error
    return losses


def with_mutation_allowed(source, environment):
    """None where torch's context manager does not apply: to a protected view, a leaf, or a write through `.data`.

    It matches a write to a save by their first elements, and so misses `x[1] = 0`. Here it compares storages.
    """
    if ".data." in source:
        return None
    with (
        mock.patch.object(torch.autograd.graph, "_get_sid", lambda t: (t.untyped_storage().data_ptr(), t._version)),
        torch.autograd.graph.allow_mutation_on_saved_tensors(),
    ):
        outcome = run(source, environment)
    return outcome if outcome.kind == "clean" else None


def _difference(actual, expected):
    recorded = ([(each.loss, each.gradients) for each in outcome.backwards] for outcome in (actual, expected))
    try:
        torch.testing.assert_close(*recorded, equal_nan=True, rtol=1e-3, atol=1e-4)
    except AssertionError as error:
        return str(error)
    return None


def compare(original, fixed, is_complete, tally):
    for environment in environments(original):
        before, after = (forward_values(each.source, environment) for each in (original, fixed))
        assert before
        torch.testing.assert_close(after, before, equal_nan=True)
        tally["forward values"] += 1
        if not is_complete:
            continue
        outcome = run(fixed.source, environment)
        assert outcome.kind == "clean", outcome.error
        tally["runs"] += 1
        meant, control = (with_mutation_allowed(each.source, environment) for each in (original, fixed))
        # The context manager itself spoils the gradients of a few ops, such as `rrelu`, even with nothing mutated.
        if meant is not None and control is not None and _difference(control, outcome) is None:
            assert _difference(outcome, meant) is None, _difference(outcome, meant)
            tally["gradients"] += 1


def test_safe_fixes_keep_values_and_give_the_meant_gradients(tmp_path):
    tally, failures = Counter(), []
    for original, fixed, is_complete in fix_safely(map(generate, range(COUNT)), tmp_path.resolve()):
        tally["programs"] += 1
        try:
            compare(original, fixed, is_complete, tally)
        except AssertionError as error:
            failures.append(f"seed {original.seed}: {' '.join(str(error).split())[:300]}")
    print(dict(tally))
    assert failures == []
    assert tally["gradients"] >= COUNT // 20


def test_the_comparison_notices_a_fix_that_loses_a_write():
    source = (
        "import torch\nout = torch.ones(2, requires_grad=True).exp()\nalias = out\nout += 1\nalias.sum().backward()\n"
    )
    original = replace(generate(0), source=source, flags=())
    with pytest.raises(AssertionError, match="not close"):
        compare(original, replace(original, source=source.replace("out += 1", "out = out + 1")), True, Counter())
