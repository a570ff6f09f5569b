"""`pytest --inplace-lint`. Every pytest run in the environment imports this module, so it only adds the flag."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("inplace-lint").addoption(
        "--inplace-lint", action="store_true", help="Trace torch, and name the line behind a test's autograd error."
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--inplace-lint"):
        try:
            from inplace_lint.trace.under_pytest import TracedTests
        except ModuleNotFoundError as error:
            raise pytest.UsageError(f"--inplace-lint: {error}") from None
        config.pluginmanager.register(TracedTests(config), "inplace-lint-tracer")
