"""Replace IPython's own syntax in a cell with harmless Python, line for line."""

from __future__ import annotations

import re
from typing import NamedTuple

from inplace_lint.sources.lexical import statement_end, top_level_tokens, without_prose
from inplace_lint.sources.symbols import symbol_table

_CELL_MAGIC = re.compile(r"(?P<comments>(?:[ \t\f]*(?:#.*)?\n)*)[ \t\f]*%%(?P<name>\w*).*")
_RUNS_PYTHON = frozenset({"capture", "debug", "memit", "prun", "time", "timeit", "wandb"})

_IPYTHON_PROMPT = r"(?:\[(?:nav|ins)\] )?In \[\d+\]:"
_FIRST_PROMPT = re.compile(rf"^[ \t]*(?:>>>|{_IPYTHON_PROMPT}|\.{{3,}}:)", re.MULTILINE)
_PROMPT = re.compile(rf"^[ \t]*(?:>>>|{_IPYTHON_PROMPT}|\.{{3,}}:?)[ \t]?", re.MULTILINE)

_BLANKS = re.compile(r"[ \t\f]*")
_COMMAND = re.compile(r"(?:.*\\\n)*.*")
_TIME = re.compile(r"%time[ \t]+(?=\S)")
_LINE_END = re.compile(r"[ \t]*(?:#.*)?$", re.MULTILINE)
_FIRST_CODE = re.compile(r"^(?:[ \t\f]*\f)?([ \t]*)[^\s#]", re.MULTILINE)
# IPython's own line magics, and those of common extensions.
_AUTOMAGIC = re.compile(
    r"""(?: aimport|alias(?:_magic)?|auto(?:await|call|magic|reload)|bookmark|cat|cd|clear|code_wrap|colors|conda|config
    |cp|debug|dhist|dirs|doctest_mode|ed|edit|env|gui|hist|history|killbgscripts|ldir|less|l[fklsx]|load(?:_ext|py)?
    |log(?:off|on|start|state|stop)|lsmagic|macro|magic|(?:micro)?mamba|man|matplotlib|mkdir|more|mv|notebook|page
    |pastebin|pdb|pdef|pdoc|pfile|pinfo2?|pip|popd|pprint|precision|prun|psearch|psource|pushd|pwd|pycat|pylab|quickref
    |recall|rehashx|reload_ext|rep|rerun|reset(?:_selective)?|rm|rmdir|run|save|sc|set_env|store|sx|system|tb
    |tensorboard|time|timeit|unalias|unload_ext|uv|who(?:_ls|s)?|xdel|xmode
    ) [ \t]+ [\w"'$~./-]""",
    re.VERBOSE,
)


class PythonCell(NamedTuple):
    """`lines` are as many as the cell has, and code keeps its columns. `before` and `after` go around them."""

    before: list[str]
    lines: list[str]
    after: list[str]


def disarm(cell: str) -> PythonCell:
    if _FIRST_PROMPT.search(cell) and _FIRST_PROMPT.search(without_prose(cell)):
        cell = _PROMPT.sub(lambda prompt: "\f" * len(prompt[0]), cell)  # form feeds take columns, but do not indent
    magics: set[str] = set()
    position = 0
    pieces = []
    while magics <= _RUNS_PYTHON and (magic := _CELL_MAGIC.match(cell, position)):
        magics.add(magic["name"])
        pieces.append(magic["comments"])
        position = magic.end()
    if not magics <= _RUNS_PYTHON:
        pieces.append("\n" * cell.count("\n", position))
        position = len(cell)
    while position < len(cell):
        python, position = _statement(cell, position)
        pieces += [python, cell[position : position + 1]]
        position += 1
    code = "".join(pieces)
    first = _FIRST_CODE.search(code)
    before = ["if 1:"] if first and first[1] else []  # IPython runs a cell that is indented as a whole
    after = []
    if "timeit" in magics and (names := _local_names("\n".join([*before, code]))):
        # It runs in a function. Indenting it as one would move its columns, so the outer names are put back instead.
        before.insert(0, f"_outside_timeit = {names}")
        after.append(f"{names} = _outside_timeit")
    return PythonCell(before, code.split("\n"), after)


def _statement(cell: str, start: int) -> tuple[str, int]:
    """The Python for the statement at `start`, and the offset at which that ends."""
    code = _skip(_BLANKS, cell, start)
    if cell.startswith(tuple("!?%,;/"), code) or _is_automagic(cell, code):
        return _command(cell, start, code, is_assigned=False)
    for token in top_level_tokens(cell, code):
        if token[0] == "=" and cell.startswith(("!", "%"), value := _skip(_BLANKS, cell, token.end())):
            return _command(cell, start, value, is_assigned=True)
        if token[0] == "?" and (rest := _LINE_END.match(cell, token.end())):
            return cell[start:code] + "pass" + "\n" * cell.count("\n", code, rest.end()), rest.end()
    end = statement_end(cell, code)
    return cell[start:end], end


def _command(cell: str, start: int, command: int, is_assigned: bool) -> tuple[str, int]:
    """`%time` runs its statement in the notebook's namespace, so that statement is kept."""
    if time := _TIME.match(cell, command):
        end = statement_end(cell, time.end())
        python = ("" if is_assigned else "0;").ljust(len(time[0])) + cell[time.end() : end]
        if symbol_table(f"_ ={python}" if is_assigned else python):
            return cell[start:command] + python, end
    end = _skip(_COMMAND, cell, command)
    stand_in = "get_ipython()" if is_assigned else "pass"
    return cell[start:command] + stand_in + "\n" * cell.count("\n", command, end), end


def _is_automagic(cell: str, start: int) -> bool:
    if not _AUTOMAGIC.match(cell, start):
        return False
    line = cell[start : _skip(_COMMAND, cell, start)].rstrip()
    return not symbol_table(line) and not line.endswith(("(", "[", "{", ","))


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _local_names(code: str) -> str:
    symbols = table.get_symbols() if (table := symbol_table(code)) else []
    bound = (each for each in symbols if each.is_assigned() and not each.is_declared_global())
    return ", ".join(each.get_name() for each in bound)
