"""Of the whole programs that raise, every one that `--fix --unsafe-fixes` edits then runs."""

import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

import inplace_lint

RAISING = Path(__file__).resolve().parents[2] / "fixtures" / "programs" / "raises"
REPAIRED = 33


@pytest.mark.filterwarnings("ignore")
def test_every_edited_program_runs(tmp_path):
    root = tmp_path.resolve()
    (root / "pyproject.toml").write_text("")
    for case in RAISING.iterdir():
        shutil.copytree(case / "bad", root / case.name)
    result = inplace_lint.check(root, fix=True, unsafe_fixes=True, verify=False)
    edited = sorted({Path(path).relative_to(root).parts[0] for path in result.edited})
    assert len(edited) >= REPAIRED
    for folder in (root / name for name in edited):
        with mock.patch.multiple(sys, argv=["main.py"], path=[str(folder), *sys.path]):
            runpy.run_path(str(folder / "main.py"), run_name="__main__")
        for module in folder.glob("*.py"):  # several programs have a `layers.py`
            sys.modules.pop(module.stem, None)
