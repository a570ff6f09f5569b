"""Call stacks: cheap to take at every op, and turned into source only for a finding."""

from __future__ import annotations

import ast
import itertools
import linecache
import math
import os
import sysconfig
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.util import find_spec
from types import CodeType, FrameType

from msgspec import Struct

from inplace_lint.findings import Location
from inplace_lint.trace.transparency import is_tracer

_LONGEST_QUOTE = 48
_INSTALL_FOLDERS = frozenset({"site-packages", "dist-packages"})

_launcher: FrameType | None = None


class Stack(Struct, frozen=True):
    """Innermost frame first. It holds no frame, and so none of the program's values."""

    codes: tuple[CodeType, ...]
    offsets: tuple[int, ...]

    @property
    def key(self) -> object:
        """The same for two stacks of one place."""
        return self.offsets, tuple(map(id, self.codes))

    def is_in(self, file_name: str) -> bool:
        ending = os.sep + file_name
        return any(code.co_filename.endswith(ending) for code in self.codes)

    def is_in_call(self, function: str) -> bool:
        return any(code.co_name == function for code in self.codes)

    @property
    def is_in_forward(self) -> bool:
        return self.is_in_call("_call_impl")

    def from_depth(self, depth: int) -> Stack:
        return Stack(self.codes[depth:], self.offsets[depth:])

    def called_from(self, outer: Stack) -> Stack:
        return Stack(self.codes + outer.codes, self.offsets + outer.offsets)


def end_stacks_at(launcher: FrameType) -> None:
    """The frames from this one outwards are not the program's."""
    global _launcher
    _launcher = launcher


def take_stack(frame: FrameType | None) -> Stack:
    codes = []
    offsets = []
    end = _launcher
    while frame is not None and frame is not end:
        codes.append(frame.f_code)
        offsets.append(frame.f_lasti)
        frame = frame.f_back
    return Stack(tuple(codes), tuple(offsets))


def stack_of(error: BaseException) -> Stack:
    stack = Stack((), ())
    entry = error.__traceback__
    while entry:
        stack = Stack((entry.tb_frame.f_code,), (entry.tb_lasti,)).called_from(stack)
        entry = entry.tb_next
    return stack


@dataclass(frozen=True)
class Site:
    """The source of one frame. `node` is the expression or statement that it was running, if the source is known."""

    location: Location
    function: str
    node: ast.AST | None
    statement: ast.stmt | None
    is_library: bool
    is_torch: bool

    def quote(self, fallback: str, node: ast.AST | None = None) -> str:
        """The user's own text in backticks, if it is short enough for a message."""
        node = node or self.node
        text = " ".join((ast.get_source_segment(_text_of(self.location.path), node) or "").split()) if node else ""
        return f"`{text}`" if 0 < len(text) <= _LONGEST_QUOTE else fallback

    @property
    def statements(self) -> list[ast.stmt]:
        """All those of its file, outer ones first."""
        return _statements_of(_text_of(self.location.path))

    def at(self, statement: ast.stmt) -> Site:
        """Another place in its file."""
        location = _location(self.location.path, statement.lineno, _span_of(statement))
        return replace(self, location=location, node=statement, statement=statement)

    def shares_loop_with(self, other: Site) -> bool:
        first, last = sorted((self.location.line, other.location.line))
        return self.location.path == other.location.path and any(
            isinstance(each, (ast.For, ast.While)) and each.lineno <= first and last <= (each.end_lineno or 0)
            for each in self.statements
        )

    def later_uses(self) -> list[str]:
        """The later statements of the function that read what this one assigns, or what is computed from that."""
        if self.statement is None:
            return []
        start = self.statement.lineno
        statements = self.statements
        functions = [each for each in statements if isinstance(each, ast.FunctionDef) and each.lineno < start]
        end = min((last for each in functions if (last := each.end_lineno or 0) >= start), default=math.inf)
        later = [each for each in statements if start < each.lineno <= end and not hasattr(each, "body")]
        derived = names_in(self.statement, ast.Store)
        uses = []
        for statement in sorted(later, key=lambda each: each.lineno):
            if derived & names_in(statement, ast.Load):
                derived |= names_in(statement, ast.Store)
                uses.append(ast.unparse(statement))
        return uses

    def text_from_here(self, lines_after: int) -> str:
        first = self.statement.lineno if self.statement else self.location.line
        last = (self.statement.end_lineno or first) if self.statement else first
        return "".join(linecache.getlines(self.location.path)[first - 1 : last + lines_after])


def sites_of(stack: Stack, op: str = "") -> list[Site]:
    """The frames to show, innermost first: the user's own, or else those of the libraries that stand in for them."""
    frames = _program_frames(stack)
    outside_torch = [frame for frame in frames if not is_torch(frame[0]) and not _is_python(frame[0])]
    own = [frame for frame in outside_torch if not _is_installed(frame[0])]
    shown = own or outside_torch or frames[:1] or [(stack.codes[0], stack.offsets[0])]
    return [_site(code, offset, op) for code, offset in shown]


def innermost_site(stack: Stack, op: str = "") -> Site:
    """The line that called the op, whoever wrote it. Torch's thin wrappers of its own ops are passed over."""
    frames = [frame for frame in _program_frames(stack) if not _is_op_wrapper(frame[0])]
    return _site(*frames[0], op) if frames else sites_of(stack, op)[0]


def is_library_call(stack: Stack) -> bool:
    return all(is_torch(code) or _is_installed(code) for code, _ in _program_frames(stack)[:1])


def is_torch_machinery(stack: Stack) -> bool:
    """`gradcheck` and the sharding wrappers write through `.data`, and put the values back before they are needed."""
    folders = tuple(os.path.join(_torch_folder(), name, "") for name in ("autograd", "distributed"))
    callers = [code for code, _ in _program_frames(stack) if not _is_op_wrapper(code)]
    return bool(callers) and callers[0].co_filename.startswith(folders)


def is_torch(code: CodeType) -> bool:
    return code.co_filename.startswith(_torch_folder())


def _program_frames(stack: Stack) -> list[tuple[CodeType, int]]:
    return [frame for frame in zip(stack.codes, stack.offsets, strict=True) if not is_tracer(frame[0])]


def _is_op_wrapper(code: CodeType) -> bool:
    wrappers = ("overrides.py", "_tensor.py", "functional.py", "_jit_internal.py", "_ops.py")
    return is_torch(code) and os.path.basename(code.co_filename) in wrappers


def _is_python(code: CodeType) -> bool:
    return code.co_filename.startswith(("<frozen ", _folder("stdlib"))) and not _is_installed(code)


def _is_installed(code: CodeType) -> bool:
    """By the folder's name, since one environment can borrow the packages of another."""
    path = code.co_filename
    return not _INSTALL_FOLDERS.isdisjoint(path.split(os.sep)) or path.startswith(_folder("scripts"))


@cache
def _torch_folder() -> str:
    spec = find_spec("torch")
    assert spec and spec.origin
    return os.path.dirname(spec.origin) + os.sep


@cache
def _folder(name: str) -> str:
    return sysconfig.get_path(name) + os.sep


def _site(code: CodeType, offset: int, op: str) -> Site:
    path = code.co_filename if code.co_filename.startswith("<") else os.path.abspath(code.co_filename)
    line = next((n for start, end, n in code.co_lines() if start <= offset < end and n), code.co_firstlineno)
    span = _span_of_instruction(code, offset)
    statement = _statement_at(path, span[:2] if span else (line, None))
    node = statement and (_node_with_span(statement, span) if span else _likeliest_node(statement, line, op))
    if node is not None and (isinstance(node, ast.expr) or not hasattr(node, "body")):
        span = _span_of(node)
    is_library = _is_installed(code) or is_torch(code) or _is_python(code)
    return Site(_location(path, line, span), code.co_name, node, statement, is_library, is_torch(code))


_Span = tuple[int, int, int, int]  # line, column, end line, end column; columns count UTF-8 bytes from 0


def _span_of_instruction(code: CodeType, offset: int) -> _Span | None:
    if not hasattr(code, "co_positions"):  # Python 3.10 knows only lines
        return None
    line, end_line, column, end_column = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
    if line is None or end_line is None or column is None or end_column is None:
        return None
    return line, column, end_line, end_column


def _span_of(node: ast.expr | ast.stmt) -> _Span:
    return node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0


def _statement_at(path: str, place: tuple[int, int | None]) -> ast.stmt | None:
    line, column = place
    found = None
    for statement in _statements_of(_text_of(path)):  # outer ones come first
        span = _span_of(statement)
        if span[0] <= line <= span[2] if column is None else span[:2] <= (line, column) <= span[2:]:
            found = statement
    return found


def names_in(statement: ast.AST, context: type[ast.expr_context]) -> set[str]:
    names = (node for node in ast.walk(statement) if isinstance(node, (ast.Name, ast.Attribute)))
    return {ast.unparse(name) for name in names if isinstance(name.ctx, context)}


def _parts_of(statement: ast.stmt) -> list[ast.expr | ast.stmt]:
    return [node for node in ast.walk(statement) if isinstance(node, (ast.expr, ast.stmt))]


def _node_with_span(statement: ast.stmt, span: _Span) -> ast.expr | ast.stmt | None:
    """A method call that starts on an earlier line is given the position of its name, so the end decides."""
    ending = [node for node in _parts_of(statement) if _span_of(node)[2:] == span[2:] and _span_of(node) <= span]
    return ending[-1] if ending else None


def _likeliest_node(statement: ast.stmt, line: int, op: str) -> ast.expr | ast.stmt | None:
    calls = [node for node in _parts_of(statement) if isinstance(node, ast.Call) and node.func.end_lineno == line]
    for call in calls:
        if getattr(call.func, "attr", getattr(call.func, "id", None)) == op:
            return call
    if isinstance(statement, (ast.AugAssign, ast.Assign)) and op.endswith("_") and statement.lineno == line:
        return statement if isinstance(statement, ast.AugAssign) else statement.targets[0]
    value = getattr(statement, "value", None)
    if isinstance(value, ast.expr) and value.lineno == line:
        return value
    return calls[0] if calls else None


def _location(path: str, line: int, span: _Span | None) -> Location:
    if span is None:
        text = linecache.getline(path, line).rstrip()
        return Location(path, line, len(text) - len(text.lstrip()) + 1, line, len(text) + 1)
    return Location(path, span[0], _column(path, *span[:2]), span[2], _column(path, *span[2:]))


def _column(path: str, line: int, byte: int) -> int:
    text = linecache.getline(path, line)
    return (len(text.encode()[:byte].decode(errors="ignore")) if text else byte) + 1


def _text_of(path: str) -> str:
    return "".join(linecache.getlines(path))


@lru_cache(maxsize=16)
def _statements_of(text: str) -> list[ast.stmt]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):  # a notebook cell with magics, or a file edited since it was loaded
        return []
