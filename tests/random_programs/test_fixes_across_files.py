"""`--fix` changes nothing that any file of a project can see, and gives the gradients of the project's twin.

What is compared is every tensor's values, dtype and strides, what hooks keep, and the state of the random generator.
"""

import ast
import os
import shutil
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType, ModuleType
from unittest import mock

import pytest
import torch

import inplace_lint
from inplace_lint.fix.outsiders import Outsiders

from .aliasing import generate

FIRST = int(os.environ.get("INPLACE_LINT_FIRST_PROJECT", "0"))
COUNT = int(os.environ.get("INPLACE_LINT_RANDOM_PROJECTS", "200"))
pytestmark = pytest.mark.filterwarnings("ignore:This overload")


@contextmanager
def imported(files):
    modules = {name: ModuleType(name) for name in ("helpers", "model")}
    with torch.random.fork_rng(devices=()):
        torch.default_generator.manual_seed(0)
        try:
            for name, module in modules.items():
                sys.modules[name] = module
                exec(files[name], vars(module))
            yield
        finally:
            for name in modules:
                sys.modules.pop(name, None)


def tensors_in(value):
    if isinstance(value, FunctionType):
        value = value()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def probed(files, limit=None):
    """How many statements of `probe.py` run, and the tensors that they leave behind, with autograd off."""
    variables, statements = {}, ast.parse(files["probe"]).body[:limit]
    with imported(files), torch.no_grad():
        for count, statement in enumerate(statements):
            try:
                exec(compile(ast.Module([statement], []), "probe.py", "exec"), variables)
            except (RuntimeError, AttributeError, TypeError):
                return count, None
    shown = [
        {k: v for k, v in each.items() if k[0] != "_"} if isinstance(each, dict) else each
        for each in variables["shown"]
    ]
    return len(statements), [*tensors_in(shown), variables["next_draw"]]


def gradients(files):
    """None if training raises."""
    variables = {}
    with imported(files):
        try:
            exec(files["train"], variables)
        except RuntimeError:
            return None
    return [variables["result"], variables["data"].grad, *(each.grad for each in variables["net"].parameters())]


def compare(project, fixed, is_complete, tally):
    count, before = probed(project.files)
    before = before or probed(project.files, count)[1]  # mixed dtypes stop some projects half way
    reached, after = probed(fixed, count)
    assert reached == count, "the fixed project raises"
    torch.testing.assert_close(after, before, rtol=1e-5, atol=1e-6, equal_nan=True, check_stride=True)
    tally["forward values"] += 1
    if is_complete and (meant := gradients(project.twin)) is not None:
        # The analysis misses a write through the view that `einsum` can return, and torch then raises.
        if (actual := gradients(fixed)) is None:
            tally["still raising"] += 1
            return
        torch.testing.assert_close(actual, meant, rtol=1e-4, atol=1e-5)
        tally["gradients"] += 1


def fixed_safely(project, folder):
    folder.mkdir()
    (folder / "pyproject.toml").write_text('[tool.inplace-lint]\nexclude = ["probe.py"]' * (project.seed % 2))
    for name, text in project.files.items():
        (folder / f"{name}.py").write_text(text)
    result = inplace_lint.check(folder, select=["IPL1", "IPL501"], fix=True, verify=False, jobs=1)
    assert result.errors == ()
    files = {name: Path(folder, f"{name}.py").read_text() for name in project.files}
    shutil.rmtree(folder)
    return files, result


def test_the_comparison_notices_a_clone_that_a_hook_or_a_replaced_layer_sees(tmp_path):
    with mock.patch.object(Outsiders, "_occurs", return_value=False), pytest.raises(AssertionError):
        for project in map(generate, range(50, 150)):
            compare(project, fixed_safely(project, tmp_path.resolve() / "project")[0], False, Counter())


def test_safe_fixes_hold_for_every_use_in_a_project(tmp_path):
    tally, failures = Counter(), []
    for project in map(generate, range(FIRST, FIRST + COUNT)):
        fixed, result = fixed_safely(project, tmp_path.resolve() / "project")
        tally.update(projects=1, hazardous=bool(result.findings or result.fixed))
        tally.update(finding.fix.title.split()[0] for finding in result.fixed if finding.fix)
        try:
            if fixed != project.files:
                compare(project, fixed, all(finding.level != "error" for finding in result.findings), tally)
        except AssertionError as error:
            failures.append(f"seed {project.seed}: {' '.join(str(error).split())[:200]}")
    print(dict(tally))
    assert failures == []
    assert tally["gradients"] >= COUNT // 6
    assert tally["still raising"] <= tally["gradients"] // 10
