"""Find, from text alone, the strings by which a file may reach code that it does not import by name."""

from __future__ import annotations

import re
from itertools import pairwise

from msgspec import Struct

_NAME_IN_STRING = re.compile(r"""["']([\w.:/-]+)(?=["'{%])""")
_WHOLE_ARGUMENT = re.compile(r"""import_module\(\s*["']([\w.]+)["']""")
_OPEN_ENDED = re.compile(r"""["']([\w.]*\.)\w*(?:[{%]|["']\s*\+)|["'](\w[\w.]*\.)["']""")
_JOINS = re.compile(r"""\}\.\{|%s\.%s|\+\s*["']\.["']\s*\+|["']\.["']\.join""")
_LOOK_BACK = 500  # characters before a call in which its argument may be built
_TOP_LEVEL = re.compile(r"^(?:@([\w.]*)|(?:async +)?(?:def|class) +(\w+))", re.MULTILINE)
_CLASS_WITH_KEYWORDS = re.compile(r"^class \w+\([^()=]*=[^()]*\)", re.MULTILINE)
_NEVER_REGISTERS = re.compile(r"^(?:torch|functools|typing|pytest)\.|dataclass|docstring|overload|contextmanager")


class NamesInStrings(Struct, frozen=True, array_like=True):
    """`words` are the strings that look like names, in lower case: whole, in dotted parts, and in pairs of parts.

    If the file calls `import_module`, `packages` holds the strings that may start the name of what it imports,
    and `joins_names` says that it may put a package before a name, as `f"{package}.{name}"` does.
    """

    words: frozenset[str]
    imports_by_string: bool
    packages: frozenset[str] = frozenset()
    joins_names: bool = False


def scan_strings(text: str, *, imports_by_string: bool) -> NamesInStrings:
    whole = {name.lower() for name in _NAME_IN_STRING.findall(text)}
    dotted = [name.split(".") for name in whole if "." in name]
    words = frozenset(whole.union(*dotted, *(map(".".join, pairwise(parts)) for parts in dotted)))
    if not imports_by_string:
        return NamesInStrings(words, False)
    prefixes = {match[1] or match[2] for match in _OPEN_ENDED.finditer(text)}
    packages = {prefix.rstrip(".") or prefix for prefix in prefixes}.union(_WHOLE_ARGUMENT.findall(text))
    calls = re.finditer(r"import_module\(.*\n?.*", text)
    joins_names = any(_JOINS.search(text, max(call.start() - _LOOK_BACK, 0), call.end()) for call in calls)
    return NamesInStrings(words, True, frozenset(packages), joins_names)


def registered_keys(text: str) -> frozenset[str]:
    """The keys under which the file's decorators may put its functions and classes in a registry, in lower case."""
    keys: set[str] = set()
    start = None  # of the first decorator that may register the next definition
    for match in _TOP_LEVEL.finditer(text):
        if match[2] and start is not None:
            keys.update([match[2], *_NAME_IN_STRING.findall(text, start, match.start())])
            start = None
        elif not match[2] and start is None and not _NEVER_REGISTERS.search(match[1]):
            start = match.start()
    for header in _CLASS_WITH_KEYWORDS.findall(text):  # for an `__init_subclass__`
        keys.update(_NAME_IN_STRING.findall(header))
    return frozenset(key.lower() for key in keys)
