"""`torch.nn.Module` and its containers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from inplace_lint.interp import attributes, calls, conditions, containers, iteration, registry, subscripts
from inplace_lint.interp.values import (
    Args,
    Class,
    Dict,
    GuardedElement,
    Instance,
    Native,
    Seq,
    Unknown,
    alternatives,
    tuple_of,
)
from inplace_lint.tape.events import BACKWARD_HOOK, Tensor
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.tape.operands import ABSENT, Choice, SliceValue, Value
from inplace_lint.torchmodel import duck_typing, optimizers, record, results, tensors
from inplace_lint.torchmodel.state import Optimizer, TorchMachine, role
from inplace_lint.torchmodel.summaries import forwards
from inplace_lint.torchmodel.summaries.memo import ANY_SUBMODULE

MODULE = registry.known_class("torch.nn.Module")
MODULE.managed = True
_LIST = registry.known_class("torch.nn.ModuleList", MODULE)
_DICT = registry.known_class("torch.nn.ModuleDict", MODULE)
SEQUENTIAL = registry.known_class("torch.nn.Sequential", MODULE)
registry.known_class("torch.nn.ParameterList", _LIST)
registry.known_class("torch.nn.ParameterDict", _DICT)
registry.known_class("torch.jit.ScriptModule", MODULE)

Member = tuple[Guard, str, Value]
_ModuleMethod = Callable[[TorchMachine, Instance, Args], Value]


def is_module(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.managed


def method(*classes_and_names: Class | str) -> Callable[[_ModuleMethod], _ModuleMethod]:
    """Register a method on `Module`, or on the given classes."""
    classes = [item for item in classes_and_names if isinstance(item, Class)] or [MODULE]

    def register(function: _ModuleMethod) -> _ModuleMethod:
        def native(m: TorchMachine, args: Args) -> Value:
            receiver = args.get(0)
            return function(m, receiver, args.after(1)) if isinstance(receiver, Instance) else Unknown()

        for cls in classes:
            registry.method(cls, *(item for item in classes_and_names if isinstance(item, str)))(native)
        return function

    return register


def adopt(m: TorchMachine, owner: Instance, name: str, value: Value) -> None:
    """Note what a module has been given to hold."""
    m.memo.note_store(owner, name, value)
    if isinstance(owner.contents, Seq) and is_module(old := owner.attributes.get(name)):  # a member of a `Sequential`
        items = owner.contents.items
        items[:] = [m.updated(old, value, owner.created_under) if item is old else item for item in items]
    if name == "inplace":
        role(owner).flag_site = m.site()
    for _, option in alternatives(value):
        if isinstance(option, Unknown) and option.origin is None and m.managed_depth:
            role(option).in_module, option.name = True, option.name or name
        elif isinstance(option, Tensor) and not option.storage.name:
            option.storage.name = name


def _members(m: TorchMachine, module: Instance) -> Iterator[Member]:
    listed: list[tuple[str, Value]] = []
    if isinstance(module.contents, Seq):
        listed += [(str(place), item) for place, item in enumerate(module.contents.items)]
    elif module.contents is not None:
        listed += [(str(key), item) for key, item in module.contents.entries.items()]
    for name, value in (*module.attributes.items(), *listed):
        outer, value = (value.guard, value.value) if isinstance(value, GuardedElement) else (ALWAYS, value)
        if isinstance(value, (Instance, Tensor, Unknown, Choice)):
            for guard, option in alternatives(value):
                yield m.guards.both(outer, guard), name, option


def _children(m: TorchMachine, module: Instance) -> Iterator[Member]:
    seen = set()
    for guard, name, value in _members(m, module):
        if is_module(value) and (guard, id(value)) not in seen:
            seen.add((guard, id(value)))
            yield guard, name, value


def tree(m: TorchMachine, module: Instance) -> list[tuple[Guard, str, Instance]]:
    """A module and all below it, parents first."""
    found: dict[Instance, tuple[Guard, str]] = {}

    def visit(guard: Guard, name: str, current: Instance) -> None:
        before, first_name = found.get(current, (0, name))
        if m.guards.implies(guard, before) or not m.guards.both(guard, m.path):
            return
        m.spend()
        found[current] = m.guards.either(before, guard), first_name
        for inner, child_name, child in _children(m, current):
            assert isinstance(child, Instance)
            visit(m.guards.both(guard, inner), f"{name}.{child_name}" if name else child_name, child)

    visit(ALWAYS, "", module)
    return [(guard, name, instance) for instance, (guard, name) in found.items()]


def _any_submodule(module: Instance) -> list[Member]:
    return [(ALWAYS, ANY_SUBMODULE, module.attributes[ANY_SUBMODULE])] if ANY_SUBMODULE in module.attributes else []


def _with_unknowns(m: TorchMachine, module: Instance) -> list[Member]:
    return [*tree(m, module), *_any_submodule(module)]


def state_of(m: TorchMachine, module: Instance, *roles: str, recurse: Value = True) -> list[tuple[Guard, str, Tensor]]:
    """The parameters or buffers below a module. Each unknown submodule gives one that stands for all of its own."""
    found: dict[Tensor, tuple[Guard, str]] = {}
    for outer, prefix, current in tree(m, module) if recurse else [(ALWAYS, "", module)]:
        for guard, name, value in _members(m, current):
            if isinstance(value, Unknown) and "parameter" in roles and _may_be_module(value):
                value = duck_typing.weights_of(m, value, is_certain=False)
            if isinstance(value, Tensor) and value.storage.role in roles:
                before, full_name = found.get(value, (0, f"{prefix}.{name}" if prefix else name))
                found[value] = m.guards.either(before, m.guards.both(outer, guard)), full_name
    return [(guard, name, tensor) for tensor, (guard, name) in found.items()]


def _may_be_module(value: Unknown) -> bool:
    is_setting = value.scalar or value.default is not ABSENT or value.known is not None
    return role(value).weights is not None or (role(value).in_module and not is_setting and value.tensor is None)


def _listing(find: Callable[[TorchMachine, Instance, Args], list[Member]], *, named: bool) -> _ModuleMethod:
    def list_them(m: TorchMachine, module: Instance, args: Args) -> Value:
        members = find(m, module, args)
        items = [iteration.guarded(m, g, tuple_of(name, v) if named else v, m.path) for g, name, v in members]
        return Seq("list", iteration.present(m, items), m.path)

    return list_them


_FINDERS: dict[str, Callable[[TorchMachine, Instance, Args], list[Member]]] = {
    "parameters": lambda m, it, args: [*state_of(m, it, "parameter", recurse=args.keywords.get("recurse", True))],
    "buffers": lambda m, it, args: [*state_of(m, it, "buffer", recurse=args.keywords.get("recurse", True))],
    "modules": lambda m, it, _: _with_unknowns(m, it),
    "children": lambda m, it, _: [*_children(m, it), *_any_submodule(it)],
}
for _name, _find in _FINDERS.items():
    method(_name)(_listing(_find, named=False))
    method(f"named_{_name}")(_listing(_find, named=True))
method("to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "share_memory")(lambda _, module, __: module)
method("__init__")(lambda *_: None)
method("eval")(lambda m, module, _: calls.call_method(m, module, "train", False))


@method("train")
def _train(m: TorchMachine, module: Instance, args: Args) -> Value:
    mode = args.get(0, "mode", True)
    overriding: list[tuple[Guard, Instance]] = []
    if module in m.memo.shared and module.attributes.get("training") is not mode:
        m.memo.note_change(module)
    m.memo.stored_in.append(module)
    m.memo.changed.add("training")
    for guard, _, child in tree(m, module):
        m.under(guard, partial(_set_training, m, child, mode))
        if child is not module and any(cls.scope and attributes.defines(cls, "train") for cls in child.cls.mro):
            overriding.append((guard, child))
    for guard, child in overriding:
        m.under(guard, partial(calls.call_method, m, child, "train", mode))
    return module


def _set_training(m: TorchMachine, module: Instance, mode: Value) -> None:
    module.attributes["training"] = m.updated(module.attributes.get("training", ABSENT), mode, module.created_under)


@method("apply")
def _apply(m: TorchMachine, module: Instance, args: Args) -> Value:
    for guard, _, child in reversed(_with_unknowns(m, module)):
        m.under(guard, partial(calls.call_with, m, args.get(0, "fn"), child))
    return module


def implied_base(cls: Class) -> Class | None:
    """A class with an unknown base and a `forward` is a module."""
    has_forward = any(attributes.defines(ancestor, "forward") for ancestor in cls.mro)
    is_function = any(ancestor.external.endswith("Function") for ancestor in cls.mro)
    return MODULE if has_forward and not is_function and MODULE not in cls.mro else None


@method("requires_grad_")
def _requires_grad(m: TorchMachine, module: Instance, args: Args) -> Value:
    wanted = conditions.truth(m, args.get(0, "requires_grad", True))
    for guard, _, weight in state_of(m, module, "parameter"):
        tensors.set_requires_grad(m, weight, wanted, guard)
    return module


@method("zero_grad")
def _zero_grad(m: TorchMachine, module: Instance, args: Args) -> Value:
    return optimizers.zero_grad(m, Optimizer(None, [(g, w) for g, _, w in state_of(m, module, "parameter")]), args)


@method("state_dict")
def _state_dict(m: TorchMachine, module: Instance, args: Args) -> Value:
    entries: dict[object, Value] = {}
    for guard, name, tensor in state_of(m, module, "parameter", "buffer"):
        value = tensor if args.keywords.get("keep_vars") else tensors.call_method(m, tensor, "detach", Args([]))
        entries[name] = m.join([(guard, value)], m.path)
    return Dict(entries, m.path)


@method("load_state_dict")
def _load_state_dict(m: TorchMachine, module: Instance, args: Args) -> Value:
    if args.keywords.get("assign") is not True:
        optimizers.load_state(m, [(guard, tensor) for guard, _, tensor in state_of(m, module, "parameter", "buffer")])
    return Unknown()


@method("register_buffer", "register_parameter", "add_module", "register_module")
def _register(m: TorchMachine, module: Instance, args: Args) -> Value:
    name = args.get(0, "name")
    value = args.get(1, default=next((v for k, v in args.keywords.items() if k in ("tensor", "param", "module")), None))
    for _, tensor in record.tensors_in(m, value, depth=record.MAX_NESTING):
        if tensor.storage.role != "parameter":
            tensor.storage.role = "buffer"
    if isinstance(module.contents, Seq) and not record.is_tensor(value) and name not in module.attributes:
        containers.append(m, module.contents, value)
    key = f"<{id(name.facts)}>" if isinstance(name, Unknown) else name
    return m.fork(key, lambda key: attributes.store(m, module, key, value) if isinstance(key, str) else None)


def _hook_registrar(kind: str) -> _ModuleMethod:
    def register(m: TorchMachine, module: Instance, args: Args) -> Value:
        m.memo.note_change(module)
        hooks = module.attributes.setdefault(kind, Seq("list", [], module.created_under))
        assert isinstance(hooks, Seq)
        containers.append(m, hooks, args.get(0, "hook"))
        remove = Native(lambda m, _: calls.call_method(m, hooks, "remove", args.get(0, "hook")))
        return Unknown(members={"remove": remove})

    return register


method("register_forward_pre_hook")(_hook_registrar("<pre hooks>"))
method("register_forward_hook")(_hook_registrar("<hooks>"))
method("register_full_backward_hook", "register_full_backward_pre_hook")(_hook_registrar("<backward hooks>"))


@method("__call__")
def _call(m: TorchMachine, module: Instance, args: Args) -> Value:
    outer = m.outer_module
    m.outer_module, m.managed_depth = outer or module, m.managed_depth + 1
    if "<pre hooks>" in module.attributes:
        replaced = _run_hooks(m, module, "<pre hooks>", Seq("tuple", args.positional))
        args = Args(replaced.items if isinstance(replaced, Seq) else [replaced], args.keywords)
    hooked = conditions.truth(m, module.attributes.get("<backward hooks>", False))
    if hooked:
        args = Args([_hooked(m, module, value, hooked) for value in args.positional], args.keywords)
    result = forwards.call(m, module, args)
    if "<hooks>" in module.attributes:
        result = _run_hooks(m, module, "<hooks>", result, Seq("tuple", args.positional))
    m.outer_module, m.managed_depth = outer, m.managed_depth - 1
    return _hooked(m, module, result, hooked) if hooked else result


def _run_hooks(m: TorchMachine, module: Instance, kind: str, value: Value, *before: Value) -> Value:
    """A hook that returns something replaces the value that it was given."""
    entry = m.path

    def run(hook: Value) -> None:
        nonlocal value
        returned = calls.call_with(m, hook, module, *before, value)
        if record.is_tensor(returned) or isinstance(returned, Seq):
            value = m.updated(value, returned, entry)

    for hook in iteration.as_seq(m, module.attributes[kind]).items:
        iteration.visit_element(m, hook, run)
    return value


def _hooked(m: TorchMachine, module: Instance, value: Value, hooked: Guard) -> Value:
    def wrap(option: Value) -> Value:
        if isinstance(option, Seq) and option.kind == "tuple":
            return Seq("tuple", [wrap(item) for item in option.items], fields=option.fields)
        if not isinstance(option, Tensor) or not m.guards.both(option.history.needs_grad, m.modes.grad):
            return option
        op = record.record_op(m, BACKWARD_HOOK, None, {}, [record.new_input(m, "input", ALWAYS, option)])
        op.layer_site = module.site
        return results.view(m, op, option, protection="hook")

    wrapped = m.under(hooked, lambda: m.fork(value, wrap))
    return m.join([(hooked, wrapped), (m.guards.negate(hooked), value)], m.path)


def _elements(m: TorchMachine, module: Instance) -> Seq:
    if not isinstance(module.contents, Seq):
        module.contents = Seq("list", [], module.created_under)
    return module.contents


@method(_LIST, "__init__")
@method(_LIST, SEQUENTIAL, "extend", "__iadd__")
def _extend(m: TorchMachine, module: Instance, args: Args) -> Value:
    m.memo.note_change(module)
    elements, given = _elements(m, module), args.get(0, "modules")
    start = len(elements.items)
    m.fork(given, lambda option: None if option is None else containers.extend(m, elements, option))
    for item in elements.items[start:]:
        adopt(m, module, "layer", subscripts.bare(item))
    return module


@method(_LIST, SEQUENTIAL, "append")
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


@method(_LIST, SEQUENTIAL, "__getitem__")
def _get_item(m: TorchMachine, module: Instance, args: Args) -> Value:
    picked = subscripts.get(m, _elements(m, module), args.get(0))
    if isinstance(args.get(0), SliceValue) and isinstance(picked, Seq):
        cls = SEQUENTIAL if SEQUENTIAL in module.cls.mro else _LIST
        return Instance(cls, m.path, m.site(), {"training": module.attributes["training"]}, contents=picked)
    if isinstance(picked, Unknown):
        role(picked).in_module = True
    return picked


@method(SEQUENTIAL, "forward")
def _run_sequence(m: TorchMachine, module: Instance, args: Args) -> Value:
    value, entry, node = args.get(0, "input"), m.path, m.node

    def run(layer: Value) -> None:
        nonlocal value
        m.node = m.chain_call = node
        given = m.narrow(value)
        value = m.updated(value, calls.call_with(m, layer, Unknown() if given is ABSENT else given), entry)

    for layer in iteration.as_seq(m, _elements(m, module)).items:
        iteration.visit_element(m, layer, run)
    m.chain_call = None
    return value


@method(_DICT, "__init__", "update")
def _update(m: TorchMachine, module: Instance, args: Args) -> Value:
    if not isinstance(module.contents, Dict):
        module.contents = Dict({}, module.created_under)
    containers.update(m, module.contents, args.get(0, "modules"))
    for name, value in module.contents.entries.items():
        adopt(m, module, str(name), value)
    return None
