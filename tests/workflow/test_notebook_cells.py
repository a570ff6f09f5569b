"""Cells are read as IPython reads them: each alone, and with its own syntax."""

import ast
import os
import subprocess
import sys

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from workflow_support import HAZARD, notebook

from inplace_lint.fix import files as fix_files
from inplace_lint.sources.read import source_from_bytes
from inplace_lint.syntax.cells import broken_cells

SETUP, BACKWARD = HAZARD.split("out += 1\n")

TARGETS = [
    "",
    "x = ",
    "x=",
    'd["a=b"] = ',
    "os.environ['A'] = ",
    "x: list = ",
    "(a,\n b) = ",
    "f(k=1).b = ",
    "é, *b = ",
]
COMMANDS = [
    "!ls",
    "!!ls",
    "! echo 'it ( #",
    "!a \\\n  b '",
    "%env B",
    "% cd /content",
    "%time f(\\\n1)",
    "%time for a in b: c",
]
OTHERS = ["?", "??a", "a.b?", "a[0]??", "*a*?", "%time?", "x = f?", "what is this?", ",f a b", ";f a b", "/f 1 2", "%"]
SETTINGS = [
    "{}",
    "\n\n# it's\n{}\ny = 1",
    "for i in r:\n    {}\nelse:\n    pass",
    "  y = 1\n  {}",
    "y = '''\n!'''\nz = (1\n% 2)\n{}",
    ">>> y = 1\n>>> {}",
    "y = 1\n>>> if y:\n...     {}\n...\n>>> z = 2",
    "In [9]: if y:\n   ...:     {}\n   ...: \nIn [10]: z = 2",
    "%%time\n{}",
]


def problems(*cells):
    return [
        (error.cell, error.message) for error in broken_cells(source_from_bytes("a.ipynb", notebook(*cells).encode()))
    ]


def ipython_accepts(cell):
    try:
        ast.parse(TransformerManager().transform_cell(cell))
    except SyntaxError:
        return False
    return True


@pytest.mark.parametrize("setting", SETTINGS)
def test_what_ipythons_transformer_accepts_is_accepted(setting):
    cells = [setting.format(line) for line in [*(a + b for a in TARGETS for b in COMMANDS), *OTHERS]]
    accepted = list(filter(ipython_accepts, cells))
    assert len(accepted) > 0.7 * len(cells)
    assert [accepted[number - 1] for number, _ in problems(*accepted)] == []


def test_every_line_magic_of_ipython_works_without_its_sign(tmp_path):
    # A shell changes its process for good, so it gets one of its own.
    listing = "from IPython import InteractiveShell as S; print(*S.instance().magics_manager.magics['line'])"
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    names = set(subprocess.check_output([sys.executable, "-c", listing], env=environment, text=True).split())
    assert {"config", "pdb", "precision"} <= names
    cells = [f"{name} some words" for name in sorted(names)]
    assert [cells[number - 1] for number, _ in problems(*cells)] == []


BROKEN = [
    "y = = 2",
    "f(1,",
    "text = '''",
    "for a in b:",
    "print 'a'",
    "if a:\n  b = 1\n c",
    "@decorator",
    "some words",
]


@pytest.mark.parametrize("cell", BROKEN)
def test_a_cell_that_does_not_parse_is_named_and_the_others_are_checked(project, cell):
    assert not ipython_accepts(cell)
    silenced = SETUP + "out += 1  # inplace-lint: ignore[IPL101]\n" + BACKWARD
    project.write({"nb.ipynb": notebook(SETUP, cell, "md:text", "out += 1", cell, BACKWARD, silenced)})
    for _ in ("cold", "cached"):
        report = project.report()
        assert [(finding["cell"], finding["line"]) for finding in report["findings"]] == [(4, 1)]
        assert [error["cell"] for error in report["errors"]] == [2, 5]


def test_the_error_gives_the_line_in_the_cell(project):
    project.write({"nb.ipynb": notebook("x = 1", "md:text", " x = 1\n y = = 2")})
    outcome = project.lint()
    assert (outcome.status, outcome.out.partition("invalid syntax")[0]) == (1, "nb.ipynb:cell 3:2: error: ")


def test_a_cell_that_only_libcst_parses_is_checked(project):
    project.write({"nb.ipynb": notebook(SETUP, "x.cuda(async=True); out += 1", BACKWARD)})
    assert project.found() == ["nb.ipynb:1 IPL101"]


@pytest.mark.parametrize("prompt", ["", ">>> ", "In [3]: "])
def test_a_fix_lands_beside_a_broken_cell_and_behind_a_prompt(project, prompt):
    project.write({"nb.ipynb": notebook(SETUP, "f(", f"{prompt}out += 1", BACKWARD)})
    project.lint("--fix")
    assert (project.root / "nb.ipynb").read_text() == notebook(SETUP, "f(", f"{prompt}out = out + 1", BACKWARD)


def test_a_fix_may_not_break_one_more_cell(project, monkeypatch):
    patched, original = fix_files.patched, notebook(SETUP, "f(", "out += 1", BACKWARD)
    monkeypatch.setattr(fix_files, "patched", lambda *arguments: patched(*arguments).replace(b"out + 1", b"out +"))
    project.write({"nb.ipynb": original})
    project.lint("--fix")
    assert (project.root / "nb.ipynb").read_text() == original


@pytest.mark.parametrize(
    ("cell", "codes"),
    [
        ("%%timeit\nout = weight.exp(); out.sum().backward()", []),
        ("%%capture\n%%timeit -n 1\n  fresh = out = weight.exp()\n  fresh.sum().backward()", []),
        ("%%time\nout = weight.exp(); out.sum().backward()", ["IPL204"]),
        ("%%timeit\nglobal out\nout = weight.exp(); out.sum().backward()", ["IPL204"]),
        ("%%timeit\nsame = out\nsame.add_(1)", ["IPL101"]),
    ],
)
def test_timeit_keeps_its_names_to_itself(project, cell, codes):
    project.write({"nb.ipynb": notebook(SETUP, cell, BACKWARD)})
    assert [finding.split()[1] for finding in project.found()] == codes


def test_reading_and_locating_cells_is_linear():
    def steps(count):
        data, counted = notebook(*["!ls\nx = 1"] * count).encode(), []

        def trace(*_):
            counted.append(1)
            return trace

        sys.settrace(trace)
        try:
            source = source_from_bytes("a.ipynb", data)
            places = [source.cell_and_line(source.text_line(cell, 2)) for cell in range(1, count + 1)]
        finally:
            sys.settrace(None)
        assert places == [(cell, 2) for cell in range(1, count + 1)]
        return len(counted)

    assert steps(1000) <= 12 * steps(100)
