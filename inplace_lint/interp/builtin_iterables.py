"""Builtins that make or consume iterables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from inplace_lint.interp import calls, conditions, iteration, operators, subscripts
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import FUNCTIONS, implements
from inplace_lint.interp.values import (
    Args,
    Generator,
    GuardedElement,
    LazySequence,
    NativeFunction,
    Seq,
    Unknown,
    Value,
    alternatives,
    tuple_of,
)
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import ABSENT, Choice


@implements("range", "xrange", "tqdm.trange", "tqdm.auto.trange")
def _range(m: Machine, args: Args) -> Value:
    for place, bound in enumerate(args.positional):
        if isinstance(bound, Choice):
            before, after = args.positional[:place], args.positional[place + 1 :]
            return m.fork(bound, lambda option: _range(m, Args([*before, option, *after])))  # noqa: B023
    bounds = [_as_integer(bound) for bound in args.positional[:3]]
    start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1, 1, 1][:3]
    length: Value
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and step:
        length = max(0, -((start - stop) // step))
    elif step in (1, -1):
        length = operators.binary(m, "-", *((stop, start) if step == 1 else (start, stop)))
    else:
        length = Unknown(scalar=True)

    def element(_: int, index: Value) -> Value:
        if index == 0:  # whatever the step is
            return start
        return operators.binary(m, "+", start, index if step == 1 else operators.binary(m, "*", index, step))

    return LazySequence(element, length)


def _as_integer(value: Value) -> Value:
    value = conditions.pinned_value(value)
    if isinstance(value, Unknown):
        return Unknown(scalar=True, known=value.facts, default=value.default)
    return value if isinstance(value, int) else Unknown(scalar=True)


@implements("itertools.count")
def _count(m: Machine, args: Args) -> Value:
    start = args.get(0, "start", 0)
    return LazySequence(lambda _, index: operators.binary(m, "+", start, index), Unknown(scalar=True))


@implements("enumerate")
def _enumerate(m: Machine, args: Args) -> Value:
    source = iteration.source_of(m, args.get(0))
    start = args.get(1, "start", 0)
    if isinstance(source, LazySequence):
        return LazySequence(
            lambda n, i: tuple_of(operators.binary(m, "+", start, i), source.element(n, i)), source.length
        )

    def run(consume: Callable[[Value], None]) -> None:
        counter = start
        created_under = m.path

        def number(item: Value) -> None:
            nonlocal counter
            index = m.narrow(counter)
            counter = m.updated(counter, operators.binary(m, "+", index, 1), created_under)
            consume(tuple_of(Unknown(scalar=True) if index is ABSENT else index, item))

        _each(m, source, number)

    return Generator(run)


def _each(m: Machine, iterable: Value, visit: Callable[[Value], None]) -> None:
    if isinstance(iterable, Generator) and iterable.rest is None:
        iterable.run(visit)
    else:
        iteration.walk_through(m, iterable, lambda item: iteration.visit_element(m, item, visit))


@implements("zip", "itertools.zip_longest")
def _zip(m: Machine, args: Args) -> Value:
    sources = [iteration.source_of(m, args.get(place)) for place in range(len(args.positional))]
    columns = [source if isinstance(source, LazySequence) else iteration.as_seq(m, source) for source in sources]
    lists = [column for column in columns if isinstance(column, Seq)]

    def row(number: int, index: Value) -> Value:
        cells = [
            c.element(number, index) if isinstance(c, LazySequence) else subscripts.element(m, c, number)
            for c in columns
        ]
        return tuple_of(*cells)

    if not lists:
        return LazySequence(row, columns[0].length) if columns and isinstance(columns[0], LazySequence) else tuple_of()
    closed = [column for column in lists if not column.open]
    count = min(len(c.items) for c in closed) if closed else max(len(c.items) for c in lists)
    for column in columns:
        if isinstance(column, LazySequence) and isinstance(length := conditions.pinned_value(column.length), int):
            count = min(count, length) if column.length is length else count
    result = Seq("list", [], m.path, open=not closed)
    for number in range(count):
        # Lists that were filled together have the same guards, so their elements pair up as they are stored.
        cells = [c.items[number] for c in lists if number < len(c.items)]
        guard = m.guards.all_of(*(cell.guard for cell in cells if isinstance(cell, GuardedElement)))
        values = [
            subscripts.bare(c.items[number])
            if isinstance(c, Seq) and number < len(c.items)
            else c.element(number, number)
            if isinstance(c, LazySequence)
            else Unknown()
            for c in columns
        ]
        m.spend()
        result.items.append(iteration.guarded(m, guard, tuple_of(*values), m.path))
    return result


@implements("map")
def _map(m: Machine, args: Args) -> Value:
    function = args.get(0)
    if len(args.positional) == 2 and isinstance(source := iteration.source_of(m, args.get(1)), LazySequence):
        return LazySequence(lambda n, i: calls.call_with(m, function, source.element(n, i)), source.length)
    rows = _zip(m, args.after(1))
    node = m.node

    def apply(row: Value) -> Value:
        m.node = node
        return calls.call(m, function, Args(iteration.as_seq(m, row).items))

    return Generator(lambda consume: _each(m, rows, lambda row: consume(apply(row))))


@implements("filter")
def _filter(m: Machine, args: Args) -> Value:
    function = args.get(0)

    def run(consume: Callable[[Value], None]) -> None:
        def offer(item: Value) -> None:
            keep = conditions.truth(m, item if function is None else calls.call_with(m, function, item))
            m.under(keep, lambda: consume(item))

        _each(m, args.get(1), offer)

    return iteration.as_iterator(m, Generator(run))


def _collector(kind: Literal["list", "tuple", "set"]) -> NativeFunction:
    def collect(m: Machine, args: Args) -> Value:
        source = args.get(0, "iterable", tuple_of())
        if isinstance(source, Unknown) and not m.host.owns(source):
            return source
        result = iteration.as_seq(m, source)
        result.kind = kind
        return result

    return collect


FUNCTIONS.update({"list": _collector("list"), "tuple": _collector("tuple"), "set": _collector("set")})
FUNCTIONS["frozenset"] = FUNCTIONS["set"]


@implements("collections.deque")
def _deque(m: Machine, args: Args) -> Value:
    limit = args.get(1, "maxlen")
    queue = FUNCTIONS["list"](m, args)
    limit = limit.default if isinstance(limit, Unknown) else limit
    if isinstance(queue, Seq) and type(limit) is int and limit > 0:
        queue.limit = limit
    elif limit is not None or args.get(1, "maxlen") is not None:
        return Unknown()  # it forgets, and how soon is not known
    return queue


@implements("sorted")
def _sorted(m: Machine, args: Args) -> Value:
    result = FUNCTIONS["list"](m, args)
    if isinstance(result, Seq) and not args.keywords and {type(item) for item in result.items} in ({int}, {str}):
        result.items.sort()
    return result


@implements("reversed")
def _reversed(m: Machine, args: Args) -> Value:
    source = iteration.source_of(m, args.get(0))
    if isinstance(source, LazySequence):
        length = iteration.expected_length(m, source, pin=True)
        assert isinstance(length, int)
        return LazySequence(
            lambda n, i: source.element(length - 1 - n, operators.binary(m, "-", length - 1, i)), length
        )
    result = iteration.as_seq(m, source)
    result.items.reverse()
    return result


@implements("tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "tqdm.autonotebook.tqdm", "rich.progress.track")
def _progress(m: Machine, args: Args) -> Value:
    return args.get(0, "iterable", Unknown())


@implements("iter", "itertools.cycle")
def _iter(m: Machine, args: Args) -> Value:
    source = iteration.source_of(m, args.get(0))
    if isinstance(source, LazySequence):
        return LazySequence(source.element, source.length)
    return source if isinstance(source, Generator) else iteration.as_seq(m, source)


@implements("next")
def _next(m: Machine, args: Args) -> Value:
    def advance(source: Value) -> Value:
        if isinstance(source, Generator):
            source.rest = source.rest or iteration.as_seq(m, source)
            source = source.rest
        if isinstance(source, LazySequence):
            source.cursor += 1
            return source.element(source.cursor - 1, source.cursor - 1)
        if isinstance(source, Seq):
            source.cursor += 1
            is_spent = source.cursor > len(source.items) and not source.open
            return args.get(1, default=Unknown()) if is_spent else subscripts.element(m, source, source.cursor - 1)
        return Unknown()

    return m.fork(args.get(0), advance)


@implements("sum")
def _sum(m: Machine, args: Args) -> Value:
    total = args.get(1, "start", 0)
    created_under = m.path
    node = m.node

    def add(item: Value) -> None:
        nonlocal total
        m.node = node
        total = m.updated(total, operators.binary(m, "+", m.narrow(total), item), created_under)

    items = iteration.as_seq(m, args.get(0))
    if not any(m.host.owns(subscripts.bare(item)) for item in items.items) and (
        items.open or any(isinstance(item, GuardedElement) for item in items.items)
    ):
        return m.host.opaque_call(m, Args([items]))
    _each(m, items, add)
    return total


def _quantifier(wanted: bool) -> NativeFunction:
    def quantify(m: Machine, args: Args) -> Value:
        items = iteration.as_seq(m, args.get(0))
        found = m.guards.fresh() if items.open else NEVER
        for item in items.items:
            holds = conditions.truth(m, subscripts.bare(item))
            there = item.guard if isinstance(item, GuardedElement) else ALWAYS
            found = m.guards.either(found, m.guards.both(there, holds if wanted else m.guards.negate(holds)))
        return m.boolean(found if wanted else m.guards.negate(found))

    return quantify


def _is_size(value: Value) -> bool:
    """An element of a shape, or of some other tuple of numbers."""
    return all(isinstance(it, Unknown) and it.parent and it.parent.scalar for _, it in alternatives(value))


def _extreme(pick: Callable[[list[float]], float]) -> NativeFunction:
    def extreme(m: Machine, args: Args) -> Value:
        items = iteration.as_seq(m, args.get(0)) if len(args.positional) == 1 else Seq("list", args.positional)
        numbers = [n for item in items.items if isinstance(n := conditions.pinned_value(item), (int, float))]
        if numbers and len(numbers) == len(items.items) and not items.open and not args.keywords:
            return pick(numbers)
        if pick is min and numbers == [0] and all(item == 0 or _is_size(item) for item in items.items):
            return 0
        result = m.host.opaque_call(m, Args([items]))
        result.scalar = result.origin is None and bool(numbers)
        return result

    return extreme


FUNCTIONS.update({"any": _quantifier(True), "all": _quantifier(False), "max": _extreme(max), "min": _extreme(min)})
