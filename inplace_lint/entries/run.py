"""Entry points: where interpretation starts in a file, with which arguments, and for how long."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from inplace_lint.entries import arguments, relevance
from inplace_lint.entries.candidates import Entry, entries_of, has_flags, methods_of, serves_forward
from inplace_lint.entries.interpreter import attributes, calls, externals, scopes, statements
from inplace_lint.entries.lessons import Lessons
from inplace_lint.entries.outlines import acts
from inplace_lint.entries.suspects import Suspects
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Args, Class, Instance, Native, Scope
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.unparse import unparse
from inplace_lint.tape.events import Pass, Tape
from inplace_lint.tape.guards import OutOfBudget
from inplace_lint.tape.operands import Value
from inplace_lint.torchmodel import backward, functions, modules, summaries

TRAINING_BUDGET = 150_000
MODEL_BUDGET = 25_000
FUNCTION_BUDGET = 8_000
# Code in another file has entry points of its own, so a model gives each call into it only so many steps.
REMOTE_SHARE = 3_000
CONNECTED_SHARE = 600
CHEAP_RUN = 1_000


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
    saw_all: bool = True
    in_full: bool = False  # stand-ins would not do
    failure: Exception | None = None


def outcomes(path: str, project: Project) -> Iterator[Outcome]:
    """Run a file's entry points, callers before helpers. A helper that has been reached is not entered again."""
    module = project.module(path)
    if module is None:
        return
    reached: dict[tuple[str, ir.Function], bool] = {}
    suspects = Suspects(project)
    lessons = Lessons(suspects.may_act)
    cut_short: set[ir.ClassDef | None] = set()  # the helpers of their `forward` are entered in its place
    for entry in entries_of(module):
        if entry.kind != "forward" and isinstance(entry.node, ir.Function) and (path, entry.node) in reached:
            continue
        if entry.kind == "function" and entry.owner in cut_short and serves_forward(entry):
            entry = replace(entry, kind="loss")
        if entry.kind == "forward" and (owner := entry.owner) is not None:
            entry = replace(entry, only_connects=not suspects.acts_itself(path, owner))
            has_backward = any(method.name == "backward" for method in methods_of(owner))
            if entry.only_connects and not has_backward and not suspects.may_act(path, owner):
                continue
        outcome = _run(path, project, module, entry, lessons)
        if outcome is None:
            continue
        if entry.kind == "forward" and not outcome.saw_all:
            cut_short.add(entry.owner)
        reached.update(outcome.called)
        yield outcome
        if _is_worth_relaxing(outcome) and (
            unknown_defaults := _run(
                path, project, module, replace(entry, unknown_defaults=True), lessons, in_full=outcome.in_full
            )
        ):
            yield unknown_defaults


def _is_worth_relaxing(outcome: Outcome) -> bool:
    entry, tape = outcome.entry, outcome.tape
    if entry.kind != "forward" or entry.owner is None or not tape.complete or not has_flags(entry.owner):
        return False
    return any(map(acts, methods_of(entry.owner))) or (bool(tape.writes) and outcome.steps < CHEAP_RUN)


def _run(
    path: str, project: Project, module: ir.Module, entry: Entry, lessons: Lessons, *, in_full: bool = False
) -> Outcome | None:
    is_script = entry.kind == "script"
    pending = None if is_script else scopes.statements_by_name(module)
    scope = Scope(path, kind="module", pending=pending, variables={"__name__": "__main__" if is_script else "module"})
    budgets = {"script": TRAINING_BUDGET, "training": TRAINING_BUDGET, "forward": MODEL_BUDGET}
    m = Machine(project, Tape(entry.kind), scope, entry.node, budgets.get(entry.kind, FUNCTION_BUDGET), lessons)
    if entry.kind not in ("script", "training"):
        m.share, m.remote_share = (REMOTE_SHARE, CONNECTED_SHARE) if entry.only_connects else (m.share, REMOTE_SHARE)
        sets_flags = entry.owner and any("inplace" in method.assigned_attributes for method in methods_of(entry.owner))
        if not in_full and not sets_flags:
            m.stand_ins = set()
    outcome = Outcome(entry, m.tape, in_full=in_full)
    try:
        if is_script:
            statements.run_block(m, module.body)
        elif not _enter(m, outcome):
            return None
    except (OutOfBudget, RecursionError):
        m.tape.complete = False
    except Exception as error:  # one entry point's failure must not hide the others' findings
        outcome.failure = error
    if entry.kind == "function" and any(b.api == "backward" and not b.assumed for b in m.tape.backwards):
        return _run(path, project, module, replace(entry, kind="training"), lessons)  # by a helper in another file
    if outcome.failure is None and summaries.may_have_hidden_a_hazard(m):
        return _run(path, project, module, entry, lessons, in_full=True)
    outcome.steps, outcome.called = m.steps, m.called
    outcome.saw_all = m.tape.complete and not m.gave_up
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
    inherited = [
        f for c in cls.mro[1:] if c.node and not _is_model(c) for f in methods_of(c.node) if relevance.trains(f)
    ]
    outermost = [f for f in inherited if not any(f.name in other.calls for other in inherited if other is not f)]
    own = {method.name for method in methods_of(entry.owner)}
    names = [f.name for f in outermost if f.name not in own and "backward" in f.calls and "zero_grad" in f.calls]
    return bool(names) and _enter_method(m, outcome, cls, names[0])


def _is_model(cls: Class) -> bool:
    return cls.scope is not None and cls.scope.is_model


def _model_names(cls: Class) -> set[str]:
    return {name for c in cls.mro if c.scope and _is_model(c) for name in c.scope.pending or ()}


def _find_method(cls: Class, name: str) -> tuple[str, ir.Function] | None:
    for ancestor in cls.mro:
        if ancestor.node and ancestor.scope and not _is_model(ancestor):
            for method in reversed(methods_of(ancestor.node)):
                if method.name == name:
                    return ancestor.scope.path, method
    return None


def _enter_function_class(m: Machine, cls: Class) -> bool:
    forward, reverse = _find_method(cls, "forward"), _find_method(cls, "backward")
    if forward is None or reverse is None:
        return False
    skipped = 0 if _find_method(cls, "setup_context") else 1
    given = [arguments.argument(m, param) for param in forward[1].params[skipped:] if param.kind == "positional"]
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
    callee = attributes.get(m, receiver, name)
    if name == "forward" and isinstance(receiver, Instance) and receiver.kind:
        callee = Native(lambda m, args: modules.run_forward(m, receiver, args))
    return _call(m, outcome, path, method, callee, is_method=has_receiver)


def _build(m: Machine, cls: Class, entry: Entry, besides: ir.Function | None = None) -> Instance:
    """An instance with its default arguments, completed by any method such as `setup` that `__init__` leaves out."""
    instance = Instance(cls, m.path, m.site(cls.node))
    instance.kind = summaries.kind_of(cls, Args([])) if modules.is_module(instance) else None
    constructor = _find_method(cls, "__init__")
    params = constructor[1].params[1:] if constructor else ()
    calls.initialise(
        m, instance, arguments.named(params, lambda param: arguments.option(m, param, entry.unknown_defaults))
    )
    builders = [
        f for c in cls.mro if c.node and not _is_model(c) for f in methods_of(c.node) if relevance.is_builder(f)
    ]
    m.module_depth += 1
    for builder in builders:
        is_missing = any(name not in instance.attributes for name in builder.assigned_attributes)
        is_outermost = builder.name != "__init__" and not any(
            builder.name in other.calls for other in builders if other.name != builder.name
        )
        if (
            entry.kind == "training"
            and is_missing
            and is_outermost
            and builder is not besides
            and not _has_run(m, builder)
        ):
            method = attributes.get(m, instance, builder.name)
            calls.call(m, method, arguments.named(builder.params[1:], lambda param: arguments.option(m, param, False)))
    m.module_depth -= 1
    return instance


def _has_run(m: Machine, method: ir.Function) -> bool:
    return any(function is method for _, function in m.called)


def _call(m: Machine, outcome: Outcome, path: str, node: ir.Function, callee: Value, *, is_method: bool) -> bool:
    outcome.method, outcome.entered_at = (path, node), m.time
    kind, params = m.tape.kind, node.params[is_method:]
    lasting = arguments.named(params, lambda param: arguments.argument(m, param, outcome.entry.unknown_defaults))
    repeats = kind == "training" or (kind == "forward" and bool(node.assigned_attributes))
    run = object()
    for number in range(2 if repeats else 1):
        if number:
            outcome.repeated_at = m.time
            # Networks and optimizers last from one call to the next. Data does not.
            fresh = arguments.named(
                params, lambda param: arguments.argument(m, param, outcome.entry.unknown_defaults)
            ).keywords
            lasting.keywords.update(
                {name: fresh[name] for name, old in lasting.keywords.items() if arguments.is_data(old)}
            )
        m.loop_pass, m.last_return = Pass(run, None, number, None) if repeats else None, None
        m.node = m.frame.statement = node
        backwards = len(m.tape.backwards)
        result = calls.call(m, callee, lasting)
        if len(m.tape.backwards) == backwards or (kind != "training" and m.tape.backwards[-1].api == "grad"):
            backward.assume_backward(m, result, replace(m.last_return or m.site(node), loop_pass=m.loop_pass))
        elif any(event.site.loop_pass is not m.loop_pass for event in m.tape.backwards[backwards:]):
            break  # it has its own loop
    return True
