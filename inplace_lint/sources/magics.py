"""Replace IPython's own syntax in a cell with harmless Python, line for line."""

from __future__ import annotations

import ast
import re
import warnings

from inplace_lint.sources.statements import StatementScanner

_CELL_MAGIC = re.compile(r"\s*%%(\w*)")
_RUNS_PYTHON = frozenset({"capture", "debug", "memit", "prun", "time", "timeit", "wandb"})

_TARGET = r"(?P<indent>[ \t]*)(?P<target>[\w(\[][\w\s,.*()\[\]]*=\s*)?"
_TIMED = re.compile(_TARGET + r"(?P<magic>%time\s+)(?P<code>\S.*)")
_ESCAPE = re.compile(_TARGET + r"(?:[!?]|%[\w%]|(?<!\S)[/,;]\w)")
_HELP = re.compile(r"(?P<indent>[ \t]*)[\w.*\[\]()]+\?{1,2}\s*(?:#.*)?$")
_AUTOMAGIC = re.compile(
    r"(?P<indent>[ \t]*)(?:autoreload|cat|cd|conda|cp|env|history|ll|load|load_ext|ls|mamba|matplotlib|mkdir|mv|pip"
    r"|pwd|pylab|reload_ext|reset|rm|rmdir|run|set_env|store|tensorboard|time|timeit|who|whos)\s+[\w\"'$~./-]"
)


def disarm(lines: list[str]) -> list[str]:
    """A list as long as `lines`, in which all Python code stays in its place."""
    start = next((i for i, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), 0)
    result = lines[:start]
    while start < len(lines) and (magic := _CELL_MAGIC.match(lines[start])):
        if magic[1] not in _RUNS_PYTHON:
            return result + [""] * (len(lines) - start)
        result.append("")
        start += 1
    statement = StatementScanner()
    in_command = False
    for line in lines[start:]:
        if in_command:
            python, in_command = "", line.endswith("\\")
        elif statement.is_open:
            python = line
        elif (timed := _untimed(line)) is not None:
            python = timed
        elif (stand_in := _stand_in(line)) is not None:
            python, in_command = stand_in, line.endswith("\\")
        else:
            python = line
        statement.read(python)
        result.append(python)
    return result


def _untimed(line: str) -> str | None:
    """`%time` runs its statement in the notebook's namespace, so the statement is kept."""
    match = _TIMED.match(line)
    if match is None:
        return None
    python = (match["target"] or "") + ("" if match["target"] else "0;").ljust(len(match["magic"])) + match["code"]
    statement = StatementScanner()
    statement.read(python)
    return match["indent"] + python if statement.depth or _parses(python) else None


def _stand_in(line: str) -> str | None:
    if match := _ESCAPE.match(line):
        return match["indent"] + (f"{match['target']}get_ipython()" if match["target"] else "pass")
    if match := _HELP.match(line):
        return match["indent"] + "pass"
    if (match := _AUTOMAGIC.match(line)) and not _could_be_python(line):
        return match["indent"] + "pass"
    return None


def _could_be_python(line: str) -> bool:
    return _parses(line.strip()) or line.rstrip().endswith(("(", "[", "{", ","))


def _parses(code: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(code[:2000])  # a longer line could overflow the parser's stack
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
