"""`re` and `fnmatch` on known text, with which programs pick the layers to freeze or replace."""

from __future__ import annotations

import re
import warnings
from fnmatch import fnmatchcase
from functools import partial

from inplace_lint.interp import (
    subscripts,
)
from inplace_lint.interp.machine import Machine
from inplace_lint.interp.registry import FUNCTIONS, implements
from inplace_lint.interp.values import (
    Args,
    Native,
    SymbolicInfo,
    Unknown,
    Value,
    bound,
    tuple_of,
)
from inplace_lint.tape.guards import ALWAYS, NEVER

MAX_TEXT = 100
MAX_REPEATS = 3
# A repeated group or a back-reference can take exponential time, and each further repeat multiplies it.
_COSTLY = re.compile(r"\)[*+{]|\\[1-9]|\(\?[^:]")


def _is_cheap(pattern: str, text: str) -> bool:
    repeats = sum(map(pattern.count, "*+{?")) + pattern.count(")") // 4
    return max(len(pattern) // 2, len(text)) <= MAX_TEXT and repeats <= MAX_REPEATS and not _COSTLY.search(pattern)


def _match(how: str, m: Machine, args: Args) -> Value:
    def attempt(text: Value) -> Value:
        pattern = args.get(0, "pattern")
        is_plain = len(args.positional) + len(args.keywords) == 2
        if not (is_plain and isinstance(pattern, str) and isinstance(text, str) and _is_cheap(pattern, text)):
            question = (it.facts if isinstance(it, Unknown) else it for it in (pattern, text))
            return Unknown(scalar=True, known=m.externals.derive((how, *question)))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = getattr(re, how)(pattern, text)
        except (re.error, OverflowError):
            return Unknown(scalar=True)
        if found is None:
            return None
        groups = [found.group(), *found.groups()]
        methods: dict[object, Value] = {
            "groups": Native(lambda *_: tuple_of(*groups[1:])),
            "group": Native(lambda m, args: subscripts.get(m, tuple_of(*groups), args.get(0, default=0))),
        }
        return Unknown(scalar=True, members=methods, known=SymbolicInfo({"truth": ALWAYS, ("==", None): NEVER}))

    return m.fork(args.get(1, "string"), attempt)


_MATCHERS = {how: partial(_match, how) for how in ("search", "match", "fullmatch")}
FUNCTIONS.update({f"re.{how}": matcher for how, matcher in _MATCHERS.items()})


@implements("re.compile")
def _compile(m: Machine, args: Args) -> Value:
    pattern = args.get(0) if len(args.positional) == 1 and not args.keywords else Unknown(scalar=True)
    return Unknown(scalar=True, members={how: bound(Native(matcher), pattern) for how, matcher in _MATCHERS.items()})


@implements("fnmatch.fnmatch", "fnmatch.fnmatchcase")
def _glob(m: Machine, args: Args) -> Value:
    text, pattern = args.get(0), args.get(1)
    is_known = isinstance(text, str) and isinstance(pattern, str) and _is_cheap(pattern, text)
    return fnmatchcase(str(text), str(pattern)) if is_known else Unknown(scalar=True)
