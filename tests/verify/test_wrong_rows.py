"""A wrong row of the op table gives a false finding on a program that runs, and a replay of that program refutes it."""

import textwrap
from unittest import mock

import msgspec
import pytest
from verify_support import PRELUDE, findings_of, verified

from inplace_lint.ops import records, table
from inplace_lint.torchmodel import externals, layers

DIFFERENTIABLE = {"differentiable": ["self"], "constant_outputs": []}
# What is wrong: the row, the fields that its forms are given, the rule that is fooled, and the program.
WRONG = {
    "a save of the result": (
        "torch.add", {"saves": {"result": ["input"]}, "keeps": ["input"]}, "IPL101",
        "y = torch.add(net(x), 1)\ny += 1\ny.square().sum().backward()",
    ),
    "a save of an input": (
        "torch.cumsum", {"saves": {"input": ["input"]}, "keeps": ["input"]}, "IPL101",
        "h = net(x)\ny = torch.cumsum(h, 0)\nh.mul_(2)\nF.mse_loss(y, x).backward()",
    ),
    "a layer's save": (
        "torch.nn.GELU", {"saves": {"result": ["input"]}}, "IPL102",
        "nn.Sequential(net, nn.GELU(), nn.ReLU(True))(x).sum().backward()",
    ),
    "a save behind .data": (
        "Tensor.neg", {"saves": {"result": ["self"]}}, "IPL301",
        "y = net(x).neg()\ny.data.mul_(2)\ny.sum().backward()",
    ),
    "a view": (
        "Tensor.flip", {"result": "view"}, "IPL101",
        "y = net(x).exp()\nz = y.flip(0)\nz += 1\n(y + z).sum().backward()",
    ),
    "a view of a weight": (
        "Tensor.triu", {"result": "view"}, "IPL103",
        "net(x)\nnet[0].weight.triu().mul_(2)\nnet(x).sum().backward()",
    ),
    "the argument itself": (
        "Tensor.clone", {"result": "same"}, "IPL101",
        "y = net(x).exp()\nz = y.clone()\nz += 1\nz.sum().backward()",
    ),
    "a protected view": (
        "Tensor.narrow", {"result": "protected"}, "IPL104",
        "z = net(x).narrow(0, 0, 2)\nz *= 2\nz.sum().backward()",
    ),
    "overlapping memory": (
        "Tensor.repeat", {"result": "expanded"}, "IPL104",
        "z = x.repeat(2, 1)\nz.add_(1)",
    ),
    "a write": (
        "Tensor.neg", {"result": "same", "writes": ["self"]}, "IPL101",
        "y = net(x).exp()\nz = y.neg()\nz.sum().backward()",
    ),
    "a path to the loss": (
        "Tensor.argmax", DIFFERENTIABLE, "IPL101",
        "y = net(x).exp()\nz = y.argmax()\ny += 1\n(z * net(x)).sum().backward()",
    ),
    "a path through an index": (
        "Tensor.sort", {"constant_outputs": []}, "IPL101",
        "y = net(x).exp()\nz = y.sort()[1]\ny += 1\n(net(x) + z).sum().backward()",
    ),
    "a path from the weights": (
        "Tensor.argmax", DIFFERENTIABLE, "IPL101",
        "t = x + 1\ny = net(x).argmax() * t\nt += 1\n(y + net(x)).sum().backward()",
    ),
    "something kept for the backward": (
        "Tensor.neg", {"keeps": ["self"]}, "IPL204",
        "y = torch.rand(4, requires_grad=True).neg()\ny.sum().backward()\ny.mean().backward()",
    ),
}  # fmt: skip


def findings_with_wrong_row(name, fields, code, program):
    row = msgspec.json.decode(records.lines_by_name(table.DATA_FILE)[name])
    line = msgspec.json.encode({**row, "forms": [{**form, **fields} for form in row["forms"]]})
    try:
        with mock.patch.dict(records.lines_by_name(table.DATA_FILE), {name: line}):
            forget_rows()
            return verified(findings_of.__wrapped__(program, code))
    finally:
        forget_rows()


def forget_rows():
    table.row.cache_clear()
    layers.torch_class.cache_clear()
    externals._in_every_project.cache_clear()


@pytest.mark.parametrize("fault", WRONG)
def test_the_false_finding_is_refuted(fault):
    *_, code, program = WRONG[fault]
    exec(PRELUDE + textwrap.dedent(program), {})
    assert findings_of(program, code) == ()
    (finding,) = findings_with_wrong_row(*WRONG[fault])
    # No replay of a silent write refutes, since its values are made up.
    assert (finding.verdict.status == "refuted") == (code != "IPL301"), finding.verdict


@pytest.mark.parametrize(
    ("name", "fields", "program"),
    [
        (  # the save that is named is false, but `exp` saves the tensor too
            "Tensor.cumsum", {"saves": {"self": ["self"]}},
            "y = net(x).exp()\nz = y.cumsum(0)\ny += 1\nz.sum().backward()",
        ),
        (  # one route is false, but there is another
            "Tensor.argmax", DIFFERENTIABLE,
            "y = net(x).exp()\nz = y.argmax() + y.sum()\ny += 1\nz.backward()",
        ),
    ],
)  # fmt: skip
def test_a_true_hazard_that_is_told_wrongly_is_not_refuted(name, fields, program):
    with pytest.raises(RuntimeError, match="inplace operation"):
        exec(PRELUDE + program, {})
    assert [each.verdict.status for each in findings_with_wrong_row(name, fields, "IPL101", program)] == ["confirmed"]
