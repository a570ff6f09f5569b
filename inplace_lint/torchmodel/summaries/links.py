"""How the graph of a call joins the rest: where its gradients go, and which older tensors it saves."""

from __future__ import annotations

from msgspec import field

from inplace_lint.interp.values import Unknown, Value
from inplace_lint.tape.events import REPEAT, SUMMARY, UNKNOWN_MODULE, Input, Op, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.record import Record
from inplace_lint.torchmodel import record
from inplace_lint.torchmodel.state import TorchMachine


class Links(Record):
    """A part of the arguments is known by its place. Weights and buffers are `held` by the code."""

    given: set[int] = field(default_factory=set)
    held: dict[object, Tensor] = field(default_factory=dict)
    saves_given: set[int] = field(default_factory=set)
    saves_held: dict[object, Tensor] = field(default_factory=dict)
    saves_weights: dict[Tensor, Guard] = field(default_factory=dict)  # for every result, unlike in `q1(x), q2(x)`
    savers: dict[Tensor, Op] = field(default_factory=dict)  # of those weights
    keeps: bool = False


def is_new(tensor: Tensor, time: int) -> bool:
    """Whether a tensor's memory was made after some time."""
    while tensor.base is not None:
        tensor = tensor.base
    return tensor.made_at > time


def tensor_of(value: Value) -> Tensor | None:
    return value if type(value) is Tensor else value.tensor if type(value) is Unknown else None


def of_call(
    m: TorchMachine, ops: list[Op], sources: set[Op], parts: list[Value], began: int, path: Guard
) -> Links | None:
    """For a result that comes from `sources`. None if it rests on a graph that the call was not given."""
    links = Links()
    places = _places(parts)
    results = {source: 1 << place for place, source in enumerate(sources)}  # a bit for each that leads to an op
    to_all = 2 ** len(sources) - 1
    leaving = list[Input]()
    for op in reversed(ops):
        if op not in results:
            continue
        links.keeps |= bool(op.keeps)
        for edge in op.inputs:
            if edge.flows and edge.source is not None and edge.source.time > began:
                results[edge.source] = results.get(edge.source, 0) | results[op]
            elif edge.flows:
                leaving.append(edge)
        for save in op.saves:
            tensor = save.tensor
            if tensor.storage in places:
                links.saves_given.add(places[tensor.storage])
            elif tensor.storage.role == "parameter" and tensor.base is None and results[op] == to_all:
                when = m.guards.given(save.guard, path)
                links.saves_weights[tensor] = m.guards.either(when, links.saves_weights.get(tensor, NEVER))
                links.savers.setdefault(tensor, save.saver)
            elif not is_new(tensor, began):
                links.saves_held[tensor.storage] = tensor
    older = [source for source in sources if source.time <= began]
    for edge in leaving:
        if edge.tensor.history in places:
            links.given.add(places[edge.tensor.history])
        elif edge.source is None:
            links.held[edge.tensor.history] = edge.tensor
        else:
            older.append(edge.source)
    if not all(source in places for source in older):
        return None
    links.given.update(places[source] for source in older)
    return links


def _places(parts: list[Value]) -> dict[object, int]:
    places: dict[object, int] = {}
    for place, part in enumerate(parts):
        if (tensor := tensor_of(part)) is not None:
            places[tensor.history] = places[tensor.storage] = place
        if type(part) is Unknown and part.origin is not None:
            places[part.origin] = place
    return places


def record_again(m: TorchMachine, links: Links, parts: list[Value]) -> Op:
    m.spend((len(links.held) + len(links.saves_held) + len(links.saves_weights) + len(parts)) // 8)
    edges = [edge for place in sorted(links.given) for edge in record.inputs_of(m, "input", parts[place])]
    edges += (record.new_input(m, "weight", ALWAYS, tensor) for tensor in links.held.values())
    op = record.record_op(m, UNKNOWN_MODULE, None, {SUMMARY: True, REPEAT: True}, edges)
    if links.keeps:
        op.keeps = m.guards.both(op.guard, op.tracked)
    for place in sorted(links.saves_given):
        for _, tensor in record.tensors_in(m, parts[place], assume=True):
            record.record_save(m, op, "input", tensor, op.tracked)
    for tensor in links.saves_held.values():
        record.record_save(m, op, "weight", tensor, op.tracked)
    guessed = len(op.saves)
    for tensor, when in links.saves_weights.items():
        record.record_save(m, op, "weight", tensor, m.guards.both(op.tracked, when))
    for save in op.saves[guessed:]:
        save.was_seen = True
        save.seen_in = links.savers[save.tensor]
    return op
