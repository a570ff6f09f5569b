"""A hazard that needs a cache to be in use belongs to decoding, which few programs backpropagate."""

from __future__ import annotations

from collections.abc import Iterator

from inplace_lint import conventions
from inplace_lint.engine.drafts import DraftNote
from inplace_lint.rules.rule import Hazard
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Tape


def notes(hazard: Hazard, tape: Tape) -> Iterator[DraftNote]:
    if hazard.backward is None or not hazard.backward.assumed:
        return
    for test in tape.guesses.tests:
        function = test.site.function
        cache = function and _cache_behind(test.site.node, function)
        if cache and tape.guards.implies(hazard.guard, test.guard):
            yield DraftNote.at(test.site, "flag", f"`{cache}` applies in training too", is_weak=True)
            return


def is_of_decoding(hazard: Hazard, tape: Tape) -> bool:
    """A name alone only makes a warning. Here the hazard is also the very filling of the cache: `state.copy_(new)`."""
    is_filling = hazard.write.op.name == "Tensor.copy_" if hazard.write else hazard.earlier_backward is not None
    return is_filling and any(notes(hazard, tape))


def _cache_behind(test: ir.Node, function: ir.Function) -> str | None:
    """The parameter behind `if use_cache`, or behind `if state is not None` where `state` was read from a cache."""
    match test:
        case ir.Compare(left=ir.Name(id=name), ops=("is not",), comparators=(ir.Const(value=None),)):
            pass
        case ir.Name(id=name):
            pass
        case _:
            return None
    caches = [it.name for it in function.params if conventions.CACHE.search(it.name)]
    mentioned = {name}
    for node in walk(function) if caches else ():
        if isinstance(node, ir.Assign) and any(type(it) is ir.Name and it.id == name for it in node.targets):
            mentioned.update(it.id for it in walk(node.value) if isinstance(it, ir.Name))
    return next((cache for cache in caches if cache in mentioned), None)
