"""Apply a row of the op table: pick its form, record what it saves and writes, and build its results."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from inplace_lint import conventions
from inplace_lint.facts.vocabulary import TENSOR_COUNTS
from inplace_lint.interp import conditions, iteration, subscripts
from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import Args, GuardedElement, Instance, Seq, Unknown, Value, alternatives, is_number
from inplace_lint.ops import arithmetic, cuda, table
from inplace_lint.ops.schema import IS_TENSOR, MISSING, RESULT, UNKNOWN, Form, Row
from inplace_lint.tape import dtypes
from inplace_lint.tape.events import LEGACY_OVERLOAD, History, Input, Op, Site, Tensor, WriteKind
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice
from inplace_lint.torchmodel import duck_typing, flags, products, record, results
from inplace_lint.torchmodel.state import TorchMachine, role

ARITHMETIC = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "//": "floor_divide",
    "%": "remainder",
    "**": "pow",
    "@": "matmul",
    "&": "__and__",
    "|": "__or__",
    "^": "__xor__",
    "<<": "__lshift__",
    ">>": "__rshift__",
}
_REFLECTED = {"-": "__rsub__", "/": "__rtruediv__", "//": "__rfloordiv__", "%": "__rmod__", "**": "__rpow__"}
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_SWITCHES = ("inplace", "training", "train")
_ADDING_AN_AXIS = ("unsqueeze", "unsqueeze_", "stack")
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}


def call_named(m: TorchMachine, name: str, *arguments: Value, kind: WriteKind = "method") -> Value:
    row = table.row(name)
    args = Args(list(arguments))
    return duck_typing.opaque_call(m, args) if row is None else apply(m, row, bind(row, args), kind=kind, proves=False)


def call_row(m: TorchMachine, row: Row, args: Args, *, proves: bool = True) -> Value:
    return apply(m, row, bind(row, args), proves=proves)


def operator(m: TorchMachine, symbol: str, left: Value, right: Value) -> Value:
    if record.is_tensor(left) or record.may_be_tensor(left) or (symbol == "@" and isinstance(left, Unknown)):
        return call_named(m, f"Tensor.{ARITHMETIC.get(symbol)}", left, right)
    return call_named(m, f"Tensor.{_REFLECTED.get(symbol) or ARITHMETIC.get(symbol)}", right, left)


def comparison(m: TorchMachine, symbol: str, left: Value, right: Value) -> Value:
    if not (record.is_tensor(left) or record.may_be_tensor(left)):
        symbol, left, right = conditions.MIRRORED.get(symbol, symbol), right, left
    return call_named(m, f"Tensor.{COMPARISONS[symbol]}", left, right)


def augmented(m: TorchMachine, symbol: str, target: Value, operand: Value) -> Value:
    name = ARITHMETIC.get(symbol, "")
    if symbol == "@":  # Tensor has no `__imatmul__`
        return operator(m, symbol, target, operand)
    in_place = name.replace("__", "__i", 1) if name.startswith("__") else f"{name}_"
    return call_named(m, f"Tensor.{in_place}", target, operand, kind="augmented")


def initialise(m: TorchMachine, args: Args) -> Value:
    """A function of `torch.nn.init`, which fills a tensor with gradients off."""
    target = args.get(0, "tensor")
    if record.is_tensor(target):
        with m.without_grad():
            call_named(m, "Tensor.normal_", target)
    return target


@implements("torch.einsum")
def einsum(m: TorchMachine, args: Args) -> Value:
    """With one operand and nothing to sum, it is a view."""
    order = products.permutation_in(args.get(0))
    operand = args.get(1)
    if order is not None and not isinstance(operand, Seq):
        return call_named(m, "Tensor.permute", operand, Seq("tuple", [*order], open=not order))
    row = table.row("torch.einsum")
    assert row is not None
    return call_row(m, row, args)


def for_each_tensor(m: TorchMachine, name: str, args: Args) -> Value:
    """`torch._foreach_add_` and its relatives."""
    columns = [iteration.as_seq(m, arg) if isinstance(arg, (Seq, Choice)) else arg for arg in args.positional]
    row = table.row(f"Tensor.{name}")
    outputs = Seq("list", [], m.path)
    if row is None or not columns or not isinstance(columns[0], Seq):
        return duck_typing.opaque_call(m, args)
    for place, first in enumerate(columns[0].items):
        rest = [
            subscripts.bare(c.items[place]) if isinstance(c, Seq) and place < len(c.items) else c for c in columns[1:]
        ]
        bound = bind(row, Args([None, *rest[: len(row.params) - 1]], args.keywords))

        def one(tensor: Value, bound: dict[str, Value] = bound) -> None:
            outputs.items.append(apply(m, row, {**bound, "self": tensor}))

        iteration.visit_element(m, first, one)
    return outputs


def bind(row: Row, args: Args) -> dict[str, Value]:
    positional = args.positional
    params = row.params
    bound: dict[str, Value] = {}
    count = _tensor_count(row.name)
    if count is not None and len(positional) > count:
        bound[LEGACY_OVERLOAD] = True
        first = 1 if is_number(positional[0]) else 0
        positional = [positional[first], *positional[1 - count :]]
    for place, param in enumerate(params):
        if param[0] == "*":
            bound[param[1:]] = Seq("tuple", positional[place:])
        elif place < len(positional):
            value = positional[place]
            bound[param] = value.value if type(value) is GuardedElement else value
    bound.update(args.keywords)
    if args.keywords and not _may_be_of_an_array(row, bound):
        for keyword in args.keywords:
            if keyword in _NUMPY_KEYWORDS and keyword not in params:
                bound[_NUMPY_KEYWORDS[keyword]] = bound.pop(keyword)
    return bound


def _may_be_of_an_array(row: Row, bound: dict[str, Value]) -> bool:
    """`x.max(axis=1)` gives a pair for a tensor, and only the values for an array."""
    receiver = bound.get("self")
    is_unsure = isinstance(receiver, Unknown) and receiver.origin is None and not record.is_tensor(receiver)
    return is_unsure and any(form.outputs != 1 for form in row.forms)


@cache
def _tensor_count(name: str) -> int | None:
    return TENSOR_COUNTS.get(name.rpartition(".")[2].rstrip("_"))


@cache
def _deciding_params(name: str) -> tuple[str, ...]:
    row = table.row(name)
    return tuple(dict.fromkeys(param for form in row.forms for param in form.when)) if row else ()


def _describe(row: Row, args: dict[str, Value], param: str) -> object:
    value = args.get(param, ABSENT)
    if value is ABSENT:
        return MISSING
    if isinstance(value, LITERALS):
        return value
    if isinstance(value, Seq) and value.items and all(isinstance(item, int) for item in value.items):
        return tuple(value.items)
    if param not in row.tensors:
        return UNKNOWN
    if isinstance(value, Unknown) and param == "dim":  # `x.max(dim)` against `x.max(other)`
        is_number = value.scalar or value.default is not ABSENT or conventions.DIMENSION.search(value.name)
        return IS_TENSOR if record.is_tensor(value) or value.origin is not None or not is_number else UNKNOWN
    return UNKNOWN if isinstance(value, Unknown) and value.scalar else IS_TENSOR


def _undecided(m: TorchMachine, row: Row, args: dict[str, Value]) -> tuple[str, Choice[Value]] | None:
    """An argument that picks between forms and has more than one possible value."""
    for param in _deciding_params(row.name):
        value = args.get(param)
        if isinstance(value, (Choice, Unknown)):
            value = m.narrow(value)
            if param in _SWITCHES:
                value = m.boolean(conditions.truth(m, value))
            elif param == "max_norm" and isinstance(value, Unknown):
                value = None
            elif param == "p" and isinstance(value, Unknown) and args.get("inplace") and "Tensor" not in row.name:
                rate = conditions.truth(m, value)
                if not any(m.guards.implies(rate, m.guards.negate(it)) for it in m.tape.defaults if it):
                    m.tape.defaults[m.guards.negate(rate)] = "the rate of dropout is not 0"
                value = m.narrow(Choice([(m.guards.negate(rate), 0), (rate, 0.5)]))
            elif isinstance(value, Unknown) and value.default is not ABSENT:
                value = _default_or_other(m, row, args, param, value)
            args[param] = value
            if isinstance(value, Choice) and not record.is_tensor(value):
                return param, value
    return None


def _default_or_other(m: TorchMachine, row: Row, args: dict[str, Value], param: str, flag: Unknown) -> Value:
    """A run that varies a model's flags stands for their defaults too, as for a dropout of 0, which makes no copy."""

    def form_with(value: Value) -> Form:
        return table.select_form(row, partial(_describe, row, {**args, param: value}))

    if not m.tape.defaults or form_with(flag.default) is form_with(flag):
        return flag
    is_default = conditions.equality(m, flag, flag.default)
    if is_default not in m.tape.defaults:
        return flag
    other = Unknown(flag.name, scalar=flag.scalar)
    return m.narrow(Choice([(is_default, flag.default), (m.guards.negate(is_default), other)]))


def apply(
    m: TorchMachine,
    row: Row,
    args: dict[str, Value],
    *,
    kind: WriteKind = "method",
    layer: Instance | None = None,
    proves: bool = True,
) -> Value:
    """`proves` says that the call would fail unless its first argument were a tensor."""
    form = row.forms[0]
    if len(row.forms) > 1:
        if undecided := _undecided(m, row, args):
            return _for_each(m, partial(apply, m, row, kind=kind, layer=layer, proves=proves), args, *undecided)
        form = table.select_form(row, partial(_describe, row, args))
    first = row.tensors[0] if row.tensors else ""
    subject = args.get(first)
    if isinstance(subject, Choice) and (form.result not in ("fresh", "python") or first in form.writes):
        again = partial(apply, m, row, kind=kind, layer=layer, proves=proves)
        return _for_each(m, again, args, first, subject, takes_none=False)
    inputs = _inputs(m, row, form, args, proves)
    if "out" in args and form.refuses_out and m.modes.grad:  # its need for a gradient counts as an argument's does
        inputs += (edge for edge in record.inputs_of(m, "out", args["out"], assume=True) if edge.flows)
    if not proves and kind == "method" and not inputs:
        return Unknown()
    if isinstance(args.get("dim"), (Unknown, Choice)) and not row.name.endswith(_ADDING_AN_AXIS):
        args["dim"] = _counted_from_the_end(args["dim"], inputs)
    op = record.record_op(m, row.name, form, args, inputs)
    if layer is not None:
        op.layer_site = layer.site
        op.chained = m.chain_call is m.node
    if op.tracked:
        op.keeps = m.guards.both(op.guard, record.need_of(m, op, form.keeps))
        _save_inputs(m, op, form)
    written = None
    if form.writes or "out" in args:
        flag_site = role(layer).flag_site if layer else None
        written = _write(m, op, form, "activation" if args.get("inplace") else kind, flag_site)
    proven = proves or any(edge.tensor.proven for edge in inputs)
    outputs, value = results.build(m, op, form, written, proven=proven)
    if len(outputs) == 1:
        flags.follow(m, op, outputs[0], is_written=written is not None)
    elif row.name == "Tensor.item" and inputs and isinstance(value, Unknown):
        if (flag := flags.value_of(m, inputs[0].tensor)) is not ABSENT:
            return flag
        value.known = flags.number_in(m, inputs[0].tensor, op.time).facts if len(inputs) == 1 else None
    if op.tracked:
        saves = cuda.saves_on_any_device(row.name, form)
        for number, output in enumerate(outputs):
            slot = f"{RESULT}{number or ''}"
            if slot in saves:
                record.record_save(m, op, slot, output, record.need_of(m, op, saves[slot]))
    return value


def _for_each(
    m: TorchMachine,
    again: Callable[[dict[str, Value]], Value],
    args: dict[str, Value],
    param: str,
    choice: Value,
    *,
    takes_none: bool = True,
) -> Value:
    return m.fork(choice, lambda it: again({**args, param: it}) if takes_none or it is not None else ABSENT)


def _counted_from_the_end(dim: Value, inputs: list[Input]) -> Value:
    """`x.softmax(x.ndim - 1)` is `x.softmax(-1)`."""
    ranks = (edge.tensor.attributes.get("ndim") for edge in inputs if edge.tensor.attributes)
    bases = [rank.facts for rank in ranks if isinstance(rank, Unknown)]
    known = [it.known if isinstance(it, Unknown) else None for _, it in alternatives(dim)]
    offsets = {it.offset if it and it.base in bases else 0 for it in known}
    return min(offsets) if len(offsets) == 1 and min(offsets) < 0 else dim


def _inputs(m: TorchMachine, row: Row, form: Form, args: dict[str, Value], proves: bool) -> list[Input]:
    inputs = []
    params = row.tensors if row.layer is None else (*row.tensors, *row.layer.weights, *row.layer.buffers)
    proves_all = proves and ".nn." in row.name
    for place, param in enumerate(params):
        value = args.get(param)
        if type(value) in LITERALS:
            continue
        is_sure = proves_all or (proves and place == 0 and param != "data") or param == "tensors"
        assume = is_sure or place == 0 or param in form.saves
        for guard, tensor in record.tensors_in(m, value, assume=assume):
            if is_sure and not tensor.proven:
                record.prove(m, tensor)
            inputs.append(record.new_input(m, param, guard, tensor, differentiable=param in form.differentiable))
    return inputs


def _save_inputs(m: TorchMachine, op: Op, form: Form) -> None:
    guards = m.guards
    is_product = arithmetic.kind_of(op.name) == "product"
    saves = cuda.saves_on_any_device(op.name, form)
    param = ""
    needed = NEVER
    for edge in op.inputs:
        causes = saves.get(edge.param)
        if causes is not None:
            if edge.param != param or form.saves_others_only:  # the options of a choice have one answer
                param = edge.param
                needed = record.need_of(m, op, causes, edge if form.saves_others_only else None)
            guard = guards.both(edge.guard, needed)
            if is_product and products.saves_a_copy(op, edge):
                guard = guards.both(guard, products.batch_of_one(m, op, edge))
            if op.autocast and dtypes.is_cast(op, edge.tensor):
                guard = guards.without(guard, op.autocast)
            record.record_save(m, op, edge.param, edge.tensor, guard)


def _is_looked_up(tensor: Tensor) -> bool:
    """An unknown layer is an embedding if it makes one tensor of the ids that a known embedding takes too."""
    result = tensor.storage.source
    if not isinstance(result, Unknown) or result.tensor is not tensor or result.role is None or tensor.storage.writes:
        return False
    ids = role(result).computed_from
    ids = ids.tensor if isinstance(ids, Unknown) else ids
    return isinstance(ids, Tensor) and any(it.op.name.lower().endswith(".embedding") for it in ids.storage.saves)


def _write(m: TorchMachine, op: Op, form: Form, kind: WriteKind, flag_site: Site | None) -> Tensor | None:
    """Record the op's writes. Gives the handle that it returns, if that is what it wrote to."""
    result = None
    if (out := op.args.get("out")) is not None:
        for guard, tensor in record.tensors_in(m, out, assume=True):
            record.prove(m, tensor)
            record.record_write(m, op, "out", tensor, guard).discarded = True
            result = tensor if guard == ALWAYS and form.outputs == 1 else None
    for edge in op.inputs[:]:
        if edge.param not in form.writes:
            continue
        tensor = edge.tensor
        is_result = form.result == "same" and edge is op.inputs[0]
        if not is_result:  # running statistics, or weights renormalised for `max_norm`
            if tensor.storage.saves:
                record.record_write(m, op, "state", tensor, edge.guard).leaf = NEVER
            continue
        if tensor.made_by and _is_looked_up(tensor) and record.may_be_hooked(m, tensor.made_by):
            record.as_hooked_leaf(m, tensor, tensor.made_by)
        write = record.record_write(m, op, kind, tensor, edge.guard)
        write.changes_values = not form.metadata_only
        write.flag_site = flag_site
        write.discarded = kind == "item" or m.is_discarded()
        result = tensor
        if kind in ("augmented", "activation") and not write.discarded:
            result = record.alias(tensor, op)
            tensor.superseded = [*(tensor.superseded or ()), write]
            if not tensor.proven:  # it may be a number, which `+=` leaves as it was
                result.history = History(tensor.history.op, tensor.history.needs_grad)
        write.result = result
        record.continue_history(m, op, result)
    return result
