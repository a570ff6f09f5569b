"""Summaries of the code that validates, logs, documents and initialises, which is most of a framework.

A procedure from another file is tried once in a world of its own, with unknown arguments. If it proves inert, a call
needs only a check that its arguments hold nothing which the procedure could call or change.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from typing import Any

from inplace_lint.interp import attributes, calls, imports, scopes
from inplace_lint.interp.machine import OBJECT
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
    Scope,
    Seq,
    Unknown,
    alternatives,
)
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.tape.budget import Budget
from inplace_lint.tape.events import Tape, Tensor, Write
from inplace_lint.tape.guards import ALWAYS, NEVER, Guards, OutOfBudget
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, External, Value
from inplace_lint.torchmodel import effects, reach
from inplace_lint.torchmodel.state import Modes, TorchMachine, submodule
from inplace_lint.torchmodel.summaries import forwards
from inplace_lint.torchmodel.summaries.memo import (
    ANY_NAME,
    ANY_SUBMODULE,
    DATA,
    OTHER,
    SCALAR,
    SWITCHES,
    Argument,
    Depended,
    FunctionKey,
    Inert,
    Library,
    Memo,
    NotInert,
    Question,
    Reuse,
    Use,
)

TRIAL_STEPS = 30_000
COSTLY_STEPS = 300  # the same for one that takes tensors
WORTHWHILE_STEPS = 40  # a cheaper procedure is inlined, which tells more
_READ_ONLY_METHODS = (
    "modules", "children", "parameters", "buffers", "state_dict", "to", "keys", "values", "items", "requires_grad_",
    "forward_hook", "apply",
)  # fmt: skip


def call(m: TorchMachine, function: Function, args: Args) -> Value:
    if m.memo.reuse and _is_remote(m, function) and (use := _use_for(m, args)):
        key = _key(function, use)
        summary = None if key in m.memo.library.inlined or key in m.memo.refused else _summary(m, function, key)
        if summary is not None and summary.steps >= (COSTLY_STEPS if summary.ran else WORTHWHILE_STEPS):
            result = _apply(m, function, key, summary, calls.bound_parameters(m, function, args))
            if result is not ABSENT:
                return forwards.apply(m, key, summary.ran, args, []) if summary.ran else result
    return calls.call_function(m, function, args)


def _use_for(m: TorchMachine, args: Args) -> Use | None:
    values = [*args.positional, *args.keywords.values()]
    is_building = bool(m.memo.constructing) and not m.memo.has_saves  # later, a method may compute with what it holds
    if all(
        isinstance(it, (Function, Class)) or (is_building and isinstance(it, Instance)) or is_plain_data(m, it)
        for it in values
    ):
        return "body"
    if m.memo.reuse < Reuse.ALL or not forwards.is_ordinary_mode(m) or m.tape.kind in ("script", "training"):
        return None  # a whole program nearly always depends on what its helpers give
    options = [option for value in values for _, option in alternatives(value)]
    has_code = any(
        isinstance(it, (Function, Partial, Class, External)) or (isinstance(it, Instance) and it.cls.managed)
        for it in options
    )
    return None if has_code else "with tensors"


def is_transparent(m: TorchMachine, decorator: Value) -> bool:
    """Whether a decorator from another file shows no sign of changing what autograd records."""
    if not (m.memo.reuse and isinstance(decorator, Function) and _is_remote(m, decorator)):
        return False
    library, key = m.memo.library, _key(decorator)
    if key not in library.shared.decorators:
        listener = _Listener(m.project)
        lookup = _trial_machine(m, listener, library.for_trial(), Budget(Guards(), TRIAL_STEPS), decorator.node)
        acts = effects.Effects(lookup).shows(effects.Signs.AUTOGRAD, key[0], decorator.node)
        library.shared.decorators[key] = not acts, frozenset(listener.questions)
    is_plain, questions = library.shared.decorators[key]
    _ask_again(m, ("decorator", key), questions)
    m.memo.skipped_decorators |= is_plain
    return is_plain


def _is_remote(m: TorchMachine, function: Function) -> bool:
    """Code in the file that is being checked is always inlined."""
    scope = function.scope
    return scope.kind == "module" and not scope.is_model and scope.path != m.home


def _ask_again(m: TorchMachine, key: object, questions: frozenset[Question]) -> None:
    if key not in m.memo.library.asked:
        m.memo.library.asked.add(key)
        for method, arguments in questions:
            getattr(m.project, method)(*arguments)


def _trial_machine(
    caller: TorchMachine, project: _Listener, library: Library, budget: Budget, node: ir.Function
) -> TorchMachine:
    tape, memo = Tape("function", budget.guards, budget), Memo(library, Reuse.PROCEDURES, is_trial=True)
    m = TorchMachine(caller.host, project, tape, Scope("", kind="module"), node, memo)
    m.grants_left = 0
    m.watch_for_idle_calls(library.idlers)
    return m


def _key(function: Function, use: Use = "body") -> FunctionKey:
    return function.scope.path, function.node.at, use


class _Listener:
    """Notes what a trial asks about the project, since each file that uses its summary depends on the answers."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.questions: set[Question] = set()

    def __getattr__(self, method: str) -> Any:
        def ask(*arguments: object) -> object:
            self.questions.add((method, arguments))
            return getattr(self._project, method)(*arguments)

        return ask


def _summary(m: TorchMachine, function: Function, key: FunctionKey) -> Inert | None:
    library = m.memo.library
    if key in library.unfinished:
        # What a cycle of calls gives must not depend on where it was entered, so none of it is summarised.
        cycle = list(dropwhile(key.__ne__, library.unfinished))
        library.unfinished.update(dict.fromkeys(cycle if len(cycle) > 1 else (), True))
        return None
    if key not in library.shared.procedures:
        library.unfinished[key] = False
        try:
            summary = _try(m, function, key[2])
        finally:
            is_recursive = library.unfinished.pop(key)
        library.shared.procedures[key] = None if is_recursive else summary
    return library.shared.procedures[key]


def _try(caller: TorchMachine, original: Function, use: Use) -> Inert | None:
    listener, library = _Listener(caller.project), caller.memo.library.for_trial()
    budget = Budget(Guards(), TRIAL_STEPS)
    while True:
        m = _trial_machine(caller, listener, library, budget, original.node)
        try:
            return _learn(m, original, listener, use)
        except (OutOfBudget, NotInert):
            return None
        except Depended as needed:
            library.inlined.add(needed.summary)


def _learn(m: TorchMachine, original: Function, listener: _Listener, use: Use) -> Inert | None:
    node, memo = original.node, m.memo
    scope = imports.module_scope(m, original.scope.path)
    owner = scopes.member(m, scope, original.owner.name) if original.owner else None
    if owner is not None and not isinstance(owner, Class):
        return None
    given: dict[str, Value] = {
        param.name: Unknown(param.name, maybe_needs_grad=use == "with tensors") for param in node.params
    }
    receiver = Instance(Class(""), m.path, m.site())
    if use == "with tensors" and owner:
        return None
    if has_receiver := bool(owner and node.params and not calls.is_static(node)):
        receiver = given[node.params[0].name] = _any_instance(m, owner or receiver.cls)
    before, modes = dict(receiver.attributes), Modes(grad=NEVER if use == "method without grad" else ALWAYS)
    memo.constructing.append(receiver)
    m.modes = modes
    positional = [given[param.name] for param in node.params if param.kind == "positional"]
    keywords = {param.name: given[param.name] for param in node.params if param.kind == "keyword"}
    ran = None
    if use == "with tensors":
        args = Args(positional, keywords)
        result, ran, keeps_state = forwards.learn(
            m, [], args, partial(calls.call_function, m, Function(node, scope), args)
        )
        if ran is None or keeps_state:
            return None
    elif use == "body":
        result = calls.call_function(m, Function(node, scope, owner), Args(positional, keywords))
    else:
        method = attributes.get(m, receiver if has_receiver else owner, node.name)
        result = calls.call(m, method, Args(positional[has_receiver:], keywords))
    stored = {name: value for name, value in receiver.attributes.items() if value is not before.get(name)}
    stored = {name if type(name) is str else f"<{id(name)}>": value for name, value in stored.items()}  # by `__dict__`
    if m.modes != modes or not _is_harmless(m, stored) or (ran is None and any(map(_is_tracked, m.tape.writes))):
        return None
    memo.called.update(name for name, value in given.items() if value in m.registered)
    for name in [name for name in stored if name.startswith("<")]:  # given to `setattr`, and not known
        if (value := stored.pop(name)) is True or value in given.values():
            memo.changed.add(ANY_NAME)
    names, inner = {id(value): name for name, value in given.items()}, memo.applied.values()
    return Inert(
        _outline(m, result, names),
        {name: _outline(m, value, names) for name, value in stored.items()},
        frozenset(memo.changed),
        frozenset(memo.called).union(function.name for _, function in m.called),
        frozenset(memo.called_with_grad).union(function.name for (_, function), is_on in m.called.items() if is_on),
        frozenset((path, function.at) for path, function in m.called).union(*(each.functions for each in inner)),
        frozenset((path, name) for path, name in m.global_stores if name.isidentifier()),
        ran,
        m.budget.spent + sum(each.steps for each in inner),
        frozenset(listener.questions),
        frozenset(m.modules).union(*(each.paths for each in inner)),
    )


def _any_instance(m: TorchMachine, cls: Class) -> Instance:
    """An instance of some subclass, which may have overridden any constant and may hold any submodule."""
    instance = Instance(cls, m.path, m.site())
    for ancestor in cls.mro:
        for name, (statement, *_) in ((ancestor.scope and ancestor.scope.pending) or {}).items():
            if not isinstance(statement, ir.Function):
                instance.attributes[name] = Unknown(name)
    if cls.managed:
        instance.attributes.update({"training": Unknown("training"), ANY_SUBMODULE: submodule()})
    return instance


def _is_tracked(write: Write) -> bool:
    return bool(write.op.grad_mode) and write.tensor.counter is write.tensor.storage


def _is_harmless(m: TorchMachine, stored: dict[str, Value]) -> bool:
    tape = m.tape
    return not (
        tape.backwards
        or tape.gaps
        or any(name == OBJECT for _, name in m.global_stores)
        or any(isinstance(value, Class) for value in m.registered)
        or any(effects.computes(hook.node) for hook in m.memo.hooks)
        or any(isinstance(value, Tensor) for value in reach.everything([*stored.values()]))
        or SWITCHES.intersection((*stored, *m.memo.changed))
    )


def _outline(m: TorchMachine, value: Value, arguments: dict[int, str]) -> Value:
    if id(value) in arguments:
        return Argument(arguments[id(value)])
    options = [option for _, option in alternatives(value)]
    if isinstance(value, LITERALS):
        return value
    if any(id(option) in arguments for option in options):
        return OTHER
    is_scalar = all(isinstance(it, (bool, int, float)) or (isinstance(it, Unknown) and it.scalar) for it in options)
    return SCALAR if is_scalar else DATA if all(_tells_nothing(m, option, arguments) for option in options) else OTHER


def _tells_nothing(m: TorchMachine, value: Value, arguments: dict[int, str]) -> bool:
    """Whether an unknown will do as well as some data. A word, or a default, may later name a layer."""
    if isinstance(value, str):
        return not value.isidentifier()
    if isinstance(value, Unknown):
        root = value
        while root.parent is not None:
            root = root.parent
        return m.is_plain(value) and value.default is ABSENT and (not root.name or id(root) in arguments)
    if isinstance(value, Seq) and value.kind == "tuple":
        return all(_tells_nothing(m, option, arguments) for item in value.items for _, option in alternatives(item))
    return m.is_plain(value)


def _apply(m: TorchMachine, function: Function, key: FunctionKey, summary: Inert, given: dict[str, Value]) -> Value:
    """The result of a call, or ABSENT if these arguments could make the procedure do more."""
    has_text = any(map(_may_name_a_layer, list(given.values())[bool(function.owner) :]))
    is_vague = summary.result is OTHER or (summary.result is DATA and has_text)
    is_needed = is_vague and not (summary.ran or m.is_discarded())
    if is_needed or not m.configured.isdisjoint(summary.paths) or not _suits_arguments(function.node, summary, given):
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
        m.memo.may_thaw = key
    demand = Deferred(partial(_demand, key))

    def filled(outline: Value) -> Value:
        if isinstance(outline, Argument):
            return given[outline.name]
        if outline is SCALAR or (outline is DATA and not has_text):
            return Unknown(scalar=outline is SCALAR)
        return demand if outline in (DATA, OTHER) else outline

    for each_key, each in involved.items():
        _record_use(m, each_key, each, demand)
    for instance in instances:
        instance.attributes.update(
            {name: _forgotten(instance, name, demand) for name in changed & instance.attributes.keys()}
        )
    if function.node.params and isinstance(receiver := given[function.node.params[0].name], Instance):
        for name, outline in summary.attributes.items():
            attributes.store(m, receiver, name, filled(outline))
    if summary.result not in (SCALAR, DATA):
        return None if summary.result is OTHER else filled(summary.result)
    # The same question gets the same answer.
    question = [value.facts if isinstance(value, Unknown) else value for value in given.values()]
    return Unknown(scalar=summary.result is SCALAR, known=m.externals.derive((key, *question)))


def _demand(key: FunctionKey) -> Value:
    raise Depended(key)


def _forgotten(instance: Instance, name: str, demand: Deferred) -> Value:
    old = instance.attributes[name]
    return (
        Unknown(name, scalar=True) if type(old) is bool else demand if isinstance(old, (*LITERALS, Seq, Dict)) else old
    )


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
    involved, pending = {first: summary}, [summary]
    classes = list(dict.fromkeys(instance.cls for instance in instances))
    for current in pending:
        if instances and ANY_NAME in current.changed:
            return None  # `setattr` with a name that was not known
        for instance in instances:
            held = instance.attributes
            names = held.keys() & current.called | held.keys() & current.changed
            if not all(_is_replaceable(m, held[name]) for name in names):
                return None
        for method in _methods_called(m, current, classes):
            if not isinstance(method, Function) or method.scope.kind != "module":
                return None
            key = _key(method, "method" if method.node.name in current.called_with_grad else "method without grad")
            if key[:2] not in current.functions and key not in involved:
                if (inner := _summary(m, method, key)) is None:
                    return None
                pending.append(involved.setdefault(key, inner))
    return involved


def _is_replaceable(m: TorchMachine, value: Value) -> bool:
    """One weight behaves as any other does."""
    options = (option for _, option in alternatives(value))
    return all(isinstance(it, (Deferred, Tensor)) or is_plain_data(m, it) for it in options)


def _methods_called(m: TorchMachine, summary: Inert, classes: list[Class]) -> Iterator[Value]:
    for cls in classes:
        for name in sorted(summary.called & attributes.names_of(cls)):
            if name == "__init__":  # only that of a base class, which the trial has run
                continue
            owner = next(ancestor for ancestor in cls.mro if attributes.defines(ancestor, name))
            scope = owner.scope
            if scope and scope.parent and scope.pending and isinstance(node := scope.pending[name][-1], ir.Function):
                yield Function(node, scope.parent, owner)
                continue
            value = attributes.inherited(m, [owner], name)
            is_read_only = isinstance(value, Native) and (
                name.endswith(_READ_ONLY_METHODS) or name == "reset_parameters"
            )
            if not is_read_only and not is_plain_data(m, value):
                yield value


def _record_use(m: TorchMachine, key: FunctionKey, summary: Inert, demand: Deferred) -> None:
    memo = m.memo
    if key not in memo.applied:
        memo.applied[key] = summary
        _ask_again(m, key, summary.questions)
    memo.changed |= summary.changed
    memo.called |= summary.called
    memo.called_with_grad |= summary.called_with_grad if m.modes.grad else set()
    for path, name in summary.globals:
        scope = imports.module_scope(m, path)
        scope.started.add(name)
        scope.variables[name] = demand
