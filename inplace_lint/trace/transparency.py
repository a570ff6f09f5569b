"""Keep the tracer's frames out of the program's tracebacks and warnings."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any, TypeVar, cast

_TRACER = os.path.dirname(__file__) + os.sep
_STAND_IN = compile("lambda call, args, kwargs: call(*args, **kwargs)", "", "eval").co_consts[0]
_STAND_IN_NAME = "<inplace-lint>"
_DISPATCHER = "handle_torch_function"
_DEEPEST_WARNING = 3  # `nn.Softmax` warns of the third caller of `F.softmax`

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_tracer(code: CodeType) -> bool:
    return code.co_filename.startswith(_TRACER) or code.co_name == _STAND_IN_NAME


def call_as_program(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `function` from frames with the file, line and module of its real callers.

    Python applies its warning filters to those, before any hook could correct them.
    """
    callers = _DEEPEST_WARNING if isinstance(function, FunctionType) else 1
    frame: FrameType | None = sys._getframe(2)
    while frame and callers:
        code = frame.f_code
        if code.co_name == _DISPATCHER:
            frame = frame.f_back
        elif not is_tracer(code):
            stand_in = FunctionType(_stand_in_at(code.co_filename, frame.f_lineno), frame.f_globals)
            args = (function, args, kwargs)
            function = stand_in
            kwargs = {}
            callers -= 1
        frame = frame and frame.f_back
    del frame
    return function(*args, **kwargs)


@functools.lru_cache(maxsize=4096)
def _stand_in_at(path: str, line: int | None) -> CodeType:
    return cast(CodeType, _STAND_IN.replace(co_filename=path, co_firstlineno=line or 0, co_name=_STAND_IN_NAME))


def hidden(function: _Function) -> _Function:
    """For each function by which the program enters the tracer: an error leaves it without the tracer's frames."""
    untrace = untraced_traceback  # not a global, so that the result can be given other globals

    @functools.wraps(function)
    def call_hidden(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            untrace(error)
            raise

    return cast(_Function, call_hidden)


def untraced_traceback(error: BaseException) -> TracebackType | None:
    """Rewrite the tracebacks of `error` and its causes to what they would be without the tracer."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        pending += [each.__cause__, each.__context__]
        entries = []
        entry = each.__traceback__
        while entry:
            if not is_tracer(entry.tb_frame.f_code):
                entries.append(entry)
            if _is_entered_twice(entries[-3:]):
                del entries[-3:-1]
            entry = entry.tb_next
        following = None
        for kept in reversed(entries):  # relinked in place, because a `with` statement keeps its own reference
            kept.tb_next = following
            following = kept
        each.__traceback__ = following
    return error.__traceback__


def _is_entered_twice(entries: list[TracebackType]) -> bool:
    """Under a mode, a torch function that is written in Python calls the dispatcher, which calls it again."""
    codes = [entry.tb_frame.f_code for entry in entries]
    return len(codes) == 3 and codes[1].co_name == _DISPATCHER and codes[0].co_filename == codes[2].co_filename
