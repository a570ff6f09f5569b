"""An edit runs again only the entry points that read it, and what they give is what a cold run gives."""

import ast
import os
import random
from pathlib import Path

import pytest

from inplace_lint.engine import entry_check
from inplace_lint.rules.catalog import all_rules
from inplace_lint.sources.source import Source

CODES = frozenset(code for code, rule in all_rules().items() if rule.default)
SCENARIOS = sorted((Path(__file__).parents[2] / "fixtures/scenarios").glob("*.py"))
ROUNDS = int(os.environ.get("INPLACE_LINT_EDITS", "2"))

LAYERS = """
import torch
from torch import nn

SCALE = 2
TABLE = {}

def register(cls):
    TABLE[cls.__name__] = cls
    return cls

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
    def forward(self, x):
        return self.fc(x).sin() * SCALE
    def describe(self):
        return "a block"
    def scaled(self, x):
        return self.fc(x).cos()
"""
EXTRAS = """
from torch import nn
from layers import register

@register
class Wide(nn.Linear):
    pass
"""
TRAIN = """
import torch
import extras
from layers import TABLE, Block

def by_call():
    y = Block()(torch.ones(4))
    y += 1
    y.sum().backward()

def by_method():
    y = Block().scaled(torch.ones(4))
    y += 1
    y.sum().backward()

def by_key():
    TABLE["Wide"](4, 4)(torch.ones(4)).sum().backward()
"""


@pytest.fixture
def ran(monkeypatch):
    titles, run = [], entry_check.EntryCheck.run

    def noting(self, entry, *rest):
        titles.append(entry.title.strip("`"))
        return run(self, entry, *rest)

    monkeypatch.setattr(entry_check.EntryCheck, "run", noting)
    return titles


@pytest.fixture
def project(workspace):
    for name, text in {"layers.py": LAYERS, "extras.py": EXTRAS, "train.py": TRAIN}.items():
        workspace.write(name, text)
    workspace.check(cached=True, codes=CODES)
    return workspace


def everything(workspace, **options):
    analysis = workspace.check(codes=CODES, lists_suspect=lambda *_: True, **options)
    counts = analysis.statistics.entry_points, analysis.statistics.left_calls, analysis.statistics.saving_ops
    return analysis.findings, analysis.errors, analysis.gaps, analysis.suspects, counts


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("layers.py", '"a block"', '"a " + "block"', []),
        ("layers.py", "SCALE = 2", "FIRST = [1, 2]\nSCALE = 2", []),
        ("layers.py", "SCALE = 2", "SCALE = 3", ["by_call"]),
        ("layers.py", ".cos()", ".exp()", ["by_method"]),
        ("layers.py", ".sin() * SCALE", ".exp()", ["by_call"]),
        ("layers.py", "Linear(4, 4)", "Linear(4, 5)", ["by_call", "by_method"]),
        ("layers.py", "    def scaled", "    @torch.no_grad()\n    def scaled", ["by_call", "by_method"]),
        ("extras.py", "@register", "def unrelated(): pass\n@register", []),
        ("extras.py", "from torch", "import os\nfrom torch", []),
        ("train.py", "import extras", "", ["by_key"]),
        ("extras.py", "class Wide", "class Narrow", ["by_key"]),
        ("train.py", "def by_call", "def new(x):\n    x.exp().backward()\ndef by_call", ["new"]),
        ("train.py", "scaled(torch.ones(4))", "scaled(torch.zeros(4))", ["by_method"]),
    ],
)
def test_only_what_read_an_edit_runs_again(project, ran, name, old, new, expected):
    project.write(name, (project.root / name).read_text().replace(old, new))
    cached = everything(project, cached=True)
    assert ran == expected
    assert cached == everything(project)


def test_an_unsaved_edit_reuses_runs_too(project, ran):
    path = project.path("train.py")
    for number in range(2):
        text = TRAIN.replace("y += 1", "y += 2", 1).replace("(4, 4)", f"(4, {number})")
        project.check(cached=True, codes=CODES, overlay={path: Source(path, text)})
    assert ran == ["by_call", "by_key", "by_key"]


def test_a_holder_runs_again_when_the_summary_of_its_layer_changes(workspace, ran):
    text = """
        from torch import nn
        class Inner(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(4, 4)
            def forward(self, x):
                h = self.fc(x)
                h += 1
                return h.sin().cos().sin().cos().sin().cos().sin().cos().sin().cos().{}
        class Outer(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.inner = nn.Linear(4, 4), Inner()
            def forward(self, x):
                return self.inner(self.fc(x)).mul_(2)
    """
    for last, expected, findings in [("sin()", 2, 0), ("cos()", 1, 0), ("exp()", 2, 1)]:
        workspace.write("net.py", text.format(last))
        ran.clear()
        analysis = workspace.check(cached=True)
        assert (ran[:expected], len(ran), len(analysis.findings)) == (["Inner", "Outer"][:expected], expected, findings)


def edit_at_random(tree, chance):
    """Drop, repeat, replace or move a statement at any depth."""
    blocks = [node.body for node in ast.walk(tree) if isinstance(getattr(node, "body", None), list)]
    block, donor = chance.choices(blocks, [min(len(it), 8) for it in blocks], k=2)
    place = chance.randrange(len(block))
    other = ast.parse(ast.unparse(chance.choice(donor))).body
    old = block.pop(place)
    block[place:place] = chance.choice([[ast.Pass()], [old, old], other, [old, *other], [old]])
    if chance.random() < 0.3:
        block.insert(chance.randrange(len(block)), block.pop(place))


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda path: path.stem)
def test_after_random_edits_the_runs_that_are_kept_change_nothing(workspace, ran, scenario):
    chance, tree = random.Random(scenario.stem), ast.parse(scenario.read_text())
    names = [node.name for node in tree.body if isinstance(node, (ast.ClassDef, ast.FunctionDef))]
    caller = "def use_{0}(*a):\n    zoo.{0}(*a)(torch.ones(4, requires_grad=True)).sum().backward()\n"
    workspace.write("use.py", "import torch, zoo\n" + "".join(map(caller.format, names[::3])))
    workspace.write("zoo.py", ast.unparse(tree))
    everything(workspace, cached=True)
    saved = 0
    for _ in range(ROUNDS):
        for _ in range(3):
            edit_at_random(tree, chance)
        workspace.write("zoo.py", ast.unparse(tree))
        ran.clear()
        cached, again = everything(workspace, cached=True), len(ran)
        assert cached == everything(workspace)
        saved += len(ran) - 2 * again
    assert saved > 0
