"""Follow a constant back to the places where its values left the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct, field

from inplace_lint import conventions
from inplace_lint.ops import arithmetic
from inplace_lint.rules.queries import remembered
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name, walk
from inplace_lint.tape import dtypes, sizes
from inplace_lint.tape.events import CUSTOM_FUNCTION, DATA, GRADIENT, REPEAT, UNKNOWN_MODULE, Input, Op, Tape, Tensor
from inplace_lint.tape.guards import ALWAYS, NEVER
from inplace_lint.tape.operands import Choice, Items, Operand, Symbol

CutKind = Literal["detach", "data", "item", "numpy", "tensor", "no_grad", "grad", "checkpoint", "op"]

_FLAT = frozenset(("round", "floor", "ceil", "trunc", "fix", "sign"))
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "neg")
_KINDS: dict[str, CutKind] = {
    "Tensor.detach": "detach",
    DATA: "data",
    "Tensor.item": "item",
    "Tensor.tolist": "item",
    "Tensor.numpy": "numpy",
    "torch.tensor": "tensor",
    "Tensor.new_tensor": "tensor",
    GRADIENT: "grad",
}


class Cut(Struct, eq=False):
    """`op` took `edges`, which need a gradient, and passes none back. If it is not `alone`, another op would too."""

    op: Op
    kind: CutKind
    edges: list[Input]
    alone: bool


class Ancestry(Struct, eq=False):
    """`is_certain` says that nothing unknown, which might carry a gradient after all, went into the value.

    `leaves` were made from computed values and told to require grad.
    `of_losses` are cuts like `torch.tensor(losses)` and `kl_loss.item()`, whatever is known of their graphs.
    """

    cuts: list[Cut] = field(default_factory=list)
    leaves: list[Tensor] = field(default_factory=list)
    of_losses: list[Cut] = field(default_factory=list)
    is_certain: bool = True


def ancestry(tape: Tape, since: int, *values: tuple[Input | Symbol, int]) -> Ancestry:
    """What went into some values after one time, each until the time that it is paired with."""
    search = _Search(tape, since)
    for value, until in values:
        search.run(value, until)
    return search.found


def exports(cut: Cut) -> bool:
    """Whether a cut is there to get numbers or an array, and not to stop a gradient."""
    nodes = walk(cut.op.site.statement)
    return any(isinstance(it, ir.Attribute) and it.attr in ("numpy", "tolist", "item") for it in nodes)


def is_accidental(cut: Cut) -> bool:
    """Nobody makes such a cut in order to freeze a network."""
    if cut.kind in ("detach", "data"):
        return exports(cut)
    return cut.kind not in ("no_grad", "grad") and cut.op.name != UNKNOWN_MODULE


def is_flat(op: Op) -> bool:
    """Whether an op's gradient is zero everywhere."""
    return arithmetic.plain_name(op.name) in _FLAT


class _Search:
    """Behind a barrier, such as a comparison, no gradient could come back anyway."""

    def __init__(self, tape: Tape, since: int) -> None:
        self.tape = tape
        self.since = since
        self.found = Ancestry()
        self._seen: set[tuple[Op, bool]] = set()
        self._pending: list[tuple[Op, Tensor | None, bool]] = []

    def run(self, start: Input | Symbol, until: int) -> None:
        if isinstance(start, Input):
            self._add_tensor(start.tensor, until, False)
        elif start.cut is not None:
            self._pending.append((start.cut, None, False))
        while self._pending:
            op, result, is_behind = self._pending.pop()
            if op.time > self.since and (op, is_behind) not in self._seen:
                self._seen.add((op, is_behind))
                self.tape.budget.spend()
                self._visit(op, result, is_behind)

    def _add_tensor(self, tensor: Tensor, until: int, is_behind: bool) -> None:
        storage = tensor.storage
        maker = tensor.made_by
        if storage.role in ("parameter", "buffer") and tensor.base is None:
            return
        if tensor.history.leaf and tensor.history.since > self.since and is_rebuilt(maker):
            self.found.leaves.append(tensor)
            is_behind = True
        self._pending += ((it.op, None, is_behind) for it in storage.writes if self.since < it.time < until)
        if maker is not None:
            self._pending.append((maker, tensor, is_behind))
        elif storage.cut is not None:
            self._pending.append((storage.cut, None, is_behind))
        elif storage.role == "foreign" and not is_behind and storage.source not in _data_sources(self.tape):
            self.found.is_certain = False

    def _visit(self, op: Op, result: Tensor | None, is_behind: bool) -> None:
        edges = [edge for edge in op.inputs if _gives_values(op, edge)] + list(_wrapped(op))
        is_constant = is_flat(op) or (result is not None and not result.history.needs_grad)
        lost = [it for it in edges if it.needs_grad and (is_constant or not it.flows) and self._may_need_grad(it)]
        kind = _kind_of(op, result)
        if lost and kind is not None:
            self.found.cuts.append(Cut(op, kind, lost, not is_behind))
        elif not is_behind and (lost or (op.form is None and kind is None and not op.tracked)):
            self.found.is_certain = False
        if kind is not None and not is_behind and _takes_a_loss(op, kind):
            self.found.of_losses.append(Cut(op, kind, [], alone=True))
        is_scaling = arithmetic.kind_of(op.name) in ("mul", "div") and any(is_reduced(it.tensor) for it in edges)
        for edge in reversed(edges):
            if edge not in lost:
                is_inert = kind is not None or (op.form is not None and edge.param not in op.form.differentiable)
                is_setting = edge.param == "target" or (is_scaling and not edge.tensor.proven)
                if not (is_setting and edge.tensor.made_by is None and edge.tensor.storage.cut is None):
                    self._add_tensor(edge.tensor, op.time, is_behind or is_inert)
        given = {edge.tensor for edge in op.inputs}
        for value in flattened(op.args.values()):
            if isinstance(value, Symbol) and value.tensor not in given:
                if value.cut is not None:
                    self._pending.append((value.cut, None, is_behind or kind is not None))
                elif value.tensor is not None and kind == "tensor":
                    self._add_tensor(value.tensor, op.time, True)

    def _may_need_grad(self, edge: Input) -> bool:
        return self.tape.can_hold(edge.needs_grad)


def _kind_of(op: Op, result: Tensor | None) -> CutKind | None:
    if op.grad_mode == NEVER:
        return "no_grad"
    if op.name in _KINDS and not (op.name == GRADIENT and op.tracked):
        return _KINDS[op.name]
    if op.name == CUSTOM_FUNCTION:
        return "checkpoint" if op.args.get("use_reentrant") is True and not op.tracked else None
    if REPEAT in op.args:  # the real call has been judged
        return None
    if op.form is None:  # a summary does not say why its result is constant, and the run without summaries will
        return "op" if op.name == UNKNOWN_MODULE and result is not None and result.storage.role == "value" else None
    is_index = result is not None and result.output in op.form.constant_outputs
    is_whole = dtypes.is_conversion(op.name) and dtypes.requested(op) in dtypes.WHOLE
    return "op" if is_index or is_whole or is_flat(op) or not op.form.differentiable else None


def _gives_values(op: Op, edge: Input) -> bool:
    """As opposed to a shape, a dtype or a device."""
    name = op.name.rpartition(".")[2]
    is_template = name.endswith("_like") or name.startswith("new") or (name.endswith("_as") and edge.param == "other")
    return not is_template and edge.param != "<arguments>"


def flattened(values: Iterable[Operand]) -> Iterator[Operand]:
    for value in values:
        if isinstance(value, Items):
            yield from flattened(value.items)
        elif isinstance(value, Choice):
            yield from flattened([option for _, option in value.options])
        else:
            yield value


def _wrapped(op: Op) -> Iterator[Input]:
    """The tensors whose values `torch.tensor` copied."""
    for value in flattened([op.args.get("data")]) if _KINDS.get(op.name) == "tensor" else ():
        tensor = value.tensor if isinstance(value, Symbol) else value
        if isinstance(tensor, Tensor) and all(edge.tensor is not tensor for edge in op.inputs):
            yield Input("data", tensor, ALWAYS, tensor.history.needs_grad, tensor.history.op, NEVER)


def _takes_a_loss(op: Op, kind: CutKind) -> bool:
    """Whether what comes from unknown code is named as a loss. If it has no graph, the term is no less constant."""
    data = op.args.get("data")
    call = op.site.node
    match call:
        case ir.Call(func=ir.Attribute(value=ir.Name(id=name), attr="item")) if conventions.LOSS.search(name):
            return any(edge.needs_grad or edge.tensor.storage.role == "foreign" for edge in op.inputs)
    is_named = isinstance(call, ir.Call) and any(conventions.LOSS.search(last_name(it)) for it in call.args[:1])
    return (
        kind == "tensor"
        and is_named
        and isinstance(data, Items)
        and any(isinstance(it, Symbol) for it in flattened([data]))
    )


def is_rebuilt(maker: Op | None) -> bool:
    """A leaf that starts as a literal, or at random, is an accumulator or an input."""
    if maker is None:
        return False
    return bool(maker.inputs) or (
        _KINDS.get(maker.name) == "tensor"
        and any(isinstance(value, (Symbol, Tensor)) for value in flattened([maker.args.get("data")]))
    )


def is_reduced(tensor: Tensor) -> bool:
    """Whether a tensor is one number, or a multiple of one. An unknown factor beside it is a setting."""
    while sizes.sizes_of(tensor) != ():
        maker = tensor.made_by
        operands = maker.inputs if maker and arithmetic.kind_of(maker.name) in _ARITHMETIC else []
        if (inner := next((edge.tensor for edge in operands if edge.guard and edge.tensor.made_by), None)) is None:
            return False
        tensor = inner
    return True


@remembered
def _data_sources(tape: Tape) -> set[object]:
    """The unknowns of which some part joins a graph as a constant. Their other parts are data too."""
    storages = (edge.tensor.storage for op in tape.ops if op.tracked or op.layer_site for edge in op.inputs)
    return {storage.source for storage in storages if storage.role == "foreign"}
