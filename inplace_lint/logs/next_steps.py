"""The commands to give after a log has been read: one that runs the program, and one that applies a fix."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from inplace_lint.engine.import_index import ImportIndex
from inplace_lint.findings import Finding
from inplace_lint.logs.code import Code
from inplace_lint.sources.paths import folders_above, is_package
from inplace_lint.sources.read import is_notebook
from inplace_lint.workflow.usage import shown

_MAIN_TEST = re.compile(r"""^if\b.*__name__.*["']__main__""", re.MULTILINE)


def program_around(paths: Sequence[str], files: Mapping[str, Code], indexes: Sequence[ImportIndex]) -> str | None:
    """The nearest file that can be run and that leads, by its imports, to the first of `paths` that has one.

    A log often names only a module, such as the one that holds the training loop.
    """
    imports = {path: index.imported_by(path) for index in indexes for path in index.outlines if path in files}
    imported = {path for each in imports.values() for path in each}

    def can_run(path: str) -> bool:
        is_loose = path not in imported and not is_package(os.path.dirname(path))
        return is_loose or _is_test(path) or is_notebook(path) or bool(_MAIN_TEST.search(files[path].source.text))

    def rank(path: str) -> tuple[object, ...]:
        return path not in paths, "backward" not in files[path].source.text, path

    for start in paths:
        seen = level = {start}
        programs: list[str] = []
        while level:
            programs += sorted(filter(can_run, level), key=rank)
            level = {path for path, loaded in imports.items() if path not in seen and not level.isdisjoint(loaded)}
            seen = seen | level
        if programs:
            return min(programs, key=lambda path: path != start and _is_test(path))
    return None


def run_command(program: Code | None, *, is_non_finite: bool) -> str:
    run = ["inplace-lint", "run", "--non-finite"] if is_non_finite else ["inplace-lint", "run"]
    if program is None:
        return shlex.join([*run, "SCRIPT"])
    if _is_test(program.path):
        return shlex.join([*run, "-m", "pytest", _argument(program.path)])
    top = next((it for it in folders_above(os.path.dirname(program.path)) if not is_package(it)), os.sep)
    parts = os.path.relpath(program.path, top).removesuffix(".py").split(os.sep)
    # As a script, `pkg/train.py` could import neither `.model` nor `pkg.model`.
    own_import = rf"^\s*(?:from\s+\.|(?:from|import)\s+{re.escape(parts[0])}\b)"
    if len(parts) == 1 or is_notebook(program.path) or not re.search(own_import, program.source.text, re.MULTILINE):
        return shlex.join([*run, _argument(program.path)])
    command = shlex.join([*run, "-m", ".".join(parts)])
    return command if top == os.getcwd() else f"cd {shlex.quote(_argument(top))} && {command}"


def fix_command(finding: Finding) -> str:
    """`--select` is always there, since the rule may be opt-in, turned off by the config, or waiting for another."""
    assert finding.fix is not None
    flags = ["--fix"] if finding.fix.safe else ["--fix", "--unsafe-fixes"]
    paths = sorted({_argument(edit.location.path) for edit in finding.fix.edits})
    return shlex.join(["inplace-lint", *flags, "--select", finding.code, *paths])


def _is_test(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith("test_") or name.endswith("_test.py")


def _argument(path: str) -> str:
    relative = shown(path)
    return f"./{relative}" if relative.startswith("-") else relative
