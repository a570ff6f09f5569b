"""What a replay may claim, and what it may hide."""

import json
import textwrap

import pytest
from verify_support import PRELUDE, corrupt, findings_of, replay_here, verified

from inplace_lint.report import concise, full, json_format
from inplace_lint.report.report import Report, footnotes
from inplace_lint.report.terminal import Terminal
from inplace_lint.torchmodel import aliasing

BROKEN = "y = net({}).exp()\ny += 1\ny.sum().backward()"
# Each ends by comparing the gradient with the right one. On small made-up values, the write changes nothing.
HARMLESS_ON_SMALL_VALUES = {
    "labels": """
        w, labels = torch.randn(3, 40, requires_grad=True), torch.tensor([3, 7, 30])
        y = F.cross_entropy(w, labels)
        right = torch.autograd.grad(y, w, retain_graph=True)[0]
        labels.data.clamp_(max=9)
    """,
    "a scale": """
        w = torch.linspace(-2, 2, 400).requires_grad_()
        y, right = F.hardtanh(w), (w.abs() < 1).float()
        w.data.mul_(0.95)
    """,
    "rounding": """
        w = torch.linspace(-2, 2, 400).requires_grad_()
        y, right = w.relu(), (w > 0).float()
        y.data.mul_(15).round_().div_(15)
    """,
    "infinity": """
        w = torch.tensor([1.0, float("-inf")], requires_grad=True)
        y, right = torch.logsumexp(w, 0), torch.tensor([1.0, 0.0])
        w.data.nan_to_num_(0, 0, 0)
    """,
}
ONLY_ON_CUDA = {
    "attention with dropout": "q = h.view(1, 1, 4, 4)\ny = F.scaled_dot_product_attention(q, q, q, None, 0.1)\ny += 1",
    "a mask that trains": "q = h.view(1, 1, 4, 4)\ny = F.scaled_dot_product_attention(q, q, q, h)\ny += 1",
    "the state of an LSTMCell": "y, c = nn.LSTMCell(4, 4)(h)\nc *= 2",
    "the output of a GRU": "y, _ = nn.GRU(4, 4)(h)\ny += 1",
    "the input of a batch-first LSTM": "y, _ = nn.LSTM(4, 4, batch_first=True)(h.view(2, 2, 4))\nh += 1",
    "the state of a frozen GRUCell": "y = nn.GRUCell(4, 4).requires_grad_(False)(x, h)\nh += 1",
    "a constant input of RMSNorm": "c = h.detach()\ny = nn.RMSNorm(4)(c)\nc += 1",
}


def shown(finding, render):
    return render(Report([finding]), Terminal())


@pytest.mark.parametrize(
    ("program", "evidence"),
    [
        (BROKEN.format("x"), "program"),
        ("import lib\n" + BROKEN.format("lib.load()"), "pattern"),
        ("import lib\nlib.prune(net)\n" + BROKEN.format("x"), "pattern"),
        ("import lib\n@lib.wrap\ndef load():\n    return x\n" + BROKEN.format("load()"), "pattern"),
        ("import lib\nwith lib.mode():\n" + textwrap.indent(BROKEN.format("x"), "    "), "pattern"),
        ("with open(__file__):\n    pass\n" + BROKEN.format("x"), "program"),
        ("torch.Tensor.exp = torch.Tensor.neg\n" + BROKEN.format("x"), "pattern"),
        ("torch.backends.cudnn.benchmark = True\n" + BROKEN.format("x"), "program"),
        (BROKEN.format("x").replace("y += 1", "if input():\n    y += 1"), "pattern"),
        ("class Net(nn.Module):\n    def forward(self, x):\n        return net(x).exp().add_(1)", "pattern"),
    ],
)
def test_only_the_programs_own_run_with_nothing_assumed_is_called_confirmed(program, evidence):
    (finding,) = verified(findings_of(program, "IPL101"))
    (record,) = json.loads(json_format.render(Report([finding])))["findings"]
    assert (record["verdict"], record["verification"]["evidence"]) == ("confirmed", evidence)
    assert ("confirmed" in shown(finding, concise.render)) == (evidence == "program")
    assert ("confirmed" in shown(finding, full.render)) == (evidence == "program")
    assert ("this pattern, in torch" in shown(finding, full.render)) == (evidence == "pattern")


def test_a_finding_with_no_replay_says_nothing_about_torch():
    (finding,) = verified(findings_of("net(x).detach().sum().backward()", "IPL601"))
    assert (finding.verdict.status, finding.evidence) == ("unverified", None)
    assert [heading for heading, _ in footnotes(finding)] == ["help"]


def test_a_replays_numbers_are_in_json_and_not_in_the_text():
    (finding,) = verified(findings_of("y = net(x).tanh()\ny.data *= 2\ny.sum().backward()", "IPL301"))
    assert finding.verdict.numbers in json_format.render(Report([finding]))
    assert "..." in finding.verdict.numbers
    assert "..." not in shown(finding, full.render)


@pytest.mark.parametrize("name", HARMLESS_ON_SMALL_VALUES)
def test_made_up_values_hide_nothing(name):
    program = textwrap.dedent(HARMLESS_ON_SMALL_VALUES[name]) + "y.sum().backward()\n"
    exec(PRELUDE + program + "assert not torch.allclose(w.grad, right)", {})
    (finding,) = verified(findings_of(program, "IPL301"))
    assert (finding.verdict.status != "refuted", finding.level) == (True, "error")


@pytest.mark.parametrize("name", ONLY_ON_CUDA)
@pytest.mark.parametrize(("source", "level"), [("x.to(input())", "error"), ("x", "warning")])
def test_a_save_that_only_cuda_makes_is_found_and_not_hidden_by_the_cpu(name, source, level):
    program = f"h = net({source})\n{ONLY_ON_CUDA[name]}\ny.sum().backward()"
    exec(PRELUDE + program, {"input": lambda: "cpu"})
    (finding,) = verified(findings_of(program, "IPL101"))
    assert (finding.verdict.status, finding.level) == ("unverified", level)
    assert [note.kind for note in finding.assumptions] == ["device"]


def test_a_save_that_the_cpu_makes_too_is_named_first():
    program = "y, _ = nn.GRU(4, 4)(x)\nz = y.sin()\nw, _ = nn.GRU(4, 4, batch_first=True)(y[None])\ny += 1\n"
    (finding,) = findings_of(program + "(z + w).sum().backward()", "IPL101")
    assert finding.assumptions == ()


@pytest.mark.parametrize("source", ["x", "lib.load()"])
def test_only_the_programs_own_sizes_hide_a_finding(source):
    program = f"import lib\ny = net({source}).exp()\ny[:, :2].reshape(-1).add_(1)\ny.sum().backward()"
    with corrupt(aliasing, "copies", lambda *_: False):
        (finding,) = verified(findings_of.__wrapped__(program, "IPL101"))
    assert (finding.verdict.status == "refuted") == (source == "x")


def test_a_soft_target_that_needs_a_gradient_has_a_replay():
    program = "h = net(x)\ny = F.cross_entropy(net(x), h)\nh.add_(1)\ny.backward()"
    (finding,) = findings_of(program, "IPL101")
    assert replay_here(finding.witness).result == "fails"
