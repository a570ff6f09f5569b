"""Trace a pytest run, and add each finding to the report of the test that met it."""

from __future__ import annotations

import traceback
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest
from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.report import OutputFormat, render
from inplace_lint.trace.attach import UnsupportedTorchError, trace_once_imported
from inplace_lint.trace.session import Session

_TITLE = "inplace-lint"
_UNNOTICED = "inplace_lint_unnoticed"  # an attribute of a report, which xdist carries to the main process


class TracedTests:
    def __init__(self, config: pytest.Config, *, fails: bool) -> None:
        self._fails = fails
        self._session = Session(non_finite=False)
        self._base = str(config.invocation_params.dir)
        self._unnoticed: dict[str, str] = {}  # the first test that met each
        undo = ExitStack()
        config.add_cleanup(undo.close)
        try:
            trace_once_imported(self._session, undo)
        except UnsupportedTorchError as error:
            raise pytest.UsageError(f"--inplace-lint: {error}") from None

    # Outermost, to see the outcome that `xfail` leaves. Pytest 7 may come with a pluggy that has no `wrapper=True`.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        if call.excinfo:
            self._session.explain_failure(call.excinfo.value)
        if call.when == "call":
            self._session.conclude()
        elif call.when == "teardown" and self._session.checkup:
            self._session.has_failed = False
            self._session.checkup.restart()
        self._add_findings((yield).get_result(), call.excinfo.value if call.excinfo else None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        raised = getattr(report, "call", None) and report.call.excinfo
        self._add_findings(report, raised.value if raised else None)

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if text := getattr(report, _UNNOTICED, ""):
            self._unnoticed.setdefault(text, report.nodeid)

    pytest_collectreport = pytest_runtest_logreport

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._unnoticed:
            terminalreporter.section(f"{_TITLE}: findings in tests that did not fail")
            for text, test in self._unnoticed.items():
                terminalreporter.write_line(f"{test}\n{text}")

    def _add_findings(self, report: Any, error: BaseException | None) -> None:
        if not self._session.has_news:
            return
        traced = self._session.report(self._base)
        failure = "".join(traceback.format_exception(error)) if error and report.failed else ""
        findings = [each for each in traced.findings if self._session.is_silent(each) or _explains(each, failure)]
        self._session.forget()
        if text := render(replace(traced, findings=findings), OutputFormat.FULL).rstrip():
            if self._fails and findings and report.passed:
                report.outcome = "failed"
                report.longrepr = text
            elif not report.failed:
                setattr(report, _UNNOTICED, text)
            elif hasattr(report.longrepr, "addsection"):  # unlike a captured section, this also reaches JUnit files
                report.longrepr.addsection(_TITLE, text)
            else:
                report.sections.append((_TITLE, text))


def _explains(finding: Finding, failure: str) -> bool:
    """An error that the test expected, or that the code caught, is not part of the failure."""
    return finding.verdict.detail.partition(": ")[2] in failure
