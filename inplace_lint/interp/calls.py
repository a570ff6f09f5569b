"""Calls: binding arguments, inlining the callee, and building instances."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from inplace_lint import conventions
from inplace_lint.interp import (
    attributes,
    definitions,
    expressions,
    leaving,
    scopes,
    statements,
    subscripts,
)
from inplace_lint.interp.machine import Frame, Machine
from inplace_lint.interp.values import (
    Args,
    Class,
    Context,
    Descriptor,
    Dict,
    Function,
    Generator,
    GuardedElement,
    Instance,
    Native,
    Partial,
    Scope,
    Seq,
    Unknown,
    Value,
)
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import last_name
from inplace_lint.tape.guards import NEVER
from inplace_lint.tape.operands import ABSENT, Choice, External

RECURSION_ROUNDS = 2


def call(m: Machine, callee: Value, args: Args) -> Value:
    m.spend()
    if type(callee) is Partial:
        keywords = {**callee.args.keywords, **args.keywords} if callee.args.keywords else args.keywords
        return call(m, callee.function, Args(callee.args.positional + args.positional, keywords, args.is_open))
    if type(callee) is Function:
        if callee.node.is_generator:
            return Generator(partial(call_function, m, callee, args))
        return m.host.call_function(m, callee, args)
    if type(callee) is Native:
        return callee.call(m, args)
    if isinstance(callee, (External, Unknown)):
        return m.host.call(m, callee, args)
    if type(callee) is Class:
        return instantiate(m, callee, args)
    if type(callee) is Choice:
        return _call_each(m, callee, args)
    if type(callee) is Instance and (method := attributes.find(m, callee, "__call__")) is not ABSENT:
        return call(m, method, args)
    if isinstance(callee, Context):
        return definitions.decorate_with(callee, args.get(0))
    if type(callee) is Descriptor:
        return call(m, callee.function, args)
    return m.host.opaque_call(m, args)


def _call_each(m: Machine, callee: Choice[Value], args: Args) -> Value:
    return m.fork(_fitting(callee, args), lambda option: ABSENT if option is None else call(m, option, args))


def _fitting(callee: Choice[Value], args: Args) -> Choice[Value]:
    """A choice without the functions that would raise for want of an argument."""

    def fits(option: Value) -> bool:
        params = option.node.params[len(args.positional) :] if isinstance(option, Function) else ()
        return all(it.default or it.name in args.keywords or it.kind not in ("positional", "keyword") for it in params)

    options = callee.options if args.is_open else [option for option in callee.options if fits(option[1])]
    return Choice(options) if 0 < len(options) < len(callee.options) else callee


def call_with(m: Machine, callee: Value, *arguments: Value) -> Value:
    return call(m, callee, Args(list(arguments)))


def call_method(m: Machine, receiver: Value, name: str, *arguments: Value) -> Value:
    return call(m, attributes.get(m, receiver, name), Args(list(arguments)))


def call_function(m: Machine, function: Function, args: Args, on_yield: Callable[[Value], None] | None = None) -> Value:
    node = function.node
    outer = function.scope
    if len(m.active) >= m.limits.call_depth:
        m.leave_gap("depth", f"calls nest more than {m.limits.call_depth} deep here", args.values)
        return m.host.opaque_call(m, args, node)
    if node in m.active and _repeats_itself(m, node, args):
        return m.host.opaque_call(m, args, node)
    path = m.path
    caller = m.frame
    scope = Scope(outer.path, outer, bound_parameters(m, function, args), path, is_model=outer.is_model)
    receiver = args.get(0, default=caller.receiver)
    position = m.position()
    frame = Frame(
        scope=scope,
        statement=node,
        live=path,
        function=function,
        caller=m.site(),
        receiver=receiver,
        on_yield=on_yield,
        args=args,
        outer=caller,
        began=m.time,
        start=position,
    )
    if node in m.left and leaving.skips(m, frame):
        return leaving.result_of(m, frame)
    m.frame = frame
    if not outer.is_model:
        m.note_call(outer.path, node)
    m.active.append(node)
    try:
        statements.run_block(m, node.body)
    except leaving.Left as left:
        if left.frame is not frame:
            raise
        m.return_to(position)
        return leaving.result_of(m, frame)
    m.active.pop()
    if m.path:
        frame.returns.append((m.path, None))
    m.frame = caller
    m.path = path
    m.node = position.node
    if frame.raised and m.catching:
        caller.raised = m.guards.either(caller.raised, frame.raised if not frame.returns else NEVER)
    if len(frame.returns) == 1 and frame.returns[0][0] == path:
        return frame.returns[0][1]
    if frame.raised and not frame.returns and m.is_discarded() and not m.catching and _is_exit(function):
        statements.never_returns(m)
        return None
    result = m.join([(m.guards.given(guard, path), value) for guard, value in frame.returns], path)
    # A function that always raises is abstract, or wants arguments that the analysis could not supply.
    return m.host.opaque_call(m, args) if result is ABSENT else result


def _is_exit(function: Function) -> bool:
    """Whether a function that always raised is meant to, unlike an abstract method or one with a misjudged test."""
    body = function.node.body
    is_abstract = function.owner is not None and not function.scope.is_model and isinstance(body[-1], ir.Raise)
    return (
        not is_abstract and isinstance(body[-1], (ir.Raise, ir.Evaluate)) and not any(type(it) is ir.If for it in body)
    )


def _repeats_itself(m: Machine, node: ir.Function, args: Args) -> bool:
    """A recursion that nothing known steers is followed for one round, or two on the host's objects."""
    values = [*args.positional, *args.keywords.values()]
    rounds = same = 0
    frame: Frame | None = m.frame
    while frame is not None:
        if frame.args is not None and frame.function is not None and frame.function.node is node:
            rounds += frame.receiver is args.get(0) or not isinstance(frame.receiver, Instance)
            # Under a test that is not decided, a growing prefix, a list of unknowns or a new object does not end it.
            is_decided = m.path == frame.scope.created_under
            steers = _is_distinct if is_decided else partial(_has_structure, m)
            first = int(node.name == "__init__" and not is_decided)
            earlier = [*frame.args.positional, *frame.args.keywords.values()]
            same += list(filter(steers, earlier[first:])) == list(filter(steers, values[first:]))
        frame = frame.outer
    is_repeat = same >= (RECURSION_ROUNDS if any(map(m.host.owns, args.positional[:2])) else 1)
    limit = m.limits.recursion_rounds
    if not is_repeat and rounds >= limit and not all(subscripts.is_plain_data(m, it) for it in values):
        m.leave_gap("depth", f"`{node.name}` was followed for only {limit} rounds", [*args.positional])
    return is_repeat or rounds >= limit


def _is_distinct(value: Value) -> bool:
    return isinstance(value, (Instance, Seq, Dict, Function, Class, str))


def _has_structure(m: Machine, value: Value) -> bool:
    if isinstance(value, Seq):
        return any(m.host.owns(it) or isinstance(it, (Instance, Dict, Seq)) for it in value.items)
    if isinstance(value, Dict):
        return any(type(key) is str for key in value.entries)
    return isinstance(value, (Instance, Class))


def is_static(node: ir.Function) -> bool:
    return any(last_name(decorator) in ("staticmethod", "classmethod") for decorator in node.decorators)


def default_of(m: Machine, function: Function, param: ir.Param) -> Value:
    default = param.default
    if default is None:
        return ABSENT
    if type(default) is ir.Const:
        return default.value
    if param.name not in function.defaults:
        scope = function.owner.scope if function.owner and function.owner.scope else function.scope
        function.defaults[param.name] = scopes.at_import_time(
            m, scope, default, lambda: expressions.evaluate(m, default)
        )
    return function.defaults[param.name]


def bound_parameters(m: Machine, function: Function, args: Args) -> dict[str, Value]:
    variables: dict[str, Value] = {}
    positional = args.positional
    keywords = args.keywords
    used = 0
    for param in function.node.params:
        name = param.name
        kind = param.kind
        if kind == "star":
            variables[name] = Seq("tuple", positional[used:], m.path)
            used = len(positional)
        elif kind == "double_star":
            variables[name] = Dict({k: v for k, v in keywords.items() if k not in variables}, m.path)
        elif kind == "positional" and used < len(positional):
            value = positional[used]
            variables[name] = value.value if type(value) is GuardedElement else value
            used += 1
        elif name in keywords:
            variables[name] = _or_default(m, keywords[name], function, param)
        elif isinstance(rest := keywords.get("**"), Unknown) and _may_be_in_batch(function, param):
            variables[name] = subscripts.get(m, rest, name)
        else:
            value = default_of(m, function, param)
            variables[name] = Unknown(name) if value is ABSENT else value
    return variables


def _may_be_in_batch(function: Function, param: ir.Param) -> bool:
    """Whether to take an argument from an unknown `**batch`. Settings keep their defaults."""
    if param.default is None:
        return True
    is_optional = isinstance(param.default, ir.Const) and param.default.value is None
    return is_optional and function.node.name == "forward" and not conventions.CACHE.search(param.name)


def _or_default(m: Machine, value: Value, function: Function, param: ir.Param) -> Value:
    """A keyword from a dict may be present on some paths only."""
    if not isinstance(value, Choice) or param.default is None:
        return value
    missing = m.path
    for guard, _ in value.options:
        missing = m.guards.without(missing, guard)
    return m.join([*value.options, (missing, default_of(m, function, param))], m.path) if missing else value


def instantiate(m: Machine, cls: Class, args: Args) -> Value:
    if "enum.Enum" in cls.lineage:
        return args.get(0)
    if cls.managed:
        return m.host.instantiate(m, cls, args)
    instance = Instance(cls, m.path, m.site())
    initialise(m, instance, args)
    return instance


def initialise(m: Machine, instance: Instance, args: Args) -> None:
    cls = instance.cls
    if not cls.managed and ("dict" in cls.lineage or "list" in cls.lineage):
        instance.contents = Dict({}, m.path) if "dict" in cls.lineage else Seq("list", [], m.path)
    m.managed_depth += cls.managed
    maker = next((c for c in cls.mro if c.is_record or attributes.defines(c, "__init__")), None)
    if maker is not None and maker.is_record and not attributes.defines(maker, "__init__"):
        _fill_record(m, instance, args)
    elif maker is not None:
        call(m, attributes.get(m, instance, "__init__"), args)
    m.managed_depth -= cls.managed


def record_fields(cls: Class) -> list[str]:
    names = [
        statement.target.id
        for ancestor in reversed(cls.mro)
        if ancestor.node and ancestor.is_record
        for statement in ancestor.node.body
        if isinstance(statement, ir.Declare) and isinstance(statement.target, ir.Name)
    ]
    return list(dict.fromkeys(names))


def _fill_record(m: Machine, instance: Instance, args: Args) -> None:
    values = []
    for index, name in enumerate(record_fields(instance.cls)):
        value = args.get(index, name, ABSENT)
        instance.attributes[name] = attributes.get(m, instance, name) if value is ABSENT else value
        values.append(instance.attributes[name])
    if "typing.NamedTuple" in instance.cls.lineage:
        instance.contents = Seq("tuple", values, fields=tuple(record_fields(instance.cls)))
    elif isinstance(instance.contents, Dict):
        # A dataclass that is also a dict mirrors its fields there, by means that are slow to follow.
        instance.contents.entries.update(instance.attributes.items())
    elif (finish := attributes.find(m, instance, "__post_init__")) is not ABSENT:
        call(m, finish, Args([]))
