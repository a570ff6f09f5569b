"""The data in a YAML file, or in the assignments of a Python config file. Nothing is constructed or run.

Data is dicts, lists, tuples and literals. `...` stands for what the text does not show.
"""

from __future__ import annotations

import ast
import re
import warnings
from contextlib import suppress

from inplace_lint.sources.source import SourceError

_SPARE_NODES = 20_000  # beyond one for each character: aliases can make a short text stand for a huge tree
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


def documents_in(path: str, text: str) -> list[object]:
    """Raises `SourceError` for YAML that cannot be read. Broken Python is reported where it is checked."""
    if not path.endswith(".py"):
        from inplace_lint.sources.yaml_text import load_all  # most runs read no config

        return load_all(text, len(text) + _SPARE_NODES)
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return [_python(text)]
    return []


def resolved(document: object, characters: int) -> object:
    """With each `${a.b}` that names a part with a `_target_` filled in. Raises `SourceError` if that grows too much."""
    nodes_left = characters + _SPARE_NODES

    def resolve(data: object, following: tuple[str, ...]) -> object:
        nonlocal nodes_left
        nodes_left -= 1
        if nodes_left < 0:
            raise SourceError("its references expand to too much data")
        if isinstance(data, dict):
            return {key: resolve(value, following) for key, value in data.items() if isinstance(key, (str, int))}
        if isinstance(data, (list, tuple)):
            return type(data)(resolve(item, following) for item in data)
        if not isinstance(data, str):
            return data if isinstance(data, (int, float, type(None))) else ...
        if data not in following and (part := _part_named(data, document)):
            return resolve(part, (*following, data))
        return ... if "${" in data or data == "???" else data

    try:
        return resolve(document, ())
    except RecursionError:
        raise SourceError("its references are nested too deeply") from None


def _part_named(text: str, document: object) -> object:
    """Plain values stay unknown, since they are what the command line sets."""
    if not (reference := _REFERENCE.fullmatch(text)):
        return None
    part = document
    for key in reference[1].split("."):
        part = part.get(key) if isinstance(part, dict) else None
    return part if isinstance(part, dict) and "_target_" in part else None


def _python(text: str) -> object:
    names: dict[str, object] = {}

    def value(node: ast.expr) -> object:
        match node:
            case ast.Name(id=name):
                return names.get(name, ...)
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
                return {keyword.arg: value(keyword.value) for keyword in keywords}
            case ast.Dict(keys=keys, values=values):
                return {
                    key.value: value(it) for key, it in zip(keys, values, strict=True) if isinstance(key, ast.Constant)
                }
            case ast.List(elts=items):
                return [value(item) for item in items]
            case ast.Tuple(elts=items):
                return tuple(value(item) for item in items)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
        return node.value if isinstance(node, ast.Constant) else ...

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        body = ast.parse(text).body
    for statement in body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=assigned):
                names[name] = value(assigned)
    return names
