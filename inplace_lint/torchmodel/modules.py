"""`torch.nn.Module`: what it holds, and its modes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from inplace_lint.interp import attributes, calls, conditions, containers, iteration, registry, subscripts
from inplace_lint.interp.values import (
    Args,
    Class,
    Context,
    Dict,
    GuardedElement,
    Instance,
    Seq,
    Unknown,
    Value,
    alternatives,
    tuple_of,
)
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import ABSENT, Choice, External
from inplace_lint.torchmodel import aliasing, duck_typing, halves, optimizers, record, tensors
from inplace_lint.torchmodel.state import Optimizer, TorchMachine, role
from inplace_lint.torchmodel.summaries.records import ANY_SUBMODULE

MODULE = registry.known_class("torch.nn.Module")
MODULE.managed = True
LIST = registry.known_class("torch.nn.ModuleList", MODULE)
DICT = registry.known_class("torch.nn.ModuleDict", MODULE)
SEQUENTIAL = registry.known_class("torch.nn.Sequential", MODULE)
registry.known_class("torch.nn.ParameterList", LIST)
registry.known_class("torch.nn.ParameterDict", DICT)
registry.known_class("torch.jit.ScriptModule", MODULE)
_FOREIGN = registry.external_class("<a module of a library>", MODULE)

_CONVOLUTIONS = ("torch.nn.Conv2d", "torch.nn.ConvTranspose2d")
_SINGLE_MEMBERS = frozenset((Instance, Tensor, Unknown))
Member = tuple[Guard, str, Value]
_ModuleMethod = Callable[[TorchMachine, Instance, Args], Value]


def is_module(value: Value) -> bool:
    return type(value) is Instance and value.cls.managed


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
    if owner.contents is not None:
        _replace_element(m, owner, name, value)
    if isinstance(old := owner.attributes.get(name), Tensor) and old.storage.role == "buffer":
        role(owner).buffers |= {name}
    if name == "inplace":
        role(owner).flag_site = m.site()
    for _, option in alternatives(value):
        if isinstance(option, Unknown) and option.origin is None and m.managed_depth:
            role(option).in_module = True
            option.name = option.name or name
        elif isinstance(option, Tensor) and not option.storage.name:
            option.storage.name = name


def leave_unregistered(owner: Instance, name: str) -> None:
    """`object.__setattr__(self, "parent", parent)` is how a module refers to one that holds it."""
    role(owner).unregistered |= {name}


def _replace_element(m: TorchMachine, owner: Instance, name: str, value: Value) -> None:
    """Torch keeps one table of members, so an assignment by name changes what a container holds."""
    contents = owner.contents
    old = owner.attributes.get(name)
    if isinstance(contents, Dict):
        if name in contents.entries and contents.entries[name] is not value:
            subscripts.assign(m, contents, name, value)
    elif isinstance(contents, Seq) and (is_module(old) or isinstance(old, Choice)):
        for place, item in enumerate(contents.items):
            if subscripts.bare(item) is old:
                subscripts.assign(m, contents, place, value)
    elif isinstance(contents, Seq) and _is_place(contents, name) and not _holds(contents, value):
        subscripts.assign(m, contents, int(name), value)


def _is_place(contents: Seq, name: Value) -> bool:
    return isinstance(name, str) and name.isdecimal() and int(name) < len(contents.items)


def _holds(contents: Seq, value: Value) -> bool:
    return any(subscripts.bare(item) is value for item in contents.items)


def _members(m: TorchMachine, module: Instance) -> list[Member]:
    named = module.attributes.items() if module.contents is None else _with_elements(module, module.contents)
    members: list[Member] = []
    for name, value in named:
        kind = type(value)
        if kind in _SINGLE_MEMBERS:
            members.append((ALWAYS, name, value))
        elif kind is Choice or kind is GuardedElement:
            outer, value = (value.guard, value.value) if type(value) is GuardedElement else (ALWAYS, value)
            members += [(m.guards.both(outer, guard), name, option) for guard, option in alternatives(value)]
    if module.role is not None and module.role.unregistered:
        return [member for member in members if member[1] not in module.role.unregistered]
    return members


def _with_elements(module: Instance, contents: Seq | Dict) -> list[tuple[str, Value]]:
    """An element that has a name is known by it, and keeps its place in the order."""
    elements = enumerate(contents.items) if isinstance(contents, Seq) else contents.entries.items()
    names = {id(value): name for name, value in module.attributes.items()}
    listed = [(names.get(id(subscripts.bare(item)), str(key)), item) for key, item in elements]
    return [*listed, *module.attributes.items()]


def children(m: TorchMachine, module: Instance, *, with_unknowns: bool = False) -> list[Member]:
    return _modules_among(_members(m, module), with_unknowns=with_unknowns)


def _modules_among(members: list[Member], *, with_unknowns: bool = False) -> list[Member]:
    found: dict[tuple[Guard, int], Member] = {}
    for member in members:
        guard, _, value = member
        if is_module(value) or (with_unknowns and type(value) is Unknown and _may_be_module(value)):
            found.setdefault((guard, id(value)), member)
    return list(found.values())


def tree(m: TorchMachine, module: Instance) -> list[tuple[Guard, str, Instance]]:
    """A module and all below it, parents first."""
    return [(guard, name, instance) for instance, (guard, name, _) in _tree_with_members(m, module).items()]


def _tree_with_members(m: TorchMachine, module: Instance) -> dict[Instance, tuple[Guard, str, list[Member]]]:
    guards = m.guards
    found: dict[Instance, tuple[Guard, str, list[Member]]] = {}
    pending: list[Member] = [(ALWAYS, "", module)]
    while pending:
        guard, name, current = pending.pop()
        assert isinstance(current, Instance)
        before, first_name, _ = found.get(current, (NEVER, name, None))
        if guards.implies(guard, before) or not guards.meet(guard, m.path):
            continue
        m.spend()
        members = _members(m, current)
        found[current] = guards.either(before, guard), first_name, members
        for inner, child_name, child in reversed(_modules_among(members)):
            pending.append((guards.both(guard, inner), f"{name}.{child_name}" if name else child_name, child))
    return found


def _any_submodule(module: Instance) -> list[Member]:
    return [(ALWAYS, ANY_SUBMODULE, module.attributes[ANY_SUBMODULE])] if ANY_SUBMODULE in module.attributes else []


def _with_unknowns(m: TorchMachine, module: Instance) -> list[Member]:
    return [*tree(m, module), *_any_submodule(module)]


def state_of(m: TorchMachine, module: Instance, *roles: str, recurse: Value = True) -> list[tuple[Guard, str, Tensor]]:
    """The parameters or buffers below a module. Each unknown submodule gives one that stands for all of its own."""
    found: dict[Tensor, tuple[Guard, str]] = {}
    below = _tree_with_members(m, module) if recurse else {module: (ALWAYS, "", _members(m, module))}
    for current, (outer, prefix, members) in below.items():
        for guard, name, value in members:
            if type(value) is Unknown and "parameter" in roles and _may_be_module(value):
                value = duck_typing.weights_of(m, value, is_certain=False)
            if type(value) is Tensor and _role_in(current, name, value) in roles:
                before, full_name = found.get(value, (0, f"{prefix}.{name}" if prefix else name))
                found[value] = m.guards.either(before, m.guards.both(outer, guard)), full_name
    return [(guard, name, tensor) for tensor, (guard, name) in found.items()]


def _role_in(module: Instance, name: str, tensor: Tensor) -> str:
    return "buffer" if tensor.storage.role != "parameter" and name in role(module).buffers else tensor.storage.role


def _may_be_module(value: Unknown) -> bool:
    is_setting = value.scalar or value.default is not ABSENT or value.known is not None
    return role(value).weights is not None or (role(value).in_module and not is_setting and value.tensor is None)


def _listing(find: Callable[[TorchMachine, Instance, Args], list[Member]], *, named: bool) -> _ModuleMethod:
    def list_them(m: TorchMachine, module: Instance, args: Args) -> Value:
        members = find(m, module, args)
        items = [iteration.guarded(m, g, tuple_of(name, v) if named else v, m.path) for g, name, v in members]
        return Seq("list", iteration.present(m, items), m.path, is_iterator=True)

    return list_them


def _convert(name: str, m: TorchMachine, module: Instance, args: Args) -> Value:
    if halves.bears_on_weights(m, name, args):
        halves.convert(m, [(guard, it) for guard, _, it in state_of(m, module, "parameter")], name, args)
    if args.keywords.get("memory_format") == External("torch.channels_last") and m.path == module.created_under:
        for _, _, layer in tree(m, module):
            weight = layer.attributes.get("weight")
            if isinstance(weight, Tensor) and not layer.cls.lineage.isdisjoint(_CONVOLUTIONS):
                weight.layout = aliasing.CHANNELS_LAST
    return module


_FINDERS: dict[str, Callable[[TorchMachine, Instance, Args], list[Member]]] = {
    "parameters": lambda m, it, args: [*state_of(m, it, "parameter", recurse=args.keywords.get("recurse", True))],
    "buffers": lambda m, it, args: [*state_of(m, it, "buffer", recurse=args.keywords.get("recurse", True))],
    "modules": lambda m, it, _: _with_unknowns(m, it),
    "children": lambda m, it, _: [*children(m, it), *_any_submodule(it)],
}
for _name, _find in _FINDERS.items():
    method(_name)(_listing(_find, named=False))
    method(f"named_{_name}")(_listing(_find, named=True))
for _name in (*halves.MOVES, *halves.CASTS):
    method(_name)(partial(_convert, _name))
method("__init__")(lambda *_: None)
method("eval")(lambda m, module, _: calls.call_method(m, module, "train", False))


@method("train")
def _train(m: TorchMachine, module: Instance, args: Args) -> Value:
    mode = args.get(0, "mode", True)
    if mode is False and m.path != ALWAYS:  # as in `if exporting: self.eval()`
        m.tape.guesses.for_inference.update(it for it in m.tape.defaults if not m.guards.meet(it, m.path))
    overriding: list[tuple[Guard, Instance]] = []
    if module in m.memo.omissions.shared and module.attributes.get("training") is not mode:
        m.memo.note_change(module)
    m.memo.effects.stored_in.append(module)
    m.memo.effects.changed.add("training")
    below = tree(m, module)
    _set_modes(m, below, mode)
    for guard, _, child in below[1:]:
        if any(cls.scope and attributes.defines(cls, "train") for cls in child.cls.mro):
            overriding.append((guard, child))
    for guard, child in overriding:
        m.under(guard, partial(calls.call_method, m, child, "train", mode))
    return module


def _set_modes(m: TorchMachine, modules: list[tuple[Guard, str, Instance]], mode: Value) -> None:
    m.changes.repeatable.append((m.path, partial(_set_modes, m, modules, mode)))
    outermost = {module for _, _, module in modules[:1]}
    m.evaluating = m.evaluating - outermost if mode is True else m.evaluating | outermost
    for guard, _, module in modules:
        m.under(guard, partial(_set_training, m, module, mode))


def _set_training(m: TorchMachine, module: Instance, mode: Value) -> None:
    module.attributes["training"] = m.updated(module.attributes.get("training", ABSENT), mode, module.created_under)


@registry.implements("inplace_lint.keeping_modes")
def _keeping_modes(m: TorchMachine, args: Args) -> Value:
    """A context after which each submodule is in the mode that it was in."""

    def around(body: Callable[[Value], None]) -> None:
        below = tree(m, module) if isinstance(module := args.get(0), Instance) else []
        before = [(child, child.attributes.get("training", True)) for _, _, child in below]
        evaluating = m.evaluating
        body(None)
        m.evaluating = evaluating
        m.note_change()
        for child, mode in before:
            _set_training(m, child, mode)

    return Context(around)


@method("apply")
def _apply(m: TorchMachine, module: Instance, args: Args) -> Value:
    for guard, _, child in reversed(_with_unknowns(m, module)):
        m.under(guard, partial(calls.call_with, m, args.get(0, "fn"), child))
    return module


def implied_base(cls: Class) -> Class | None:
    """A class with an unknown base and a `forward` is a module."""
    has_forward = any(attributes.defines(ancestor, "forward") for ancestor in cls.mro)
    is_function = any(ancestor.external.endswith("Function") for ancestor in cls.mro)
    return _FOREIGN if has_forward and not is_function and MODULE not in cls.mro else None


@method(_FOREIGN, "enable_input_require_grads")
def _enable_input_require_grads(m: TorchMachine, module: Instance, _: Args) -> Value:
    """Whatever the unknown base is, a method of this name is the one of transformers."""
    return calls.call_with(m, m.host.external(m, "transformers.make_embeddings_leaves"), module)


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
    for _, tensor in record.tensors_in(m, value, levels=0):
        if tensor.storage.role != "parameter":
            tensor.storage.role = "buffer"
    contents = module.contents
    if isinstance(contents, Seq) and not (
        record.is_tensor(value) or name in module.attributes or _is_place(contents, name)
    ):
        containers.append(m, contents, value)
    elif isinstance(contents, Dict) and not record.is_tensor(value):
        subscripts.assign(m, contents, name, value)
    key = f"<{id(name.facts)}>" if isinstance(name, Unknown) else name
    return m.fork(key, lambda key: attributes.store(m, module, key, value) if isinstance(key, str) else None)
