"""A tensor's attributes, methods and indexing."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from inplace_lint.interp import conditions, registry, unknowns
from inplace_lint.interp.changes import EVERYTHING
from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import Args, Instance, LazySequence, Native, Seq, Unknown, Value
from inplace_lint.ops import table
from inplace_lint.ops.schema import METADATA, Form, Row
from inplace_lint.syntax import ir
from inplace_lint.tape import axes, dtypes, sizes, strides
from inplace_lint.tape.events import DATA, SET_DATA, History, Op, Storage, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard
from inplace_lint.tape.operands import Choice, SliceValue
from inplace_lint.torchmodel import backward, halves, ops, record, results, training
from inplace_lint.torchmodel.state import TorchMachine, role

_TRANSPOSES = frozenset(("T", "mT", "H", "mH"))
_DEVICE_MOVES = ("cuda", "xpu", "npu", "pin_memory")  # the table is probed without these devices
_NODE = registry.external_class("torch.autograd.graph.Node", opaque=True)
_VIEW = Form(result="view", differentiable=("self",))
_DETACHED = Form(result="view")


def has_attribute(tensor: Tensor, name: str) -> bool:
    builtin = name in METADATA or name in ("data", "grad", "requires_grad") or is_method(name)
    return builtin or name in (tensor.attributes or ())


def is_method(name: str) -> bool:
    return name in _METHODS or name in _DEVICE_MOVES or table.row(f"Tensor.{name}") is not None


def attribute(m: TorchMachine, tensor: Tensor, name: str) -> Value:
    if name == "data":
        return record.as_value(_detached(m, tensor, DATA))
    if name == "requires_grad":
        return m.boolean(tensor.history.needs_grad)
    if name == "_version" and tensor.history in m.stepped:  # a step is no write to a weight that nothing has saved
        return len(tensor.storage.writes) + len(m.tape.backwards)
    if name in _TRANSPOSES:
        return ops.call_named(m, "Tensor.adjoint" if name.startswith("m") else "Tensor.t", tensor)
    if name in ("real", "imag") and tensor.proven:
        return ops.call_named(m, f"torch.{name}", tensor)
    is_seen = tensor.storage.role != "foreign" or (name == "grad_fn" and tensor.history.needs_grad != NEVER)
    if name in ("grad_fn", "is_leaf") and is_seen:
        computed = m.guards.without(tensor.history.needs_grad, NEVER if tensor.is_view else tensor.history.leaf)
        if name == "is_leaf":
            return m.boolean(m.guards.negate(computed))
        return m.narrow(
            m.join([(computed, Instance(_NODE, m.path, m.site())), (m.guards.negate(computed), None)], m.path)
        )
    if is_method(name):
        return Native(lambda m, args: call_method(m, tensor, name, args))
    if name == "grad":
        training.note_use(m, tensor)
    value = _stored(m, tensor, name)
    if isinstance(value, Unknown) and value.name == name and not value.scalar:
        role(value).method_of = tensor
    if isinstance(value, Unknown) and not value.scalar and name in ("real", "imag", "tensor"):
        value.origin = tensor.history.op
    if name == "grad" and tensor.history.leaf and isinstance(value, Tensor):
        has_grad = tensor.history.has_grad
        return m.narrow(m.join([(has_grad, value), (m.guards.negate(has_grad), None)], m.path))
    return value


def _stored(m: TorchMachine, tensor: Tensor, name: str) -> Value:
    if tensor.attributes is None:
        tensor.attributes = {}
    if name not in tensor.attributes:
        is_gradient = name == "grad" and tensor.history.leaf
        described = (tensor, name) if name in ("shape", "dtype") else None
        unknown = Unknown(name, scalar=name in METADATA, describes=described)
        tensor.attributes[name] = record.new_tensor(m) if is_gradient else unknown
    return cast("Value", tensor.attributes[name])


def size(m: TorchMachine, tensor: Tensor, dim: Value) -> Value:
    shape = _stored(m, tensor, "shape")
    return shape if dim is None or not isinstance(shape, Unknown) else unknowns.item(m, shape, dim)


def size_in(m: TorchMachine, shape: Unknown, axis: int) -> Value:
    """An element of a tensor's shape, which remembers whose size it is."""
    value = unknowns.part(m, shape, ("item", axis), shape.name)
    if isinstance(value, Unknown) and shape.describes is not None:
        value.describes = shape.describes[0], axis
    return value


def shared_method(owner: Choice[Value], name: str) -> Value | None:
    """A method of a choice between tensors. One op then takes all the options, so they do not multiply."""
    if name in _METHODS or not is_method(name) or not record.is_tensor(owner):
        return None
    if not all(isinstance(option, (Tensor, Unknown, int, float)) or option is None for _, option in owner.options):
        return None
    return Native(lambda m, args: call_method(m, owner, name, args))


def call_method(m: TorchMachine, receiver: Value, name: str, args: Args, *, proves: bool = True) -> Value:
    if name in _METHODS and isinstance(receiver, (Tensor, Unknown)):
        tensor = record.as_tensor(m, receiver)
        if proves:
            record.prove(m, tensor)
        return _METHODS[name](m, tensor, args)
    if name in _DEVICE_MOVES:
        name, args = "to", Args([name])
    if name == "to" and isinstance(receiver, Tensor) and _is_new_parameter(m, receiver) and _leaves_the_cpu(args):
        m.tape.training.moved[receiver.history] = m.site()
    return ops.call_row(m, _row(f"Tensor.{name}"), Args([receiver, *args.positional], args.keywords), proves=proves)


def _is_new_parameter(m: TorchMachine, tensor: Tensor) -> bool:
    """Whether the running call is one like `nn.Parameter(torch.zeros(4)).to(device)`."""
    call = m.node
    made = tensor.history.defined
    if made is None or not (isinstance(call, ir.Call) and isinstance(call.func, ir.Attribute)):
        return False
    return tensor.storage.role == "parameter" and call.func.value is made.node


def _leaves_the_cpu(args: Args) -> bool:
    device = args.get(0, "device")
    return isinstance(device, (Unknown, Choice)) or (isinstance(device, str) and device != "cpu")


def _unary_op(m: TorchMachine, name: str, form: Form, tensor: Tensor) -> Op:
    edge = record.new_input(m, "self", ALWAYS, tensor, differentiable=bool(form.differentiable))
    return record.record_op(m, name, form, {"self": tensor}, [edge])


def _detached(m: TorchMachine, tensor: Tensor, name: str = "Tensor.detach") -> Tensor:
    result = record.alias(tensor, _unary_op(m, name, _DETACHED, tensor))
    result.history = History()
    result.is_view = False
    if result.protection != "expanded":
        result.protection = result.protected_by = None
    if name == DATA:
        result.counter = object()
    return result


def _detach_in_place(m: TorchMachine, tensor: Tensor, _: Args) -> Value:
    history = tensor.history
    m.note_change()
    history.needs_grad = m.guards.without(history.needs_grad, m.path)
    history.leaf = m.guards.without(history.leaf, m.path)
    return tensor


def set_requires_grad(m: TorchMachine, tensor: Tensor, wanted: Guard, where: Guard = ALWAYS) -> None:
    guards = m.guards
    history = tensor.history
    m.memo.omissions.check_freezing(tensor, is_by_a_library=m.frame.scope.is_model)
    m.memo.note_requires_grad(tensor)
    if wanted != history.needs_grad:
        _note_freezing(m, tensor)
    if tensor.is_view and not history.needs_grad:  # the view becomes a leaf of its own
        history = tensor.history = History()
        tensor.is_view = False
        tensor.protection = None
        tensor.protected_by = None
    here = guards.both(m.path, where)
    if history.defined is None and not history.needs_grad and tensor.made_by is not None:
        here = guards.either(here, guards.negate(tensor.made_by.guard))  # it does not exist on those paths
    computed = NEVER if history.op is None else guards.without(history.needs_grad, history.leaf)
    history.leaf = m.select(here, guards.without(wanted, computed), history.leaf)
    history.needs_grad = m.select(here, guards.either(wanted, computed), history.needs_grad)
    if history.defined is None:
        history.defined = m.site()
        history.since = m.time


def _note_freezing(m: TorchMachine, tensor: Tensor) -> None:
    if tensor.history.defined is not None:
        m.changes.attributes.note("requires_grad", EVERYTHING)
        m.reshaped += 1  # a loop that freezes must not stop halfway
    if tensor.made_at <= m.frame.began:
        m.note_change()


def _requires_grad(m: TorchMachine, tensor: Tensor, args: Args) -> Value:
    set_requires_grad(m, tensor, conditions.truth(m, args.get(0, "requires_grad", True)))
    return tensor


def _backward(m: TorchMachine, tensor: Tensor, args: Args) -> Value:
    return backward.from_tensors(m, tensor, args.after(1))


def assign_attribute(m: TorchMachine, tensor: Tensor, name: str, value: Value) -> None:
    if name == "requires_grad":
        record.prove(m, tensor)
        set_requires_grad(m, tensor, conditions.truth(m, value))
    elif name == "grad":
        training.note_use(m, tensor)
        m.note_change()
        given = conditions.across(m, value, lambda option: conditions.certain(option is not None))
        tensor.history.has_grad = m.select(m.path, given, tensor.history.has_grad)
    elif name == "data":
        _replace_data(m, tensor, value)
    else:
        tensor.attributes = {**(tensor.attributes or {}), name: value}


def _replace_data(m: TorchMachine, tensor: Tensor, value: Value) -> None:
    """An op that saved this very tensor sees the new values. Saved results and views keep the old memory."""
    m.note_change()
    halves.forget(m, [tensor])
    if not tensor.storage.saves or any(t.storage is tensor.storage for _, t in record.tensors_in(m, value)):
        return
    write = record.record_write(m, _unary_op(m, SET_DATA, _DETACHED, tensor), "state", tensor)
    write.leaf = NEVER
    write.unchecked = "data"
    write.discarded = True
    write.clobbers = [
        save
        for save in write.clobbers
        if save.tensor is tensor and save.op is not tensor.made_by and _is_direct(save.op)
    ]


def _is_direct(op: Op) -> bool:
    """Linear saves a transposed view of its weight, which does not follow an assignment to `.data`."""
    return "linear" not in op.name.lower()


def _is_basic(part: Value) -> bool:
    if isinstance(part, Unknown):
        return part.scalar
    if isinstance(part, Choice):
        return all(_is_basic(option) for _, option in part.options)
    if isinstance(part, Tensor):  # an integer tensor with no dimensions indexes as a number does
        return dtypes.dtype_of(part) in ("int64", "int32") and sizes.sizes_of(part) == ()
    return isinstance(part, SliceValue) or part is None or part is Ellipsis or type(part) is int


def index(m: TorchMachine, owner: Tensor | Unknown, key: Value) -> Value:
    """Basic indexing gives a view. An index that may be a tensor is taken to copy."""
    parts = key.items if isinstance(key, Seq) and key.kind == "tuple" else [key]
    if not all(map(_is_basic, parts)):
        return ops.call_named(m, "Tensor.__getitem__", owner, key)
    tensor = record.as_tensor(m, owner)
    op = _unary_op(m, "Tensor.__getitem__", _VIEW, tensor)
    op.args["index"] = record.frozen(key)
    result = results.view(m, op, tensor)
    result.layout = strides.of_view(op, tensor)
    if not all(map(axes.keeps_all, axes.parts_of(op.args["index"]))):
        results.select_part(result)
    return record.as_value(result)


def assign_index(m: TorchMachine, owner: Tensor | Unknown, key: Value, value: Value) -> None:
    ops.call_named(m, "Tensor.__setitem__", owner, key, value, kind="item")


def rows(m: TorchMachine, value: Value) -> LazySequence:
    """Iterating over a tensor unbinds it."""
    assert isinstance(value, (Tensor, Unknown))
    tensor = record.as_tensor(m, value)
    op = _unary_op(m, "Tensor.unbind", Form(result="protected", outputs=-1, differentiable=("self",)), tensor)

    def element(number: int, _: Value) -> Value:
        row = results.view(m, op, tensor, number, "iteration")
        row.layout = strides.of_view(op, tensor)
        results.select_part(row)
        return row

    return LazySequence(element, size(m, tensor, 0))


def duplicate(m: TorchMachine, tensor: Tensor) -> Tensor:
    """What `deepcopy` makes."""
    storage = Storage(tensor.storage.role, tensor.storage.name, flag=tensor.storage.flag)
    old = tensor.history
    history = History(None, old.leaf, old.leaf, defined=old.defined and m.site(), doubt=old.doubt, since=m.time)
    return Tensor(storage, storage, history)


@implements("torch.nn.Parameter", "torch.nn.UninitializedParameter")
def _parameter(m: TorchMachine, args: Args) -> Value:
    weight = record.new_weight(m, "", conditions.truth(m, args.get(1, "requires_grad", True)))
    data = args.get(0, "data")
    if isinstance(data, Tensor):
        weight.made_by = data.made_by if not data.storage.writes else None
        if data.storage.saves and data.storage.role == "value":  # a write to the parameter breaks those saves
            data.storage.role = "parameter"
            weight.storage = data.storage
            weight.counter = data.counter
        if data.protection == "expanded":
            weight.protection = "expanded"
            weight.protected_by = data.protected_by
    return weight


@implements("torch.autograd.Variable")
def _variable(m: TorchMachine, args: Args) -> Value:
    def wrap(data: Value) -> Value:
        tensor = record.as_tensor(m, data if isinstance(data, (Tensor, Unknown)) else Unknown())
        record.prove(m, tensor)
        result = _detached(m, tensor)
        set_requires_grad(m, result, conditions.truth(m, args.get(1, "requires_grad", False)))
        return result

    return m.fork(args.get(0, "data"), wrap)


@implements("torch.detach")
def _detach(m: TorchMachine, args: Args) -> Value:
    return m.fork(args.get(0, "input"), lambda t: call_method(m, t, "detach", Args([])) if record.is_tensor(t) else t)


@implements("torch.Tensor", "torch.from_numpy", "torch.nn.Buffer")
@implements(
    *(f"torch.{cuda}{kind}Tensor" for cuda in ("", "cuda.") for kind in ("Float", "Long", "Byte", "Bool", "Int"))
)
def _constructor(m: TorchMachine, args: Args) -> Value:
    data = args.get(0)
    if isinstance(data, Tensor):
        return data
    is_computed = training.cut_in([data]) or (isinstance(data, Seq) and any(map(record.is_tensor, data.items)))
    return ops.call_row(m, _row("torch.tensor"), Args([data])) if is_computed else record.new_tensor(m)


def _row(name: str) -> Row:
    row = table.row(name)
    assert row is not None
    return row


def _register_hook(m: TorchMachine, tensor: Tensor, args: Args) -> Value:
    """The hook may use the gradient, or step with it."""
    training.note_use(m, tensor)
    if tensor.history.op is not None:
        m.note_change()
        m.tensor_hooks.append((m.path, tensor.history.op, args.get(0, "hook")))
    return Unknown()


def _described(m: TorchMachine, tensor: Tensor, name: str) -> Value:
    return _stored(m, tensor, name) if name in METADATA else unknowns.item(m, _metadata(m, tensor), name)


def _metadata(m: TorchMachine, tensor: Tensor) -> Unknown:
    value = _stored(m, tensor, "layout")
    return value if isinstance(value, Unknown) else Unknown(scalar=True)


_METHODS: dict[str, Callable[[TorchMachine, Tensor, Args], Value]] = {
    "detach": lambda m, tensor, _: _detached(m, tensor),
    "detach_": _detach_in_place,
    "requires_grad_": _requires_grad,
    "backward": _backward,
    "size": lambda m, tensor, args: size(m, tensor, args.get(0, "dim")),
    "dim": lambda m, tensor, _: _described(m, tensor, "ndim"),
    "numel": lambda m, tensor, _: _described(m, tensor, "numel"),
    "is_inference": lambda m, tensor, _: m.boolean(tensor.storage.inference),
    "as_subclass": lambda m, tensor, _: ops.call_named(m, "Tensor.view_as", tensor, tensor),
    "new": lambda m, *_: record.new_tensor(m),
    "share_memory_": lambda _, tensor, __: tensor,
    "register_hook": _register_hook,
    "register_post_accumulate_grad_hook": _register_hook,
    "retain_grad": lambda m, tensor, _: training.note_use(m, tensor),
}
