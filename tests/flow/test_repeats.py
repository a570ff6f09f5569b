"""A run skips what it has done before, and still finds what only a later call or pass shows. Torch is the judge."""

import re
from functools import partial

import pytest
from flow_support import AUTOGRAD_ERROR, FIXTURES, marked, reported

import inplace_lint
from inplace_lint.engine import entry_check
from inplace_lint.limits import Limits
from inplace_lint.torchmodel.summaries import repeats

HEADER = """import torch
from torch import nn

def chatter():
    for word in range(12):
        str(word)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.shifts = nn.Linear(4, 4), nn.Linear(4, 4), False

    def forward(self, x):
        chatter()
        y = self.last(self.first(x)).exp()
        if self.shifts:
            y += 1
        return y

def detached(x):
    chatter()
    return x.detach()

def first_row(x):
    chatter()
    return x[0]

def evaluate(net, x):
    net.eval()
    with torch.no_grad():
        return net(x).sum().item()

net, x = Net(), torch.rand(2, 4)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
"""
PROGRAMS = {
    "a result that a later call saved": "for i in (0, 1, 2):\n y = net(x)\n if i == 2: y += 1\n y.sum().backward()",
    "weights that a later call saved": (
        "for i in (0, 1, 2):\n y = net(x)\n if i == 2: optimizer.step()\n y.sum().backward()"
    ),
    "an attribute that has changed": "for i in (0, 1, 2):\n net.shifts = i == 2\n net(x).sum().backward()",
    "a graph that a later call is given": "for i in (0, 1, 2):\n x = net(x * 1)\n x.sum().backward()",
    "a view that a later call returned": (
        "for i in (0, 1, 2):\n y = net(x)\n row = first_row(y)\n if i == 2: row.zero_()\n y.sum().backward()"
    ),
    "a mode that a later call sets": (
        "for i in (0, 1, 2):\n net.train()\n evaluate(net, x)\n y = net(x)\n"
        " if i == 2 and not net.training: y += 1\n y.sum().backward()"
    ),
    "the last layer of a long table": (
        "def build(table):\n layers = []\n for i, (kind, flag) in enumerate(table):\n"
        "  chatter()\n  layers.append(kind(flag))\n return nn.Sequential(net, *layers)\n"
        "build([(nn.ReLU, False)] * 30 + [(nn.ReLU, True)])(x).sum().backward()"
    ),
    "a pair that the first passes lack": (
        "for epoch in range(3):\n for i in range(3):\n  for j in range(3):\n   if i != j:\n    y = net(x)\n"
        "    for _ in range(4): net(x)\n    y.sum().backward(retain_graph=True)\n"
        "    if epoch == 2:\n     optimizer.step()\n     y.sum().backward()"
    ),
    "nothing, where a loop freezes every weight": (
        "nets = nn.Sequential(*[nn.Linear(4, 4) for _ in range(24)])\n"
        "def switch(on):\n for p in nets.parameters():\n  chatter()\n  p.requires_grad = on\n"
        "for on in (True, True, False):\n switch(on)\n"
        "for p in nets.parameters():\n p.mul_(2)\nnet(x).sum().backward()"
    ),
    "an attribute that the call also sets on an object of its own": (
        "class Box:\n pass\nbox = Box()\nbox.shifts = False\n"
        "def run(x):\n own = Box()\n own.shifts = True\n y = net(x)\n if box.shifts: y += 1\n return y\n"
        "for i in (0, 1, 2):\n box.shifts = i == 2\n run(x).sum().backward()"
    ),
    "nothing, for the elements of a list that each call is given anew": (
        "unseen = torch.nn.utils.parametrizations.spectral_norm(eval('nn.Linear(4, 4)'))\n"
        "def halves(ys):\n chatter()\n rows = []\n for y in ys:\n  rows.append(y[: y.size(0) // 2])\n return rows\n"
        "for i in (0, 1, 2):\n halves(unseen(net(x)))[0].exp().sum().backward()"
    ),
    "nothing, where a call gives the results of two networks": (
        "other = Net()\ndef both(x):\n return net(x), other(x)\n"
        "for i in (0, 1, 2):\n first, second = both(x)\n first.sum().backward(retain_graph=True)\n"
        " if i == 2: optimizer.step()\n second.sum().backward()"
    ),
    "nothing, where a module detaches one of its arguments": (
        "class Judge(Net):\n def forward(self, x, target):\n  return super().forward(x) - target.detach()\n"
        "judges = [Judge() for _ in range(2)]\njudges[0](x, net(x))\ny = judges[1](x, net(x))\n"
        "net(x).sum().backward()\noptimizer.step()\ny.sum().backward()"
    ),
    "nothing, where a call resets a state under keys that it does not mention": (
        "state = {'v': 0.0}\ndef reset():\n chatter()\n for key in state:\n  state[key] = 0.0\n"
        "for i in (0, 1, 2):\n reset()\n state['v'] = state['v'] + net(x)\n state['v'].sum().backward()"
    ),
    "the last of many like layers, which writes": (
        "layers = [nn.Tanh() for _ in range(30)] + [nn.ReLU(True)]\ny = net(x)\n"
        "for layer in layers:\n chatter()\n y = layer(y)\ny.sum().backward()"
    ),
    "nothing, where a layer like many before it parts two others": (
        "layers = [*(nn.Linear(4, 4) for _ in range(20)), nn.Sigmoid(), nn.Linear(4, 4), nn.ReLU(True)]\n"
        "for name in 'abcde':\n y = x\n for layer in layers:\n  for word in 'abcdefgh': str(word)\n  y = layer(y)\n"
        " y.sum().backward()"
    ),
    "nothing, where a loop turns every layer's `inplace` off": (
        "nets = nn.Sequential(*[nn.ReLU(True) for _ in range(30)])\n"
        "for layer in nets.modules():\n for word in 'abcdefghijklmnop': str(word)\n layer.inplace = False\n"
        "nets(net(x)).sum().backward()"
    ),
    "the last of many like layers that a loop keeps": (
        "kept = []\nfor layer in [*(nn.ReLU() for _ in range(30)), nn.ReLU(True)]:\n"
        " for word in 'abcdefghijklmnop': str(word)\n kept.append(layer)\nnn.Sequential(*kept)(net(x)).sum().backward()"
    ),
    "nothing, where each step fills every place of a list anew": (
        "parts = [None] * 3\nfor name in 'abcdefgh':\n for i in range(3):\n"
        "  for word in 'abcdefghijklmnopqrstuvwxyz': str(word)\n  parts[i] = net(x)\n sum(parts).sum().backward()"
    ),
    "nothing, past a cut in a later call": "for i in (0, 1, 2):\n x = net(detached(x))\n x.sum().backward()",
}


def check(folder, monkeypatch, source, thorough_steps):
    (folder / "main.py").write_text(HEADER + source + "\n")
    limits = Limits(thorough_steps=thorough_steps, exact_thorough_steps=thorough_steps)
    with monkeypatch.context() as patch:
        patch.setattr(entry_check, "Effort", partial(entry_check.Effort, limits=limits))
        result = inplace_lint.check(folder, select=["IPL10", "IPL2"], isolated=True, verify=False, cache=False, jobs=1)
    assert not result.errors
    return result


def raises(source):
    try:
        exec(HEADER + source, {})
    except RuntimeError as error:
        assert re.search(AUTOGRAD_ERROR, str(error))
        return True
    return False


@pytest.mark.parametrize("name", PROGRAMS)
def test_skipping_repeats_agrees_with_torch(tmp_path, monkeypatch, name):
    result = check(tmp_path, monkeypatch, PROGRAMS[name], thorough_steps=0)
    has_error = any(finding.level == "error" for finding in result.findings)
    assert has_error == raises(PROGRAMS[name]) != name.startswith("nothing")


@pytest.mark.parametrize(
    "source",
    [
        f"for i in {tuple('abcdefghijklmnopqrst')}:\n evaluate(net, x)\n net.train()",
        "for i in range(20):\n for j in range(20):\n  x = x * 2 + 1",
        "class Box:\n pass\ndef run(x):\n box = Box()\n box.size = 3\n return net(x) * box.size\n"
        f"for i in {tuple('abcdefghijklmnopqrst')}:\n run(x)",
    ],
    ids=["calls", "passes", "calls that fill a new object"],
)
def test_repeats_take_few_steps(tmp_path, monkeypatch, source):
    skipping, thorough = (check(tmp_path, monkeypatch, source, steps).statistics.steps for steps in (0, 10**9))
    assert skipping < 0.75 * thorough


def check_with_late_and_early_step(tmp_path, monkeypatch, source):
    correct = source.replace("i == 2", "i == 1")
    assert raises(source) and not raises(correct)
    return tuple(check(tmp_path, monkeypatch, it, thorough_steps=0) for it in (source, correct))


@pytest.mark.parametrize("second", ["Net()", "lambda x: net(x)"], ids=["a like module", "a repeated call"])
def test_a_step_of_weights_that_a_summary_was_seen_to_save_needs_no_second_run(tmp_path, monkeypatch, second):
    source = (
        f"other = {second}\nlearner = other if isinstance(other, Net) else net\n"
        "optimizer = torch.optim.SGD(learner.parameters(), lr=0.1)\nnet(x)\n"
        "for i in (0, 1, 2):\n y = other(x)\n y.sum().backward(retain_graph=True)\n"
        " if i == 2: optimizer.step()\ny.sum().backward()"
    )
    failing, passing = check_with_late_and_early_step(tmp_path, monkeypatch, source)
    errors = [[it.code for it in result.findings if it.level == "error"] for result in (failing, passing)]
    assert errors == [["IPL201"], []]
    assert failing.statistics.steps < 1.2 * passing.statistics.steps


def test_a_repeat_with_several_results_names_the_op_that_saved_for_all_of_them(tmp_path, monkeypatch):
    source = (
        "def encode(x):\n chatter()\n h = net.first(x)\n return net.last(h), h.sin()\n"
        "optimizer = torch.optim.SGD([*reversed([*net.parameters()])], lr=0.1)\nx.requires_grad_()\n"
        "for i in (0, 1, 2):\n y, _ = encode(x)\n y.sum().backward(retain_graph=True)\n"
        " if i == 2: optimizer.step()\ny.sum().backward()"
    )
    failing, passing = check_with_late_and_early_step(tmp_path, monkeypatch, source)
    (finding,) = (it for it in failing.findings if it.level == "error")
    assert any(label.message.startswith("Linear saves") for label in finding.related)
    assert not finding.assumptions
    assert failing.statistics.steps < 1.2 * passing.statistics.steps


@pytest.mark.parametrize("path", sorted((FIXTURES / "scenarios").glob("*.py")), ids=lambda path: path.stem)
def test_the_scenarios_hold_when_every_repeat_is_skipped(monkeypatch, path):
    limits = Limits(thorough_steps=0, exact_thorough_steps=0, repeated_steps=30)
    monkeypatch.setattr(entry_check, "Effort", partial(entry_check.Effort, limits=limits))
    monkeypatch.setattr(repeats, "WORTHWHILE_STEPS", 3)
    assert reported(path) == marked([path])
