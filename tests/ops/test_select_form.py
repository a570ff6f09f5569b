import subprocess
import sys

import pytest

from inplace_lint.ops import table
from inplace_lint.ops.recipes import recipe
from inplace_lint.ops.schema import IS_TENSOR, MISSING, UNKNOWN, Form


def form(name, **described):
    return table.select_form(table.row(name), lambda param: described.get(param, MISSING))


@pytest.mark.parametrize(
    ("described", "saved"),
    [
        ({}, {"self", "result"}),
        ({"dim": None}, {"self", "result"}),
        ({"dim": 0}, {"result1"}),
        ({"dim": UNKNOWN}, {"result1"}),
        ({"dim": IS_TENSOR}, {"self", "dim"}),
        ({"other": IS_TENSOR}, {"self", "other"}),
    ],
)
def test_max_is_three_ops(described, saved):
    assert set(form("Tensor.max", **described).saves) == saved


@pytest.mark.parametrize("other", [2, 0.5, UNKNOWN])
def test_an_unknown_value_counts_as_a_number(other):
    assert form("Tensor.mul", other=other).saves == {}


@pytest.mark.parametrize(("inplace", "writes"), [(True, True), (0.2, True), (None, False), (UNKNOWN, False)])
def test_a_flag_is_tested_for_truth_but_must_be_known(inplace, writes):
    assert bool(form("torch.nn.ReLU", inplace=inplace).writes) is writes


def test_a_missing_argument_takes_its_default():
    assert form("torch.nn.functional.dropout").result == "fresh"
    assert form("torch.nn.functional.alpha_dropout").result == "same"


@pytest.mark.parametrize(("size", "saves"), [(1, False), ((1, 1), False), ([1, 1], False), ((1, 7), True), (7, True)])
def test_a_size_may_be_spelled_for_each_dimension(size, saves):
    assert bool(form("torch.nn.AdaptiveAvgPool2d", output_size=size).saves) is saves


def test_unknown_names_and_forms_have_no_data():
    assert table.row("torch.no_such_op") is None
    assert recipe("torch.no_such_op", Form()) is None
    assert recipe("torch.relu", Form(when={"mode": "none"})) is None


def test_reading_the_table_does_not_import_torch():
    script = (
        "import sys, inplace_lint.ops.recipes, inplace_lint.ops.table as t; t.row('torch.relu'); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "inplace_lint.ops.table" in modules
    assert "torch" not in modules
