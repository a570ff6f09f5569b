"""The entry points that a file offers, in the order in which they should run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from inplace_lint.entries import relevance
from inplace_lint.entries.interpreter import scopes
from inplace_lint.syntax import ir
from inplace_lint.syntax.unparse import unparse
from inplace_lint.tape.events import EntryKind


@dataclass(frozen=True)
class Entry:
    """A script (`node` is the module), a function, or a method of `owner`. `unknown_defaults` frees its flags."""

    node: ir.Module | ir.ClassDef | ir.Function
    kind: EntryKind
    owner: ir.ClassDef | None = None
    unknown_defaults: bool = False
    only_connects: bool = False  # a model whose own code does nothing hazardous


def entries_of(module: ir.Module) -> list[Entry]:
    found = [Entry(module, "script")] if any(map(_does_work, module.body)) else []
    candidates: list[Entry] = []
    for group in scopes.statements_by_name(module).values():
        for node in group:
            if isinstance(node, ir.ClassDef):
                found += [Entry(node, "forward", node), Entry(node, "training", node)] if node.bases else []
                found += [] if node.bases or not relevance.is_loss(node.name) else [Entry(node, "forward", node)]
                candidates += [Entry(f, _kind_of(f), node) for f in methods_of(node) if f.name != "forward"]
            elif isinstance(node, ir.Function):
                candidates.append(Entry(node, _kind_of(node)))
    ordered = _callers_first(candidates)
    training = [entry for entry in ordered if entry.kind == "training"]
    return found + training + [entry for entry in ordered if entry.kind != "training"]


def _does_work(statement: ir.Stmt) -> bool:
    if isinstance(statement, ir.If):
        return scopes.is_main_guard(statement) or any(map(_does_work, statement.body + statement.orelse))
    if isinstance(statement, ir.Try):
        return any(map(_does_work, statement.body))
    if isinstance(statement, ir.Assign) and isinstance(target := statement.targets[0], ir.Subscript):
        return not (isinstance(target.index, ir.Const) and isinstance(target.index.value, str))
    return isinstance(statement, (ir.For, ir.While, ir.With, ir.Evaluate, ir.AugAssign))


def methods_of(cls: ir.ClassDef) -> list[ir.Function]:
    return [node for node in cls.body if isinstance(node, ir.Function)]


def _kind_of(function: ir.Function) -> EntryKind:
    if relevance.trains(function):
        return "training"
    return "loss" if relevance.is_loss(function.name) else "function"


def _callers_first(candidates: list[Entry]) -> list[Entry]:
    """The relevant functions and all that call them, each after its callers."""
    bodies = [(entry, entry.node) for entry in candidates if isinstance(entry.node, ir.Function)]
    callers: dict[str, list[tuple[Entry, ir.Function]]] = {}
    for pair in bodies:
        for name in pair[1].calls:
            callers.setdefault(name, []).append(pair)
    training = {function.name for _, function in bodies if relevance.trains(function)}
    ordered: dict[ir.Function, Entry | None] = {}

    def visit(entry: Entry, function: ir.Function) -> None:
        if function in ordered:
            return
        ordered[function] = None
        for caller, body in callers.get(function.name, ()) if function.name != "__init__" else ():
            if function.name in training or relevance.is_relevant(body) or _turns_grad_off(body):
                training.update([body.name] if function.name in training else [])
                visit(caller, body)
        del ordered[function]
        ordered[function] = replace(entry, kind="training") if function.name in training else entry

    for entry, function in bodies:
        if relevance.is_relevant(function):
            visit(entry, function)
    return [entry for entry in ordered.values() if entry is not None]


def serves_forward(entry: Entry) -> bool:
    """Whether a class's `forward` calls a method, directly or not, with gradients left on."""
    methods = {method.name: method for method in (methods_of(entry.owner) if entry.owner else ())}
    reached = ["forward"] if "forward" in methods else []
    for name in reached:
        if not any("no_grad" in unparse(decorator) for decorator in methods[name].decorators):
            reached += [callee for callee in sorted(methods[name].calls) if callee in methods and callee not in reached]
    return any(methods[name] is entry.node for name in reached)


def _turns_grad_off(function: ir.Function) -> bool:
    names = (*function.calls, *map(unparse, function.decorators))
    return any("no_grad" in name or "inference_mode" in name for name in names)


def has_flags(cls: ir.ClassDef | None) -> bool:
    params = [param for method in (methods_of(cls) if cls else ()) for param in method.params]
    return any(map(is_flag, params))


def is_flag(param: ir.Param) -> bool:
    """A default that selects behaviour, as opposed to a size."""
    default = param.default
    return isinstance(default, ir.Const) and (isinstance(default.value, (bool, str)) or not default.value)
