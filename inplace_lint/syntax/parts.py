"""The parts of a file on which a result can depend, each with a name and a digest.

An outline is some code without the insides of its functions. There is one for the whole file, one for each name or
listing of its top level, and one for each definition. The insides of a function or a method are the `ir.PARTS`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from inplace_lint.sources.digests import digest
from inplace_lint.syntax import ir
from inplace_lint.syntax.listings import statements_listed

WHOLE_FILE = "<all>"
OUTLINE = "outline"

_DIGEST_BYTES = 12
_COMPOUND = (ir.Module, ir.ClassDef, ir.If, ir.For, ir.While, ir.With, ir.Try)
_HOLDERS = frozenset((*_COMPOUND, ir.Function, tuple))
_encode = msgspec.msgpack.Encoder(order="deterministic").encode


def name_of(at: object, part: object) -> str:
    return f"{at}:{part}"


def digests_of(module: ir.Module) -> dict[str, bytes]:
    of_outline = cache(lambda statement: _digest(_outline(statement)))
    groups = {WHOLE_FILE: module.body, **statements_listed(module)}
    digests = {name: _digest([*map(of_outline, group)]) for name, group in groups.items()}
    for node in _definitions(module):
        digests[name_of(node.at, OUTLINE)] = of_outline(node)
        for part, fields in ir.PARTS.items() if isinstance(node, ir.Function) else ():
            digests[name_of(node.at, part)] = _digest([getattr(node, field) for field in fields])
    return digests


def watch(module: ir.Module, path: str) -> None:
    """From now on, each look inside one of its functions is noted."""
    for node in _definitions(module):
        if isinstance(node, ir.Function):
            node.home = path


def _digest(code: object) -> bytes:
    return digest(_encode(code))[:_DIGEST_BYTES]


def _outline(code: object) -> object:
    if isinstance(code, ir.Function):
        return code.at, code.name, code.decorators, code.is_generator
    if isinstance(code, _COMPOUND):
        return type(code).__name__, _outline(astuple(code))
    return [*map(_outline, code)] if type(code) is tuple else code


def _definitions(code: Any) -> Iterator[ir.ClassDef | ir.Function]:
    """Those that lie in no function."""
    if isinstance(code, (ir.ClassDef, ir.Function)):
        yield code
    for inner in astuple(code) if isinstance(code, _COMPOUND) else code if type(code) is tuple else ():
        if type(inner) in _HOLDERS:
            yield from _definitions(inner)
