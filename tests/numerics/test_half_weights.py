"""IPL405 on an optimizer's own epsilon. Each program is run, and torch says whether its weights stay finite."""

import pytest

import inplace_lint
from inplace_lint.ops.optimizers import OPTIMIZERS

PROGRAM = """\
import torch
from torch import nn
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))
{}
optimizer = torch.optim.{}
for _ in range(8):
    optimizer.zero_grad()
    net(torch.randn(2, 8).to(net[0].weight.dtype)).mean().backward()
    optimizer.step()
"""
ADAM = "Adam(net.parameters())"
NEED_OTHER_PROGRAMS = ("LBFGS", "Muon", "SparseAdam")


def findings(source):
    return inplace_lint.check_source(source, verify=False, isolated=True).findings


@pytest.mark.parametrize(
    ("cast", "optimizer"),
    [
        *(("net.half()", f"{name}(net.parameters())") for name in OPTIMIZERS if name not in NEED_OTHER_PROGRAMS),
        ("net = net.to('cpu', torch.float16)", ADAM),
        ("net.to(dtype=torch.half).to('cpu')", ADAM),
        ("net.bfloat16()", ADAM),
        ("net.half().float()", ADAM),
        ("net.half()\nfor p in net.parameters():\n    p.data = p.data.float()", ADAM),
        ("import copy\nteacher = copy.deepcopy(net).half()", ADAM),
        ("net.half()", "Adam(net.parameters(), eps=1e-4)"),
        ("net.half()", "Adam(net.parameters(), eps=1e-9)"),
        ("net.half()", "Adam(net.parameters(), 1e-3, (0.9, 0.999), 1e-4)"),
        ("net.half()", "Adam([{'params': net.parameters(), 'eps': 1e-4}])"),
        ("net.half()", "Adam(net.parameters(), fused=True)"),
    ],
)
def test_a_finding_means_that_the_weights_turn_nan(cast, optimizer):
    source = PROGRAM.format(cast, optimizer)
    exec(source, variables := {})
    is_finite = all(weight.isfinite().all() for weight in variables["net"].parameters())
    assert [finding.code for finding in findings(source)] == ([] if is_finite else ["IPL405"])


@pytest.mark.parametrize(
    ("cast", "count"),
    [
        ("import lib\nnet = lib.load()\nnet.half()\nnet.to(lib.device)", 1),
        ("import lib\nnet = lib.load()\nnet.half()\nnet.to(lib.local_rank)", 1),
        ("import lib\nnet = lib.load()\nnet.requires_grad_(True)\nnet.train()\nnet.to_fp16()", 1),
        ("import lib\nnet = lib.load()\nnet.half()\nnet.add_adapter()", 0),
        ("import lib\nnet.half()\nlib.prepare(net)", 0),
        ("import lib\nnet.half()\nnet.to(lib.settings().precision)", 0),
    ],
)
def test_unknown_code_may_cast_the_weights_back(cast, count):
    assert len(findings(PROGRAM.format(cast, ADAM))) == count


def test_an_engine_may_step_a_float32_copy():
    source = PROGRAM.format("import deepspeed\nnet.half()", ADAM)
    source = source.replace("for _", "engine, *_ = deepspeed.initialize(model=net, optimizer=optimizer)\nfor _")
    assert len(findings(source)) == 1
    assert not findings(source.replace("optimizer.step()", "engine.step()"))
