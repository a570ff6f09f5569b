"""The two ways in which a backward finds a saved tensor unusable: it was written to, or it was freed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import wraps
from typing import TypeVar, cast

from inplace_lint.tape import axes, devices, graph
from inplace_lint.tape.events import (
    SUMMARY,
    UNKNOWN_CALL,
    Backward,
    Binding,
    Op,
    Pass,
    Save,
    Site,
    Tape,
    Tensor,
    Unchecked,
    Write,
)
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import SliceValue, Symbol
from inplace_lint.tape.record import Record

T = TypeVar("T")


def shared(query: Callable[[Tape], Iterator[T]]) -> Callable[[Tape], list[T]]:
    """Answer a query once for each tape, however many rules ask."""

    @wraps(query)
    def answer(tape: Tape) -> list[T]:
        if query not in tape.answers:
            found = tape.answers[query] = list[T]()
            found.extend(query(tape))  # if the budget runs out, what was found until then stays
        return cast("list[T]", tape.answers[query])

    return answer


class Carry(Record):
    """`binding` kept a graph that `earlier` had used, and the next pass of a loop built on it."""

    binding: Binding
    earlier: Backward


class Stale(Record):
    """A save, then a write, then a backward that needs the save. A `certain` one needs no argument's gradient."""

    save: Save
    write: Write
    backward: Backward
    guard: Guard
    certain: bool
    carry: Carry | None = None

    @property
    def unchecked(self) -> Unchecked | None:
        """Why torch would not notice."""
        if self.save.tensor.counter is not self.write.tensor.counter:
            return "data"
        # A write through `.data` is still checked against saves of that same `.data` tensor.
        is_own_counter = self.write.tensor.counter is not self.write.tensor.storage
        return self.save.unchecked or (None if is_own_counter else self.write.unchecked)


class Freed(Record):
    """`backward` runs `op`, whose saved tensors `earlier` freed."""

    op: Op
    earlier: Backward
    backward: Backward
    guard: Guard
    carry: Carry | None
    certain: bool = True  # otherwise it needs an argument's gradient


def judged(tape: Tape, guard: Guard) -> tuple[Guard, bool]:
    """The feasible part of a guard, and whether it holds beyond doubt. If it does, only that part is given."""
    guard = tape.feasible(guard)
    certain = tape.beyond_doubt(guard) if guard else NEVER
    return certain or guard, bool(certain)


def _runs_of(tape: Tape, op: Op) -> list[tuple[Backward, Guard]]:
    """The backwards that run an op, in order."""
    if _runs_of not in tape.answers:
        index: dict[Op, list[tuple[Backward, Guard]]] = defaultdict(list)
        for backward in tape.backwards:
            for each, guard in graph.reached(tape.guards, backward).items():
                index[each].append((backward, guard))
        tape.answers[_runs_of] = index
    return cast("dict[Op, list[tuple[Backward, Guard]]]", tape.answers[_runs_of]).get(op, [])


@shared
def stale_saves(tape: Tape) -> Iterator[Stale]:
    """For each write, the save that it breaks with the least doubt. Those that need the fewest options come first."""
    return (
        iter(sorted(_stale_saves(tape), key=lambda stale: _changed_defaults(tape, stale)))
        if tape.defaults
        else _stale_saves(tape)
    )


def _changed_defaults(tape: Tape, stale: Stale) -> int:
    return sum(not tape.guards.meet(stale.guard, default) for default in tape.defaults)


def _stale_saves(tape: Tape) -> Iterator[Stale]:
    explained: set[object] = set()
    told: set[object] = set()
    for write in tape.writes:
        place = (write.op.site.node, write.op.layer_site and write.op.layer_site.node, _caller_node(write.op.site))
        if not write.clobbers or not write.tensor.proven or place in explained:
            continue
        tape.budget.spend(len(write.clobbers) // 8)
        needed = [save for save in write.clobbers if _is_run_after(tape, save.op, write.time)]
        found = [stale for save in needed if (stale := _first_use(tape, save, write))]
        found = [stale for stale in found if stale.unchecked != "data" or not _keeps_saved_values(tape, stale)]
        if not found:
            continue
        best = min(found, key=lambda stale: _preference(tape, stale))
        # One step writes to every weight, and each pass of a loop does so again.
        changed = _changed_defaults(tape, best)
        story: tuple[object, ...] = (
            place,
            best.save.op.site.node,
            best.backward.site.node,
            best.certain,
            best.unchecked,
            best.save.is_guessed,  # it takes another run to tell such a story
            write.tensor.partial,  # `x[i] *= y` writes to a view and then to the whole, and rules tell them apart
            changed,
        )
        story += (_looping_run(best.save.op, best.backward) is None,)
        if story not in told:
            told.add(story)
            best.carry = _carry(tape, best.save.op, best.backward, best.guard)
            if best.certain and not (best.unchecked or best.carry or changed or best.save.is_guessed):
                explained.add(place)
            yield best


def _preference(tape: Tape, stale: Stale) -> tuple[int, ...]:
    """Lowest for the save that fails most surely, and then soonest."""
    needs_gpu = devices.needs_gpu(tape, stale.save, stale.guard)
    conditions = needs_gpu + _changed_defaults(tape, stale)
    return not stale.certain, bool(stale.unchecked), conditions, stale.backward.time, -stale.save.time


def _is_run_after(tape: Tape, op: Op, time: int) -> bool:
    runs = _runs_of(tape, op)
    return bool(runs) and runs[-1][0].time > time


def _keeps_saved_values(tape: Tape, stale: Stale) -> bool:
    """With no version check only the values count: a write may miss the part that was saved, or be undone in time."""
    save = stale.save
    write = stale.write
    if save.tensor.partial and write.kind == "item" and not refills_a_buffer(save, write):
        parts = axes.parts_of(write.op.args.get("index"))
        view = save.tensor.made_by
        is_same_part = view is not None and axes.parts_of(view.args.get("index")) == parts
        return not is_same_part and not all(map(axes.keeps_all, parts))
    writes = [it for it in write.tensor.storage.writes if save.time < it.time < stale.backward.time]
    last = writes[-1] if writes else write
    if not tape.guards.implies(stale.guard, last.guard):
        return False
    if last.op.name == "Tensor.copy_":
        return _is_snapshot(last.op.args.get("other", last.op.args.get("src")), save, writes[0])
    if len(writes) != 2 or {it.op.name for it in writes} != {"Tensor.add_", "Tensor.sub_"}:
        return False
    there, back = (it.op.args for it in writes)
    return all(there.get(param) == back.get(param) for param in ("other", "alpha"))


def refills_a_buffer(save: Save, write: Write) -> bool:
    """Whether one `buffer[:n]` gave both views. A write of one element may still go past the earlier view's end."""
    first, second = _first_cut(save.tensor), _first_cut(write.tensor)
    if first is None or second is None or first.site.node is not second.site.node:
        return False
    is_leading = all(type(it) is SliceValue and it.lower is None for it in axes.parts_of(first.args.get("index")))
    index = axes.parts_of(write.op.args.get("index")) if write.kind == "item" else ()
    return is_leading and all(isinstance(it, Symbol) and not it.scalar for it in index)


def _first_cut(tensor: Tensor) -> Op | None:
    cut = None
    while tensor.base is not None:
        cut = tensor.made_by if tensor.made_by and tensor.made_by.name == "Tensor.__getitem__" else cut
        tensor = tensor.base
    return cut


def _is_snapshot(value: object, save: Save, first_write: Write) -> bool:
    """Whether a value is a copy of a saved tensor, made while that held what was saved."""
    maker = value.storage_maker if isinstance(value, Tensor) and not value.storage.writes else None
    if maker is None or not maker.name.endswith(".clone") or not maker.inputs or maker.time > first_write.time:
        return False
    storage = save.tensor.storage
    return maker.inputs[0].tensor.storage is storage and not any(
        maker.time < it.time < save.time for it in storage.writes
    )


def _caller_node(site: Site) -> object:
    return site.caller and site.caller.node


def _first_use(tape: Tape, save: Save, write: Write) -> Stale | None:
    guards = tape.guards
    doubtful = None
    needed = guards.both(save.guard, write.guard)
    for backward, reach in _runs_of(tape, save.op):
        if backward.time > write.time:
            tape.budget.spend()
            guard, certain = judged(tape, guards.both(needed, reach))
            if guard and (certain or doubtful is None):
                doubtful = Stale(save, write, backward, guard, certain)
                if certain:
                    break
        if not (needed := guards.without(needed, guards.without(reach, backward.retains))):
            break
    return doubtful


@shared
def freed_graphs(tape: Tape) -> Iterator[Freed]:
    """For each pair of backward calls, the first op that the later one would fail on."""
    guards = tape.guards
    freed: dict[Op, list[tuple[Guard, Backward]]] = {}
    seen: set[object] = set()
    doubted: set[object] = set()
    for backward in tape.backwards if len(tape.backwards) > 1 else ():
        for op, reach in graph.reached(guards, backward).items():
            if not op.keeps:
                continue
            for earlier_guard, earlier in freed.get(op, ()):
                if not guards.meet(earlier_guard, reach):
                    continue
                tape.budget.spend()
                pair = (earlier.site.node, backward.site.node, _caller_node(backward.site))
                is_settled = pair in seen or _retains_until_the_end(tape, earlier, backward)
                guard = NEVER if is_settled else guards.all_of(op.keeps, reach, earlier_guard)
                if guard and (pair not in doubted or tape.beyond_doubt(guards.assuming(guard, tape.resolved.get))):
                    guard, certain = judged(tape, guard)
                    if certain or (guard and _shares_doubts(tape, op, earlier)):
                        seen.add(pair)
                        yield Freed(op, earlier, backward, guard, _carry(tape, op, backward, guard))
                    elif guard and earlier.assumed and tape.kind == "forward" and _is_seen(op) and pair not in doubted:
                        doubted.add(pair)
                        yield Freed(op, earlier, backward, guard, _carry(tape, op, backward, guard), certain=False)
            if frees := guards.without(reach, backward.retains):
                freed.setdefault(op, []).append((frees, backward))


def _is_seen(op: Op) -> bool:
    return op.form is not None or SUMMARY in op.args


def _retains_until_the_end(tape: Tape, earlier: Backward, later: Backward) -> bool:
    """Whether a loop decides anew on each pass whether to retain, by a test that is not known, as in `i != last`."""
    then = earlier.site.loop_pass
    now = later.site.loop_pass
    if then is None or now is None or then is now or then.run is not now.run:
        return False
    if earlier.retains > ALWAYS:
        return earlier.retains != later.retains
    twins = (it for it in tape.backwards if it.site.loop_pass is then and it.retains == ALWAYS)
    has_twin = any(not tape.guards.meet(it.guard, earlier.guard) for it in twins)
    return has_twin and (later.retains == ALWAYS or not tape.guards.implies(earlier.guard, later.guard))


def _shares_doubts(tape: Tape, op: Op, backward: Backward) -> bool:
    """Whether an op saves for every reason that a backward's root may have to need a gradient, which it must."""
    if backward.assumed or op.form is None:
        return False
    if any(each.name == UNKNOWN_CALL for each in graph.reached(tape.guards, backward)):
        return False  # it may have weights of its own
    own = tape.guards.variables(op.keeps)
    roots = [root.flows for root in backward.roots]
    if any(judged(tape, flows)[1] for flows in roots):
        return False
    reasons = [tape.guards.variables(flows).intersection(tape.doubts) for flows in roots]
    return any(doubts and doubts <= own for doubts in reasons)


def passes(site: Site) -> dict[object, Pass]:
    """The pass that each enclosing loop was on."""
    found = {}
    current = site.loop_pass
    while current is not None:
        found[current.run] = current
        current = current.outer
    return found


def _looping_run(op: Op, backward: Backward) -> object:
    """The innermost run of a loop that went on to another pass between an op and a backward, or None."""
    now, then = passes(backward.site), passes(op.site)
    return next((run for run in then if run in now and then[run].index < now[run].index), None)


def _carry(tape: Tape, op: Op, backward: Backward, guard: Guard) -> Carry | None:
    if (is_earlier := _in_earlier_passes(op, backward)) is None:
        return None
    for earlier, reach in reversed(_runs_of(tape, op)):
        if is_earlier(earlier.site) and tape.guards.meet(reach, guard):
            binding = max(reversed(_crossings(tape, {op}, backward, is_earlier)), key=_blame, default=None)
            return Carry(binding, earlier) if binding else None
    return None


def other_carriers(tape: Tape, carry: Carry, op: Op, backward: Backward, guard: Guard) -> list[Binding]:
    """The assignments that would break a backward in the same way, once one is mended."""
    is_earlier = _in_earlier_passes(op, backward)
    assert is_earlier is not None
    ran = graph.reached(tape.guards, carry.earlier)
    broken = {it for it, reach in ran.items() if tape.guards.meet(tape.guards.both(it.keeps, reach), guard)}
    others = {it.site.node: it for it in _crossings(tape, broken, backward, is_earlier)}
    return [binding for node, binding in others.items() if node is not carry.binding.site.node]


def _in_earlier_passes(op: Op, backward: Backward) -> Callable[[Site], bool] | None:
    """Tells the sites that ran before the backward's pass of the loop that lies between the two."""
    run = _looping_run(op, backward)
    if run is None:
        return None
    now = passes(backward.site)[run].index

    def is_earlier(site: Site) -> bool:
        current = site.loop_pass
        while current is not None and current.run is not run:
            current = current.outer
        return current is not None and current.index < now

    return is_earlier


def _crossings(tape: Tape, broken: set[Op], backward: Backward, is_earlier: Callable[[Site], bool]) -> list[Binding]:
    """For each edge by which a later pass reached some ops, the assignment that handed it on."""
    ops = graph.reached(tape.guards, backward)
    tape.budget.spend(len(ops) // 8)
    downstream = set(broken)
    for later in reversed(ops):
        for edge in later.inputs:
            if edge.source in downstream and edge.flows:
                downstream.add(later)
    users = (later for later in ops if later in downstream and not is_earlier(later.site))
    edges = backward.roots + [edge for later in users for edge in later.inputs]
    sources = (it.source for it in edges if it.flows and it.source and it.source in downstream)
    kept = ([it for it in op.bindings or () if is_earlier(it.site)] for op in sources if is_earlier(op.site))
    return [max(reversed(bindings), key=_blame) for bindings in kept if bindings]


def _blame(binding: Binding) -> tuple[bool, int]:
    return binding.stored, -depth(binding.site)


def depth(site: Site) -> int:
    return 0 if site.caller is None else 1 + depth(site.caller)
