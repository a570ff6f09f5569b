"""Work out from its use whether an unknown is a tensor, a module or an optimizer."""

from __future__ import annotations

from inplace_lint import conventions
from inplace_lint.interp import calls, conditions, unknowns
from inplace_lint.interp.values import Args, Class, Dict, Function, Partial, Seq, Unknown, Value, alternatives, tuple_of
from inplace_lint.ops import table
from inplace_lint.ops.schema import METADATA
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, last_name, walk
from inplace_lint.tape.events import MAY_LACK_WEIGHTS, UNKNOWN_CALL, UNKNOWN_MODULE, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import ABSENT, Choice, External
from inplace_lint.torchmodel import guesses, halves, optimizers, record, tensors, training, unknown_hooks
from inplace_lint.torchmodel.state import Optimizer, TorchMachine, role, submodule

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
_OF_PLAIN_DATA = frozenset((*dir(str), *dir(list))) - {"encode", "translate", "center", "__call__"}
_OF_DISTRIBUTIONS = frozenset(("log_prob", "rsample", "entropy", "cdf", "icdf"))  # `sample` has no gradient
_NUMPY_METHODS = frozenset((
    "sum", "mean", "std", "var", "prod", "max", "min", "argmax", "argmin", "argsort", "all", "any", "cumsum",
    "cumprod", "reshape", "transpose", "swapaxes", "squeeze", "flatten", "ravel", "clip", "dot", "repeat", "item",
    "tolist", "round", "diagonal", "trace", "nonzero", "conj", "numpy",
))  # fmt: skip


def attribute(m: TorchMachine, owner: Unknown, name: str) -> Value:
    """An attribute that says something about its owner, or ABSENT."""
    if name in _MODULE_METHODS and owner.tensor is not None and not owner.tensor.was_read and owner.origin is None:
        owner.tensor = None  # `net.requires_grad_(True)` had made it look like a tensor
    if record.is_tensor(owner) or (record.may_be_tensor(owner) and name in METADATA | {"requires_grad", "T"}):
        tensor = record.as_tensor(m, owner)
        if name in ("requires_grad", "device", "is_cuda") and not role(owner).is_module and owner.members is None:
            record.prove(m, tensor)
        return tensors.attribute(m, tensor, name)
    if name == "data" and owner.origin is not None:
        return tensors.attribute(m, record.as_tensor(m, owner), name)
    if name == "grad" and any(last_name(it) == "zero_" for it in walk(m.frame.statement)):
        training.note(m, "use", None)
    if name in ("data", "grad") or name in METADATA:
        return _without_gradient(m, owner, name)
    if name in ("weight", "bias") and (role(owner).in_module or role(owner).is_module) and owner.origin is None:
        return _weight_attribute(m, owner, name)
    if name == "training":
        role(owner).is_module = True
    if name == "param_groups" and role(owner).optimizer is None:
        role(owner).optimizer = Optimizer(None, None)
    return ABSENT


def _without_gradient(m: TorchMachine, owner: Unknown, name: str) -> Value:
    value = unknowns.part(m, owner, name, name)
    if isinstance(value, Unknown):
        value.maybe_needs_grad = False
        value.origin = None
        value.scalar = name in METADATA
    return value


def _weight_attribute(m: TorchMachine, owner: Unknown, name: str) -> Value:
    """It may also be None, or a plain number, so it stays an unknown."""
    value = unknowns.part(m, owner, name, name)
    if isinstance(value, Unknown):
        value.tensor = record.new_weight(m, name)
        value.tensor.proven = False
    return value


def call_method(m: TorchMachine, owner: Unknown, name: str, args: Args) -> Value:
    """A call of a method of a tensor, a module or an optimizer, or ABSENT."""
    if owner.scalar:
        return ABSENT
    is_optimizer = role(owner).optimizer is not None or bool(conventions.OPTIMIZER.search(owner.name))
    if name in ("step", "zero_grad") and _is_optimizer(m, owner, name, args, is_optimizer):
        optimizer = role(owner).optimizer = role(owner).optimizer or Optimizer(None, None)
        action = optimizers.step if name == "step" else optimizers.zero_grad
        return action(m, optimizer, args)
    if name == "backward" and _may_be_a_loss(args.get(0)) and owner.origin is None and owner.tensor is None:
        # An engine such as `accelerator.backward(loss)`.
        return m.fork(
            args.get(0),
            lambda loss: tensors.call_method(m, loss, name, Args([], args.keywords)) if _may_be_a_loss(loss) else None,
        )
    if name in _MODULE_METHODS and not is_optimizer and owner.tensor is None:
        return _module_method(m, owner, name, args)
    if name == "apply" and role(owner).in_module and isinstance(args.get(0), (Function, Partial)):
        calls.call_with(m, args.get(0), owner)
        return owner
    if name == "get_input_embeddings" and not args.positional:
        return unknowns.attribute(m, owner, name)  # it stands for the layer that it gives
    if name == "register_forward_hook":
        return unknown_hooks.register(m, owner, args.get(0, "hook"))
    if name == "forward":
        role(owner).is_module = True  # so its `backward()` is no tensor's
        return call_as_module(m, owner, args)
    if name == "zero_grad" and (weights := role(owner).weights) is not None:
        return optimizers.zero_grad(m, Optimizer(None, [(ALWAYS, weights)]), args)
    if name != "requires_grad_" and halves.bears_on_weights(m, name, args) and _is_cast_in_place(m, owner, name):
        halves.convert(m, [(ALWAYS, weights_of(m, owner, is_certain=False))], name, args)
    if name in _CONVERSIONS and not record.is_tensor(owner):
        wanted = args.get(0, "requires_grad", True)
        if name == "requires_grad_" and _has_weights_to_switch(owner, wanted):
            tensors.set_requires_grad(m, weights_of(m, owner, True), conditions.truth(m, wanted))
            return owner
        if role(owner).is_module or (name != "requires_grad_" and not record.may_be_tensor(owner)):
            return owner
        if name in ("to", "cuda") and not _changes_type(args):
            return owner
    if role(owner).is_module or not tensors.is_method(name) or not _suits_tensor_method(name, args):
        return ABSENT
    return tensors.call_method(m, owner, name, args, proves=name not in _NUMPY_METHODS)


def _note_wrapped_optimizer(m: TorchMachine, wrapper: Unknown) -> None:
    """`LARC(optimizer)` steps the same weights. A scheduler is made from an optimizer too, but clears nothing."""
    wrapped = [it.role.optimizer for it in m.wrappers.get(wrapper, ()) if it.role and it.role.optimizer]
    if len(wrapped) == 1:
        own = role(wrapper).optimizer = role(wrapper).optimizer or Optimizer(None, None)
        own.weights = wrapped[0].weights
        del m.wrappers[wrapper]


def _may_be_a_loss(value: Value) -> bool:
    return any(record.is_tensor(it) or (type(it) is Unknown and bool(it.origin)) for _, it in alternatives(value))


def _is_cast_in_place(m: TorchMachine, owner: Unknown, method: str) -> bool:
    """A bare `net.half()` would do nothing to a tensor."""
    is_bare = method in halves.CASTS and m.is_discarded() and not record.is_tensor(owner)
    return is_bare or role(owner).is_module or role(owner).weights is not None


def _has_weights_to_switch(owner: Unknown, wanted: Value) -> bool:
    """`self.unet.requires_grad_(False)` freezes a module, since data would have had no gradient anyway."""
    known = role(owner)
    if known.is_module or (owner.origin is None and (known.in_module or known.weights is not None)):
        return True
    return wanted is False and not record.may_be_tensor(owner)


def _is_optimizer(m: TorchMachine, owner: Unknown, method: str, args: Args, is_named_so: bool) -> bool:
    """Whatever it is called, an object that is stepped with no arguments right after a backward is one."""
    known = role(owner)
    was_never_applied = known.weights is not None and not known.weights.storage.was_saved  # only loaded or saved
    if (known.is_module and not was_never_applied) or conventions.SCHEDULER.search(owner.name):
        return False
    is_bare_step = method == "step" and not args.positional and not args.keywords and m.is_discarded()
    is_bare_step &= not conventions.SCHEDULER.search(dotted_name(m.node))
    return is_named_so or (is_bare_step and m.awaits_step and owner.origin is None)


def _changes_type(args: Args) -> bool:
    return "copy" in args.keywords or any(isinstance(v, External) for v in (*args.positional, *args.keywords.values()))


def _suits_tensor_method(name: str, args: Args) -> bool:
    first = args.get(0)
    if name in _COMMON_METHODS:
        is_split = name == "split" and ("dim" in args.keywords or isinstance(first, (int, Seq)))
        return is_split or (name == "log" and not args.positional and not args.keywords) or _takes_tensor(name, args)
    row = table.row(f"Tensor.{name}")
    if row is not None and args.positional and row.params == ("self",) and name not in _CONVERSIONS:
        return False  # `xp.sqrt(x)` is a function of an array library that was passed in
    if row is not None and (record.is_tensor(first) or (isinstance(first, Unknown) and first.origin is not None)):
        # `block.norm(x)` calls a layer; a tensor's `norm` takes no tensor.
        return len(row.params) > 1 and (row.params[1] in row.tensors or name in _CONVERSIONS or "_as" in name)
    return True


def _takes_tensor(name: str, args: Args) -> bool:
    return name in ("gather", "scatter") and isinstance(args.get(0), int)


def weights_of(m: TorchMachine, module: Unknown, is_certain: bool) -> Tensor:
    """One tensor that stands for all the parameters of an unknown module."""
    known = role(module)
    if known.weights is None:
        doubt = record.new_doubt(m, module.name)
        known.weights = record.new_weight(m, module.name, doubt)
        known.weights.history.doubt = doubt
    if is_certain:
        settle(m, known.weights)
    return known.weights


def call(m: TorchMachine, callee: Unknown, args: Args) -> Value:
    owner = callee.parent
    if callee.name == "zero_grad" and owner is not None:
        _note_wrapped_optimizer(m, owner)
    training.note_unknown_method(m, callee)
    if m.memo.is_trial:
        m.memo.effects.note_unknown_call(callee, args, with_grad=m.modes.grad != NEVER)
    if callee.name == "get" and len(args.positional) == 2 and isinstance(fallback := args.get(1), (Function, Class)):
        is_missing = m.guards.fresh()  # an unknown table of functions, with one in sight to fall back on
        return Choice([(is_missing, fallback), (m.guards.negate(is_missing), Unknown())])
    if callee.role and callee.role.method_of and not conventions.QUERY_METHOD.match(callee.name):
        return opaque_call(m, Args([callee.role.method_of, *args.positional], args.keywords))
    if owner is not None and _is_attribute(callee):
        if (value := call_method(m, owner, callee.name, args)) is not ABSENT:
            return value
        if (value := unknowns.call_method(m, owner, callee, args)) is not ABSENT:
            return value
    return call_as_module(m, callee, args)


def opaque_call(m: TorchMachine, args: Args, function: ir.Function | None = None) -> Unknown:
    """Unknown code is harmless: it writes nothing, and returns a fresh value that gradients flow through."""
    result = Unknown()
    guesses.note_escapes(m, args)
    inputs = record.carriers(m, args)
    if inputs and not may_detach(m, args, function):
        result.origin = record.record_op(m, UNKNOWN_CALL, None, {}, inputs)
    note_optimizer(m, result, args)
    return result


def later_result(m: TorchMachine, whole: Unknown, part: Unknown) -> None:
    """An unknown function often returns sizes, indices or a layout beside its result, so their link is in doubt."""
    source = whole.origin
    if source is None or source.name != UNKNOWN_CALL or part.origin is not source or part.tensor is not None:
        return
    link = record.new_input(m, "input", record.new_doubt(m, part.name), record.new_tensor(m, source))
    part.origin = record.record_op(m, UNKNOWN_CALL, None, {}, [link])


def may_detach(m: TorchMachine, args: Args, function: ir.Function | None = None) -> bool:
    """Whether a call that is not followed shows any sign of cutting the graph."""
    names = [last_name(m.node)] if isinstance(m.node, ir.Call) else []
    if function:
        names += [function.name, *function.calls, *map(dotted_name, function.decorators)]
    for value in args.positional:  # as in `tree_map(lambda t: t.detach(), state)`
        if isinstance(value, (Function, External)):
            names += value.node.calls if isinstance(value, Function) else [value.name]
    return any(map(conventions.DETACHING.search, names))


def settle(m: TorchMachine, weights: Tensor) -> None:
    """Note that an unknown really is a module with parameters."""
    history = weights.history
    if history.doubt and not m.tape.resolved.get(history.doubt):
        m.tape.resolved[history.doubt] = True
        history.needs_grad = m.guards.given(history.needs_grad, history.doubt)
        history.leaf = m.guards.given(history.leaf, history.doubt)


def _module_method(m: TorchMachine, owner: Unknown, name: str, args: Args) -> Value:
    role(owner).is_module = True
    weights = weights_of(m, owner, name.endswith("parameters") or name == "train")
    if name == "parameters":
        return Seq("list", [weights], m.path, is_iterator=True)
    if name == "named_parameters":
        return Seq("list", [tuple_of(Unknown(scalar=True), weights)], m.path, is_iterator=True)
    if name == "load_state_dict":
        optimizers.load_state(m, [(ALWAYS, weights)])
    if name in ("train", "eval"):
        unknowns.assign_part(m, owner, "training", "training", name == "train" and args.get(0, "mode", True))
        return owner
    return submodule(holder=owner) if "modules" in name or name == "children" else Unknown()


def call_as_module(m: TorchMachine, callee: Unknown, args: Args) -> Value:
    """Call an unknown. If it is a module, it has weights, which the call saves."""
    given = [
        edge for value in (*args.positional, *args.keywords.values()) for edge in record.inputs_of(m, "input", value)
    ]
    takes_data = bool(given) or _gets_unknown_data(callee, args)
    owner = callee.parent
    is_network = m.tape.kind == "training" and bool(conventions.NETWORK.search(callee.name))  # also in `agent.net(x)`
    is_method = callee.name.isidentifier() and _is_attribute(callee)
    is_method = is_method and not (is_network or _is_layer_of_its_owner(callee))
    is_embedding = bool(conventions.INPUT_EMBEDDINGS.match(callee.name))
    is_other = is_method and not is_embedding and (callee.name in _OF_PLAIN_DATA or not _belongs_to_module(owner))
    if is_method and callee.origin is not None and callee.name in _OF_DISTRIBUTIONS:
        return opaque_call(m, Args([owner, *args.positional], args.keywords))
    if callee.scalar or not takes_data or is_other or may_detach(m, args):
        return opaque_call(m, args)
    is_applied = role(callee).is_module or any(edge.tensor.proven or edge.flows for edge in given)
    is_stored = role(callee).in_module and not is_method and is_applied
    prepares_data = bool(conventions.PREPARES_DATA.search(callee.name))
    own = weights_of(m, callee, is_network or (is_stored and not callee.name.startswith("_") and not prepares_data))
    edges = [edge for edge in given if edge.flows]
    weights = [record.new_input(m, "weight", ALWAYS, own)]
    # A method of a module may use none of its weights, or may turn gradients off.
    applies = own.history.doubt if is_method else ALWAYS
    while owner is not None:
        if (outer := role(owner).weights) is not None:
            weights.append(record.new_input(m, "weight", applies, outer))
        owner = owner.parent
    is_unsure = role(callee).may_lack_weights and not role(callee).is_module
    op = record.record_op(m, UNKNOWN_MODULE, None, {MAY_LACK_WEIGHTS: True} if is_unsure else {}, edges + weights)
    op.keeps = m.guards.all_of(op.guard, op.tracked, own.history.doubt)
    for edge in weights:
        if edge.tensor is not own or not prepares_data:  # an optimizer would take them for its own
            m.users.setdefault(edge.tensor.history, m.outer_module or _outermost(callee))
        record.record_save(m, op, "weight", edge.tensor, m.guards.both(edge.guard, op.tracked))
    if role(callee).is_layer and not op.autocast:  # its first Linear or norm saves its input
        for edge in record.inputs_of(m, "input", args.get(0)):
            record.record_save(m, op, "input", edge.tensor, m.guards.both(edge.guard, op.tracked))
    if m.unknown_hooks and not is_method:
        unknown_hooks.run(m, callee, op)
    if is_embedding and record.may_be_hooked(m, op):
        leaf = record.new_tensor(m, op)
        record.as_hooked_leaf(m, leaf, op)
        return leaf
    result = Unknown(origin=op if op.tracked != NEVER else None)
    if not is_method and role(callee).in_module:
        role(result).computed_from = args.get(0)
    note_optimizer(m, result, args)
    return result


def _gets_unknown_data(callee: Unknown, args: Args) -> bool:
    """Most calls by keyword alone pass options, but `model(**batch)` and `model(input_ids=ids)` pass data."""
    is_model = role(callee).is_module or bool(conventions.MODEL.search(callee.name))
    values = args.values if is_model else args.positional
    return (is_model and args.is_open) or any(isinstance(it, Unknown) and not it.scalar for it in values)


def _outermost(callee: Unknown) -> Unknown:
    found = callee
    owner = callee.parent
    while owner is not None:
        found = owner if role(owner).is_module else found
        owner = owner.parent
    return found


def _is_attribute(callee: Unknown) -> bool:
    owner = callee.parent
    return owner is not None and owner.members is not None and owner.members.get(callee.name) is callee


def _is_layer_of_its_owner(part: Unknown) -> bool:
    """`self.embeddings = bert.embeddings` takes a layer. `self.split = tokenizer.split` takes a method."""
    is_taken = role(part).in_module and part.parent is not None and not role(part.parent).in_module
    return role(part).is_module or (is_taken and bool(conventions.HAS_WEIGHTS.search(part.name)))


def _belongs_to_module(owner: Unknown | None) -> bool:
    while owner is not None:
        if owner.origin is not None:
            return False
        if (
            role(owner).is_module
            or role(owner).in_module
            or role(owner).weights is not None
            or conventions.MODEL.search(owner.name)
        ):
            return True
        owner = owner.parent
    return False


def note_optimizer(m: TorchMachine, result: Unknown, args: Args) -> None:
    """Whatever is made from a list of parameters is an optimizer, if anything ever steps it."""
    training.note_unknown_call(m, result, args)
    for value in (*args.positional, *args.keywords.values()):
        weights = optimizers.weights_in(m, value) if isinstance(value, (Seq, Dict)) else []
        if weights and all(weight.history.defined is not None and not weight.is_view for _, weight in weights):
            role(result).optimizer = Optimizer(None, weights)
            m.stepped.update(weight.history for _, weight in weights)
            return
