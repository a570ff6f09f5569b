"""Entry points: where interpretation starts in a file, with which arguments, and for how long."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from inplace_lint.flow import relevance
from inplace_lint.flow.autograd import backward, functions, modules, record
from inplace_lint.flow.guards import NEVER, OutOfBudget
from inplace_lint.flow.interpreter import attributes, calls, externals, scopes, statements
from inplace_lint.flow.machine import Machine
from inplace_lint.flow.project import Project
from inplace_lint.flow.python import conditions, unknowns
from inplace_lint.flow.tape import EntryKind, Pass, Tape
from inplace_lint.flow.values import ABSENT, Args, Class, Instance, Scope, Unknown, Value
from inplace_lint.syntax import ir
from inplace_lint.syntax.unparse import unparse

TRAINING_BUDGET = 150_000
MODEL_BUDGET = 25_000
FUNCTION_BUDGET = 8_000

_SCALAR_TYPE = re.compile(r"(\w+\.)?(Optional\[)?(int|float|bool|str|None|\|)+\]?")
_TENSOR_TYPE = re.compile(r"(\w+\.)?(Optional\[)?(None\|)?(torch\.)?(Float)?Tensor(\|None)?\]?")
_NO_GRADIENT_TYPE = re.compile(r"(Long|Bool|Int)Tensor|ndarray|Config")


@dataclass(frozen=True)
class Entry:
    """A script (`node` is the module), a function, or a method of `owner`. `relaxed` makes defaults unknown."""

    node: ir.Module | ir.ClassDef | ir.Function
    kind: EntryKind
    owner: ir.ClassDef | None = None
    relaxed: bool = False


@dataclass
class Outcome:
    """`method` is the function that was entered, with its file. `repeated_at` is when its second run began."""

    entry: Entry
    tape: Tape
    steps: int = 0
    called: dict[tuple[str, ir.Function], bool] = field(default_factory=dict)
    method: tuple[str, ir.Function] | None = None
    entered_at: int = 0
    repeated_at: int | None = None
    failure: Exception | None = None


def tapes(path: str, project: Project) -> Iterator[Tape]:
    return (outcome.tape for outcome in outcomes(path, project))


def outcomes(path: str, project: Project) -> Iterator[Outcome]:
    """Run a file's entry points, callers before helpers. A helper that has been reached is not entered again."""
    module = project.module(path)
    if module is None:
        return
    reached: dict[tuple[str, ir.Function], bool] = {}
    for entry in _entries(module):
        if entry.kind != "forward" and isinstance(entry.node, ir.Function) and (path, entry.node) in reached:
            continue
        outcome = _run(path, project, module, entry)
        if outcome is None:
            continue
        reached.update(outcome.called)
        yield outcome
        if entry.kind == "forward" and _has_flags(entry.owner):
            if relaxed := _run(path, project, module, replace(entry, relaxed=True)):
                yield relaxed


def _entries(module: ir.Module) -> list[Entry]:
    found = [Entry(module, "script")] if any(map(_does_work, module.body)) else []
    candidates: list[Entry] = []
    for group in scopes.statements_by_name(module).values():
        for node in group:
            if isinstance(node, ir.ClassDef):
                found += [Entry(node, "forward", node), Entry(node, "training", node)] if node.bases else []
                found += [] if node.bases or not relevance.is_loss(node.name) else [Entry(node, "forward", node)]
                candidates += [Entry(f, _kind_of(f), node) for f in _methods(node) if f.name != "forward"]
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
    return isinstance(statement, (ir.For, ir.While, ir.With, ir.Evaluate, ir.AugAssign))


def _methods(cls: ir.ClassDef) -> list[ir.Function]:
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


def _turns_grad_off(function: ir.Function) -> bool:
    names = (*function.calls, *map(unparse, function.decorators))
    return any("no_grad" in name or "inference_mode" in name for name in names)


def _has_flags(cls: ir.ClassDef | None) -> bool:
    params = [param for method in (_methods(cls) if cls else ()) for param in method.params]
    return any(map(_is_flag, params))


def _is_flag(param: ir.Param) -> bool:
    """A default that selects behaviour, as opposed to a size."""
    default = param.default
    return isinstance(default, ir.Const) and (isinstance(default.value, (bool, str)) or not default.value)


def _run(path: str, project: Project, module: ir.Module, entry: Entry) -> Outcome | None:
    is_script = entry.kind == "script"
    pending = None if is_script else scopes.statements_by_name(module)
    scope = Scope(path, kind="module", pending=pending, variables={"__name__": "__main__" if is_script else "module"})
    budgets = {"script": TRAINING_BUDGET, "training": TRAINING_BUDGET, "forward": MODEL_BUDGET}
    m = Machine(project, Tape(entry.kind), scope, entry.node, budgets.get(entry.kind, FUNCTION_BUDGET))
    outcome = Outcome(entry, m.tape)
    try:
        if is_script:
            statements.run_block(m, module.body)
        elif not _enter(m, outcome):
            return None
    except (OutOfBudget, RecursionError):
        m.tape.complete = False
    except Exception as error:  # one entry point's failure must not hide the others' findings
        outcome.failure = error
    outcome.steps, outcome.called = m.steps, m.called
    if outcome.method is not None:
        outcome.called.pop(outcome.method, None)
    return outcome


def _enter(m: Machine, outcome: Outcome) -> bool:
    entry, scope = outcome.entry, m.frame.scope
    node = entry.node
    if entry.owner is None:
        assert isinstance(node, ir.Function)
        return _call(m, outcome, scope.path, node, scopes.member(m, scope, node.name), is_method=False)
    cls = scopes.member(m, scope, entry.owner.name)
    if not isinstance(cls, Class) or cls.node is not entry.owner:
        return False
    if functions.FUNCTION in cls.mro:
        return entry.kind == "forward" and _enter_function_class(m, cls)
    if isinstance(node, ir.Function):
        return _enter_method(m, outcome, cls, node.name)
    if entry.kind == "forward":
        is_callable_loss = relevance.is_loss(cls.name) and _find_method(cls, "__call__")
        return _enter_method(m, outcome, cls, "__call__" if is_callable_loss else "forward")
    if "manual_backward" in _model_names(cls) and (found := _find_method(cls, "training_step")):
        instance = _build(m, cls, entry)
        m.node, m.frame.statement = found[1], found[1]
        calls.call_with(m, externals.model_member(m, "lightning", "fit"), instance)
        return True
    # A subclass may supply the networks that its base's training step uses.
    inherited = [f for c in cls.mro[1:] if c.node and not _is_model(c) for f in _methods(c.node) if relevance.trains(f)]
    outermost = [f for f in inherited if not any(f.name in other.calls for other in inherited if other is not f)]
    own = {method.name for method in _methods(entry.owner)}
    names = [f.name for f in outermost if f.name not in own and "backward" in f.calls and "zero_grad" in f.calls]
    return bool(names) and _enter_method(m, outcome, cls, names[0])


def _is_model(cls: Class) -> bool:
    return cls.scope is not None and cls.scope.is_model


def _model_names(cls: Class) -> set[str]:
    return {name for c in cls.mro if c.scope and _is_model(c) for name in c.scope.pending or ()}


def _find_method(cls: Class, name: str) -> tuple[str, ir.Function] | None:
    for ancestor in cls.mro:
        if ancestor.node and ancestor.scope and not _is_model(ancestor):
            for method in reversed(_methods(ancestor.node)):
                if method.name == name:
                    return ancestor.scope.path, method
    return None


def _enter_function_class(m: Machine, cls: Class) -> bool:
    forward, reverse = _find_method(cls, "forward"), _find_method(cls, "backward")
    if forward is None or reverse is None:
        return False
    skipped = 0 if _find_method(cls, "setup_context") else 1
    given = [_argument(m, param) for param in forward[1].params[skipped:] if param.kind == "positional"]
    functions.run_alone(m, cls, given, max(len(reverse[1].params) - 1, 1))
    return True


def _enter_method(m: Machine, outcome: Outcome, cls: Class, name: str) -> bool:
    found = _find_method(cls, name)
    if found is None:
        return False
    path, method = found
    is_static = any(unparse(decorator) in ("staticmethod", "classmethod") for decorator in method.decorators)
    receiver = cls if is_static else _build(m, cls, outcome.entry, besides=method)
    if name == "__init__":
        return True
    if name == "forward" and not modules.is_module(receiver):
        m.tape.kind = "loss" if relevance.is_loss(cls.name) else "function"
    m.module_depth += modules.is_module(receiver) and m.tape.kind != "training"
    has_receiver = not any(unparse(decorator) == "staticmethod" for decorator in method.decorators)
    outcome.method, outcome.entered_at = found, m.time
    return _call(m, outcome, path, method, attributes.get(m, receiver, name), is_method=has_receiver)


def _build(m: Machine, cls: Class, entry: Entry, besides: ir.Function | None = None) -> Instance:
    """An instance with its default arguments, completed by any method such as `setup` that `__init__` leaves out."""
    instance = Instance(cls, m.path, m.site(cls.node))
    constructor = _find_method(cls, "__init__")
    params = constructor[1].params[1:] if constructor else ()
    calls.initialise(m, instance, _arguments(params, lambda param: _option(m, param, entry.relaxed)))
    builders = [f for c in cls.mro if c.node and not _is_model(c) for f in _methods(c.node) if relevance.is_builder(f)]
    m.module_depth += 1
    for builder in builders:
        is_missing = any(name not in instance.attributes for name in builder.assigned_attributes)
        if entry.kind == "training" and is_missing and builder is not besides and builder.name != "__init__":
            if not any(builder.name in other.calls for other in builders) and not _has_run(m, builder):
                method = attributes.get(m, instance, builder.name)
                calls.call(m, method, _arguments(builder.params[1:], lambda param: _option(m, param, False)))
    m.module_depth -= 1
    return instance


def _has_run(m: Machine, method: ir.Function) -> bool:
    return any(function is method for _, function in m.called)


def _arguments(params: tuple[ir.Param, ...], value_for: Callable[[ir.Param], Value]) -> Args:
    named = ((param.name, value_for(param)) for param in params if param.kind in ("positional", "keyword"))
    return Args([], {name: value for name, value in named if value is not ABSENT})


def _option(m: Machine, param: ir.Param, relaxed: bool) -> Value:
    """A constructor's argument, or ABSENT to take its default."""
    is_scalar = bool(param.annotation and _SCALAR_TYPE.fullmatch(param.annotation))
    if param.default is None:
        return Unknown(param.name, scalar=is_scalar)
    if not (relaxed and isinstance(param.default, ir.Const) and _is_flag(param)):
        return ABSENT
    default = param.default.value
    value = Unknown(param.name, scalar=is_scalar or default is not None, default=default)
    m.tape.defaults[conditions.equality(m, value, default)] = f"`{param.name}` is not {default!r}"
    return value


def _argument(m: Machine, param: ir.Param, relaxed: bool = False) -> Value:
    annotation, default = param.annotation or "", param.default
    if default is not None and not (isinstance(default, ir.Const) and default.value is None):
        return _option(m, param, relaxed) if param.name != "inplace" else ABSENT
    if _SCALAR_TYPE.fullmatch(annotation):
        return Unknown(param.name, scalar=True)
    value = unknowns.argument(param.name)
    value.doubted &= not _NO_GRADIENT_TYPE.search(annotation)
    if default is None and "None" not in annotation and "Optional" not in annotation:
        if _TENSOR_TYPE.fullmatch(annotation):
            record.prove(m, record.as_tensor(m, value))
        value.facts.answers["==", None] = NEVER
    return value


def _call(m: Machine, outcome: Outcome, path: str, node: ir.Function, callee: Value, *, is_method: bool) -> bool:
    outcome.method, outcome.entered_at = (path, node), m.time
    kind, params = m.tape.kind, node.params[is_method:]
    lasting = _arguments(params, lambda param: _argument(m, param, outcome.entry.relaxed))
    repeats = kind == "training" or (kind == "forward" and bool(node.assigned_attributes))
    run = object()
    for number in range(2 if repeats else 1):
        if number:
            outcome.repeated_at = m.time
            # Networks and optimizers last from one call to the next. Data does not.
            fresh = _arguments(params, lambda param: _argument(m, param, outcome.entry.relaxed)).keywords
            lasting.keywords.update({name: fresh[name] for name, old in lasting.keywords.items() if _is_data(old)})
        m.loop_pass, m.last_return = Pass(run, None, number, None) if repeats else None, None
        m.node = m.frame.statement = node
        backwards = len(m.tape.backwards)
        result = calls.call(m, callee, lasting)
        if len(m.tape.backwards) == backwards or (kind != "training" and m.tape.backwards[-1].api == "grad"):
            backward.assume_backward(m, result, replace(m.last_return or m.site(node), loop_pass=m.loop_pass))
        elif any(event.site.loop_pass is not m.loop_pass for event in m.tape.backwards[backwards:]):
            break  # it has its own loop
    return True


def _is_data(value: Value) -> bool:
    if (
        not isinstance(value, Unknown)
        or value.is_module
        or value.optimizer
        or value.weights
        or value.default is not ABSENT
    ):
        return False
    return value.doubted and all(map(_is_plain_part, (value.members or {}).values()))


def _is_plain_part(value: Value) -> bool:
    return not isinstance(value, Unknown) or not (value.is_module or value.optimizer or value.weights)
