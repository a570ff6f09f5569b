"""Find where a model keeps the weights that a backward reached and no optimizer has."""

from __future__ import annotations

from typing import Literal, NamedTuple

from inplace_lint.interp.values import Dict, Instance, Seq, alternatives
from inplace_lint.tape import graph
from inplace_lint.tape.events import History, Tensor
from inplace_lint.tape.operands import Value
from inplace_lint.tape.training import Holder
from inplace_lint.torchmodel.state import TorchMachine


class _Place(NamedTuple):
    """`owner` and `attribute` lead to the first plain container on the way, or else to the weight."""

    name: str
    owner: Instance
    attribute: str = ""
    container: Literal["list", "dict"] | None = None
    holds_layers: bool = False


def note_orphans(m: TorchMachine) -> None:
    """Called at a step, since by then the model is complete."""
    last = next((event for event in reversed(m.tape.backwards) if event.api == "backward"), None)
    if last is None:
        return
    orphans = [leaf for leaf in graph.leaves_reached(m.guards, last) if leaf not in m.stepped and leaf not in m.placed]
    m.placed.update(orphans)
    models = (user for user in m.users.values() if isinstance(user, Instance)) if orphans else ()
    for model in dict.fromkeys(models):
        places: dict[History, _Place] = {}
        _search(m, model, _Place("", model), places, set())
        registered = frozenset(weight for weight, place in places.items() if place.container is None)
        for weight in orphans:
            if (place := places.get(weight)) and (weight not in m.tape.training.holders or place.container is None):
                m.tape.training.holders[weight] = Holder(place.name, place.owner.site, *place[2:], registered)


def _is_module(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.managed


def _entries(container: Seq | Dict | None) -> list[tuple[object, Value]]:
    if container is None:
        return []
    return list(enumerate(container.items)) if isinstance(container, Seq) else list(container.entries.items())


def _search(m: TorchMachine, value: Value, place: _Place, places: dict[History, _Place], seen: set[object]) -> None:
    for _, option in alternatives(value):
        if isinstance(option, Tensor):
            known = places.get(option.history)
            if option.storage.role == "parameter" and (known is None or (known.container and not place.container)):
                places[option.history] = place
        elif (_is_module(option) or isinstance(option, (Seq, Dict))) and (option, place.container) not in seen:
            m.spend()
            seen.add((option, place.container))
            for part, inner in _parts(option, place):
                _search(m, part, inner, places, seen)


def _parts(value: Value, place: _Place) -> list[tuple[Value, _Place]]:
    def named(key: object) -> str:
        return f"{place.name}.{key if isinstance(key, (int, str)) else '*'}".lstrip(".")

    if isinstance(value, Instance):
        members = [*value.attributes.items(), *_entries(value.contents)]
        if place.container:
            return [(part, place._replace(name=named(key))) for key, part in members]
        return [(part, _Place(named(key), value, key if isinstance(key, str) else "")) for key, part in members]
    assert isinstance(value, (Seq, Dict))
    entries = _entries(value)
    if not place.container:
        are_layers = all(_is_module(option) for _, part in entries for _, option in alternatives(part))
        place = place._replace(container="list" if isinstance(value, Seq) else "dict", holds_layers=are_layers)
    return [(part, place._replace(name=named(key))) for key, part in entries]
