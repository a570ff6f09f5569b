"""The facts about torch that the IPL4 rules rest on, and the tables that hold them."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from inplace_lint.numerics import intervals
from inplace_lint.ops import arithmetic, spellings, table
from inplace_lint.ops.precision import LIMITS, rounded
from inplace_lint.verify.arithmetic import TEMPLATES

FINITE, BAD_GRADIENT, BAD_VALUE = "finite", "non-finite gradient", "non-finite value"


def fully_masked_attention(x):
    x = x.reshape(1, 2, 1)
    return F.scaled_dot_product_attention(x, x, x, attn_mask=torch.zeros(2, 2, dtype=torch.bool))


@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (torch.sqrt, [0], BAD_GRADIENT),
        (lambda x: x**0.9, [0], BAD_GRADIENT),
        (lambda x: torch.hypot(x, x), [0], BAD_GRADIENT),
        (lambda x: x.var().sqrt(), [1, 1], BAD_GRADIENT),
        (lambda x: x.clamp(min=0).sqrt(), [0], BAD_GRADIENT),
        (lambda x: x.sqrt().clamp(min=1e-6), [0], BAD_GRADIENT),
        (torch.norm, [0, 0], FINITE),
        (lambda x: torch.cdist(x[None], x[None]), [0, 0], FINITE),
        (torch.std, [1, 1], FINITE),
        (lambda x: x.relu().sqrt(), [0], FINITE),
        (lambda x: torch.atan2(x, x), [0], FINITE),
        (fully_masked_attention, [1, 2], FINITE),
        (torch.acos, [1], BAD_GRADIENT),
        (torch.asin, [1], BAD_GRADIENT),
        (torch.atanh, [1], BAD_VALUE),
        (lambda p: torch.log(1 - p + 1e-12), [1], FINITE),
        (lambda p: torch.log(1 + 1e-12 - p), [1], BAD_VALUE),
        (lambda x: torch.log(1 - x.sigmoid()), [16], FINITE),
        (lambda x: torch.log(1 - x.sigmoid()), [17], BAD_VALUE),
        (lambda x: torch.log(1 - x.tanh() ** 2), [8.5], FINITE),
        (lambda x: torch.log(1 - x.tanh() ** 2), [9.1], BAD_VALUE),
        (torch.exp, [88], FINITE),
        (torch.exp, [89], BAD_VALUE),
        (lambda x: x.softmax(0).log(), [0, 88], FINITE),
        (lambda x: x.softmax(0).log(), [0, 90], BAD_GRADIENT),
        (lambda x: torch.where(x > 0, x.sqrt(), 0), [0], BAD_GRADIENT),
        (lambda x: torch.where(x > 0, torch.where(x > 0, x, 1).sqrt(), 0), [0], FINITE),
        (torch.std, [1], BAD_VALUE),
    ],
)
def test_fact(function, at, expected):
    x = torch.tensor(at, dtype=torch.float32, requires_grad=True)
    y = function(x)
    y.sum().backward()
    assert (BAD_VALUE if not y.isfinite().all() else FINITE if x.grad.isfinite().all() else BAD_GRADIENT) == expected


@pytest.mark.parametrize("name", LIMITS)
def test_rounding_and_limits(name):
    dtype, limits, draw = getattr(torch, name), LIMITS[name], random.Random(0)
    values = [
        1 - 1e-8,
        1 - 1e-7,
        1e-8,
        1e5,
        -1e39,
        *(draw.uniform(-1, 1) * 10 ** draw.randint(-9, 4) for _ in range(99)),
    ]
    assert [rounded(value, name) for value in values] == torch.tensor(values, dtype=torch.float64).to(dtype).tolist()

    def saturated(scale):
        at = torch.tensor(limits, dtype=dtype) * scale
        smallest = torch.stack([at[2], at[2] * 0]).softmax(0)[0]
        return [at[0].sigmoid() == 1, at[1].sigmoid() == 0, smallest == 0, at[3].tanh() == 1, at[4].exp().isinf()]

    assert all(saturated(1))
    assert not any(saturated(0.8))
    assert rounded(1 - limits.eps, name) < 1


@pytest.mark.parametrize("kind", [kind for kind in TEMPLATES if kind not in ("and", "or", "not", "where", "pow")])
def test_interval_holds_what_torch_computes(kind):
    draw = random.Random(kind)
    torch.manual_seed(0)
    for _ in range(40):
        bounds = [tuple(sorted(draw.choice([-30, -2, -1, -0.5, 0, 0.5, 1, 2, 30]) for _ in "lh")) for _ in "xy"]
        x, y = (torch.empty(3, 8).uniform_(low, high) for low, high in bounds)
        result = eval(TEMPLATES[kind].format("x", "y"), {"torch": torch, "x": x, "y": y}).double()
        low, high = intervals.apply(kind, bounds[: 1 + ("{1}" in TEMPLATES[kind])], "float32")
        result = result[result.isfinite()]
        slack = 1e-5 * (1 + result.abs()) * (1000 if "16" in kind else 1)
        assert ((result >= low - slack) & (result <= high + slack)).all(), bounds


@pytest.mark.parametrize("name", ["softplus", "cosh", "logsigmoid", "relu6", "hardsigmoid", "softsign", "erf", "elu"])
def test_fixed_range(name):
    result = getattr(F, name, getattr(torch, name, None))(torch.linspace(-60, 60, 1201))
    low, high = arithmetic.RANGES[name]
    assert low <= result.min() <= result.max() <= high
    assert all(math.isinf(end) or (result - end).abs().min() < 0.02 for end in (low, high))


def test_every_spelling_means_a_row_and_numpy_agrees_with_it():
    values = {"condition": np.array([True, False]), "input": np.array([0.25, 0.5]), "dim": 0, "min": 0.3, "max": 0.4}
    for name in spellings.names():
        row = spellings.spelling(name)
        assert row.means == "torch.detach" or table.row(row.means), name
        if row.library == "NumPy":
            given = [values.get(param, np.array([0.75, 0.125])) for _, param in row.params]
            tensors = [torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in given]
            assert np.allclose(eval(name, {"numpy": np})(*given), eval(row.means)(*tensors).numpy()), name
