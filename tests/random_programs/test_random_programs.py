"""The linter and torch agree on random programs. `python -m tests.random_programs 5000` tries many more."""

import os
from collections import Counter
from dataclasses import replace

import pytest
import torch

from .agreement import compare
from .oracle import environments, judge, run
from .places import placing
from .programs import Program, generate
from .shrink import shrink

COUNT = int(os.environ.get("INPLACE_LINT_RANDOM_PROGRAMS", "100"))
REQUIRED_AGREEMENT = 0.995

HAZARD_BEHIND_A_FLAG = Program(
    seed=0,
    flags=("USE_A",),
    source="""\
import os
import torch
weight = torch.ones(2, requires_grad=True)
unrelated = weight * 2
out = weight.exp()
if os.environ.get('USE_A') == '1':
    out += 1
out.sum().backward()
""",
)


@pytest.fixture(scope="module")
def comparisons():
    return compare([generate(seed) for seed in range(COUNT)])


def test_programs_fail_only_for_hazards_and_about_as_often_as_not(comparisons):
    assert [each.report() for each in comparisons if each.verdict == "broken"] == []
    assert 0.3 <= sum(each.outcome.kind == "hazard" for each in comparisons) / COUNT <= 0.6


def test_the_linter_agrees_with_torch(comparisons):
    assert [each.report() for each in comparisons if each.verdict == "crashed"] == []
    wrong = [each for each in comparisons if each.verdict != "agreed"]
    shortest = sorted((each.report() for each in wrong), key=len)[:3]
    assert len(wrong) <= (1 - REQUIRED_AGREEMENT) * COUNT, "\n\n".join(shortest)


def test_disguised_programs_are_reported_at_the_line_and_under_the_rule_that_torch_shows():
    placings = Counter(placing(generate(seed)) for seed in range(COUNT // 3))
    print(dict(placings))
    assert placings["same"] >= COUNT // 12
    assert not placings["crashed"]
    assert placings["same"] + placings["clean"] >= 0.98 * placings.total()


def test_a_seed_gives_the_same_program_losses_and_gradients():
    program = next(each for each in map(generate, range(50)) if judge(each).kind == "clean")
    assert generate(program.seed) == program
    environment = next(environments(program))
    first, second = ([(each.loss, each.gradients) for each in run(program.source, environment).backwards] for _ in "12")
    assert first
    torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)


def test_the_oracle_tries_every_flag_and_tells_hazards_from_other_errors():
    outcome = judge(HAZARD_BEHIND_A_FLAG)
    assert (outcome.kind, outcome.environment, outcome.line) == ("hazard", {"USE_A": "1"}, 8)
    assert judge(replace(HAZARD_BEHIND_A_FLAG, flags=())).kind == "clean"
    assert run("import torch\ntorch.ones(2) + torch.ones(3)", {}).kind == "broken"


def test_shrinking_keeps_only_the_hazard():
    assert shrink(HAZARD_BEHIND_A_FLAG, lambda program: True).source.splitlines() == [
        "import torch",
        "weight = torch.ones(2, requires_grad=True)",
        "out = weight",
        "out += 1",
    ]
