"""`inplace-lint --traceback FILE`: read the log, and say what explains it or what to try next."""

from __future__ import annotations

import os
import shlex
import sys
from contextlib import closing

from inplace_lint.cli.presentation import Presentation
from inplace_lint.cli.progress import ProgressBar
from inplace_lint.logs.explanation import Explanation, explain
from inplace_lint.logs.text import MAX_LOG_BYTES
from inplace_lint.report.terminal import printable
from inplace_lint.sources.read import describe_os_error
from inplace_lint.sources.texts import Texts
from inplace_lint.workflow.options import Options
from inplace_lint.workflow.usage import UsageError, shown


def check_against_log(log: str, paths: list[str], options: Options, presentation: Presentation) -> int:
    if options.fix or options.diff or options.write_baseline or options.baseline or options.report_unused_ignores:
        raise UsageError("--traceback only reports, so it takes no flag for fixes, baselines or unused ignores")
    name, data = "standard input" if log == "-" else log, _read(log)
    with closing(ProgressBar(enabled=not presentation.quiet, color=presentation.color)) as bar:
        explanation = explain(name, data, paths or ["."], options, bar.update)
    result = explanation.result
    findings = result.findings + (result.refuted if presentation.show_refuted else ())
    presentation.show_in_order(findings, result, Texts(), _summary(explanation))
    return result.exit_status


def _read(log: str) -> bytes:
    try:
        if log != "-":
            with open(log, "rb") as file:
                return file.read(MAX_LOG_BYTES + 1)
        if sys.stdin is None:
            raise UsageError("standard input is closed")
        if sys.stdin.isatty():
            print(f"Paste the log, then press {'Ctrl-Z and Enter' if os.name == 'nt' else 'Ctrl-D'}.", file=sys.stderr)
        return sys.stdin.buffer.read(MAX_LOG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{log}: {describe_os_error(log, error)}") from None


def _summary(explanation: Explanation) -> str:
    result = explanation.result
    count, files = len(result.findings), f"{result.files} file{'s' * (result.files != 1)} checked"
    order = ", the likeliest first" * (count > 1)
    if gaps := len(result.gaps):
        files += f" (cut short in {gaps} place{'s' * (gaps > 1)}; see --statistics)"
    if not count:
        refuted = f"; {len(result.refuted)} refuted by torch" * bool(result.refuted)
        opening = f"Nothing in {files} matches the log{refuted}."
    elif explanation.is_non_finite:
        opening = f"{count} candidate{'s' * (count > 1)} in {files}{order}. The log does not prove any of them."
    elif explanation.guesses == count:
        opening = f"The analysis of {files} found no match; {count} guess{'es' * (count > 1)} from the log{order}."
    else:
        opening = f"{count} finding{'s' * (count > 1)} in {files} can explain the log{order}."
        if not explanation.guesses:
            return opening
    return f"{opening} To find the line by running the program, with its usual arguments: {_command(explanation)}"


def _command(explanation: Explanation) -> str:
    script = shown(explanation.script) if explanation.script else "SCRIPT"
    name = os.path.basename(script)
    is_test = name.startswith("test_") or name.endswith("_test.py")
    program = [*(["-m", "pytest"] * is_test), f"./{script}" if script.startswith("-") else script]
    return printable(shlex.join(["inplace-lint", "run", *(["--non-finite"] * explanation.is_non_finite), *program]))
