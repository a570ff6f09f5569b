"""Take many impossible paths out of a guard, without a diagram that doubles with each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from inplace_lint.tape.guards import Guard, Guards

FEW_PATHS = 12


def without_all(guards: Guards, guard: Guard, paths: list[Guard], is_kept: Callable[[Guard], bool]) -> Guard:
    """With many paths, a variable that only they mention is forgotten after the last of them, unless it is kept."""
    if len(paths) <= FEW_PATHS:
        return guards.all_of(guard, *map(guards.negate, paths))
    own = guards.variables(guard)
    paths = _unavoidable(guards, paths, lambda variable: variable not in own and not is_kept(variable))
    for path in paths:  # those over the guard's own variables often leave little or nothing of it
        if guards.variables(path) <= own:
            guard = guards.without(guard, path)
    paths = [path for path in paths if not guards.variables(path) <= own and guards.meet(guard, path)]
    uses = Counter(variable for path in paths for variable in guards.variables(path))
    for path in paths:
        uses.subtract(guards.variables(path))
        guard = guards.without(guard, path)
        for variable in sorted(guards.variables(path) - own):
            if not uses[variable] and not is_kept(variable):
                guard = guards.any_of([guards.assuming(guard, {variable: value}.get) for value in (False, True)])
    return guard


def _unavoidable(guards: Guards, paths: list[Guard], is_free: Callable[[Guard], bool]) -> list[Guard]:
    """Most paths fail a check that nothing else depends on. One value of its variable avoids them all."""
    literals = {path: guards.leading_literals(path) for path in paths}
    while True:
        uses = Counter(variable for path in paths for variable in guards.variables(path))
        needs = Counter(literal for path in paths for literal in literals[path])
        avoidable = {it for it, count in needs.items() if count == uses[it & ~1] and is_free(it & ~1)}
        if not avoidable:
            return paths
        paths = [path for path in paths if avoidable.isdisjoint(literals[path])]
