"""The folder at which a CI service expects paths to start."""

from __future__ import annotations

import os

from msgspec.structs import replace

from inplace_lint.report.report import Report
from inplace_lint.sources.git import checkouts_around
from inplace_lint.sources.paths import is_within

_WORKSPACE_VARIABLES = ("GITHUB_WORKSPACE", "CI_PROJECT_DIR")


def from_checkout(report: Report) -> Report:
    return replace(report, base=_checkout(report.base))


def _checkout(folder: str) -> str:
    checkouts = checkouts_around(folder)
    for name in _WORKSPACE_VARIABLES:
        if os.environ.get(name) and is_within(folder, workspace := os.path.realpath(os.environ[name])):
            # The job's repository may lie below the workspace, hold submodules, or have come without `.git`.
            return next((each for each in reversed(checkouts) if is_within(each, workspace)), workspace)
    return checkouts[0] if checkouts else folder
