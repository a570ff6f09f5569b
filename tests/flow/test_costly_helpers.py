"""The later calls of a costly helper are left, and no hazard is told from such a run."""

import pytest

import inplace_lint

SOLVER = "def solve(net, y):\n" + "    y = y + net(y).sin() * 2\n" * 120 + "    return y.exp()\n"
SCRIPT = """import torch
from solver import solve
net = torch.nn.Linear(4, 4)
x = torch.rand(4)
"""


def checked(folder, *lines):
    (folder / "solver.py").write_text(SOLVER)
    (folder / "main.py").write_text(SCRIPT + "".join(f"{line}\n" for line in lines))
    result = inplace_lint.check(folder, isolated=True, verify=False, cache=False, jobs=1)
    assert not (result.errors or result.gaps)
    return result


def calls(count):
    return ["solve(net, x).sum().backward()"] * count


def test_further_calls_cost_little(tmp_path):
    few, many = (checked(tmp_path, *calls(count)) for count in (2, 12))
    assert few.findings == many.findings == ()
    assert many.statistics.steps < 1.2 * few.statistics.steps


@pytest.mark.parametrize(
    ("last", "code"),
    [
        ("loss = solve(net, x).sum(); loss.backward(); loss.backward()", "IPL204"),
        ("h = net(x); y = solve(net, h); h += 1; y.sum().backward()", "IPL101"),
        ("y = solve(net, x); y += 1; y.sum().backward()", "IPL101"),
    ],
)
def test_a_hazard_at_a_later_call_is_an_error(tmp_path, last, code):
    findings = checked(tmp_path, *calls(3), last).findings
    assert [(each.code, each.level) for each in findings] == [(code, "error")]
