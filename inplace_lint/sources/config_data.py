"""The data in a YAML file, or in the assignments of a Python config file. Nothing is constructed or run.

Data is dicts, lists, tuples and literals. `...` stands for what the text does not show.
"""

from __future__ import annotations

import ast
import warnings
from contextlib import suppress
from typing import Any

MAX_NODES = 20_000  # aliases can make a short text stand for a huge tree


class _TooLarge(Exception):
    pass


def data_in(path: str, text: str) -> object:
    """None if the text cannot be read."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError, _TooLarge):
        return _limited(_python(text) if path.endswith(".py") else _yaml(text), [MAX_NODES])
    return None


def _limited(data: object, left: list[int]) -> object:
    left[0] -= 1
    if left[0] < 0:
        raise _TooLarge
    if isinstance(data, dict):
        return {key: _limited(value, left) for key, value in data.items() if isinstance(key, (str, int))}
    if isinstance(data, (list, tuple)):
        return type(data)(_limited(item, left) for item in data)
    if isinstance(data, str):
        return ... if "${" in data or data == "???" else data
    return data if isinstance(data, (int, float, type(None))) else ...


def _yaml(text: str) -> object:
    import yaml  # most runs read no config

    loader: Any = type("Loader", (yaml.SafeLoader,), {})
    loader.add_constructor(None, lambda *_: ...)
    try:
        return yaml.load(text, loader)
    except (yaml.YAMLError, AttributeError, LookupError):  # the last two come from a value that does not fit its tag
        return None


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
