"""Optimizers, and other writes to a whole set of weights."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from inplace_lint.interp import calls, conditions, containers, definitions, iteration, registry, subscripts
from inplace_lint.interp.values import (
    Args,
    Dict,
    Function,
    Generator,
    Instance,
    LazySequence,
    Native,
    Partial,
    Seq,
    Unknown,
    Value,
    alternatives,
)
from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import walk
from inplace_lint.tape import graph
from inplace_lint.tape.events import BROADCAST, LOAD_STATE, OPTIMIZER_STEP, Op, Pass, Tensor, Unchecked, WriteKind
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import LITERALS, Choice
from inplace_lint.tape.training import Optimizer, Weights
from inplace_lint.torchmodel import halves, holders, record, tensors, training, unseen_graphs
from inplace_lint.torchmodel.state import TorchMachine, role

_BEFORE_EPS = 4  # positional arguments, with `self`

OPTIMIZER = registry.known_class("torch.optim.Optimizer")
for _name in OPTIMIZERS:
    registry.known_class(f"torch.optim.{_name}", OPTIMIZER)


def weights_in(m: TorchMachine, value: Value) -> Weights:
    """The tensors in a list of parameters or of parameter groups."""
    return [(guard, tensor) for guard, tensor in record.tensors_in(m, value) if tensor.proven]


@registry.method(OPTIMIZER, "__init__")
def _initialise(m: TorchMachine, args: Args) -> Value:
    instance = args.get(0)
    if isinstance(instance, Instance):
        name = next(cls.external for cls in instance.cls.mro if OPTIMIZER in cls.mro and cls.external)
        options = {key: value for key, value in args.keywords.items() if key != "params"}
        if args.is_open or len(args.positional) > _BEFORE_EPS:
            options.setdefault("eps", Unknown())
        optimizer = role(instance).optimizer = Optimizer(name if name != OPTIMIZER.external else None, [], options)
        optimizer.site = m.site()
        optimizer.time = m.tick()
        optimizer.plain = bool(instance.cls.external)
        m.tape.training.optimizers.append(optimizer)
        instance.attributes["param_groups"] = Seq("list", [], instance.created_under)
        given = args.get(1, "params")
        listed = iteration.as_seq(m, given)
        if any(isinstance(subscripts.bare(item), Dict) for item in listed.items):
            optimizer.plain &= not listed.open
            for item in listed.items:
                iteration.visit_element(m, item, lambda group: _add_group(m, Args([instance, group])))
        else:
            _add_group(m, Args([instance, Dict({"params": given if isinstance(given, Unknown) else listed}, m.path)]))
        optimizer.was_given_nothing = optimizer.plain and not optimizer.weights
        optimizer.weights = optimizer.weights or None
        m.groups[optimizer] = instance, _listed(instance)
        _note_own_step(m, instance)
    return None


def _listed(instance: Instance) -> list[Value]:
    groups = instance.attributes.get("param_groups")
    lists = (it.entries.get("params") if isinstance(it, Dict) else it for it in getattr(groups, "items", [groups]))
    return [item for each in lists for item in (each.items if isinstance(each, Seq) else [each])]


def _follow_groups(m: TorchMachine, optimizer: Optimizer) -> None:
    """A program may change `param_groups` itself."""
    instance, before = m.groups[optimizer]
    if (now := _listed(instance)) != before:
        m.groups[optimizer] = instance, now
        optimizer.plain &= _are_all_known(Seq("list", now))
        known = {weight for _, weight in optimizer.weights or ()}
        if added := [(guard, it) for guard, it in weights_in(m, Seq("list", now)) if it not in known]:
            optimizer.weights = [*(optimizer.weights or ()), *added]
            m.stepped.update(weight.history for _, weight in added)


@registry.method(OPTIMIZER, "add_param_group")
def _add_group(m: TorchMachine, args: Args) -> Value:
    instance, group = args.get(0), args.get(1, "param_group")
    if isinstance(instance, Instance) and (optimizer := role(instance).optimizer):
        if not isinstance(group, Dict):
            optimizer.plain = False
            return None
        if isinstance(listed := group.entries.get("params"), (Generator, LazySequence, Choice, Seq)):
            group.entries["params"] = iteration.as_seq(m, listed)
        if "eps" in group.entries or group.open:
            optimizer.options["eps"] = Unknown()
        group.open = True
        weights = [(m.guards.both(g, m.path), w) for g, w in weights_in(m, group.entries.get("params"))]
        optimizer.weights = [*(optimizer.weights or ()), *weights]
        optimizer.plain &= _are_all_known(group.entries.get("params"))
        optimizer.non_leaves += [
            record.new_input(m, "params", guard, weight) for guard, weight in weights if weight.history.op is not None
        ]
        m.stepped.update(weight.history for _, weight in weights)
        if isinstance(groups := instance.attributes.get("param_groups"), Seq):
            containers.append(m, groups, group)
    return None


def _are_all_known(params: Value) -> bool:
    items = params.items if isinstance(params, Seq) and not params.open else [params]
    return all(isinstance(option, Tensor) for item in items for _, option in alternatives(subscripts.bare(item)))


def _note_own_step(m: TorchMachine, instance: Instance) -> None:
    """A subclass's `step` loops over every weight. Following that would cost much and say only that it steps."""
    _, own = definitions.find_method(instance.cls, "step") or ("", None)
    optimizer = role(instance).optimizer
    if optimizer and optimizer.weights and own is not None and "step" not in own.calls:
        optimizer.options["writes_data"] = _writes_through_data(own)
        optimizer.options["searches"] = any(it.name == "closure" and it.default is None for it in own.params)
        instance.attributes["step"] = Native(lambda m, args: step(m, optimizer, args))


@per_node
def _writes_through_data(function: ir.Function) -> bool:
    for node in walk(function):
        match node:
            case ir.Attribute(value=ir.Attribute(value=ir.Name(), attr="data"), attr=name) if name.endswith("_"):
                return True
            case ir.AugAssign(target=ir.Attribute(attr="data")) | ir.Assign(targets=(ir.Attribute(attr="data"),)):
                return True
    return False


@registry.method(OPTIMIZER, "step")
def _step(m: TorchMachine, args: Args) -> Value:
    return step(m, optimizer, args.after(1)) if (optimizer := _optimizer_of(args.get(0))) else None


@registry.method(OPTIMIZER, "zero_grad")
def _zero_grad(m: TorchMachine, args: Args) -> Value:
    return zero_grad(m, optimizer, args.after(1)) if (optimizer := _optimizer_of(args.get(0))) else None


def _optimizer_of(receiver: Value) -> Optimizer | None:
    return role(receiver).optimizer if isinstance(receiver, Instance) else None


def zero_grad(m: TorchMachine, optimizer: Optimizer, args: Args) -> Value:
    cleared = m.guards.both(m.path, conditions.truth(m, args.get(0, "set_to_none", True)))
    m.spend(len(optimizer.weights or ()) // 8)
    training.note(m, "zero", optimizer.weights, optimizer)
    for guard, weight in optimizer.weights or ():
        weight.history.has_grad = m.guards.without(weight.history.has_grad, m.guards.both(cleared, guard))
    return None


def step(m: TorchMachine, optimizer: Optimizer, args: Args) -> Value:
    closure = args.get(0, "closure")
    loss = None
    _run_hooks(m, optimizer, "pre")
    if not isinstance(closure, (Function, Partial)):
        _update(m, optimizer)
    else:
        # L-BFGS, like any optimizer that requires a closure, evaluates the loss again after each of its moves.
        searches = optimizer.name == "torch.optim.LBFGS" or optimizer.options.get("searches") is True
        repeats = searches and optimizer.options.get("max_iter") != 1
        outer = m.loop_pass
        site = m.site()
        for number in range(1 + repeats):
            m.loop_pass = Pass(site, site, number, outer) if repeats else outer
            with m.switched(replace(m.modes, grad=ALWAYS)):
                loss = calls.call_with(m, closure)
            m.node = site.node
            _update(m, optimizer)
        m.loop_pass = outer
    _run_hooks(m, optimizer, "post")
    return loss


def _run_hooks(m: TorchMachine, optimizer: Optimizer, when: str) -> None:
    node = m.node
    hooks = optimizer.hooks.get(when)
    for hook in hooks.items if isinstance(hooks, Seq) else ():
        iteration.visit_element(m, hook, lambda it: calls.call_with(m, it, Unknown(), Unknown(), Unknown()))
    m.node = node


def _register_hook(when: str, m: TorchMachine, args: Args) -> Value:
    if (optimizer := _optimizer_of(args.get(0))) is None:
        return Unknown()
    hooks = optimizer.hooks.setdefault(when, Seq("list", []))
    hook = args.get(1, "hook")
    assert isinstance(hooks, Seq)
    containers.append(m, hooks, hook)
    return Unknown(members={"remove": Native(lambda m, _: calls.call_method(m, hooks, "remove", hook))})


for _when in ("pre", "post"):
    registry.method(OPTIMIZER, f"register_step_{_when}_hook")(partial(_register_hook, _when))


def _update(m: TorchMachine, optimizer: Optimizer) -> None:
    m.awaits_step = False
    if optimizer in m.groups:
        _follow_groups(m, optimizer)
    if optimizer.weights is None:
        _adopt(m, optimizer)
    training.note(m, "step", optimizer.weights, optimizer)
    halves.note_step(m, optimizer)
    if optimizer.plain:
        holders.note_orphans(m)
    options = {key: value for key, value in optimizer.options.items() if isinstance(value, LITERALS)}
    unchecked: Unchecked | None = "fused" if options.get("fused") else None
    unchecked = "data" if options.pop("writes_data", False) else unchecked
    stepped = [(m.guards.both(guard, w.history.has_grad), w) for guard, w in optimizer.weights or ()]
    stepped += unseen_graphs.stepped_weights(m, optimizer)
    _write_all(m, OPTIMIZER_STEP, {**options, "optimizer": optimizer.name}, "step", stepped, unchecked)


def _adopt(m: TorchMachine, optimizer: Optimizer) -> None:
    """An optimizer with unknown weights has those of the last backward, if only one module's are unclaimed."""
    last = next((event for event in reversed(m.tape.backwards) if event.api == "backward"), None)
    if last is None:
        return
    by_module: dict[int, Weights] = {}
    by_callee: dict[int, Weights] = {}  # unknown callees that nothing else shows to be modules
    leaves = graph.leaves_reached(m.guards, last)
    used = {edge.tensor.history: edge.tensor for op in graph.reached(m.guards, last) for edge in op.inputs}
    for history, weight in used.items():
        user = m.users.get(history)
        is_candidate = not history.doubt or (isinstance(user, Unknown) and role(user).is_module)
        is_candidate |= m.tape.resolved.get(history.doubt, False)
        if history in leaves and history not in m.stepped and user is not None:
            (by_module if is_candidate else by_callee).setdefault(id(user), []).append((ALWAYS, weight))
    by_module = by_module or by_callee
    if len(by_module) == 1:
        optimizer.weights = next(iter(by_module.values()))
        m.stepped.update(weight.history for _, weight in optimizer.weights)
        m.tape.resolved.update({w.history.doubt: True for _, w in optimizer.weights if w.history.doubt})


@registry.implements("inplace_lint.freeze_others")
def _freeze_others(m: TorchMachine, args: Args) -> Value:
    """Freezes the weights that some optimizers hold and one does not. Gives the function that undoes it."""
    own = _held_by(m, args.get(0))
    held = _held_by(m, *iteration.as_seq(m, args.get(1)).items)
    frozen = [(it, it.history.needs_grad, m.guards.without(guard, own.get(it, NEVER))) for it, guard in held.items()]
    frozen = [(weight, before, where) for weight, before, where in frozen if where]
    for weight, _, where in frozen:
        tensors.set_requires_grad(m, weight, NEVER, where)

    def thaw(m: TorchMachine, _: Args) -> Value:
        for weight, before, where in frozen:
            tensors.set_requires_grad(m, weight, before, where)
        return None

    return Native(thaw)


def _held_by(m: TorchMachine, *optimizers: Value) -> dict[Tensor, Guard]:
    held: dict[Tensor, Guard] = {}
    for outer, option in (each for it in optimizers for each in alternatives(subscripts.bare(it))):
        for guard, weight in (optimizer.weights or ()) if (optimizer := _optimizer_of(option)) else ():
            held[weight] = m.guards.either(held.get(weight, NEVER), m.guards.both(outer, guard))
    m.spend(len(held) // 8)
    return held


def load_state(m: TorchMachine, weights: Weights) -> None:
    for _, tensor in weights:
        tensor.storage.flag = None if tensor.storage.flag is None else Unknown()
    _write_all(m, LOAD_STATE, {}, "state", weights, None)


@registry.implements("inplace_lint.broadcast")
def _broadcast(m: TorchMachine, args: Args) -> Value:
    _write_all(m, LOAD_STATE, {BROADCAST: True}, "state", weights_in(m, args.get(0)), None)
    return None


def _write_all(
    m: TorchMachine, name: str, args: dict[str, Value], kind: WriteKind, weights: Weights, unchecked: Unchecked | None
) -> None:
    op: Op | None = None
    m.note_change()
    m.spend(len(weights) // 4)
    for guard, weight in weights:
        if weight.storage.was_saved and m.guards.meet(guard, m.path):
            if op is None:
                with m.without_grad():
                    op = record.record_op(m, name, None, args, [])
            write = record.record_write(m, op, kind, weight, guard)
            write.leaf = NEVER
            write.unchecked = unchecked
            write.discarded = True
