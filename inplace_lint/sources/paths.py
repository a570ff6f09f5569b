"""How absolute paths relate to each other."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

PACKAGE_FILE = "__init__.py"


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def folders_above(folder: str) -> Iterator[str]:
    """`folder`, then each one that holds it."""
    yield folder
    while folder != (folder := os.path.dirname(folder)):
        yield folder


def is_package(folder: str, is_file: Callable[[str], bool] = os.path.isfile) -> bool:
    return is_file(os.path.join(folder, PACKAGE_FILE))
