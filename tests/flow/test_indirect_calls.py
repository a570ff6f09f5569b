"""A model runs however it comes to a helper in another file that overwrites its activation."""

import re
import subprocess
import sys

import pytest
from flow_support import AUTOGRAD_ERROR

import inplace_lint

HELPERS = """
from torch import nn

def double(x):
    return x.mul_(2)

alias = double
TABLE = {"double": double}
REGISTRY = {}

def register(function):
    REGISTRY[function.__name__] = function
    return function

@register
def registered(x):
    return double(x)

def lookup(name):
    return {"double": double}[name]

def apply(function, x):
    return function(x)

class Scaler(nn.Module):
    def scale(self, x):
        return double(x)

class Keeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.scaler = Scaler()
        self.function = double

    def forward(self, x):
        return self.function(x)

class Box:
    def __init__(self, x):
        self.x = x

    def scaled(self):
        return double(self.x)

def build():
    return Scaler()

SCALER = Scaler()
"""

MODEL = """
class Net{number}(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.part = {part}

    def forward(self, x):
        y = self.layer(x).sigmoid()
        return {call}
"""
IMPORTS = "import functools\nimport torch\nfrom torch import nn\nimport helpers as h\n"

WAYS = [
    ("h.double", "self.part(y)"),
    ("lambda x: h.double(x)", "self.part(y)"),
    ("functools.partial(h.double)", "self.part(y)"),
    ("[h.double]", "self.part[0](y)"),
    ("h.TABLE['double']", "self.part(y)"),
    ("h.REGISTRY['registered']", "self.part(y)"),
    ("getattr(h, 'double')", "self.part(y)"),
    ("h.Scaler().scale", "self.part(y)"),
    ("h.build()", "self.part.scale(y)"),
    ("h.Keeper()", "self.part(y)"),
    ("h.Keeper()", "self.part.scaler.scale(y)"),
    ("None", "h.alias(y)"),
    ("None", "h.TABLE['double'](y)"),
    ("None", "h.lookup('double')(y)"),
    ("None", "h.apply(h.double, y)"),
    ("None", "h.SCALER.scale(y)"),
    ("None", "h.Box(y).scaled()"),
]


@pytest.mark.parametrize(("part", "call"), WAYS)
def test_the_write_is_an_error(tmp_path, part, call):
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "model.py").write_text(IMPORTS + MODEL.format(number="", part=part, call=call))
    findings = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False).findings
    assert [(it.code, it.level, it.location.line) for it in findings] == [("IPL101", "error", 5)]


@pytest.mark.parametrize(("part", "call"), [("h.double", "self.part(y)"), ("h.Keeper()", "self.part(y)")])
def test_a_write_that_torch_does_not_see_is_an_error_too(tmp_path, part, call):
    (tmp_path / "helpers.py").write_text(HELPERS.replace("return x.mul_(2)", "x.data.mul_(2)\n    return x"))
    (tmp_path / "model.py").write_text(IMPORTS + MODEL.format(number="", part=part, call=call))
    findings = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False).findings
    assert [(it.code, it.level, it.location.line) for it in findings] == [("IPL301", "error", 5)]


def test_torch_raises_for_each_way(tmp_path):
    models = "".join(MODEL.format(number=number, part=part, call=call) for number, (part, call) in enumerate(WAYS))
    training = f"""
for number in range({len(WAYS)}):
    try:
        globals()[f"Net{{number}}"]()(torch.rand(2, 4)).sum().backward()
    except RuntimeError as error:
        print(str(error).splitlines()[0])
"""
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "model.py").write_text(IMPORTS + models + training)
    errors = subprocess.check_output([sys.executable, "model.py"], cwd=tmp_path, text=True).splitlines()
    assert len(errors) == len(WAYS)
    assert all(re.search(AUTOGRAD_ERROR, error) for error in errors)
