"""Read `[tool.inplace-lint]`."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

import msgspec

from inplace_lint.findings import Level
from inplace_lint.sources.decoding import UNDECODABLE, decode_text
from inplace_lint.sources.read import describe_os_error
from inplace_lint.workflow.selection import expand
from inplace_lint.workflow.usage import UsageError, shown, suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PYPROJECT = "pyproject.toml"
TABLE = "inplace-lint"

_OUR_NAME = re.compile(r"in[-_]?place[-_]?lint", re.IGNORECASE)
_OUR_TABLE = re.compile(rf"^[ \t\[]*(tool\s*\.\s*)?[\"']?{_OUR_NAME.pattern}[\"']?\s*([\].=]|$)", re.I | re.M)
_EXPECTED = {
    "fail-on": '"error" or "warning"',
    "baseline": "a path in quotes",
    **dict.fromkeys(("force-exclude", "respect-gitignore", "read-packages", "fix", "unsafe-fixes"), "true or false"),
    "per-file-ignores": 'a table such as { "tests/*" = ["IPL101"] }',
}


class Config(msgspec.Struct, frozen=True, rename="kebab"):
    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    per_file_ignores: dict[str, tuple[str, ...]] = {}
    exclude: tuple[str, ...] = ()
    extend_exclude: tuple[str, ...] = ()
    force_exclude: bool = False
    respect_gitignore: bool = True
    read_packages: bool = True
    src: tuple[str, ...] | None = None
    fail_on: Level = "error"
    baseline: str | None = None
    fix: bool = False
    unsafe_fixes: bool = False


def config_in(folder: str) -> Config | None:
    """The table in this folder's `pyproject.toml`, if it has one. A broken file that is not about us is let be."""
    path = os.path.join(folder, PYPROJECT)
    if not os.path.isfile(path) or not _OUR_TABLE.search(text := _read(path)):
        return None
    table = _our_table(path, _parse(path, text))
    return None if table is None else _validate(path, table)


def config_from(path: str) -> Config:
    """The file given to `--config`. Unless it is a `pyproject.toml`, its keys may stand at the top."""
    document = _parse(path, _read(path))
    table = _our_table(path, document)
    if table is None:
        table = {} if os.path.basename(path) == PYPROJECT else document
    return _validate(path, table)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return decode_text(file.read())
    except OSError as error:
        raise UsageError(f"{shown(path)}: {describe_os_error(path, error)}") from None


def _parse(path: str, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{shown(path)}: not valid TOML: {error}") from None


def _our_table(path: str, document: dict[str, Any]) -> object | None:
    tools = document.get("tool")
    tools = tools if isinstance(tools, dict) else {}
    misnamed = [f"tool.{name}" for name in tools if name != TABLE and _OUR_NAME.fullmatch(name)]
    misnamed += [name for name in document if _OUR_NAME.fullmatch(name)]
    if misnamed:
        raise UsageError(f"{shown(path)}: unknown table `[{misnamed[0]}]`; did you mean `[tool.{TABLE}]`?")
    return tools.get(TABLE)


def _validate(path: str, table: object) -> Config:
    where = shown(path)
    if not isinstance(table, dict):
        raise UsageError(f"{where}: `tool.{TABLE}` must be a table")
    for key, value in table.items():
        if key not in Config.__struct_encode_fields__:
            raise UsageError(f"{where}: unknown key `{key}`{suggestion(key, Config.__struct_encode_fields__)}")
        if UNDECODABLE in repr(value):  # as a path it would silently match nothing
            raise UsageError(f"{where}: `{key}` holds bytes that are not UTF-8; save the file as UTF-8")
        try:
            msgspec.convert({key: value}, Config)
        except msgspec.ValidationError:
            expected = _EXPECTED.get(key, "a list of strings")
            raise UsageError(f"{where}: `{key}` must be {expected}, not {value!r}") from None
        if isinstance(value, str) and (not value or "\0" in value):
            raise UsageError(f"{where}: `{key}` must be {_EXPECTED[key]}, not {value!r}")
    config = msgspec.convert(table, Config)
    for key in ("select", "extend-select", "ignore"):
        expand(table.get(key, ()), f"{where}: `{key}`")
    for selectors in config.per_file_ignores.values():
        expand(selectors, f"{where}: `per-file-ignores`")
    return config
