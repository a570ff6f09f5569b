"""Find, from text alone, the strings by which a file may reach code that it does not import by name."""

from __future__ import annotations

import re

from msgspec import Struct

_NAME_IN_STRING = re.compile(r"""["']([\w.:/-]+)(?=["'{%])""")
_WHOLE_ARGUMENT = re.compile(r"""import_module\(\s*["']([\w.]+)["']""")
_OPEN_ENDED = re.compile(r"""["']([\w.]*\.)\w*(?:[{%]|["']\s*\+)|["'](\w[\w.]*\.)["']""")
_TOP_LEVEL = re.compile(r"^(?:@([\w.]*)|(?:async +)?(?:def|class) +(\w+))", re.MULTILINE)
_CLASS_WITH_KEYWORDS = re.compile(r"^class \w+\([^()=]*=[^()]*\)", re.MULTILINE)
_NEVER_REGISTERS = re.compile(r"^(?:torch|functools|typing)\.|dataclass|docstring|overload|contextmanager")


class NamesInStrings(Struct, frozen=True, array_like=True):
    """`words` are the strings that look like names, whole and in their dotted parts, in lower case.

    If the file calls `import_module`, `packages` holds the strings that may start the name of what it imports.
    """

    words: frozenset[str]
    imports_by_string: bool
    packages: frozenset[str]


def scan_strings(text: str) -> NamesInStrings:
    whole = {name.lower() for name in _NAME_IN_STRING.findall(text)}
    words = frozenset(whole.union(*(name.split(".") for name in whole if "." in name)))
    if "import_module" not in text:
        return NamesInStrings(words, False, frozenset())
    prefixes = {match[1] or match[2] for match in _OPEN_ENDED.finditer(text)}
    packages = {prefix.rstrip(".") or prefix for prefix in prefixes}.union(_WHOLE_ARGUMENT.findall(text))
    return NamesInStrings(words, True, frozenset(packages))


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
