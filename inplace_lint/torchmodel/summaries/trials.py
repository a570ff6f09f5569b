"""Try a procedure in a world of its own, with unknown arguments. So its summary depends on no caller."""

from __future__ import annotations

from functools import partial
from itertools import dropwhile

from inplace_lint.facts import vocabulary
from inplace_lint.interp import attributes, calls, imports, leaving, scopes
from inplace_lint.interp.shared_state import OBJECT
from inplace_lint.interp.values import (
    Args,
    Class,
    Function,
    Instance,
    Scope,
    Seq,
    Unknown,
    Value,
    alternatives,
)
from inplace_lint.syntax import ir
from inplace_lint.tape.budget import Budget
from inplace_lint.tape.events import Tape, Tensor, Write
from inplace_lint.tape.guards import ALWAYS, NEVER, Guards, OutOfBudget
from inplace_lint.tape.operands import ABSENT, LITERALS
from inplace_lint.torchmodel import left_calls, reach
from inplace_lint.torchmodel.state import Modes, TorchMachine, submodule
from inplace_lint.torchmodel.summaries import forwards
from inplace_lint.torchmodel.summaries.library import Library, Reuse
from inplace_lint.torchmodel.summaries.memo import Memo, NotInert
from inplace_lint.torchmodel.summaries.omissions import Depended
from inplace_lint.torchmodel.summaries.records import (
    ANY_NAME,
    ANY_SUBMODULE,
    DATA,
    OTHER,
    SCALAR,
    SWITCHES,
    Argument,
    FunctionKey,
    Inert,
    Outline,
    Use,
)


def key_of(function: Function, use: Use = "body") -> FunctionKey:
    return function.scope.path, function.node.at, use


def summary_of(m: TorchMachine, function: Function, key: FunctionKey) -> Inert | None:
    library = m.memo.library
    if key in library.unfinished:
        # What a cycle of calls gives must not depend on where it was entered, so none of it is summarised.
        cycle = list(dropwhile(key.__ne__, library.unfinished))
        library.unfinished.update(dict.fromkeys(cycle if len(cycle) > 1 else (), True))
        return None
    return library.shared.procedures.get(partial(_summarise, m, function), key)


def _summarise(m: TorchMachine, function: Function, key: FunctionKey) -> Inert | None:
    unfinished = m.memo.library.unfinished
    unfinished[key] = False
    try:
        summary = _try(m, function, key[2])
    finally:
        is_recursive = unfinished.pop(key)
    return None if is_recursive else summary


class _Review:
    """Ends a trial soon after it has failed."""

    def __init__(self, m: TorchMachine, use: Use) -> None:
        self._m = m
        self._use = use
        self._watch = leaving.Watch(m, is_exact=False)
        self._next_check = 0

    def review(self) -> None:
        self._watch.review()
        if self._m.budget.spent > self._next_check:
            self._next_check = self._m.budget.spent * 3 // 2
            if _has_failed(self._m, self._use):
                raise NotInert


def _trial_machine(caller: TorchMachine, library: Library, node: ir.Function, use: Use) -> TorchMachine:
    steps = library.limits.helper_trial_steps if use == "with tensors" else library.limits.trial_steps
    guards = Guards()
    tape = Tape("function", guards, Budget(guards, steps))
    memo = Memo(library, Reuse.PROCEDURES, is_trial=True)
    m = TorchMachine(caller.host, caller.project, tape, Scope("", kind="module"), node, memo)
    m.budget.on_review = _Review(m, use).review
    m.budget.limit = m.budget.size  # a hurried trial would show nothing
    return m


def _try(caller: TorchMachine, original: Function, use: Use) -> Inert | None:
    library = caller.memo.library.for_trial()
    while True:
        m = _trial_machine(caller, library, original.node, use)
        try:
            return _learn(m, original, use)
        except (OutOfBudget, NotInert):
            return None
        except Depended as needed:
            library.inlined.update(needed.summaries)
        finally:
            library.shared.steps += m.budget.spent
            m.release()
            m.tape.release()


def _learn(m: TorchMachine, original: Function, use: Use) -> Inert | None:
    node = original.node
    memo = m.memo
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
    before = dict(receiver.attributes)
    modes = Modes(grad=NEVER if use.endswith("without grad") else ALWAYS)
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
    elif use.startswith("body"):
        result = calls.call_function(m, Function(node, scope, owner), Args(positional, keywords))
    else:
        method = attributes.get(m, receiver if has_receiver else owner, node.name)
        result = calls.call(m, method, Args(positional[has_receiver:], keywords))
    stored = {name: value for name, value in receiver.attributes.items() if value is not before.get(name)}
    stored = {name if type(name) is str else f"<{id(name)}>": value for name, value in stored.items()}  # by `__dict__`
    if m.modes != modes or _has_failed(m, use) or not _is_harmless(m, stored):
        return None
    memo.effects.called.update(name for name, value in given.items() if value in m.shared_state.values)
    for name in [name for name in stored if name.startswith("<")]:  # given to `setattr`, and not known
        if (value := stored.pop(name)) is True or value in given.values():
            memo.effects.changed.add(ANY_NAME)
    names = {id(value): name for name, value in given.items()}
    inner = memo.applied.values()
    called = {function: has_grad for (_, function), has_grad in m.called.items() if function is not node}
    return Inert(
        result=_outline(m, result, names),
        attributes={name: _outline(m, value, names) for name, value in stored.items()},
        changed=frozenset(memo.effects.changed),
        called=frozenset(memo.effects.called).union(function.name for function in called),
        called_with_grad=frozenset(memo.effects.called_with_grad).union(
            function.name for function, has_grad in called.items() if has_grad
        ),
        functions=frozenset((path, function.at) for path, function in m.called).union(
            *(each.functions for each in inner)
        ),
        globals=frozenset((path, name) for path, name in m.shared_state.stores if name.isidentifier()),
        ran=ran,
        steps=m.budget.spent + sum(each.steps for each in inner),
        paths=frozenset(m.modules).union(*(each.paths for each in inner)),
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


def _has_failed(m: TorchMachine, use: Use) -> bool:
    tape = m.tape
    if tape.backwards or tape.gaps:
        return True
    if use == "with tensors":
        return any(forwards.sources_of_limited_ops(m, tape.ops, _is_an_argument))
    return any(map(_is_tracked, tape.writes))


def _is_an_argument(tensor: Tensor) -> bool:
    return tensor.made_by is None and bool(tensor.history.doubt)


def _is_tracked(write: Write) -> bool:
    return bool(write.op.grad_mode) and write.tensor.counter is write.tensor.storage


def _is_harmless(m: TorchMachine, stored: dict[str, Value]) -> bool:
    return not (
        any(name == OBJECT for _, name in m.shared_state.stores)
        or any(isinstance(value, Class) for value in m.shared_state.values)
        or any(vocabulary.computes(hook.node) for hook in m.memo.effects.hooks)
        or any(isinstance(value, Tensor) for value in reach.everything([*stored.values()]))
        or SWITCHES.intersection((*stored, *m.memo.effects.changed))
    )


def _outline(m: TorchMachine, value: Value, arguments: dict[int, str]) -> Outline:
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


def switches_autograd(m: TorchMachine, function: Function) -> bool:
    """Whether a function, or code near it, shows a sign of changing what autograd records."""
    library = m.memo.library

    def search(_: FunctionKey) -> bool:
        return any(map(library.graph.switches_autograd, left_calls.code_around(m, function)))

    return library.shared.switches.get(search, key_of(function))
