"""The `copy` module."""

from __future__ import annotations

from inplace_lint.interp import containers
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import implements
from inplace_lint.interp.values import Args, Dict, GuardedElement, Instance, Partial, Seq, Unknown, Value
from inplace_lint.tape.operands import Choice


@implements("copy.copy")
def _copy(m: Machine, args: Args) -> Value:
    value = args.get(0)
    if isinstance(value, Instance):
        return Instance(value.cls, m.path, value.site, dict(value.attributes), contents=value.contents)
    return containers.copied(m, value) if isinstance(value, (Seq, Dict)) else value


@implements("copy.deepcopy")
def deep_copy(m: Machine, args: Args) -> Value:
    copies: dict[int, Value] = {}

    def copy(value: Value) -> Value:
        if id(value) in copies:
            return copies[id(value)]
        result = value
        if isinstance(value, Instance):
            m.spend()
            result = copies[id(value)] = Instance(value.cls, m.path, value.site)
            m.host.operate(m, "copied", value, result)
            result.attributes = {name: copy(member) for name, member in value.attributes.items()}
            contents = copy(value.contents)
            result.contents = contents if isinstance(contents, (Seq, Dict)) else None
        elif isinstance(value, (Seq, Dict)):
            result = copies[id(value)] = containers.copied(m, value)
            if isinstance(result, Seq):
                result.items = [copy(item) for item in result.items]
            else:
                result.entries = {key: copy(item) for key, item in result.entries.items()}
        elif isinstance(value, Choice):
            result = Choice([(guard, copy(option)) for guard, option in value.options])
        elif isinstance(value, GuardedElement):
            result = GuardedElement(value.guard, copy(value.value))
        elif isinstance(value, Partial):
            result = Partial(value.function, Args([copy(item) for item in value.args.positional], value.args.keywords))
        elif isinstance(value, Unknown) and not value.scalar:
            result = copies[id(value)] = Unknown(value.name, known=value.facts, default=value.default)
            m.host.operate(m, "copied", value, result)
        elif m.host.owns(value):
            result = copies[id(value)] = m.host.operate(m, "deepcopy", value)
        return result

    return copy(args.get(0))
