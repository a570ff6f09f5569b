"""Summaries of the code that validates, logs, documents and initialises, which is most of a framework.

If a procedure from another file proves inert in its trial, a call needs only a check that its arguments hold nothing
which the procedure could call or change.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from inplace_lint.interp import attributes, calls, imports, scopes
from inplace_lint.interp.subscripts import is_plain_data
from inplace_lint.interp.values import (
    Args,
    Class,
    Deferred,
    Dict,
    Function,
    Instance,
    Native,
    Partial,
    Seq,
    Unknown,
    Value,
    alternatives,
)
from inplace_lint.syntax import ir
from inplace_lint.tape.events import Tensor
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, External
from inplace_lint.torchmodel import guesses, left_calls, reach
from inplace_lint.torchmodel.state import TorchMachine
from inplace_lint.torchmodel.summaries import forwards, repeats, trials
from inplace_lint.torchmodel.summaries.library import Reuse
from inplace_lint.torchmodel.summaries.records import (
    ANY_NAME,
    DATA,
    OTHER,
    SCALAR,
    Argument,
    FunctionKey,
    Inert,
    Outline,
    Use,
)

COSTLY_STEPS = 300  # the same for one that takes tensors
WORTHWHILE_STEPS = 40  # a cheaper procedure is inlined, which tells more
_READ_ONLY_METHODS = (
    "modules", "children", "parameters", "buffers", "state_dict", "to", "keys", "values", "items", "requires_grad_",
    "forward_hook", "apply",
)  # fmt: skip


def call(m: TorchMachine, function: Function, args: Args) -> Value:
    if function.scope.path == "distributions":
        return guesses.call_distribution(m, function, args)
    if function.scope.kind == "module" and not function.scope.is_model and m.skips_calls():
        return left_calls.skipped_call(m, function, args)
    if m.memo.reuse and _is_remote(m, function) and (use := _use_for(m, args)):
        key = trials.key_of(function, use)
        summary = (
            None if key in m.memo.library.inlined or key in m.memo.refused else trials.summary_of(m, function, key)
        )
        if summary is not None and summary.steps >= (COSTLY_STEPS if summary.ran else WORTHWHILE_STEPS):
            result = _apply(m, function, args, key, summary)
            if result is not ABSENT:
                return forwards.apply(m, key, summary.ran, args, []) if summary.ran else result
    return repeats.call(m, function, args)


def _use_for(m: TorchMachine, args: Args) -> Use | None:
    values = [*args.positional, *args.keywords.values()]
    is_building = bool(m.memo.constructing) and not m.memo.has_saves  # later, a method may compute with what it holds
    if all(
        isinstance(it, (Function, Class)) or (is_building and isinstance(it, Instance)) or is_plain_data(m, it)
        for it in values
    ):
        return "body without grad" if is_building and not m.modes.grad else "body"
    if m.memo.reuse < Reuse.ALL or not forwards.is_ordinary_mode(m) or m.tape.kind in ("script", "training"):
        return None  # a whole program nearly always depends on what its helpers give
    options = [option for value in values for _, option in alternatives(value)]
    has_code = any(
        isinstance(it, (Function, Partial, Class, External)) or (isinstance(it, Instance) and it.cls.managed)
        for it in options
    )
    return None if has_code or forwards.has_changed_values(m, args) else "with tensors"


def is_transparent(m: TorchMachine, decorator: Value) -> bool:
    """Whether a decorator from another file shows no sign of changing what autograd records."""
    if not (m.memo.reuse and isinstance(decorator, Function) and _is_remote(m, decorator)):
        return False
    if trials.switches_autograd(m, decorator):
        return False
    m.memo.skipped_decorators = True
    return True


def is_helper(m: TorchMachine, value: Value) -> bool:
    return isinstance(value, Function) and _is_remote(m, value) and not left_calls.may_build_or_train(m, value)


def _is_remote(m: TorchMachine, function: Function) -> bool:
    """Code in the file that is being checked is always inlined."""
    scope = function.scope
    return scope.kind == "module" and not scope.is_model and scope.path != m.home


def _apply(m: TorchMachine, function: Function, args: Args, key: FunctionKey, summary: Inert) -> Value:
    """The result of a call, or ABSENT if these arguments could make the procedure do more."""
    given = calls.bound_parameters(m, function, args)
    has_text = any(map(_may_name_a_layer, list(given.values())[bool(function.owner) :]))
    is_vague = summary.result is OTHER or (summary.result is DATA and has_text)
    is_needed = is_vague and not (summary.ran or m.is_discarded())
    if (
        is_needed
        or not m.shared_state.configured.isdisjoint(summary.paths)
        or not _suits_arguments(function.node, summary, given)
    ):
        return ABSENT
    parts = reach.everything(list(given.values()))
    instances = [part for part in parts if isinstance(part, Instance)]
    m.spend(len(instances) // 4)
    involved = _with_overrides(m, key, summary, instances)
    if involved is None:
        return ABSENT
    changed = {name for each in involved.values() for name in (*each.changed, *each.attributes)}
    if "requires_grad" in changed:
        # Freezing can only remove a hazard, and thawing matters only where something is frozen.
        weights = (part for part in parts if isinstance(part, Tensor) and part.storage.role == "parameter")
        if not all(weight.history.needs_grad for weight in weights):
            return ABSENT
        m.memo.omissions.may_thaw = None if m.memo.is_trial else key
    late = _LateCall(m, function, args, instances)

    def filled(outline: Outline) -> Value:
        if isinstance(outline, Argument):
            return given[outline.name]
        if outline is SCALAR or (outline is DATA and not has_text):
            return Unknown(scalar=outline is SCALAR)
        return outline if isinstance(outline, LITERALS) else ABSENT

    for each_key, each in involved.items():
        _record_use(m, each_key, each, late)
    for instance in instances:
        for name in sorted(changed & instance.attributes.keys()):
            if type(old := instance.attributes[name]) is bool:
                instance.attributes[name] = Unknown(name, scalar=True)
            elif isinstance(old, (*LITERALS, Seq, Dict)):
                instance.attributes[name] = late.value_of(instance.attributes, name)
    if function.node.params and isinstance(receiver := given[function.node.params[0].name], Instance):
        for name, outline in summary.attributes.items():
            value = filled(outline)
            attributes.store(m, receiver, name, late.value_of(receiver.attributes, name) if value is ABSENT else value)
    if summary.result not in (SCALAR, DATA):
        return None if summary.result is OTHER else filled(summary.result)
    # The same question gets the same answer.
    question = [value.facts if isinstance(value, Unknown) else value for value in given.values()]
    return Unknown(scalar=summary.result is SCALAR, known=m.externals.derive((key, *question)))


class _LateCall:
    """A summary does not say what a procedure stored, so the procedure runs after all when that is first read.

    It is inert, so only its objects have to be as they were.
    """

    def __init__(self, m: TorchMachine, function: Function, args: Args, instances: list[Instance]) -> None:
        self._m = m
        self._call = partial(calls.call_function, m, function, args)
        self._position = m.position()
        self._instances = instances
        self._before: dict[int, tuple[dict[str, Value], dict[str, Value]]] = {}
        self._after: dict[int, dict[str, Value]] | None = None

    def value_of(self, variables: dict[str, Value], name: str) -> Deferred:
        if id(variables) not in self._before:
            self._before[id(variables)] = variables, dict(variables)
        return Deferred(partial(self._read, variables, name))

    def _read(self, variables: dict[str, Value], name: str) -> Value:
        if self._after is None:
            self._after = {}
            self._run()
        value = self._after.get(id(variables), {}).get(name, ABSENT)
        return Unknown(name) if value is ABSENT else value.resolve() if isinstance(value, Deferred) else value

    def _run(self) -> None:
        m = self._m
        here = m.position()
        active = m.active[:]
        now = [(it.attributes, dict(it.attributes)) for it in self._instances]
        now += [(variables, dict(variables)) for variables, _ in self._before.values()]
        _refill(self._before.values())
        m.return_to(self._position)
        m.active[:] = active
        m.frame = replace(m.frame, outer=here.frame, args=None)  # its own caller may have returned long ago
        try:
            self._call()
            self._after = {key: dict(variables) for key, (variables, _) in self._before.items()}
        finally:
            m.return_to(here)
            _refill(now)


def _refill(tables: Iterable[tuple[dict[str, Value], dict[str, Value]]]) -> None:
    for variables, contents in tables:
        variables.clear()
        variables.update(contents)


def _may_name_a_layer(value: Value) -> bool:
    if isinstance(value, Unknown):
        return isinstance(value.default, str) or any(map(_may_name_a_layer, (value.members or {}).values()))
    return isinstance(value, (str, Instance, Choice)) or (isinstance(value, (Seq, Dict)) and _has_items(value))


def _has_items(value: Seq | Dict) -> bool:
    return bool(value.items if isinstance(value, Seq) else value.entries)


def _suits_arguments(node: ir.Function, summary: Inert, given: dict[str, Value]) -> bool:
    starred = [param.name for param in node.params if param.kind in ("star", "double_star")]
    for name, value in given.items():
        if isinstance(value, (Seq, Dict)) and (name in summary.changed or (name in starred and _has_items(value))):
            return False
        if isinstance(value, (Function, Class)) and (name in summary.called or summary.result != Argument(name)):
            return False
    return True


def _with_overrides(
    m: TorchMachine, first: FunctionKey, summary: Inert, instances: list[Instance]
) -> dict[FunctionKey, Inert] | None:
    """The summaries of a procedure and of the methods that it would call on some instances, if all are inert."""
    involved = {first: summary}
    pending = [summary]
    classes = list(dict.fromkeys(instance.cls for instance in instances))
    for current in pending:
        if instances and ANY_NAME in current.changed:
            return None  # `setattr` with a name that was not known
        for instance in instances:
            held = instance.attributes
            if held.keys().isdisjoint(current.changed) and held.keys().isdisjoint(current.called):
                continue
            assigned = (it for name in held.keys() & current.changed for _, it in alternatives(held[name]))
            known = (it for it in assigned if not isinstance(it, Unknown))
            if not all(_is_replaceable(m, it) for it in (*map(held.get, held.keys() & current.called), *known)):
                return None
        for method in _methods_called(m, current, classes):
            if not isinstance(method, Function) or method.scope.kind != "module":
                return None
            key = trials.key_of(
                method, "method" if method.node.name in current.called_with_grad else "method without grad"
            )
            if key[:2] not in current.functions and key not in involved:
                if (inner := trials.summary_of(m, method, key)) is None:
                    return None
                pending.append(involved.setdefault(key, inner))
    return involved


def _is_replaceable(m: TorchMachine, value: Value) -> bool:
    """One weight behaves as any other does."""
    options = (option for _, option in alternatives(value))
    return all(isinstance(it, (Deferred, Tensor)) or is_plain_data(m, it) for it in options)


def _methods_called(m: TorchMachine, summary: Inert, classes: list[Class]) -> Iterator[Value]:
    called = summary.called - {"__init__"}  # only that of a base class, which the trial has run
    for cls in classes:
        owners = {name: it for it in reversed(cls.mro) for name in called.intersection(attributes.own_names(it))}
        for name in sorted(owners):
            owner = owners[name]
            scope = owner.scope
            if scope and scope.parent and scope.pending and isinstance(node := scope.pending[name][-1], ir.Function):
                yield Function(node, scope.parent, owner)
                continue
            value = attributes.inherited(m, [owner], name)
            is_read_only = isinstance(value, Native) and (
                name.endswith(_READ_ONLY_METHODS) or name == "reset_parameters"
            )
            makes_data = isinstance(value, Class) and not value.managed  # `settings_class = Settings`
            if not (is_read_only or makes_data or is_plain_data(m, value)):
                yield value


def _record_use(m: TorchMachine, key: FunctionKey, summary: Inert, late: _LateCall) -> None:
    memo = m.memo
    memo.applied.setdefault(key, summary)
    memo.effects.changed |= summary.changed
    memo.effects.called |= summary.called
    memo.effects.called_with_grad |= summary.called_with_grad if m.modes.grad else set()
    for path, name in summary.globals:
        scope = imports.module_scope(m, path)
        if name not in scope.variables:
            scopes.member(m, scope, name)
        scope.variables[name] = late.value_of(scope.variables, name)
