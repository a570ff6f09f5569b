"""Behaviour that surprises. Each case asks torch directly, with no help from the generator, and then asks the table."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from inplace_lint.ops import table
from inplace_lint.ops.schema import IS_TENSOR, MISSING

FUNCTIONAL = "torch.nn.functional."
INPUT, OUTPUT, BOTH, NEITHER = (True, False), (False, True), (True, True), (False, False)


def form(name, **described):
    return table.select_form(table.row(name), lambda param: described.get(param, MISSING))


def activation(*shape):
    return torch.rand(shape or (2, 2, 4, 4), requires_grad=True) + 0.5


def breaks(output, written):
    """Whether overwriting `written` stops a backward from `output`."""
    loss = output.sum()
    written.detach().zero_()
    try:
        loss.backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return True
    return False


def rows_of(x):
    return x.view(2, 8, 4)


SAVES = [
    ("torch.relu", {}, torch.relu, OUTPUT),
    ("torch.sigmoid", {}, torch.sigmoid, OUTPUT),
    ("torch.tanh", {}, torch.tanh, OUTPUT),
    ("torch.sqrt", {}, torch.sqrt, OUTPUT),
    ("torch.exp", {}, torch.exp, OUTPUT),
    ("torch.softmax", {}, lambda x: x.softmax(1), OUTPUT),
    ("torch.log_softmax", {}, lambda x: x.log_softmax(1), OUTPUT),
    (FUNCTIONAL + "leaky_relu", {}, F.leaky_relu, INPUT),
    (FUNCTIONAL + "elu", {}, F.elu, INPUT),
    (FUNCTIONAL + "gelu", {}, F.gelu, INPUT),
    (FUNCTIONAL + "hardtanh", {}, F.hardtanh, INPUT),
    ("torch.clamp", {"min": 0}, lambda x: x.clamp(0), INPUT),
    ("Tensor.pow", {"exponent": 2}, lambda x: x**2, INPUT),
    (FUNCTIONAL + "leaky_relu", {"inplace": True}, lambda x: F.leaky_relu(x + 0, inplace=True), OUTPUT),
    (FUNCTIONAL + "elu", {"inplace": True}, lambda x: F.elu(x + 0, inplace=True), OUTPUT),
    (FUNCTIONAL + "relu6", {"inplace": True}, lambda x: F.relu6(x + 0, inplace=True), NEITHER),
    (FUNCTIONAL + "hardtanh", {"inplace": True}, lambda x: F.hardtanh(x + 0, inplace=True), NEITHER),
    (FUNCTIONAL + "silu", {"inplace": True}, lambda x: F.silu(x + 0, inplace=True), NEITHER),
    ("Tensor.norm", {}, lambda x: x.norm(), BOTH),
    ("Tensor.amax", {"dim": 1}, lambda x: x.amax(1), BOTH),
    ("Tensor.max", {}, lambda x: x.max(), BOTH),
    (FUNCTIONAL + "scaled_dot_product_attention", {}, lambda x: F.scaled_dot_product_attention(x, x, x), BOTH),
    ("torch.nn.Conv2d", {}, nn.Conv2d(2, 2, 1), INPUT),
    ("torch.nn.BatchNorm2d", {}, nn.BatchNorm2d(2), INPUT),
    ("torch.nn.InstanceNorm2d", {}, nn.InstanceNorm2d(2), INPUT),
    ("torch.nn.LayerNorm", {}, nn.LayerNorm(4), INPUT),
    ("torch.nn.GroupNorm", {}, nn.GroupNorm(1, 2), INPUT),
    ("torch.nn.MaxPool2d", {}, nn.MaxPool2d(2), INPUT),
    ("torch.nn.AvgPool2d", {}, nn.AvgPool2d(2), INPUT),
    (FUNCTIONAL + "pad", {"mode": "reflect"}, lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), INPUT),
    ("Tensor.gather", {}, lambda x: x.gather(0, torch.zeros_like(x).long()), INPUT),
    ("torch.nn.LSTM", {}, lambda x: nn.LSTM(4, 4)(rows_of(x))[0], BOTH),
    ("torch.nn.GRU", {}, lambda x: nn.GRU(4, 4)(rows_of(x))[0], INPUT),
    ("torch.add", {"other": IS_TENSOR}, lambda x: x + x, NEITHER),
    ("torch.cat", {}, lambda x: torch.cat([x, x]), NEITHER),
    ("Tensor.max", {"dim": 1}, lambda x: x.max(1).values, NEITHER),
    (FUNCTIONAL + "interpolate", {}, lambda x: F.interpolate(x, scale_factor=2), NEITHER),
    (FUNCTIONAL + "pad", {}, lambda x: F.pad(x, (1, 1)), NEITHER),
    (FUNCTIONAL + "dropout", {}, F.dropout, NEITHER),
]


@pytest.mark.parametrize(("name", "described", "call", "expected"), SAVES, ids=[case[0] for case in SAVES])
def test_whether_input_and_output_are_saved(name, described, call, expected):
    x, y = activation(), call(activation())
    assert (breaks(call(x), x), breaks(y, y)) == expected
    saves = form(name, **described).saves
    assert (table.row(name).tensors[0] in saves, "result" in saves) == expected


@pytest.mark.parametrize(("name", "call"), [("torch.mul", torch.mul), (FUNCTIONAL + "linear", F.linear)])
def test_a_product_saves_each_operand_for_the_others_gradient(name, call):
    live, constant = activation(4, 4), torch.rand(4, 4)
    assert not breaks(call(live, constant), live)
    assert breaks(call(activation(4, 4), constant), constant)
    left, right = table.row(name).params[:2]
    assert form(name, other=IS_TENSOR).saves == {left: (right,), right: (left,)}


def test_einsum_saves_an_operand_only_for_another():
    live = activation(4, 4)
    assert not breaks(torch.einsum("ij,jk->ik", live, torch.rand(4, 4)), live)
    assert form("torch.einsum").saves_others_only


def test_conv_saves_its_input_even_when_the_weight_is_frozen():
    x = activation()
    assert breaks(F.conv2d(x, torch.rand(2, 2, 1, 1)), x)
    weight = activation(2, 2, 1, 1)
    assert breaks(F.conv2d(torch.rand(2, 2, 4, 4), weight), weight)
    saves = form(FUNCTIONAL + "conv2d").saves
    assert "input" in saves["input"]
    assert "weight" in saves["weight"]


@pytest.mark.parametrize(
    ("name", "param", "dtype", "call"),
    [
        ("Tensor.masked_fill", "mask", torch.bool, lambda x, mask: x.masked_fill(mask, 0)),
        ("Tensor.__getitem__", "index", torch.long, lambda x, index: x[index]),
        (FUNCTIONAL + "cross_entropy", "target", torch.long, F.cross_entropy),
    ],
)
def test_masks_indices_and_targets_are_saved(name, param, dtype, call):
    selector = torch.ones(4, dtype=dtype)
    assert breaks(call(activation(4, 4), selector), selector)
    assert param in form(name).saves


@pytest.mark.parametrize(
    ("name", "described", "call"),
    [
        ("Tensor.to", {}, lambda x: x.to("cpu")),
        ("Tensor.float", {}, lambda x: x.float()),
        ("Tensor.contiguous", {}, lambda x: x.contiguous()),
        (FUNCTIONAL + "dropout", {"training": False}, lambda x: F.dropout(x, training=False)),
        ("torch.nn.Dropout", {"training": False, "inplace": True}, nn.Dropout(inplace=True).eval()),
        ("torch.nn.Dropout", {"p": 0.0, "inplace": True}, nn.Dropout(0.0, inplace=True)),
    ],
)
def test_some_ops_return_the_tensor_itself_unwritten(name, described, call):
    x = activation()
    assert call(x) is x
    assert x._version == 0
    assert (form(name, **described).result, form(name, **described).writes) == ("same", ())


@pytest.mark.parametrize(
    ("name", "call", "shares"),
    [
        ("Tensor.select", lambda x: x[1], True),
        ("Tensor.reshape", lambda x: x.reshape(-1), True),
        ("Tensor.detach", lambda x: x.detach(), True),
        ("Tensor.__getitem__", lambda x: x[torch.tensor([1])], False),
    ],
)
def test_views_share_one_version_counter(name, call, shares):
    x = activation()
    assert breaks(x[0].sin(), call(x)) is shares
    assert form(name).result == ("view" if shares else "fresh")


def test_unsqueeze_in_place_is_a_write_of_no_values():
    y = activation().exp()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.unsqueeze_(0).sum().backward()
    assert form("Tensor.unsqueeze_").writes == ("self",)
    assert form("Tensor.unsqueeze_").metadata_only


def test_in_place_products_copy_their_target_but_not_their_operand():
    x = activation()
    x *= x.sigmoid()
    x /= x.sum()
    x.sum().backward()
    x = activation()
    x *= x
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()
    assert [set(form(name, other=IS_TENSOR).saves) for name in ("Tensor.mul_", "Tensor.div_")] == [{"other"}] * 2


@pytest.mark.parametrize(
    ("name", "layer", "sample", "raises"),
    [
        ("Linear", nn.Linear(4, 4), torch.rand(4, 4), False),
        ("Embedding", nn.Embedding(4, 4), torch.arange(4), False),
        ("Conv1d", nn.Conv1d(4, 4, 1), torch.rand(4, 4), True),
        ("LayerNorm", nn.LayerNorm(4), torch.rand(4, 4), True),
        ("LSTM", nn.LSTM(4, 4), torch.rand(2, 2, 4), True),
    ],
)
def test_only_some_first_layers_save_their_weight(name, layer, sample, raises):
    attribute, weight = next(layer.named_parameters())
    assert breaks(layer(sample)[0], weight) is raises
    assert (attribute in form(f"torch.nn.{name}").saves.get(attribute, ())) is raises


@pytest.mark.parametrize(
    ("name", "call", "keeps"),
    [
        ("torch.add", lambda w: w + 2, False),
        ("torch.mean", torch.mean, False),
        ("torch.cat", lambda w: torch.cat([w, w]), False),
        ("torch.mul", lambda w: w * 2, True),
    ],
)
def test_a_second_backward_fails_only_if_something_was_kept(name, call, keeps):
    loss = call(activation()).sum()
    loss.backward()
    if keeps:
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()
    else:
        loss.backward()
    assert bool(form(name, other=2).keeps) is keeps
