"""`run` and `check` give one code for one hazard. `test_programs.py` holds `check` to the same marks."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from inplace_lint.trace import watch

RAISING = Path(__file__).parents[2] / "fixtures/programs/raises"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(folder.name for folder in RAISING.iterdir()))
def test_run_gives_a_code_that_check_gives(name, monkeypatch):
    folder = RAISING.resolve() / name / "bad"
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "argv", ["main.py"])
    try:
        with pytest.raises(RuntimeError), watch(quiet=True) as watched:
            runpy.run_path(str(folder / "main.py"), run_name="__main__")
    finally:
        for module in folder.glob("*.py"):
            sys.modules.pop(module.stem, None)
    (traced,) = watched.findings
    expected = {
        (str(path), number): marks[1].split(", ")
        for path in folder.rglob("*.py")
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if (marks := re.search(r"# expect: (.+)", line))
    }
    anywhere = [code for codes in expected.values() for code in codes]
    assert traced.code in expected.get((traced.location.path, traced.location.line), anywhere)
