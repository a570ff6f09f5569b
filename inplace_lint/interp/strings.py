"""String operations, which run for real on known text because it often names a layer or an attribute."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from inplace_lint.interp import conditions, iteration
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.values import Args, Generator, Native, Seq, Unknown, Value
from inplace_lint.tape.operands import ABSENT, LITERALS, Choice, Plain

MAX_TEXT = 2000
_METHODS = frozenset(
    [
        "lower",
        "upper",
        "title",
        "capitalize",
        "strip",
        "lstrip",
        "rstrip",
        "split",
        "rsplit",
        "partition",
        "rpartition",
        "replace",
        "startswith",
        "endswith",
        "find",
        "rfind",
        "count",
        "isdigit",
        "isalpha",
        "removeprefix",
        "removesuffix",
        "join",
        "format",
    ]
)
# A huge width would build a huge string, and a field with `.` or `[` would reach into our own objects.
_UNSAFE_FORMAT = re.compile(r"\d{3}|\*|\{[^}:]*[.\[]|\{[^}]*\{")


def _plain(value: Value) -> object:
    """A Python value, or ABSENT if any part is not known."""
    value = conditions.pinned_value(value)
    if isinstance(value, Seq) and not value.open:
        items = tuple(map(_plain, value.items))
        return ABSENT if any(item is ABSENT for item in items) else items
    return value if isinstance(value, LITERALS) else ABSENT


def _attempt(operation: Callable[[], Plain | list[Value] | tuple[Value, ...]]) -> Value:
    try:
        result = operation()
    except (TypeError, ValueError, LookupError, OverflowError):
        return Unknown(scalar=True)
    if isinstance(result, (list, tuple)):
        return Seq("list", list(result))
    return Unknown(scalar=True) if isinstance(result, str) and len(result) > MAX_TEXT else result


def method(text: str, name: str) -> Value:
    return Native(partial(_call_method, text, name)) if name in _METHODS else ABSENT


def _call_method(text: str, name: str, m: Machine, args: Args) -> Value:
    if len(args.positional) == 1 and isinstance(only := args.get(0), Choice):
        return m.fork(only, lambda option: _call_method(text, name, m, Args([option], args.keywords)))
    positional = [_plain(iteration.as_seq(m, v) if isinstance(v, Generator) else v) for v in args.positional]
    keywords = {key: _plain(value) for key, value in args.keywords.items()}
    is_unsafe = len(text) > MAX_TEXT or (name == "format" and _UNSAFE_FORMAT.search(text))
    if is_unsafe or any(value is ABSENT for value in (*positional, *keywords.values())):
        return _unknown_text(m, text, *args.positional)
    return _attempt(lambda: getattr(text, name)(*positional, **keywords))


def formatted(m: Machine, template: str, values: Value) -> Value:
    plain = _plain(values)
    if plain is ABSENT or _UNSAFE_FORMAT.search(template):
        return _unknown_text(m, template, values)
    return _attempt(lambda: template % plain)


def joined(m: Machine, parts: list[Value]) -> Value:
    plain = [_plain(part) for part in parts]
    if any(part is ABSENT for part in plain):
        text = _unknown_text(m, *parts)
        text.facts.prefix = parts[0] if isinstance(parts[0], str) else ""
        return text
    return _attempt(lambda: "".join(map(str, plain)))


def _unknown_text(m: Machine, *parts: Value) -> Unknown:
    """The same parts give the same text, so a name built for `setattr` finds its value at `getattr`."""
    key = tuple(part.facts if isinstance(part, Unknown) else conditions.key_of(part) for part in parts)
    return Unknown(scalar=True, known=m.externals.derive(key))
