"""Work out from its use whether an unknown is a tensor, a module or an optimizer."""

from __future__ import annotations

import re

from inplace_lint.interp import conditions, unknowns
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Args, Dict, Optimizer, Seq, Unknown, tuple_of
from inplace_lint.ops import table
from inplace_lint.ops.schema import METADATA
from inplace_lint.tape.events import UNKNOWN_MODULE, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import ABSENT, External, Value
from inplace_lint.torchmodel import optimizers, record, tensors

_MODULE_METHODS = frozenset((
    "parameters", "named_parameters", "modules", "named_modules", "children", "state_dict", "load_state_dict",
    "train", "eval",
))  # fmt: skip
_CONVERSIONS = frozenset(["to", "cuda", "cpu", "float", "half", "double", "type", "bfloat16", "requires_grad_"])
# Strings, dicts, sets, loggers and data frames have methods with these names too.
_COMMON_METHODS = frozenset((
    "add", "values", "indices", "log", "sort", "split", "index", "select", "equal", "resize", "sub", "put", "take",
    "new", "where", "map_", "set_", "apply_", "count_nonzero", "coalesce", "storage", "align_as", "rename", "scatter",
    "gather",
))  # fmt: skip
_NUMPY_METHODS = frozenset((
    "sum", "mean", "std", "var", "prod", "max", "min", "argmax", "argmin", "argsort", "all", "any", "cumsum",
    "cumprod", "reshape", "transpose", "swapaxes", "squeeze", "flatten", "ravel", "clip", "dot", "repeat", "item",
    "tolist", "round", "diagonal", "trace", "nonzero", "conj", "numpy",
))  # fmt: skip
_NETWORK_NAME = re.compile(r"^(net_?[A-Za-z]?|model|network|generator|discriminator|encoder|decoder|critic|actor)$")
_OPTIMIZER_NAME = re.compile(r"optim|solver|(^|_)opt(?![a-z])|opts?$", re.IGNORECASE)


def attribute(m: Machine, owner: Unknown, name: str) -> Value:
    """An attribute that says something about its owner, or ABSENT."""
    if record.is_tensor(owner) or (record.may_be_tensor(owner) and name in METADATA | {"requires_grad", "T"}):
        tensor = record.as_tensor(m, owner)
        if name in ("requires_grad", "device", "is_cuda") and not owner.is_module and owner.members is None:
            record.prove(m, tensor)
        return tensors.attribute(m, tensor, name)
    if name == "data" and owner.origin is not None:
        return tensors.attribute(m, record.as_tensor(m, owner), name)
    if name in ("data", "grad") or name in METADATA:
        return _without_gradient(owner, name)
    if name in ("weight", "bias") and (owner.in_module or owner.is_module) and owner.origin is None:
        return _weight_attribute(m, owner, name)
    if name == "training":
        owner.is_module = True
    if name == "param_groups" and owner.optimizer is None:
        owner.optimizer = Optimizer(None, None)
    return ABSENT


def _without_gradient(owner: Unknown, name: str) -> Value:
    value = unknowns.part(owner, name, name)
    if isinstance(value, Unknown):
        value.maybe_needs_grad, value.origin, value.scalar = False, None, name in METADATA
    return value


def _weight_attribute(m: Machine, owner: Unknown, name: str) -> Value:
    """It may also be None, or a plain number, so it stays an unknown."""
    value = unknowns.part(owner, name, name)
    if isinstance(value, Unknown):
        value.tensor = record.new_weight(m, name)
        value.tensor.proven = False
    return value


def call_method(m: Machine, owner: Unknown, name: str, args: Args) -> Value:
    """A call of a method of a tensor, a module or an optimizer, or ABSENT."""
    if owner.scalar:
        return ABSENT
    is_optimizer = owner.optimizer is not None or bool(_OPTIMIZER_NAME.search(owner.name))
    if name in ("step", "zero_grad") and is_optimizer and not owner.is_module and "sched" not in owner.name.lower():
        owner.optimizer = owner.optimizer or Optimizer(None, None)
        action = optimizers.step if name == "step" else optimizers.zero_grad
        return action(m, owner.optimizer, args)
    if name == "backward" and record.is_tensor(args.get(0)) and owner.origin is None and owner.tensor is None:
        # An engine such as `accelerator.backward(loss)`.
        return m.fork(
            args.get(0),
            lambda loss: (
                tensors.call_method(m, loss, name, Args([], args.keywords)) if record.is_tensor(loss) else None
            ),
        )
    if name in _MODULE_METHODS and not is_optimizer and owner.tensor is None:
        return _module_method(m, owner, name, args)
    if name == "forward":
        return call_as_module(m, owner, args)
    if name == "zero_grad" and owner.weights is not None:
        return optimizers.zero_grad(m, Optimizer(None, [(ALWAYS, owner.weights)]), args)
    if name in _CONVERSIONS and not record.is_tensor(owner):
        if name == "requires_grad_" and (owner.is_module or (owner.in_module and owner.origin is None)):
            tensors.set_requires_grad(
                m, weights_of(m, owner, True), conditions.truth(m, args.get(0, "requires_grad", True))
            )
            return owner
        if owner.is_module or (name != "requires_grad_" and not record.may_be_tensor(owner)):
            return owner
        if name in ("to", "cuda") and not _changes_type(args):
            return owner
    if owner.is_module or not tensors.is_method(name) or not _suits_tensor_method(name, args):
        return ABSENT
    return tensors.call_method(m, owner, name, args, proves=name not in _NUMPY_METHODS)


def _changes_type(args: Args) -> bool:
    return "copy" in args.keywords or any(isinstance(v, External) for v in (*args.positional, *args.keywords.values()))


def _suits_tensor_method(name: str, args: Args) -> bool:
    first = args.get(0)
    if name in _COMMON_METHODS:
        is_split = name == "split" and ("dim" in args.keywords or isinstance(first, (int, Seq)))
        return is_split or (name == "log" and not args.positional and not args.keywords) or _takes_tensor(name, args)
    row = table.row(f"Tensor.{name}")
    if row is not None and (record.is_tensor(first) or (isinstance(first, Unknown) and first.origin is not None)):
        # `block.norm(x)` calls a layer; a tensor's `norm` takes no tensor.
        return len(row.params) > 1 and (row.params[1] in row.tensors or name in _CONVERSIONS or "_as" in name)
    return True


def _takes_tensor(name: str, args: Args) -> bool:
    return name in ("gather", "scatter") and isinstance(args.get(0), int)


def weights_of(m: Machine, module: Unknown, is_certain: bool) -> Tensor:
    """One tensor that stands for all the parameters of an unknown module."""
    if module.weights is None:
        doubt = record.new_doubt(m, module.name)
        module.weights = record.new_weight(m, module.name, doubt)
        module.weights.history.doubt = doubt
    if is_certain:
        settle(m, module.weights)
    return module.weights


def settle(m: Machine, weights: Tensor) -> None:
    """Note that an unknown really is a module with parameters."""
    history = weights.history
    if history.doubt and not m.tape.resolved.get(history.doubt):
        m.tape.resolved[history.doubt] = True
        history.needs_grad = m.guards.given(history.needs_grad, history.doubt)
        history.leaf = m.guards.given(history.leaf, history.doubt)


def _module_method(m: Machine, owner: Unknown, name: str, args: Args) -> Value:
    owner.is_module = True
    weights = weights_of(m, owner, name.endswith("parameters") or name == "train")
    if name == "parameters":
        return Seq("list", [weights], m.path)
    if name == "named_parameters":
        return Seq("list", [tuple_of(Unknown(scalar=True), weights)], m.path)
    if name == "load_state_dict":
        optimizers.load_state(m, [(ALWAYS, weights)])
    if name in ("train", "eval"):
        unknowns.assign_attribute(m, owner, "training", name == "train" and args.get(0, "mode", True))
        return owner
    return Unknown(in_module=True) if "modules" in name or name == "children" else Unknown()


def call_as_module(m: Machine, callee: Unknown, args: Args) -> Value:
    """Call an unknown. If it is a module, it has weights, which the call saves."""
    given = [
        edge for value in (*args.positional, *args.keywords.values()) for edge in record.inputs_of(m, "input", value)
    ]
    takes_data = bool(given) or any(isinstance(v, Unknown) and not v.scalar for v in args.positional)
    owner = callee.parent
    is_method = owner is not None and not callee.is_module and callee.name.isidentifier() and _is_attribute(callee)
    is_other = is_method and not _belongs_to_module(owner)
    if callee.scalar or not takes_data or is_other or unknowns.may_detach(m, args):
        return unknowns.opaque_call(m, args)
    is_stored = callee.in_module and not is_method and any(edge.tensor.proven or edge.flows for edge in given)
    is_network = m.tape.kind == "training" and not is_method and bool(_NETWORK_NAME.search(callee.name))
    own = weights_of(m, callee, is_network or (is_stored and not callee.name.startswith("_")))
    edges = [edge for edge in given if edge.flows]
    weights = [record.new_input(m, "weight", ALWAYS, own)]
    # A method of a module may use none of its weights, or may turn gradients off.
    applies = own.history.doubt if is_method else ALWAYS
    while owner is not None:
        if owner.weights is not None:
            weights.append(record.new_input(m, "weight", applies, owner.weights))
        owner = owner.parent
    op = record.record_op(m, UNKNOWN_MODULE, None, {}, edges + weights)
    op.keeps = m.guards.all_of(op.guard, op.tracked, own.history.doubt)
    for edge in weights:
        m.users.setdefault(edge.tensor.history, m.outer_module or _outermost(callee))
        record.record_save(m, op, "weight", edge.tensor, m.guards.both(edge.guard, op.tracked))
    result = Unknown(origin=op if op.tracked != NEVER else None)
    note_optimizer(m, result, args)
    return result


def _outermost(callee: Unknown) -> Unknown:
    found, owner = callee, callee.parent
    while owner is not None:
        found, owner = owner if owner.is_module else found, owner.parent
    return found


def _is_attribute(callee: Unknown) -> bool:
    owner = callee.parent
    return owner is not None and owner.members is not None and owner.members.get(callee.name) is callee


def _belongs_to_module(owner: Unknown | None) -> bool:
    while owner is not None:
        if owner.origin is not None:
            return False
        if owner.is_module or owner.in_module or owner.weights is not None or owner.name.lower().endswith("model"):
            return True
        owner = owner.parent
    return False


def note_optimizer(m: Machine, result: Unknown, args: Args) -> None:
    """Whatever is made from a list of parameters is an optimizer, if anything ever steps it."""
    for value in (*args.positional, *args.keywords.values()):
        weights = optimizers.weights_in(m, value) if isinstance(value, (Seq, Dict)) else []
        if weights and all(weight.history.defined is not None and not weight.is_view for _, weight in weights):
            result.optimizer = Optimizer(None, weights)
            m.stepped.update(weight.history for _, weight in weights)
            return
