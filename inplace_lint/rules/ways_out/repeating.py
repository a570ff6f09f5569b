"""Whether a statement only computes, and so may run once more. `net(env.step())` and `net(next(batches))` do not."""

from __future__ import annotations

from inplace_lint.rules import wording
from inplace_lint.rules.queries import grouped, remembered
from inplace_lint.rules.ways_out import places
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import dotted_name, last_name, walk
from inplace_lint.tape.events import UNKNOWN_MODULE, Tape

_BUILTINS = ("len", "range", "zip", "enumerate", "sum", "min", "max", "int", "float", "isinstance", "hasattr")
_QUERIES = ("size", "dim", "numel", "item")


def only_computes(tape: Tape, statement: ir.Node) -> bool:
    """Each call must be torch's, a module's that stores nothing, or that of a function which only computes."""
    reached = [(statement, False)]
    for code, is_in_module in reached:
        for node in walk(code):
            functions = _callees(tape).get(node, ())
            if isinstance(node, ir.Call) and not (is_in_module or functions or _is_of_torch(tape, node)):
                return False
            for function in functions:
                is_inside = is_in_module or function.name == "forward"
                if _stores(function) or (function.writes and not is_inside):
                    return False
                if (function, is_inside) not in reached:
                    reached.append((function, is_inside))
    return True


def _stores(function: ir.Function) -> bool:
    has_outer_names = any(isinstance(node, ir.Outer) for node in walk(function))
    return has_outer_names or bool(function.assigned_attributes) or function.is_generator


def _is_of_torch(tape: Tape, call: ir.Call) -> bool:
    name = last_name(call)
    if name.endswith("_"):
        return False
    if ops := places.ops_by_node(tape).get(call):
        is_named = (op.form is not None and wording.op_name(op) == name for op in ops)
        if any(is_named) or all(op.layer_site or op.library or op.name == UNKNOWN_MODULE for op in ops):
            return True
    modelled = (it.name for it in tape.guesses.library_calls if it.site.node is call)
    return name in _QUERIES or dotted_name(call) in _BUILTINS or any("distributions" in it for it in modelled)


@remembered
def _callees(tape: Tape) -> dict[ir.Node, set[ir.Function]]:
    """The project's functions that each node has run, as far as they made ops."""
    sites = {site for op in tape.ops for site in wording.chain(op.site)}
    pairs = ((site.caller.node, site.function) for site in sites if site.caller and site.function)
    return {node: set(functions) for node, functions in grouped(pairs).items()}
