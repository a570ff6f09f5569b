"""Each kind of summary saves steps, and gives way when the program depends on what it left out."""

from functools import partial

import pytest

import inplace_lint
from inplace_lint.engine import entry_check
from inplace_lint.torchmodel.summaries.library import Reuse

HEADER = "import torch\nfrom torch import nn\nfrom library import *\n"
LIBRARY = """import torch
from torch import nn

def chatter():
    for word in range(40):
        print(word, str(word), [str(word) for _ in range(4)])

class Base(nn.Module):
    def finish(self):
        chatter()
        self.head_class = nn.Sigmoid
        self.prepare()

    def prepare(self):
        pass

def set_flags(model):
    chatter()
    for layer in model.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = True

def thaw(model):
    chatter()
    for weight in model.parameters():
        weight.requires_grad = True

def grow(layers, layer):
    chatter()
    layers.append(layer)

def squash(x):
    chatter()
    return x.sigmoid()

def first_row(x):
    chatter()
    return x[0]

def logged(function):
    chatter()
    return function

def frozen(function):
    def wrapper(*args):
        with torch.no_grad():
            return function(*args)
    return wrapper

class Block(nn.Module):
    def __init__(self, index=2):
        super().__init__()
        self.fc, self.norm, self.index = nn.Linear(4, 4), nn.LayerNorm(4), index
        self.act = nn.ReLU(inplace=index == 7)

    def forward(self, x):
        return self.act(self.norm(x + self.fc(x) * 2 - 1).tanh())
"""


def model(constructor, forward, base="nn.Module"):
    lines = ["super().__init__()", "self.fc = nn.Linear(4, 4)", *constructor.split("; ")]
    return (
        f"class Net({base}):\n    def __init__(self):\n" + "".join(f"        {line}\n" for line in lines)
        + "    def forward(self, x):\n" + "".join(f"        {line}\n" for line in forward.split("; "))
    )  # fmt: skip


BLOCKS = "self.blocks = nn.Sequential(*[Block() for _ in range(12)])"
CASES = {
    "an attribute that a procedure set": (
        model("self.finish()", "return self.head_class()(self.fc(x)).add_(1)", "Base"),
        "IPL101",
    ),
    "an override that a procedure calls": (
        model("self.finish()", "return self.act(self.fc(x).exp())", "Base")
        + "    def prepare(self):\n        self.act = nn.ReLU(inplace=True)\n",
        "IPL102",
    ),
    "a flag that a procedure sets": (
        model("self.act = nn.ReLU(); set_flags(self)", "return self.act(self.fc(x).exp())"),
        "IPL102",
    ),
    "a weight that a procedure thaws": (
        model("self.requires_grad_(False); thaw(self); self.fc.weight.zero_()", "return x"),
        "IPL103",
    ),
    "a list that a procedure grows": (
        model("layers = []; grow(layers, nn.Tanh); self.act = layers[0]()", "return self.act(self.fc(x)).add_(1)"),
        "IPL101",
    ),
    "a result that a helper saved": (model("pass", "y = squash(self.fc(x)); y += 1; return y"), "IPL101"),
    "a view that a helper returned": (model("pass", "y = self.fc(x).exp(); first_row(y).zero_(); return y"), "IPL101"),
    "the values that a helper gives": (model("pass", "return torch.log(1 - squash(self.fc(x)))"), "IPL402"),
    "a changed value that a module reads": (
        "class Wide(nn.Module):\n    def forward(self, x):\n        return x"
        + ".sin()" * 30
        + "\n"
        + model("self.wide = Wide()", "y = z = self.fc(x); z *= 2; return z + self.wide(y)"),
        "IPL302",
    ),
    "a decorator that turns gradients off": (
        "@frozen\ndef bump(w):\n    w.add_(1)\nbump(torch.rand(1, requires_grad=True))\n",
        None,
    ),
    "a decorator that does not": (
        "@logged\ndef bump(w):\n    w.add_(1)\nbump(torch.rand(1, requires_grad=True))\n",
        "IPL103",
    ),
    "the result of a repeated module": (model(BLOCKS, "return self.blocks(x).mul_(2)"), "IPL101"),
    "one of many modules, by its index": (model(BLOCKS.replace("()", "(_)", 1), "return self.blocks(x)"), "IPL102"),
    "one of many modules, changed later": (
        model(f"{BLOCKS}; self.blocks[9].act.inplace = True", "return self.blocks(x)"),
        "IPL102",
    ),
    "one of many modules, frozen later": (
        model(f"{BLOCKS}; self.blocks[0].requires_grad_(False); self.blocks[1].fc.weight.zero_()", "return x"),
        "IPL103",
    ),
}


def check(folder, source):
    return checked(folder, source).findings


def checked(folder, source):
    (folder / "library.py").write_text(LIBRARY)
    (folder / "main.py").write_text(HEADER + source)
    result = inplace_lint.check(folder, isolated=True, verify=False, cache=False, jobs=1)
    assert not (result.errors or result.gaps)
    return result


@pytest.mark.parametrize(("source", "code"), CASES.values(), ids=CASES)
def test_a_summary_gives_way(tmp_path, monkeypatch, source, code):
    findings = check(tmp_path, source)
    assert [finding.code for finding in findings] == [code] * bool(code)
    monkeypatch.setattr(entry_check, "Effort", partial(entry_check.Effort, reuse=Reuse.NONE))
    assert check(tmp_path, source) == findings


@pytest.mark.parametrize(
    "source",
    [
        model("self.finish()", "return x", "Base"),
        model("pass", "return squash(x)"),
        model(BLOCKS, "return self.blocks(x)"),
    ],
    ids=["procedure", "helper", "modules"],
)
def test_a_summary_saves_steps(tmp_path, monkeypatch, source):
    steps = {}
    for reuse in (Reuse.ALL, Reuse.NONE):
        monkeypatch.setattr(entry_check, "Effort", partial(entry_check.Effort, reuse=reuse))
        many = "".join(source.replace("Net", f"Net{n}").replace("return", "x[0] = 0; return") for n in range(6))
        steps[reuse] = checked(tmp_path, many).statistics.steps
    assert 2 * steps[Reuse.ALL] < steps[Reuse.NONE]


def test_a_decorator_may_name_a_layer_that_its_file_builds(tmp_path):
    marks = "class Probe(nn.Module): ...\nprobe = Probe()\ndef mark(f):\n    print(probe)\n    return f\n"
    (tmp_path / "marks.py").write_text(f"from torch import nn\n{marks}")
    assert not check(tmp_path, "from marks import mark\n@mark\ndef work():\n    pass\nwork()\n")
