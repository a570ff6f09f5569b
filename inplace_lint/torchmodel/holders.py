"""Find where a model keeps the weights that a backward reached and no optimizer has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from inplace_lint.interp.values import Dict, Instance, Seq, Unknown, Value, alternatives
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, methods_of, walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import History, Site, Tensor
from inplace_lint.tape.training import Holder
from inplace_lint.torchmodel.state import TorchMachine, role

_LISTINGS = frozenset(("parameters", "named_parameters"))
_SETTERS = frozenset(("setattr", "__setattr__"))
_REGISTRARS = _SETTERS | {"add_module", "register_module", "register_parameter"}


class _Place(NamedTuple):
    """`owner` and `attribute` lead to the first plain container on the way, or else to the weight."""

    owner: Instance
    attribute: str = ""
    container: Literal["list", "dict"] | None = None
    holds_layers: bool = False
    is_single: bool = False

    def holder(self, registered: frozenset[History]) -> Holder:
        return Holder(self.owner.site, *self[1:], tuple(_methods(self.owner)), registered)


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
        _search(m, model, _Place(model), places, set())
        registered = frozenset(weight for weight, place in places.items() if place.container is None)
        for weight in orphans:
            place = places.get(weight)
            if place is None or (place.container and _sets_attributes(m, place.owner)):
                continue
            known = m.tape.training.holders.get(weight)
            is_outer = known is None or (known.container is not None and known.registered < registered)
            if is_outer or place.container is None:
                m.tape.training.holders[weight] = place.holder(registered)


def note_hidden(m: TorchMachine, model: Instance) -> None:
    """For a model that is checked alone: the weights in its own plain containers, unless it hands them out itself."""
    held = (option for value in model.attributes.values() for _, option in alternatives(value))
    containers = (value for value in held if isinstance(value, (Seq, Dict)))
    options = (option for each in containers for _, part in _entries(each) for _, option in alternatives(part))
    if not any(_is_layer(it) or (isinstance(it, Tensor) and it.storage.role == "parameter") for it in options):
        return
    if _sets_attributes(m, model):
        return
    places: dict[History, _Place] = {}
    _search(m, model, _Place(model), places, set())
    handed_out = set(_handed_out(model))
    for weight, place in places.items():
        if place.container is not None and place.owner is model and place.attribute not in handed_out:
            m.tape.training.holders[weight] = place.holder(frozenset())


def _handed_out(module: Instance) -> Iterator[str]:
    """The attributes of code that lists weights, as `self.layers[0].parameters()` does, or registers them later."""
    for method in filter(None, (site.function for site in _methods(module))):
        is_constructor = method.name == "__init__"
        for code in method.body if is_constructor else (method,):
            used = [it for it in walk(code) if isinstance(it, ir.Attribute)]
            is_listing = any(it.attr in _LISTINGS and dotted_name(it.value) != "self" for it in used)
            is_registering = not is_constructor and not _REGISTRARS.isdisjoint(method.calls)
            if is_listing or is_registering or method.name in _LISTINGS:
                yield from (it.attr for it in used)


def _methods(module: Instance) -> Iterator[Site]:
    for cls in module.cls.mro:
        if cls.node is not None and cls.scope is not None:
            yield from (Site(it, it, cls.scope.path, it, None, None) for it in methods_of(cls.node))


def _sets_attributes(m: TorchMachine, module: Instance) -> bool:
    """A `setattr` that has run may have registered a layer by a name that is not known."""
    methods = [(site.path, site.function) for site in _methods(module) if site.function]
    has_set = any(not _SETTERS.isdisjoint(it.calls) and (path, it) in m.called for path, it in methods)
    return has_set or any(it.name == "__setattr__" for _, it in methods)


def _is_module(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.managed


def _is_layer(value: Value) -> bool:
    return _is_module(value) or (isinstance(value, Unknown) and value.role is not None and value.role.is_layer)


def _entries(container: Seq | Dict | None) -> list[tuple[object, Value]]:
    if container is None:
        return []
    return list(enumerate(container.items)) if isinstance(container, Seq) else list(container.entries.items())


def _search(m: TorchMachine, value: Value, place: _Place, places: dict[History, _Place], seen: set[object]) -> None:
    for _, each in alternatives(value):
        option = _as_held(each, place)
        if isinstance(option, Tensor):
            known = places.get(option.history)
            if option.storage.role == "parameter" and (known is None or (known.container and not place.container)):
                places[option.history] = place
        elif (_is_module(option) or isinstance(option, (Seq, Dict))) and (option, place.container) not in seen:
            m.spend()
            seen.add((option, place.container))
            for part, inner in _parts(option, place):
                _search(m, part, inner, places, seen)


def _as_held(value: Value, place: _Place) -> Value:
    """An unread layer counts as its weights, unless the owner's base is unread too: MegEngine's looks into lists."""
    if isinstance(value, Unknown) and _is_layer(value) and not place.owner.cls.opaque:
        return role(value).weights
    is_listed_again = isinstance(value, Tensor) and value.history.doubt  # as in `list(self.unknown.parameters())`
    return None if is_listed_again else value


def _parts(value: Value, place: _Place) -> list[tuple[Value, _Place]]:
    if isinstance(value, Instance):
        members = [*value.attributes.items(), *_entries(value.contents)]
        members = [(key, part) for key, part in members if not (isinstance(key, str) and key.endswith("hooks>"))]
        return [
            (part, place if place.container else _Place(value, key if isinstance(key, str) else ""))
            for key, part in members
        ]
    assert isinstance(value, (Seq, Dict))
    parts = [part for _, part in _entries(value)]
    if not place.container:
        are_layers = all(_is_layer(option) for part in parts for _, option in alternatives(part))
        is_single = len(parts) == 1 and not value.open
        place = _Place(
            place.owner, place.attribute, "list" if isinstance(value, Seq) else "dict", are_layers, is_single
        )
    return [(part, place) for part in parts]
