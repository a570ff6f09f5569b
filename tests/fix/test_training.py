"""Advice about training is followed, and torch shows that the program then learns what was meant."""

import json

import pytest
import torch

import inplace_lint

GAN = """\
import torch
from torch import nn
import torch.nn.functional as F

torch.manual_seed(0)
maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)

def train(optimizers):
    judge_opt, maker_opt = optimizers
    for _ in range(2):
        fake = maker(torch.randn(4, 2))
        loss = F.softplus(-judge(torch.ones(4, 2))).mean() + F.softplus(judge(fake.detach())).mean()
        judge_opt.zero_grad()
        loss.backward()
        judge_opt.step()
        maker_opt.zero_grad()
        F.softplus(-judge(fake)).mean().backward()
        maker_opt.step()

first = maker.weight.clone()
train([torch.optim.SGD(maker.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)])
"""
ATTENTION = """\
import torch
from torch import nn

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(4, 12)

    def forward(self, x, pad):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        causal = torch.tril(torch.ones(5, 5, dtype=torch.bool))
        scores = (q @ k.transpose(-1, -2)).masked_fill(~causal | pad[:, None, :], float("-inf"))
        return scores.softmax(-1) @ v

x = torch.randn(1, 5, 4, requires_grad=True)
out = Attention()(x, torch.tensor([[True, True, False, False, False]]))
out[0, 1].sum().backward()
"""


def checked(folder, source, **options):
    (folder / "pyproject.toml").write_text("")
    (folder / "main.py").write_text(source)
    return inplace_lint.check(folder, verify=False, cache=False, **options).findings


def run(source):
    variables = {}
    with torch.random.fork_rng(devices=()):
        exec(source, variables)
    return variables


def test_swapped_optimizers_are_blamed_and_not_the_critics_detach(tmp_path):
    (finding,) = checked(tmp_path, GAN)
    assert (finding.code, finding.location.line, finding.fix) == ("IPL601", 9, None)
    assert finding.help.startswith("exchange `judge_opt` and `maker_opt`")
    followed = GAN.replace("judge_opt, maker_opt =", "maker_opt, judge_opt =")
    assert checked(tmp_path, followed) == ()
    assert [torch.equal(each["first"], each["maker"].weight) for each in map(run, (GAN, followed))] == [True, False]


def test_a_comment_on_the_line_that_only_looks_like_the_cause_holds(tmp_path):
    assert checked(tmp_path, GAN.replace("detach())).mean()", "detach())).mean()  # noqa: IPL601")) == ()
    assert len(checked(tmp_path, GAN.replace("loss.backward()", "loss.backward()  # noqa: IPL601"))) == 1


@pytest.mark.parametrize(("source", "left"), [("fake.detach()", 0), ("loss.backward()", 1)])
def test_a_baseline_of_the_line_that_only_looks_like_the_cause_holds(tmp_path, source, left):
    entry = {"path": "main.py", "code": "IPL601", "scope": "train", "source": source, "count": 1}
    baseline = tmp_path / "baseline.json"
    baseline.write_text(json.dumps({"version": 1, "findings": [entry]}))
    assert len(checked(tmp_path, GAN, baseline=baseline)) == left


def test_a_lone_cut_may_be_the_mistake_or_the_optimizers_may(tmp_path):
    (finding,) = checked(tmp_path, GAN.replace("F.softplus(-judge(torch.ones(4, 2))).mean() + ", ""))
    assert finding.message.startswith("`detach` cuts")
    assert "or, if the cut is meant, exchange" in finding.help
    assert finding.fix is None


def test_a_masked_row_gets_no_weights_and_does_not_see_the_future(tmp_path):
    assert run(ATTENTION)["out"].isnan().any()
    assert checked(tmp_path, ATTENTION, select="IPL453", fix=True, unsafe_fixes=True) == ()
    fixed = run((tmp_path / "main.py").read_text())
    assert fixed["out"].isfinite().all()
    assert torch.equal(fixed["x"].grad, torch.zeros(1, 5, 4))
