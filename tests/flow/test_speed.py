"""Steps are the same on every machine, so a ceiling on them, over real source, guards the speed."""

import importlib.util
import shutil
from pathlib import Path

import pytest

from inplace_lint.workflow.options import Options
from inplace_lint.workflow.pipeline import Check

OPTIONS = Options(isolated=True, verify=False, cache=False, jobs=1, read_packages=False, skips_callers=True)


@pytest.mark.parametrize(
    ("package", "parts", "ceiling", "saving_ops"),
    [
        ("accelerate", ["accelerator.py", "utils", "test_utils/scripts/test_sync.py"], 460_000, 10),
        ("lightning", ["pytorch/demos", "pytorch/loops", "pytorch/callbacks"], 30_000, 2),
    ],
)
def test_real_source_stays_under_its_ceiling(tmp_path, package, parts, ceiling, saving_ops):
    """Trials count too. A ceiling is a quarter above what is used, and the saving ops show that models still run."""
    installed = Path(importlib.util.find_spec(package).origin).parent
    shutil.copytree(installed, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "pyproject.toml").touch()
    result = Check([str(tmp_path / package / part) for part in parts], OPTIONS).run()
    assert not result.errors
    assert ceiling // 2 < result.statistics.steps <= ceiling
    assert result.statistics.saving_ops >= saving_ops
