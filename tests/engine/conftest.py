import textwrap

import pytest

from inplace_lint.engine import analyze, pool
from inplace_lint.engine.request import Request

CALLEE = """
def scale(hidden):
    hidden *= 2
    return hidden
"""
CALLER = """
import torch
from torch import nn
{imports}

layer = nn.Linear(4, 4)
hidden = torch.relu(layer(torch.randn(2, 4)))
{call}(hidden).sum().backward()
"""


class Workspace:
    """A project on disk, with a callee that writes to its argument."""

    def __init__(self, folder):
        self.root = folder / "project"
        self.cache = folder / "cache"

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")

    def write_callee(self, name, *, safe=False, before=""):
        self.write(name, before + (CALLEE.replace("hidden *= 2", "hidden = hidden * 2") if safe else CALLEE))

    def write_caller(self, name, imports, call="scale"):
        self.write(name, CALLER.format(imports=imports, call=call))

    def path(self, name):
        return str(self.root / name)

    def request(self, *targets, cached=False, **options):
        files = tuple(sorted(str(path) for path in self.root.rglob("*") if path.suffix in (".py", ".ipynb", ".yaml")))
        options = {"jobs": 1, "codes": frozenset({"IPL101", "IPL106"}), **options}
        cache_dir = str(self.cache) if cached else None
        paths = tuple(map(self.path, targets)) or tuple(path for path in files if not path.endswith(".yaml"))
        return Request(paths, root=str(self.root), project_files=files, cache_dir=cache_dir, **options)

    def check(self, *targets, **options):
        return analyze(self.request(*targets, **options))

    def places(self, analysis):
        prefix = len(str(self.root)) + 1
        return [(item.code, item.location.path[prefix:], item.location.line) for item in analysis.findings]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def hazard(workspace):
    workspace.write_callee("helpers.py")
    workspace.write_caller("train.py", "from helpers import scale")
    return workspace


@pytest.fixture
def eager_pool(monkeypatch):
    monkeypatch.setattr(pool, "BYTES_PER_WORKER", 1)
    monkeypatch.setattr(pool, "HEAD_START_SECONDS", 0)
