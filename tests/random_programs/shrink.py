"""Cut a program down to the few lines on which the linter and torch disagree."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType

from . import oracle
from .programs import Program


def shrink(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    """Drop statements and simplify expressions, last first, for as long as `still_fails` holds."""
    program = replace(program, source=ast.unparse(ast.parse(program.source)) + "\n")
    kind = oracle.judge(program).kind
    while True:
        before, position = program, 0
        edits = list(_edits(program.source))
        while position < len(edits):
            source = edits[position]
            candidate = replace(program, source=source, flags=tuple(flag for flag in program.flags if flag in source))
            if _runs_whole(candidate, kind) and still_fails(candidate):
                program, edits = candidate, list(_edits(source))
            else:
                position += 1
        if program == before:
            return program


def _edits(source: str) -> Iterator[str]:
    """Each program that is one step smaller."""
    tree = ast.parse(source)
    for parent in ast.walk(tree):
        for field in ("body", "orelse"):
            block = getattr(parent, field, None)
            if not isinstance(block, list):
                continue
            for position in reversed(range(len(block))):
                for statements in _replacements(block[position]):
                    edited = [*block[:position], *statements, *block[position + 1 :]]
                    setattr(parent, field, edited or ([ast.Pass()] if field == "body" else []))
                    if len(text := ast.unparse(tree) + "\n") < len(source):
                        yield text
                setattr(parent, field, block)


def _replacements(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    yield []
    match statement:
        case ast.If() | ast.For() | ast.With():
            yield statement.body
        case ast.Assign(value=value) | ast.Return(value=ast.expr() as value):
            names = dict.fromkeys(each.id for each in ast.walk(value) if isinstance(each, ast.Name))
            halves = [value.left, value.right] if isinstance(value, ast.BinOp) else []
            for part in [*(ast.Name(name) for name in names if name not in ("torch", "nn", "F", "self")), *halves]:
                yield [type(statement)(**vars(statement) | {"value": part})]


def _runs_whole(program: Program, kind: str) -> bool:
    """Whether torch ends the same way, and a clean program still calls backward and all its functions.

    The linter assumes that what never runs is run and backpropagated elsewhere, so such a program proves nothing.
    """
    entered: set[str | int] = set()

    def trace(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code.co_filename == oracle.FILE_NAME:
            entered.add(frame.f_code.co_firstlineno)

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        outcome = oracle.judge(program)
    finally:
        sys.settrace(previous)
    defined = {each.lineno for each in ast.walk(ast.parse(program.source)) if isinstance(each, ast.FunctionDef)}
    return outcome.kind == kind and (kind != "clean" or (bool(outcome.backwards) and defined <= entered))
