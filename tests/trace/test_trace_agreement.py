"""`run` and `check` give one code for one hazard."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

import inplace_lint
from inplace_lint.trace import watch

RAISING = Path(__file__).parents[2] / "fixtures/programs/raises"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(folder.name for folder in RAISING.iterdir()))
def test_run_gives_a_code_that_check_gives(name, tmp_path, monkeypatch):
    folder = shutil.copytree(RAISING / name / "bad", tmp_path / name)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "argv", ["main.py"])
    try:
        with pytest.raises(RuntimeError), watch(quiet=True) as watched:
            runpy.run_path(str(folder / "main.py"), run_name="__main__")
    finally:
        for module in folder.glob("*.py"):
            sys.modules.pop(module.stem, None)
    (traced,) = watched.findings
    checked = inplace_lint.check(folder, isolated=True, verify=False, cache=False).findings
    on_its_line = [each for each in checked if place(each) == place(traced)]
    assert traced.code in {each.code for each in on_its_line or checked}


def place(finding):
    return finding.location.path, finding.location.line
