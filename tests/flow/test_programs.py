"""Whole programs: the linter reports the marked lines, and torch does what their folder says."""

import runpy
import sys

import pytest
from flow_support import AUTOGRAD_ERROR, FIXTURES, marked, reported

PROGRAMS = FIXTURES / "programs"
pytestmark = pytest.mark.filterwarnings("ignore")


def folders(kind):
    return pytest.mark.parametrize("folder", sorted((PROGRAMS / kind).iterdir()), ids=lambda folder: folder.name)


@pytest.fixture
def output_of(monkeypatch, capsys):
    def run(script):
        with monkeypatch.context() as patch:
            patch.syspath_prepend(script.parent)
            patch.setattr(sys, "argv", [script.name])
            patch.setattr(sys, "dont_write_bytecode", True)
            before = set(sys.modules)
            try:
                runpy.run_path(str(script), run_name="__main__")
            finally:
                own = {path.stem for path in script.parent.iterdir()}
                for name in [name for name in set(sys.modules) - before if name.partition(".")[0] in own]:
                    del sys.modules[name]
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("folder", [PROGRAMS, FIXTURES / "demo", FIXTURES / "spelling"], ids=lambda folder: folder.name)
def test_findings_are_the_marked_lines(folder):
    assert reported(folder) == marked(folder.rglob("*.py"))


@folders("raises")
def test_the_hazard_raises_and_its_fix_runs(folder, output_of):
    assert marked((folder / "bad").rglob("*.py"))
    with pytest.raises(RuntimeError, match=AUTOGRAD_ERROR):
        output_of(folder / "bad" / "main.py")
    output_of(folder / "good" / "main.py")


@folders("differs")
def test_the_hazard_changes_the_output(folder, output_of):
    assert marked((folder / "bad").rglob("*.py"))
    assert output_of(folder / "bad" / "main.py") != output_of(folder / "good" / "main.py")


@folders("safe")
def test_the_look_alike_runs_and_has_no_mark(folder, output_of):
    output_of(folder / "main.py")
    assert not marked(folder.rglob("*.py"))


@pytest.mark.parametrize("script", sorted((FIXTURES / "demo").glob("*.py")), ids=lambda script: script.stem)
def test_the_demo_raises(script, output_of):
    with pytest.raises(RuntimeError, match=AUTOGRAD_ERROR):
        output_of(script)
