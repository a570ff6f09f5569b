"""Build a wheel in which mypyc has compiled the interpreter: `python tools/wheel/build.py FOLDER`."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from mypyc.build import mypycify
from rewrite import SUPPORT, Base, rewritten
from setuptools import Extension, setup

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("tape", "interp", "torchmodel")  # each after those that it imports
NOT_COMPILED = ("__init__.py", "tape/record.py", "tape/layouts.py", "summaries/records.py")  # msgspec reads their types
MYPY_OPTIONS = ("--config-file=", "--ignore-missing-imports", "--follow-imports=silent")


def main(destination: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        extensions = generate_c()
        _copy_project()  # the wheel holds the source as it was written, beside the compiled modules
        setup(ext_modules=extensions, script_args=["--quiet", "bdist_wheel", "--dist-dir", str(destination)])
        os.chdir(ROOT)


def generate_c() -> list[Extension]:
    """From a rewritten copy of the project, in the current folder."""
    _copy_project()
    Path("inplace_lint/__init__.py").write_text("")  # it leads mypy to torch, which takes a minute to read
    modules = [path for package in PACKAGES for path in sorted(Path("inplace_lint", package).rglob("*.py"))]
    modules = [path for path in modules if not path.as_posix().endswith(NOT_COMPILED)]
    records: dict[str, Base] = {}
    for path in modules:
        name = ".".join(path.with_suffix("").parts)
        path.write_text(rewritten(name, path.read_text("utf-8"), records), "utf-8")
    support = shutil.copy(Path(__file__).with_name("support.py"), SUPPORT.replace(".", "/") + ".py")
    arguments = [*MYPY_OPTIONS, support, *map(str, modules)]
    return mypycify(arguments, opt_level="1", debug_level="0", group_name="inplace_lint._native")


def _copy_project() -> None:
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, name)
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "inplace_lint", "inplace_lint", ignore=ignored, dirs_exist_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
