import json

import pytest

from inplace_lint.engine.cache import Cache
from inplace_lint.engine.dependents import Dependents
from inplace_lint.engine.files import Files
from inplace_lint.engine.import_index import ImportIndex
from inplace_lint.engine.imports import Resolver

RELAY = """
import pkg
import pkg.core as short
from pkg.core import *
def forwarded(x): return scale(x)
@staticmethod
def unused(
x,
): pass
class Outer:
    def run(self, x): return forwarded(x)
def by_text(name): return globals()[name]
TABLE = {
"listed":
forwarded,
}
TABLE["stored"] = forwarded
"""


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("from pkg.core import scale", "scale"),
        ("from pkg import renamed", "renamed"),
        ("from pkg import *", "renamed"),
        ("from pkg import core", "core.scale"),
        ("import pkg.other", "pkg.core.scale"),
        ("from relay import forwarded", "forwarded"),
        ("import importlib\nname = 'co' + 're'", "importlib.import_module('pkg.' + name).scale"),
        ("from loader import load", "load('pkg.core').scale"),
        ("from joining import load", "load('pkg', 'core').scale"),
        ("import pkg.core as c", "getattr(c, 'sc' + 'ale')"),
        ("from relay import pkg", "pkg.renamed"),
        ("from relay import Outer", "Outer().run"),
        ("from relay import TABLE", "TABLE['listed']"),
        ("from relay import TABLE", "TABLE['stored']"),
        ("from relay import by_text", "by_text('sc' + 'ale')"),
        ("from old import rescale", "rescale"),
        ("from relay import \\\n  Outer as O\n\fclass A(\nO): pass", "A().run"),
        ("from relay import short", "getattr(short, 'sc' + 'ale')"),
        ("import old", "old.rescale"),
    ],
)
def test_a_changed_callee_shows_the_hazard_in_an_unchanged_caller(workspace, imports, call):
    workspace.write_callee("pkg/core.py")
    workspace.write("pkg/__init__.py", "from .core import scale as renamed")
    workspace.write("pkg/other.py", "")
    workspace.write("relay.py", RELAY)
    workspace.write("old.py", "from pkg import renamed\ndef __getattr__(name): return renamed")
    workspace.write("joining.py", "import importlib\ndef load(a, b): return importlib.import_module(f'{a}.{b}')")
    workspace.write("loader.py", "from importlib import import_module\ndef load(name): return import_module(name)")
    workspace.write_caller("scripts/train.py", imports, call)
    whole = workspace.check()
    assert workspace.places(whole) == [("IPL101", "pkg/core.py", 2)]
    assert workspace.check("pkg/core.py").findings == whole.findings
    assert workspace.check("scripts/train.py").findings == whole.findings
    assert workspace.check("pkg/other.py").findings == ()


def dependents_of(workspace, name):
    request = workspace.request()
    files = Files(request)
    dependents = Dependents(ImportIndex(files, Resolver(files.paths, request.root), Cache(None), request.root))
    dependents.extend([workspace.path(name)])
    return {path[len(request.root) + 1 :] for path in dependents.reached}


def test_a_package_that_imports_everything_does_not_tie_its_modules_together(workspace):
    workspace.write("zoo/__init__.py", "from .a import *\nfrom .b import *\nfrom .c import *\nVERSION = 1")
    workspace.write("zoo/a.py", "from .b import B\nclass A(B): pass")
    workspace.write("zoo/b.py", "class B: pass")
    workspace.write("zoo/c.py", "from zoo import B")
    workspace.write("uses_a.py", "from zoo import A\nA()")
    workspace.write("uses_b.py", "from zoo import B\nB()")
    assert dependents_of(workspace, "zoo/a.py") == {"zoo/a.py", "uses_a.py"}


def test_a_file_of_helpers_hands_on_only_the_definitions_that_use_the_code(workspace):
    workspace.write("net.py", "class Net: pass")
    workspace.write("utils.py", "from net import Net\ndef _make(): Net()\ndef build(): _make()\ndef log(): pass")
    workspace.write("builds.py", "import utils\nutils.build()")
    workspace.write("logs.py", "import utils\nfrom utils import log\nutils.log()")
    assert dependents_of(workspace, "net.py") == {"net.py", "utils.py", "builds.py"}


def test_a_word_is_no_path_of_a_module_in_a_package(workspace):
    workspace.write("zoo/__init__.py", "")
    workspace.write("zoo/train.py", "def main(): pass")
    workspace.write("loader.py", "def load(name): return import_module(name)")
    workspace.write("by_path.py", "load('zoo.train.main')")
    workspace.write("by_chance.py", "data['train']")
    assert dependents_of(workspace, "zoo/train.py") == {"zoo/train.py", "by_path.py"}


def test_a_registry_key_leads_to_the_file_that_registers_it(workspace):
    workspace.write("net.py", "@MODELS.register(\n    'wide',\n)\nclass Net: pass\n@dataclass\nclass Plain: pass")
    workspace.write("by_key.py", "build('wide')")
    workspace.write("by_name.py", "build(type='Net')")
    workspace.write("neither.py", "build('Plain')")
    assert dependents_of(workspace, "net.py") == {"net.py", "by_key.py", "by_name.py"}


def test_files_that_cannot_take_part_are_not_parsed(hazard):
    hazard.write("settings.py", "DEBUG = True")
    hazard.write_caller("unrelated.py", "", "abs")
    assert hazard.check().statistics.parsed == 3
    assert hazard.check("helpers.py").statistics.parsed == 2


def test_only_targets_report_their_errors(hazard):
    hazard.write("old.py", "x = 1\nprint 'a'")
    hazard.write("deep.py", "x = " + "+".join(["1"] * 2000))
    hazard.write("new.py", "type Pair[T] = tuple[T, T]")
    (hazard.root / "binary.py").write_bytes(b"\0\1")
    analysis = hazard.check()
    assert len(analysis.findings) == 1
    assert [(error.path, error.line, error.internal) for error in analysis.errors] == [
        (hazard.path("binary.py"), 1, False),
        (hazard.path("deep.py"), 1, False),
        (hazard.path("old.py"), 2, False),
    ]
    assert hazard.check("train.py").errors == ()


@pytest.mark.parametrize(
    "extra",
    [
        "def move(x): return x.cuda(async=True)",
        "type Pair[T] = tuple[T, T]",
        "\fif layer:\n\tif layer:\n\t\t损失 = 1",
        "total = " + " + ".join(["layer.in_features"] * 900),
    ],
    ids=["async", "new syntax", "tabs", "long sum"],
)
def test_unusual_files_give_the_same_finding(hazard, extra):
    expected = hazard.check().findings
    hazard.write("train.py", (hazard.root / "train.py").read_text() + extra)
    analysis = hazard.check(cached=True)
    assert (analysis.findings, analysis.errors) == (expected, ())
    assert len(expected) == 1


def test_notebook_locations_count_within_cells(hazard):
    script = hazard.root / "train.py"
    cells = [{"cell_type": "code", "source": text} for text in script.read_text().split("\n\n")]
    script.unlink()
    hazard.write("train.ipynb", json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}))
    (finding,) = hazard.check("helpers.py").findings
    assert [(item.location.cell, item.location.line) for item in finding.related if item.role == "saved"] == [(2, 2)]


def test_a_source_root_outside_the_project_is_importable(workspace):
    workspace.write_caller("train.py", "from helpers import scale")
    workspace.write_callee("../library/helpers.py")
    library = workspace.root.parent / "library"
    (finding,) = workspace.check(source_roots=(str(library),)).findings
    assert finding.location.path == str(library / "helpers.py")
