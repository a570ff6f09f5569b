"""What the author does around a sink to make it safe: a test before it, or a repair after it."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator
from typing import cast

from inplace_lint.numerics.lifting import kind_of, row_name
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk
from inplace_lint.tape.events import Input, Op, Site, Tape

MAX_DISTANCE = 6
MAX_FILTER_DISTANCE = 2
_MASK_PARAMS = ("mask", "condition", "index")
_FILTERS = ("where", "masked_fill", "setitem", "clamp", "maximum", "minimum", "subset")
_ENDS = (None, "sum", "prod", "mean", "norm", "product", "layer")  # past these, elements cannot be told apart
_TESTS = ("isfinite", "isnan", "isinf", "nan_to_num")
_SIZES = frozenset(("shape", "size", "numel", "nelement", "len"))
_METADATA = _SIZES | {"dim", "ndim", "dtype", "device", "isinstance", "is_tensor", "is_floating_point", "requires_grad"}
_TOTALS = frozenset(("sum", "mean", "max", "amax", "norm"))  # they can be large though one element is zero
_MODULES = frozenset(("self", "torch", "th", "F", "np", "tf", "math"))


def uses(tape: Tape, op: Op) -> Iterator[tuple[Op, Input, list[Op]]]:
    """The ops that take an op's result, elementwise: each with the input that does, and the ops between."""
    readers = _readers(tape)
    pending = deque([(op, list[Op]())])
    seen = {op}
    while pending:
        source, route = pending.popleft()
        for later, edge in readers.get(source, ()):
            yield later, edge, route
            if len(route) < MAX_DISTANCE and kind_of(later) not in _ENDS and later not in seen:
                seen.add(later)
                pending.append((later, [*route, later]))


def _readers(tape: Tape) -> dict[Op | None, list[tuple[Op, Input]]]:
    """For each op, those that take what it made or wrote."""
    if _readers not in tape.answers:
        readers = tape.answers[_readers] = defaultdict(list)
        for later in tape.ops:
            for edge in later.inputs:
                writes = edge.tensor.storage.writes
                if not writes:
                    readers[edge.tensor.made_by].append((later, edge))
                    continue
                end = bisect_left(writes, later.time, key=lambda write: write.time)
                for source in {edge.tensor.made_by, *(write.op for write in writes[max(end - 4, 0) : end])}:
                    readers[source].append((later, edge))
    return cast("dict[Op | None, list[tuple[Op, Input]]]", tape.answers[_readers])


def is_repaired(tape: Tape, op: Op) -> bool:
    """Whether the elements of the result that are not finite are found and replaced."""
    for later, edge, route in uses(tape, op):
        is_found = edge.param in _MASK_PARAMS and any(kind_of(each) in ("test", "eq", "ne") for each in route)
        if is_found or "nan_to_num" in row_name(later):
            return True
    return op.form is None and _is_repaired_by_name(op.site)


def is_filtered(tape: Tape, op: Op) -> bool:
    """Whether some elements of the result are dropped or limited. That mends a value, and not its gradient."""
    return any(
        kind_of(later) in _FILTERS or (kind_of(later) == "part" and len(later.inputs) > 1)
        for later, _, route in uses(tape, op)
        if sum(kind_of(each) != "view" for each in route) <= MAX_FILTER_DISTANCE
    )


def _is_repaired_by_name(site: Site) -> bool:
    """Methods of NumPy arrays are unknown calls, which lose the way from a result to its repair."""
    function = site.function
    statement = site.statement
    if function is None:
        return False
    if "errstate" in function.calls:
        return True
    names = values_in(statement.targets[0]) if isinstance(statement, ir.Assign) else set()
    calls = (node for node in walk(function) if isinstance(node, ir.Call) and _last_name(node) in _TESTS)
    return any(not names.isdisjoint(values_in(argument)) for call in calls for argument in call.args)


def is_tested(site: Site, subjects: list[ir.Node], look: Callable[[ir.Node], set[str]]) -> bool:
    """Whether a condition on the way to a site is about a name in `subjects`. `look` finds a condition's names."""
    names = {name for subject in subjects for name in values_in(subject)}
    if site.function is None:
        return False
    for node in walk(site.function):
        if node is site.node:
            break
        if isinstance(node, (ir.If, ir.IfExp, ir.While, ir.Assert)) and not names.isdisjoint(look(node.test)):
            return True
    return False


def _last_name(node: ir.Node) -> str:
    """The `size` of `x.size` and `x.size(0)`, or the `len` of `len(x)`."""
    if isinstance(node, ir.Call):
        return node.func.id if isinstance(node.func, ir.Name) else _last_name(node.func)
    return node.attr if isinstance(node, ir.Attribute) else ""


def values_in(node: ir.Node) -> set[str]:
    """The variables whose values an expression uses. `x.shape` and `x is None` use none."""
    return _names(node, _METADATA)


def elements_in(node: ir.Node) -> set[str]:
    """The same, without those of which it sees only a total."""
    return _names(node, _METADATA | _TOTALS)


def sizes_in(node: ir.Node) -> set[str]:
    """The variables whose size an expression uses."""
    return {name for part in walk(node) if _last_name(part) in _SIZES for name in _names(part, ())}


def _names(node: ir.Node, hiding: Container[str]) -> set[str]:
    skipped: set[ir.Node] = set()
    names = set()
    for part in walk(node):
        is_identity = isinstance(part, ir.Compare) and part.ops[0] in ("is", "is not")
        if is_identity or _last_name(part) in hiding:
            skipped.update(walk(part))
        elif isinstance(part, ir.Name) and part not in skipped and part.id not in _MODULES:
            names.add(part.id)
        elif isinstance(part, ir.Attribute) and part not in skipped and getattr(part.value, "id", "") == "self":
            names.add(f"self.{part.attr}")
    return names
