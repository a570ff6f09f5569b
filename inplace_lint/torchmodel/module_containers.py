"""`Sequential`, `ModuleList` and `ModuleDict`, and the members of any module by name."""

from __future__ import annotations

from functools import partial

from inplace_lint.interp import attributes, calls, containers, iteration, registry, subscripts
from inplace_lint.interp.values import (
    Args,
    Descriptor,
    Dict,
    Instance,
    Native,
    Seq,
    Unknown,
    Value,
    tuple_of,
)
from inplace_lint.tape.guards import Guard
from inplace_lint.tape.operands import ABSENT, SliceValue
from inplace_lint.torchmodel.modules import DICT, LIST, MODULE, SEQUENTIAL, adopt, children, method
from inplace_lint.torchmodel.state import TorchMachine, role, submodule
from inplace_lint.torchmodel.summaries.records import ANY_SUBMODULE

_REGISTER = registry.external_class("collections.OrderedDict", containers.DICT)


def _elements(m: TorchMachine, module: Instance) -> Seq:
    if not isinstance(module.contents, Seq):
        module.contents = Seq("list", [], module.created_under)
    return module.contents


@method(LIST, "__init__")
@method(LIST, SEQUENTIAL, "extend", "__iadd__")
def _extend(m: TorchMachine, module: Instance, args: Args) -> Value:
    m.memo.note_change(module)
    elements = _elements(m, module)
    given = args.get(0, "modules")
    start = len(elements.items)
    m.fork(given, lambda option: None if option is None else containers.extend(m, elements, option))
    for item in elements.items[start:]:
        adopt(m, module, "layer", subscripts.bare(item))
    return module


@method(LIST, SEQUENTIAL, "append")
def _append(m: TorchMachine, module: Instance, args: Args) -> Value:
    return _extend(m, module, Args([tuple_of(args.get(0, "module"))]))


@method(SEQUENTIAL, "__init__")
def _initialise_sequential(m: TorchMachine, module: Instance, args: Args) -> Value:
    named = args.get(0)
    if not isinstance(named, Dict):
        return _extend(m, module, Args([Seq("tuple", args.positional)]))
    for name, value in named.entries.items():
        if isinstance(name, str):
            attributes.store(m, module, name, value)
    return _extend(m, module, Args([calls.call_method(m, named, "values")]))


@method(LIST, SEQUENTIAL, "__getitem__")
def _get_item(m: TorchMachine, module: Instance, args: Args) -> Value:
    picked = subscripts.get(m, _elements(m, module), args.get(0))
    if isinstance(args.get(0), SliceValue) and isinstance(picked, Seq):
        cls = SEQUENTIAL if SEQUENTIAL in module.cls.mro else LIST
        return Instance(cls, m.path, m.site(), {"training": module.attributes["training"]}, contents=picked)
    if isinstance(picked, Unknown):
        role(picked).in_module = True
    return picked


@method(SEQUENTIAL, "forward")
def _run_sequence(m: TorchMachine, module: Instance, args: Args) -> Value:
    value = args.get(0, "input")
    entry = m.path
    node = m.node

    def run(layer: Value) -> None:
        nonlocal value
        m.node = m.chain_call = node
        given = m.narrow(value)
        value = m.updated(value, calls.call_with(m, layer, Unknown() if given is ABSENT else given), entry)

    for layer in iteration.as_seq(m, _elements(m, module)).items:
        iteration.visit_element(m, layer, run)
    m.chain_call = None
    return value


@method(DICT, "__init__", "update")
def _update(m: TorchMachine, module: Instance, args: Args) -> Value:
    if not isinstance(module.contents, Dict):
        module.contents = Dict({}, module.created_under)
    containers.update(m, module.contents, args.get(0, "modules"))
    for name, value in module.contents.entries.items():
        adopt(m, module, str(name), value)
    return None


@method(SEQUENTIAL, LIST, "__add__")
def _joined(m: TorchMachine, module: Instance, args: Args) -> Value:
    items = [*iteration.as_seq(m, module).items, *iteration.as_seq(m, args.get(0)).items]
    cls = SEQUENTIAL if SEQUENTIAL in module.cls.mro else LIST
    return Instance(cls, m.path, m.site(), {"training": True}, contents=Seq("list", items, m.path))


def _member(m: TorchMachine, owner: Value, name: str) -> Value:
    if (
        isinstance(owner, Instance)
        and isinstance(owner.contents, Seq)
        and name.isdecimal()
        and name not in owner.attributes
    ):
        return subscripts.get(m, owner, int(name))
    return attributes.get(m, owner, name)


@method("get_submodule", "get_parameter", "get_buffer")
def _by_path(m: TorchMachine, module: Instance, args: Args) -> Value:
    def follow(path: Value) -> Value:
        if not isinstance(path, str):
            return submodule()
        found: Value = module
        for name in filter(None, path.split(".")):
            found = m.fork(found, partial(_member, m, name=name))
        return found

    return m.fork(args.get(0, "target"), follow)


@method("set_submodule")
def _set_by_path(m: TorchMachine, module: Instance, args: Args) -> None:
    if isinstance(path := args.get(0, "target"), str):
        above, _, name = path.rpartition(".")
        attributes.assign(m, _by_path(m, module, Args([above])), name, args.get(1, "module"))


def _register_of(m: TorchMachine, args: Args) -> Value:
    """`_modules`: a dict of the children, whose assignments reach the module."""
    module = args.get(0)
    if not isinstance(module, Instance) or module.cls.opaque or ANY_SUBMODULE in module.attributes:
        return submodule("_modules")
    options: dict[str, list[tuple[Guard, Value]]] = {}
    for guard, name, child in children(m, module, with_unknowns=True):
        options.setdefault(name, []).append((guard, child))
    entries = Dict({name: m.join(found, m.path) for name, found in options.items()}, m.path)
    store = Native(lambda m, given: calls.call_method(m, module, "add_module", *given.positional))
    return Instance(_REGISTER, m.path, m.site(), {"__setitem__": store}, contents=entries)


MODULE.natives["_modules"] = Descriptor("property", Native(_register_of))
