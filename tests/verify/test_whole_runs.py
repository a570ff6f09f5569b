"""Where the source shows every op and size, those are replayed, and they correct what a library's model gets wrong."""

import pytest
from verify_support import PRELUDE, corrupt, findings_of, verified

from inplace_lint.syntax.parse import parse
from inplace_lint.tape import dtypes
from inplace_lint.torchmodel import aliasing, einops, externals


def verdicts(program, code):
    return [(each.verdict.status, each.level) for each in verified(findings_of.__wrapped__(program, code))]


def model_with(method):
    """A model of `Normal` with one method of our own."""
    start = "import torch\nclass Normal:\n    def __init__(self, loc, scale):\n        self.loc = loc\n"
    module, real = parse(f"{start}    {method}\n").module, externals._model_module
    return corrupt(externals, "_model_module", lambda name: module if name == "distributions" else real(name))


NORMAL = "h = net(x)\nnormal = torch.distributions.Normal(h, 1.0)\n"
REARRANGED = "from einops import rearrange\ny = net(x).exp()\nrearrange(y, 'a (b c) -> (b a) c', b=2).mul_(2)\n"
# What is wrong: how the analysis is corrupted, the rule that is fooled, and a program that runs.
WRONG = {
    "a model's save": (
        lambda: model_with("def log_prob(self, value): return value * self.loc"), "IPL101",
        f"{NORMAL}t = x + 1\nloss = normal.log_prob(t).sum()\nt += 1\nloss.backward()",
    ),
    "a model's saved result": (
        lambda: model_with("def rsample(self): return self.loc.exp()"), "IPL101",
        f"{NORMAL}z = normal.rsample()\nz += 1\nz.sum().backward()",
    ),
    "a model's view": (
        lambda: model_with("def rsample(self): return self.loc[:]"), "IPL101",
        f"{NORMAL}loss = h.sin().sum()\nnormal.rsample().add_(1)\nloss.backward()",
    ),
    "a model's path for the gradient": (
        lambda: model_with("def sample(self): return self.loc + 1"), "IPL204",
        f"{NORMAL}h.sum().backward()\n(normal.sample() * net(x)).sum().backward()",
    ),
    "a view by einops": (
        lambda: corrupt(einops, "_layout", lambda *_, **__: "contiguous"), "IPL101",
        f"{REARRANGED}y.sum().backward()",
    ),
    "strides": (
        lambda: corrupt(aliasing, "copies", lambda *_: False), "IPL101",
        "y = net(x).exp()\ny[:, :2].reshape(8).add_(1)\ny.sum().backward()",
    ),
    "a dtype": (
        lambda: corrupt(aliasing, "copies", lambda *_: False), "IPL101",
        "y = net(x).double().exp()\nz = y.to(x.dtype)\nz += 1\nz.sum().backward()",
    ),
    "autocast": (
        lambda: corrupt(dtypes, "is_cast", lambda *_: False), "IPL101",
        "with torch.autocast('cpu'):\n    y = net(x)\nx += 1\ny.sum().backward()",
    ),
}  # fmt: skip


@pytest.mark.parametrize("fault", WRONG)
def test_a_false_finding_is_refuted_by_the_programs_own_ops(fault):
    corrupted, code, program = WRONG[fault]
    exec(PRELUDE + program, {})
    with corrupted():
        assert verdicts(program, code) == [("refuted", "error")]


@pytest.mark.parametrize(
    ("code", "program"),
    [
        ("IPL101", "y = net(x).exp()\ny.view(y.size(0), -1)[:, 1:].add_(1)\ny.sum().backward()"),
        ("IPL101", f"{NORMAL}normal.log_prob(x).exp().add_(1).sum().backward()"),
        ("IPL103", "net[0].weight.mul_(2)\nnet(x)"),
        ("IPL103", "w = nn.Parameter(net.forward(x) * 2)\nw.mul_(2)"),
        ("IPL204", "y = net(x)\ny.sum().backward()\ny.mean().backward(inputs=[net[0].weight])"),
    ],
)
def test_a_true_finding_is_confirmed_by_them(code, program):
    (finding,) = findings_of(program, code)
    (finding,) = verified([finding])
    assert (finding.verdict.status, finding.verdict.shown) == ("confirmed", "program")


def test_one_quiet_run_of_several_refutes_nothing():
    corrupted, code, program = WRONG["strides"]
    with corrupted():
        assert verdicts(program.replace("net(x)", "net(x if input() else x[:2].repeat(2, 1))"), code) == [
            ("unverified", "warning")
        ]


@pytest.mark.parametrize("source", ["lib.load()", "x.to(lib.device)", "torch.rand(4096, 4096, 4)"])
def test_a_run_that_is_not_shown_or_is_large_is_not_replayed(source):
    (finding,) = findings_of(f"import lib\ny = net({source}).exp()\ny += 1\ny.sum().backward()", "IPL101")
    assert finding.witness.run == ()


@pytest.mark.parametrize(
    "detour", ["y = y[y.sum(1) > 0]", "y = y[y.sum(1).nonzero()[:, 0]]", "y = nn.GRUCell(4, 4)(y, x).exp()"]
)
def test_a_run_that_depends_on_values_or_on_the_device_refutes_nothing(detour):
    corrupted, code, _ = WRONG["strides"]
    program = f"y = net(x).exp()\n{detour}\ny = y.exp()\ny[:, :2].reshape(-1).add_(1)\ny.sum().backward()"
    with corrupted():
        assert verdicts(program, code) == [("unverified", "warning")]
