"""The elements of an iterable."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from inplace_lint.interp import attributes, calls, conditions, containers, subscripts, unknowns
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Dict, Generator, GuardedElement, Instance, LazySequence, Seq, Unknown, Value
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.tape.operands import ABSENT, Choice

ASSUMED_LENGTH = 2
MAX_ELEMENTS = 64


def source_of(m: Machine, value: Value) -> Seq | LazySequence | Generator | Choice[Value]:
    if isinstance(value, Generator):
        return value.rest or value
    if isinstance(value, Choice) and all(_is_opaque(m, it) for _, it in value.options):
        return of_any(m, value)
    if isinstance(value, (Seq, LazySequence, Choice)):
        return value
    if isinstance(value, Dict):
        return containers.keys(m, value)
    if isinstance(value, Unknown) and isinstance(value.default, str):  # `for letter in order`, with `order="CNA"`
        value = value.default
    if isinstance(value, str):
        return Seq("list", list(value[:MAX_ELEMENTS]), open=len(value) > MAX_ELEMENTS)
    if isinstance(value, Instance):
        return _of_instance(m, value)
    if isinstance(rows := m.host.operate(m, "iter", value), LazySequence):
        if isinstance(value, Unknown):  # `len` may have been asked before it was known to be a tensor
            rows.length = unknowns.length(value)
        return rows
    return _of_unknown(m, value if isinstance(value, Unknown) else Unknown())


def _is_opaque(m: Machine, value: Value) -> bool:
    return type(value) is Unknown and not m.host.owns(value) and not isinstance(value.default, str)


def _of_unknown(m: Machine, owner: Unknown) -> LazySequence:
    def element(number: int, _: Value) -> Value:
        return unknowns.item(m, owner, number)

    return LazySequence(element, unknowns.length(owner))


def of_any(m: Machine, choice: Choice[Value]) -> LazySequence:
    """A loop over one of several unknowns, as `loaders[stage]` is, has the passes that it would have over one."""

    def element(number: int, index: Value, option: Value) -> Value:
        source = source_of(m, option)
        assert isinstance(source, LazySequence)
        return source.element(number, index)

    return LazySequence(lambda number, index: m.fork(choice, partial(element, number, index)), Unknown(scalar=True))


def _of_instance(m: Machine, instance: Instance) -> Seq | LazySequence | Generator | Choice[Value]:
    if (method := attributes.find(m, instance, "__iter__")) is not ABSENT:
        iterator = calls.call_with(m, method)
        if not isinstance(iterator, Instance):
            return source_of(m, iterator)
        return LazySequence(lambda *_: calls.call_method(m, iterator, "__next__"), Unknown(scalar=True))
    if instance.contents is not None:
        return source_of(m, instance.contents)
    return _of_unknown(m, Unknown())


def expected_length(m: Machine, stream: LazySequence, *, pin: bool) -> Value:
    """A stream's length. If it is unknown and `pin` is set, it is assumed from now on."""
    length = conditions.pinned_value(m.narrow(stream.length))
    if isinstance(length, int):
        return length
    if not isinstance(length, Unknown):
        return ASSUMED_LENGTH if pin else Unknown(scalar=True)
    if type(length.default) is int and length.default <= 1:
        return 1  # such as a number of inner steps that is 1 unless the user asks for more
    if not pin:
        return length
    base = length.facts.base or length.facts
    assumed = ASSUMED_LENGTH + (length.facts.offset == 1)  # `range(n + 1)` must not make `n` a special case of 1
    base.pinned = assumed - length.facts.offset
    return assumed


def guarded(m: Machine, guard: Guard, item: Value, within: Guard) -> Value:
    """An element for a sequence that exists on the paths `within`, present under `guard`."""
    if type(item) is GuardedElement:
        guard = m.guards.both(guard, item.guard)
        item = item.value
    return item if m.guards.implies(within, guard) else GuardedElement(guard, item)


def visit_element(m: Machine, item: Value, visit: Callable[[Value], object]) -> None:
    if type(item) is GuardedElement:
        m.under(item.guard, lambda: visit_element(m, item.value, visit))
    elif (value := m.narrow(item)) is not ABSENT:
        visit(value)


def walk_through(m: Machine, iterable: Value, visit: Callable[[Value], object]) -> None:
    """Visit each element. If that trains, an open list is taken to be as long as the elements that stood for it."""
    items = as_seq(m, iterable).items
    milestones = len(m.milestones)
    for item in items:
        visit(item)
    has_trained = len(m.milestones) > milestones
    if has_trained and isinstance(iterable, Seq) and isinstance(length := containers.length(m, iterable), Unknown):
        length.facts.at_least = sum(not isinstance(item, GuardedElement) for item in items)


def present(m: Machine, items: list[Value]) -> list[Value]:
    """Elements as the current path sees them."""
    m.spend(len(items) // 16)
    if not any(isinstance(item, GuardedElement) for item in items):
        return items[:]
    return [
        guarded(m, ALWAYS, item, m.path)
        for item in items
        if not isinstance(item, GuardedElement) or m.guards.meet(item.guard, m.path)
    ]


def as_seq(m: Machine, value: Value, unknown_count: int = ASSUMED_LENGTH) -> Seq:
    """A new list of an iterable's elements."""
    source = source_of(m, value)
    result = Seq("list", [], m.path)
    if isinstance(source, Seq):
        if source.is_iterator:
            m.host.operate(m, "use up", source)
        result.items = present(m, source.items[source.cursor :])
        result.open = source.open
        if source.more is not None:
            result.items += [source.more(number) for number in range(len(result.items), unknown_count)]
    elif isinstance(source, Generator):
        source.run(lambda item: result.items.append(guarded(m, m.path, item, result.created_under)))
    elif isinstance(source, LazySequence):
        length = conditions.pinned_value(source.length)
        count = min(length, MAX_ELEMENTS) if isinstance(length, int) else unknown_count
        m.spend(max(count, 0) // 4)
        result.items = [source.element(number, number) for number in range(count)]
        result.open = count != length
    else:
        _merge_options(m, source, result, unknown_count)
    return result


def as_iterator(m: Machine, value: Value) -> Seq:
    result = as_seq(m, value)
    result.is_iterator = True
    return result


def _merge_options(m: Machine, choice: Choice[Value], result: Seq, unknown_count: int) -> None:
    """Line up the options' elements, so that a loop over them runs once for each place and not for each option."""
    rows: list[tuple[Guard, Seq]] = []
    m.fork(choice, lambda option: None if option is None else rows.append((m.path, as_seq(m, option, unknown_count))))
    result.open = any(row.open for _, row in rows)
    for place in range(max((len(row.items) for _, row in rows), default=0)):
        options = []
        for guard, row in rows:
            if place < len(row.items):
                item = row.items[place]
                options.append(
                    (m.guards.both(guard, item.guard), item.value)
                    if isinstance(item, GuardedElement)
                    else (guard, item)
                )
        if (value := m.join(options, m.path)) is not ABSENT:
            result.items.append(guarded(m, conditions.across(m, value, lambda _: ALWAYS), value, m.path))


def _each_unpacked(m: Machine, value: Choice[Value], count: int, star: int | None) -> list[Value]:
    rows: list[tuple[Guard, list[Value]]] = []
    # Where an option may be a tuple, some test that was not understood keeps a lone tensor away.
    expects_tuple = any(isinstance(option, Seq) or _is_opaque(m, option) for _, option in value.options)

    def unpack(option: Value) -> None:
        if _fits(option, count, star) and not (expects_tuple and m.host.owns(option)):
            rows.append((m.path, unpacked(m, option, count, star)))

    m.fork(value, unpack)
    parts = [m.join([(guard, row[place]) for guard, row in rows], m.path) for place in range(count)]
    return [Unknown() if part is ABSENT else part for part in parts]


def unpacked(m: Machine, value: Value, count: int, star: int | None) -> list[Value]:
    """The values for `count` targets, of which the one at `star` takes the rest."""
    if isinstance(value, Choice):
        return _each_unpacked(m, value, count, star)
    if (
        isinstance(value, Seq)
        and star is None
        and len(value.items) == count
        and GuardedElement not in map(type, value.items)
    ):
        return value.items
    if isinstance(value, Unknown) and star is None and m.host.operate(m, "may_be_tuple", value) is True:
        return [unknowns.part(m, value, ("item", place), value.name) for place in range(count)]
    items = as_seq(m, value, count)
    if isinstance(value, Unknown) and value.origin is not None:
        for part in items.items[1:]:
            if isinstance(part, Unknown):
                m.host.later_result(m, value, part)
    if star is None:
        return [subscripts.element(m, items, place) for place in range(count)]
    after = count - star - 1
    rest = Seq("list", items.items[star : len(items.items) - after], m.path, items.open)
    head = [subscripts.element(m, items, place) for place in range(star)]
    return [*head, rest, *(subscripts.element(m, items, place) for place in range(-after, 0))]


def _fits(option: Value, count: int, star: int | None) -> bool:
    """Whether an option can be unpacked. The path of one that cannot would raise."""
    if isinstance(option, Seq) and star is None and not option.open and GuardedElement not in map(type, option.items):
        return len(option.items) == count
    return option is not None
