"""The values of libcst's names, numbers and strings, and the text of its annotations."""

from __future__ import annotations

import ast
import sys
import unicodedata
import warnings

import libcst as cst

_INTEGERS = range(-(2**63) + 1, 2**63)  # what the cache's format holds, with either sign
_DROPPED = str.maketrans("", "", " \t\n'\"")


def identifier(name: cst.Name) -> str:
    """A name as Python compares it."""
    text = name.value
    return sys.intern(text if text.isascii() else unicodedata.normalize("NFKC", text))


def dotted_name(node: cst.BaseExpression | None) -> str:
    if isinstance(node, cst.Attribute):
        return f"{dotted_name(node.value)}.{identifier(node.attr)}"
    return identifier(node) if isinstance(node, cst.Name) else ""


def integer(node: cst.Integer) -> int | None:
    """None for a number too large to model."""
    try:
        value = int(node.value, 0)
    except ValueError:
        return None
    return value if value in _INTEGERS else None


def string(node: cst.SimpleString) -> str | None:
    """None for bytes, and for a string that Python would reject."""
    prefix = node.prefix
    return None if "b" in prefix else _unescape(node.raw_value, prefix)


def formatted_text(node: cst.FormattedStringText, prefix: str) -> str | None:
    return _unescape(node.value.replace("{{", "{").replace("}}", "}"), prefix)


def _unescape(text: str, prefix: str) -> str | None:
    if "\\" not in text or "r" in prefix:
        return text
    # Only the escapes are left to evaluate. The spaces keep quotes in the text apart from the closing ones.
    quote = "'''" if '"""' in text else '"""'
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            value: str = ast.literal_eval(f"{quote} {text} {quote}")
        except (SyntaxError, ValueError):
            return None
    return value[1:-1].encode("utf-8", "replace").decode()  # a lone surrogate could not be cached or printed


def annotation_text(node: cst.CSTNode) -> str:
    """An annotation without spaces or quotes. Parts that name no type are `...`."""
    match node:
        case cst.Name():
            return identifier(node)
        case cst.Attribute():
            return f"{annotation_text(node.value)}.{identifier(node.attr)}"
        case cst.Subscript():
            return f"{annotation_text(node.value)}[{','.join(annotation_text(item.slice) for item in node.slice)}]"
        case cst.Index() | cst.Element():
            return annotation_text(node.value)
        case cst.BinaryOperation(operator=cst.BitOr()):
            return f"{annotation_text(node.left)}|{annotation_text(node.right)}"
        case cst.List():
            return f"[{','.join(map(annotation_text, node.elements))}]"
        case cst.Tuple():
            return f"({','.join(map(annotation_text, node.elements))})"
        case cst.SimpleString():
            return node.raw_value.translate(_DROPPED)
        case cst.Integer() | cst.Float():
            return node.value
    return "..."
