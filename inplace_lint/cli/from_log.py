"""`inplace-lint --traceback FILE`: read the log, and say what explains it or what to try next."""

from __future__ import annotations

import os
import sys
from contextlib import closing

from msgspec.structs import replace

from inplace_lint.cli.presentation import Presentation
from inplace_lint.cli.progress import ProgressBar
from inplace_lint.logs.explanation import Explanation, explain
from inplace_lint.logs.text import KEPT_BYTES, MAX_LOG_BYTES, ends_of
from inplace_lint.report.terminal import printable
from inplace_lint.sources.read import describe_os_error
from inplace_lint.sources.texts import Texts
from inplace_lint.workflow.options import Options
from inplace_lint.workflow.usage import UsageError


def check_against_log(log: str, paths: list[str], options: Options, presentation: Presentation) -> int:
    accepts = options.write_baseline or options.baseline or options.since is not None
    if accepts or options.fix or options.diff or options.report_unused_ignores:
        raise UsageError("--traceback only reports, so it takes no flag for fixes or for accepted findings")
    name = "standard input" if log == "-" else log
    data, size = _read(log)
    if size > MAX_LOG_BYTES:
        raise UsageError(f"{name}: the log is larger than the limit of {MAX_LOG_BYTES >> 30} GB; give its last part")
    if size > len(data):
        name = f"the last {KEPT_BYTES >> 20} MB of {name}"
    with closing(ProgressBar(enabled=not presentation.quiet, color=presentation.color)) as bar:
        explanation = explain(name, data, paths or ["."], options, bar.update)
    result = explanation.result
    if size > len(data):
        result = replace(result, notices=(f"the log is long, so only {name} were read", *result.notices))
    findings = result.findings + (result.refuted if presentation.show_refuted else ())
    presentation.show_in_order(findings, result, Texts(), _summary(explanation))
    return result.exit_status


def _read(log: str) -> tuple[bytes, int]:
    try:
        if log != "-":
            with open(log, "rb") as file:
                return ends_of(file)
        if sys.stdin is None:
            raise UsageError("standard input is closed")
        if sys.stdin.isatty():
            print(f"Paste the log, then press {'Ctrl-Z and Enter' if os.name == 'nt' else 'Ctrl-D'}.", file=sys.stderr)
        return ends_of(sys.stdin.buffer)
    except OSError as error:
        raise UsageError(f"{log}: {describe_os_error(log, error)}") from None


def _summary(explanation: Explanation) -> str:
    result = explanation.result
    count = len(result.findings)
    files = f"{result.files} file{'s' * (result.files != 1)} checked"
    order = ", the likeliest first" if count > 1 else ""
    if gaps := len(result.gaps):
        files += f" ({gaps} line{'s' * (gaps > 1)} could not be judged; see --statistics)"
    if not count:
        refuted = f"; {len(result.refuted)} refuted by torch" if result.refuted else ""
        opening = f"Nothing in {files} matches the log{refuted}."
    elif explanation.is_non_finite:
        opening = f"{count} candidate{'s' * (count > 1)} in {files}{order}. The log does not prove any of them."
    elif explanation.guesses == count:
        opening = f"The analysis of {files} found no match; {count} guess{'es' * (count > 1)} from the log{order}."
    else:
        opening = f"{count} finding{'s' * (count > 1)} in {files} can explain the log{order}."
        if not explanation.guesses:
            return opening
    command = printable(explanation.command)
    return f"{opening} To find the line by running the program, with its usual arguments: {command}"
