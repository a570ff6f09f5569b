"""Masks that put -inf into the scores of a softmax."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from inplace_lint.numerics import protection
from inplace_lint.numerics.reaching import Cause, Point
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import CASTS, CONSTANTS, EITHER, MASKS, MOVES, NUMBER, Term
from inplace_lint.ops.arithmetic import plain_name
from inplace_lint.rules.non_finite.cases import Case, value_case
from inplace_lint.rules.non_finite.slices import Slice
from inplace_lint.tape import axes, sizes
from inplace_lint.tape.events import Op
from inplace_lint.tape.operands import Items

_KEEPS_AXES = frozenset(("expand", "expandas", "repeat", "detach", "data", "dropout"))
# The operands whose infinities each kind of term passes on.
_KEEPING = {
    **dict.fromkeys((EITHER, "add", "neg"), slice(None)),
    **dict.fromkeys(("mul", "div", "sub"), slice(1)),
    "where": slice(2, None),
}


class Filling(Struct, frozen=True):
    """`op` fills with an infinity. Its term is the last of `route`, which leads down from the softmax's argument."""

    sink: Sink
    op: Op
    route: tuple[Term, ...]

    @property
    def mask(self) -> Term:
        return self.route[-1].operands[0]

    @property
    def scores(self) -> Term:
        return self.route[-1].operands[2 if self._fills_where_true else 1]

    @property
    def _fills_where_true(self) -> bool:
        value = self.route[-1].operands[1]
        return value.kind == NUMBER and math.isinf(value.low)

    def case(self, numerics: Numerics, *, needs_whole_row: bool = True) -> Case | None:
        """A row that is masked throughout, unless the result is masked again."""
        tape = numerics.tape
        sink = self.sink
        route = self.route
        if protection.is_filtered(tape, sink.op):
            return None
        choices = {term: option for term, option in pairwise(route) if term.kind == EITHER}
        cause = Cause("mask", self.mask, self.mask, int(self._fills_where_true))
        point = Point(tape.guards.both(sink.op.guard, self.op.guard), (cause,), choices)
        return value_case(numerics, Slice(numerics, sink, point, needs_whole_row=needs_whole_row))

    def spreader(self) -> Op | None:
        """The op that gives the mask one element for each row, so that it covers whole rows."""
        softmax = self.sink.op
        terms = [*self.route, self.mask]
        while terms[-1].kind in MASKS | MOVES | CASTS:
            variables = [operand for operand in terms[-1].operands if operand.kind not in CONSTANTS]
            if len(variables) != 1:
                break
            terms += variables
        moves = (term.op for term in terms if term.op and term.kind in MOVES)
        last = next((op for op in moves if plain_name(op.name) not in _KEEPS_AXES), None)
        if last is None or last.form is None or not softmax.inputs:
            return None
        shape = sizes.sizes_of(softmax.inputs[0].tensor)
        is_along_rows = softmax.args.get("dim") in (-1, len(shape) - 1 if shape else -1)
        return last if is_along_rows and _ends_in_one(last) else None


def fillings(sink: Sink, wanted: float = -math.inf) -> Iterator[Filling]:
    """`softmax(-distances)` is masked with inf, and taking off each row's maximum mends no masked row."""
    routes: list[tuple[Term, ...]] = [(sink.argument,)]
    seen = {sink.argument}
    for route in routes:
        term = route[-1]
        operands = route[-1].operands
        masking = -wanted if sum(each.kind == "neg" for each in route) % 2 else wanted
        if term.kind == "where" and term.op and any(each.is_number(masking) for each in operands[1:]):
            yield Filling(sink, term.op, route)
        for operand in operands if term.kind in MOVES | CASTS else operands[_KEEPING.get(term.kind, slice(0))]:
            if operand not in seen:
                seen.add(operand)
                routes.append((*route, operand))


def _ends_in_one(op: Op) -> bool:
    if shape := sizes.of_result(op):
        return shape[-1] == 1 and any(size != 1 for size in shape)
    index = op.args.get("index")
    if isinstance(index, Items):
        parts = axes.parts_of(index)
        return not index.open and Ellipsis in parts and parts[-1] is None
    return plain_name(op.name) == "unsqueeze" and op.args.get("dim") == -1
