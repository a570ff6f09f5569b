"""The ops that can turn finite numbers into others. Every IPL4 rule starts from these."""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec import Struct

from inplace_lint.numerics.lifting import TermReader, kind_of
from inplace_lint.numerics.ranges import Ranges
from inplace_lint.numerics.reaching import Point, PointSearch
from inplace_lint.numerics.terms import NUMBER, Term
from inplace_lint.ops.arithmetic import LIMITED_DOMAINS, Family
from inplace_lint.ops.precision import LIMITS
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Op, Tape
from inplace_lint.tape.guards import Guard

_SELECTIONS = ("where", "masked_fill", "setitem")


class Sink(Struct, frozen=True):
    """`op` computes `term`, which is not finite, or has no finite slope, at some values of `argument`."""

    op: Op
    family: Family
    term: Term
    argument: Term

    @property
    def poles(self) -> tuple[float, ...]:
        """The edges of the domain."""
        if self.family == "exp":
            return (LIMITS[self.term.precision].exp_overflow,)
        return (1, -1) if self.family == "arc" else (-1,) if self.term.kind == "log1p" else (0,)

    @property
    def has_finite_value_at_pole(self) -> bool:
        term = self.term
        is_rising_power = term.kind == "pow" and term.operands[1].high > 0
        return is_rising_power or term.kind in ("sqrt", "hypot", "acos", "asin")

    def is_outside_domain(self, value: float) -> bool:
        if self.family in ("root", "power", "log"):
            return value < self.poles[0]
        return abs(value) > 1 if self.family == "arc" else self.family == "exp" and value > self.poles[0]

    def has_bad_slope(self, value: float) -> bool:
        if self.family == "log" or self.term.kind == "atanh":  # their derivatives exist outside their domains
            return value in self.poles
        return self.is_outside_domain(value) or (value in self.poles and self.family != "power")


def sink_of(term: Term, op: Op) -> Sink | None:
    family = LIMITED_DOMAINS.get(term.kind)
    if family is None:
        return None
    argument = term if term.kind == "hypot" else term.operands[term.kind == "div"]
    if term.kind == "pow" and (exponent := term.operands[1]).kind == NUMBER:
        if exponent.low % 1 == 0:
            return Sink(op, "division", term, argument) if exponent.low < 0 else None
        family = "root" if exponent.low < 1 else "power"
    return Sink(op, family, term, argument)


class Numerics:
    """What the IPL4 rules share about one tape. A tape without sinks costs one pass over its ops."""

    def __init__(self, tape: Tape, *, assumes_autocast: bool = False) -> None:
        self.tape = tape
        self.lifter = TermReader(tape, assumes_autocast)
        self.ranges = Ranges()
        self.fills_with_infinity = False
        self.selections: list[Op] = []
        self._ops: dict[Family, list[Op]] = {}
        self._searches: dict[Guard, PointSearch] = {}
        for op in tape.ops:
            kind = None if op in tape.guesses.lack_values else kind_of(op)
            if kind in LIMITED_DOMAINS and _may_be_singular(op, kind):
                self._ops.setdefault(LIMITED_DOMAINS[kind], []).append(op)
            elif kind in _SELECTIONS:
                self.fills_with_infinity |= any(type(it) is float and math.isinf(it) for it in op.args.values())
                if op.tracked or op.form is None:
                    self.selections.append(op)

    @staticmethod
    def of(tape: Tape) -> Numerics:
        found = tape.answers.get(Numerics)
        if not isinstance(found, Numerics):
            found = tape.answers[Numerics] = Numerics(tape)
        return found

    @property
    def has_sinks(self) -> bool:
        return any(family != "softmax" for family in self._ops)

    def sinks(self, *families: Family) -> Iterator[Sink]:
        may_be_power = not {"root", "division"}.isdisjoint(families)  # the exponent decides
        for family, ops in self._ops.items():
            for op in ops if family in families or (family == "power" and may_be_power) else ():
                sink = sink_of(self.lifter.result(op), op)
                if sink is not None and sink.family in families:
                    yield sink

    def reach(self, sink: Sink, value: float, term: Term | None = None) -> Point | None:
        """Inputs at which the sink's argument, or another term on its paths, has a value."""
        if (guard := sink.op.guard) not in self._searches:
            self._searches[guard] = PointSearch(self.tape, self.ranges, guard)
        return self._searches[guard].reach(term or sink.argument, value)

    def at_pole(self, sink: Sink) -> Point | None:
        points = [point for pole in sink.poles if (point := self.reach(sink, pole)) and point.causes]
        return max(points, key=lambda point: point.is_constructed, default=None)


def _may_be_singular(op: Op, kind: str) -> bool:
    if kind == "pow":
        exponent = op.args.get("exponent", op.args.get("other"))
        return not (isinstance(exponent, int) and exponent >= 0)
    if kind == "div":
        # A division inside one of our models of third-party code has the site of the call into it.
        node = op.site.node
        is_written = not isinstance(node, ir.Call) or "div" in getattr(node.func, "attr", "div")
        return is_written and not isinstance(op.args.get("other"), (int, float))
    return True
