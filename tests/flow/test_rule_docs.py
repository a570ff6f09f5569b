"""Each rule's example is reported, and what it advises instead is clean and runs."""

import re

import pytest
from flow_support import AUTOGRAD_ERROR

import inplace_lint
from inplace_lint.rules.catalog import all_rules

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
layer, critic = nn.Linear(4, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
x = torch.rand(4, 4)
"""
RULES = pytest.mark.parametrize("rule", all_rules().values(), ids=lambda rule: rule.code)


def example(rule, heading):
    return PRELUDE + re.search(rf"## {heading}\n.*?```python\n(.*?)```", rule.doc, re.DOTALL)[1]


def codes(source, rule, tmp_path):
    result = inplace_lint.check_source(source, tmp_path / "example.py", select=rule.code, isolated=True, verify=False)
    assert not result.errors
    return {finding.code for finding in result.findings}


@RULES
def test_headings(rule):
    assert re.findall("^## (.+)", rule.doc, re.M) == ["What it finds", "Why it matters", "Example", "Use instead"]


@RULES
def test_example_is_reported(rule, tmp_path):
    assert codes(example(rule, "Example"), rule, tmp_path) == {rule.code}


@RULES
def test_advice_is_clean_and_runs(rule, tmp_path):
    source = example(rule, "Use instead")
    assert codes(source, rule, tmp_path) == set()
    exec(source, {})


@pytest.mark.parametrize("code", [code for code in all_rules() if re.match("IPL(10[1-5]|2)", code)])
def test_example_of_an_error_raises(code):
    with pytest.raises(RuntimeError, match=AUTOGRAD_ERROR):
        exec(example(all_rules()[code], "Example"), {})
