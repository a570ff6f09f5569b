"""Cut a file into the statements of its top level, and list what each defines and names, from text alone."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator

from msgspec import Struct

from inplace_lint.sources.lexical import STRING_OR_COMMENT
from inplace_lint.syntax.import_scan import ScannedImport
from inplace_lint.syntax.name_scan import NamesInStrings, registered_keys, scan_strings
from inplace_lint.syntax.quick import defined_names

_NEXT_STATEMENT = re.compile(r"\n(?=[^\s)\]}])(?!(?:else|elif|except|finally)\b)")
_STRING = re.compile(STRING_OR_COMMENT)
_DEFINITION = re.compile(r"^(?:(?:async\s+)?def|class)\b", re.MULTILINE)
_ONLY_IMPORTS = re.compile(r"(?:import|from)\b(?:[\w \t.,*]|\\\n)*(?:\([^()]*\))?\s*")
_FORM_FEEDS = re.compile(r"^[ \t\f]*\f", re.MULTILINE)  # indentation counts from the last one
_MAIN_GUARD = re.compile(r"if\s+__name__\s*==\s*.__main__")
_DOTTED = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*")
_CHANGED = re.compile(r"(?:^|[:;]|\bin\b)[ \t]*(?:(\w+)(?=[.\[])[\w.]*|\w+)(?:\(\s*(\w+))?", re.MULTILINE)
_ANY_NAME = re.compile(r"(?<![\w.])(?<!def )(?:eval\(|exec\(|globals\(\)|sys\.modules)")
_ANY_LOCAL = re.compile(r"\b(?:locals|vars)\(\)")
_BINDS_ANY_NAME = re.compile(r"globals\(\)(?:\[.*\]\s*=[^=]|\.update)")


class Piece(Struct, frozen=True, array_like=True, kw_only=True):
    """It `changes` names without binding them, as `table[key] = f` and `freeze(net)` do."""

    defines: frozenset[str]
    changes: frozenset[str]
    uses: frozenset[str]  # the file's own names and imports, or with a `*` import any name
    chains: frozenset[str]  # the dotted names that start with an import
    uses_any_name: bool
    defines_any_name: bool
    is_class: bool
    strings: NamesInStrings
    keys: frozenset[str]


def scan_pieces(code: str, imports: Iterable[ScannedImport]) -> list[Piece]:
    """Of code `without_prose`. Every set may hold too much."""
    imported = {bound for item in imports for bound, _ in item.names}
    code = _FORM_FEEDS.sub("", unicodedata.normalize("NFKC", code))
    texts = [it for it in _statements(code) if not _ONLY_IMPORTS.fullmatch(it)]
    defined = [frozenset[str]() if _MAIN_GUARD.match(text) else defined_names(text) for text in texts]
    known = imported.union(*defined)
    imports_by_string = "import_module" in code
    pieces = []
    for text, defines in zip(texts, defined, strict=True):
        root_of = {name: name.partition(".")[0] for name in set(_DOTTED.findall(text))}
        definition = _DEFINITION.search(text)
        changed = () if definition or _MAIN_GUARD.match(text) else _CHANGED.findall(text)
        piece = Piece(
            defines=defines - {"__all__"},
            changes=frozenset(
                name for pair in changed for name in pair if name in known or _may_be_starred(name, known)
            )
            - {""},
            uses=frozenset(root for root in root_of.values() if root in known or _may_be_starred(root, known)),
            chains=frozenset(name for name, root in root_of.items() if root in imported),
            uses_any_name=bool(_ANY_NAME.search(text) or (not definition and _ANY_LOCAL.search(text))),
            defines_any_name="__getattr__" in defines or bool(_BINDS_ANY_NAME.search(text)),
            is_class=definition is not None and definition[0] == "class",
            strings=scan_strings(text, imports_by_string=imports_by_string),
            keys=registered_keys(text),
        )
        pieces.append(piece)
    return pieces


def _may_be_starred(name: str, known: set[str]) -> bool:
    return "*" in known and not name.startswith("_")


def _statements(code: str) -> Iterator[str]:
    """A line may start in the first column and still lie in brackets, or after a backslash or a decorator."""
    held: list[str] = []
    depth = 0
    is_decorated = False
    for part in _NEXT_STATEMENT.split(code):
        if not depth:
            is_decorated = part.startswith("@")
        held.append(part)
        bare = _STRING.sub("", part)
        depth += sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
        if not (depth or is_decorated or part.endswith("\\")):
            yield "\n".join(held)
            held.clear()
    if held:
        yield "\n".join(held)
