"""Guards agree with truth tables."""

import itertools
import random

import pytest

from inplace_lint.tape.guards import ALWAYS, NEVER, Guards

WORLDS = list(itertools.product([False, True], repeat=7))


def table(guards, variables, guard):
    return [guards.assuming(guard, dict(zip(variables, world, strict=True)).get) == ALWAYS for world in WORLDS]


def random_formulas(seed):
    chance, guards = random.Random(seed), Guards()
    variables = [guards.fresh(is_branch=number > 1) for number in range(7)]
    formulas = [(variable, [world[place] for world in WORLDS]) for place, variable in enumerate(variables)]
    for _ in range(40):
        (a, a_table), (b, b_table) = chance.sample(formulas, 2)
        combine, wanted = chance.choice(
            [(guards.both, min), (guards.either, max), (guards.without, lambda left, right: left and not right)]
        )
        formulas.append((combine(a, b), list(map(wanted, a_table, b_table))))
    return guards, variables, formulas


@pytest.mark.parametrize("seed", range(3))
def test_equal_conditions_and_only_those_are_equal_guards(seed):
    guards, variables, formulas = random_formulas(seed)
    for guard, expected in formulas:
        assert table(guards, variables, guard) == expected
    assert len({guard for guard, _ in formulas}) == len({tuple(expected) for _, expected in formulas})


@pytest.mark.parametrize("seed", range(3))
def test_restriction_changes_nothing_where_its_premise_holds(seed):
    guards, _, formulas = random_formulas(seed)
    for (guard, _), (known, _) in itertools.pairwise(formulas):
        assert guards.both(guards.given(guard, known), known) == guards.both(guard, known)


def test_a_large_condition_still_excludes_a_gradient():
    guards = Guards()
    doubt = guards.fresh(is_branch=False)
    condition = guards.all_of(guards.negate(doubt), *(guards.fresh() for _ in range(200)))
    stand_in = guards.simplified(condition, ALWAYS)
    assert len(guards.variables(stand_in)) == 2
    assert guards.both(stand_in, doubt) == NEVER


def test_what_a_stand_in_hides_still_excludes():
    guards = Guards()
    cached, other = guards.fresh(), guards.fresh()
    stand_in = guards.abridged(guards.all_of(cached, *(guards.fresh() for _ in range(20))), 12)
    assert guards.meet(stand_in, guards.negate(cached))
    assert guards.excludes(stand_in, guards.negate(cached))
    assert not guards.excludes(stand_in, other)
