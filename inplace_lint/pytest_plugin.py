"""`pytest --inplace-lint`. Every pytest run in the environment imports this module, so it only adds the flags."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("inplace-lint")
    group.addoption(
        "--inplace-lint", action="store_true", help="Trace torch, and name the lines behind errors and lost gradients."
    )
    group.addoption("--inplace-lint-fail", action="store_true", help="The same, and fail a test that has a finding.")


def pytest_configure(config: pytest.Config) -> None:
    fails = config.getoption("--inplace-lint-fail")
    if fails or config.getoption("--inplace-lint"):
        try:
            from inplace_lint.trace.under_pytest import TracedTests
        except ModuleNotFoundError as error:
            raise pytest.UsageError(f"--inplace-lint: {error}") from None
        config.pluginmanager.register(TracedTests(config, fails=fails), "inplace-lint-tracer")
