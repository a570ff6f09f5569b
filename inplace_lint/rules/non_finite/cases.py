"""A sink at an input where it fails. A case is made only if nothing that the author wrote prevents it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from msgspec import Struct

from inplace_lint.numerics import protection
from inplace_lint.numerics.lifting import kind_of
from inplace_lint.numerics.reaching import Point
from inplace_lint.numerics.sinks import Numerics, Sink
from inplace_lint.numerics.terms import is_total, unmoved
from inplace_lint.rules import wording
from inplace_lint.rules.non_finite import phrasing, training
from inplace_lint.rules.non_finite.slices import Slice
from inplace_lint.rules.non_finite.training import Training
from inplace_lint.rules.remedy import Remedy
from inplace_lint.rules.rule import Hazard, Label
from inplace_lint.tape.events import MAX_RULED_OUT_NODES, Op, Tape
from inplace_lint.tape.guards import ALWAYS, Guard

REMOTE = "IPL454"  # with this rule on, the default ones also report what is unlikely to happen or to matter


class Case(Struct, frozen=True):
    """`of_gradient` says that the value is finite and only its gradient is not."""

    sink: Sink
    point: Point
    slice: Slice
    guard: Guard
    of_gradient: bool
    rests_on_arguments: bool
    training: Training

    @property
    def outcome(self) -> str:
        name = phrasing.sink_name(self.sink)
        if self.of_gradient:
            return f"the gradient of {name} can be infinite or NaN"
        argument = self.slice.argument
        if self.sink.family == "log" and argument in self.sink.poles:
            return f"{name} can be -inf"
        if self.sink.family == "division":
            return f"{name} can be infinite or NaN"
        is_undefined = argument is not None and math.isfinite(argument) and self.sink.is_outside_domain(argument)
        return f"{name} can be {'NaN' if is_undefined and self.sink.family != 'exp' else 'infinite'}"

    @property
    def where(self) -> str:
        return phrasing.where_it_happens(self.sink, self.point)

    def hazard(
        self,
        message: str,
        label: str,
        help: str,
        remedy: Remedy | None,
        related: Iterable[Label] = (),
        *,
        is_remote: bool = False,
    ) -> Hazard:
        sink = self.sink
        library = self.sink.term.library
        notes = (f"this is {library} code; its arithmetic was replayed in torch",) if library else ()
        return Hazard(
            sink.op.site,
            message,
            label,
            help,
            self.guard,
            [*related, *phrasing.origin_labels(sink, self.point), *wording.layer_labels(sink.op)],
            op=sink.op,
            witness=self.slice.witness(of_gradient=self.of_gradient, notes=notes),
            remedy=remedy,
            rests_on_arguments=self.rests_on_arguments,
            before_torch=(2, 14) if self.of_gradient and self.slice.is_at_the_bound_of_a_clamp else None,
            needs=REMOTE if is_remote else None,
        )


def case_at(numerics: Numerics, sink: Sink, point: Point, *, needs_gradient: bool = False) -> Case | None:
    """The case of a sink whose own value or slope is not finite at a point."""
    piece = Slice(numerics, sink, point)
    argument = piece.argument
    if argument is None or not (argument in sink.poles or sink.is_outside_domain(argument) or math.isinf(argument)):
        return None
    if argument in sink.poles and sink.has_finite_value_at_pole:
        return gradient_case(numerics, piece, sink.op)
    if needs_gradient or protection.is_filtered(numerics.tape, sink.op):
        return gradient_case(numerics, piece, sink.op) if sink.has_bad_slope(argument) else None
    return value_case(numerics, piece)


def value_case(numerics: Numerics, piece: Slice) -> Case | None:
    tape = numerics.tape
    op = piece.sink.op
    if _is_protected(tape, piece) or not (guard := _possible(tape, piece.point.guard)):
        return None
    # A caller that passes an optional argument says nothing of the branch for callers that do not.
    is_assumed = _rests_on_arguments(piece) and op.guard == ALWAYS
    evidence = "shown" if piece.sink.term.library else training.of_value(tape, op)  # other libraries train out of sight
    return Case(piece.sink, piece.point, piece, guard, False, is_assumed, evidence)


def gradient_case(numerics: Numerics, piece: Slice, last: Op) -> Case | None:
    """`last` is the op that computes the slice's root, which a backward must reach."""
    tape = numerics.tape
    op = piece.sink.op
    is_trained = piece.sink.term.library == "TensorFlow" and training.is_trained_by_tensorflow(last)
    if not piece.passes_gradient(all_tracked=is_trained) or not (is_trained or _is_tensor_code(tape, piece.sink)):
        return None
    guard = tape.guards.both(last.guard if is_trained else training.reached(tape, op, last), piece.point.guard)
    if not guard or _is_protected(tape, piece) or not (possible := _possible(tape, guard)):
        return None
    is_certain = bool(tape.beyond_doubt(tape.feasible(guard)))
    evidence = "shown" if is_certain else training.of_assumed_gradient(tape, op, guard)
    return Case(piece.sink, piece.point, piece, possible, True, not is_certain or _rests_on_arguments(piece), evidence)


def normalizes(numerics: Numerics, sink: Sink, point: Point) -> bool:
    """`x / sqrt(sum(x ** 2))` with no epsilon at all is `x / x.norm()`, which IPL451 reports."""
    if point.kinds != {"square"} or len(point.causes) > 1:
        return False
    vector = unmoved(point.causes[0].subject)
    divisions = (later for later, _, _ in protection.uses(numerics.tape, sink.op) if kind_of(later) == "div")
    return any(tuple(map(unmoved, numerics.lifter.result(op).operands)) == (vector, sink.term) for op in divisions)


def _possible(tape: Tape, guard: Guard) -> Guard:
    """An op on arrays shows that its operands are arrays, so any argument may need a gradient."""
    spelled_out = tape.guards.spelled_out(guard, MAX_RULED_OUT_NODES)  # a stand-in may hide `not x.requires_grad`
    return tape.feasible(tape.guards.assuming(spelled_out, lambda variable: variable in tape.doubts or None))


def _is_tensor_code(tape: Tape, sink: Sink) -> bool:
    """`(a ** 2 + b ** 2) ** 0.5` may be about plain numbers."""
    if sink.term.library is not None:
        return sink.term.library == "TensorFlow"
    return tape.kind != "function" or any(edge.tensor.proven for edge in sink.op.inputs)


def _rests_on_arguments(piece: Slice) -> bool:
    return not piece.point.is_constructed


def _is_protected(tape: Tape, piece: Slice) -> bool:
    sink = piece.sink
    argument = phrasing.argument_node(sink)
    subjects = phrasing.operand_nodes(sink.op) if argument is None else [argument]
    look = protection.elements_in
    if is_total(sink.argument):
        # `if mask.any():` guards `count = mask.sum()`.
        total = unmoved(sink.argument).op
        look = protection.values_in
        subjects += phrasing.operand_nodes(total)[:1] if total and total.site.function is sink.op.site.function else []
    return protection.is_repaired(tape, sink.op) or protection.is_tested(sink.op.site, subjects, look)
