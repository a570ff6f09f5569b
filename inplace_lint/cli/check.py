"""`inplace-lint check`: its flags."""

import os
import re
import sys
from contextlib import closing
from enum import Enum
from typing import Annotated, Any

import typer

from inplace_lint.cli.messages import failures_as_one_line
from inplace_lint.cli.presentation import Presentation
from inplace_lint.cli.progress import ProgressBar
from inplace_lint.cli.rule import complete_rule
from inplace_lint.report import Color, OutputFormat
from inplace_lint.sources.read import size_limit
from inplace_lint.workflow.options import Options
from inplace_lint.workflow.pipeline import Check
from inplace_lint.workflow.usage import UsageError

STDIN = "-"

_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")


class FailOn(str, Enum):
    ERROR = "error"
    WARNING = "warning"


def _rules(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, metavar="RULES", autocompletion=complete_rule, rich_help_panel="Rules")


def _in(panel: str, *names: str, help: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **{"show_default": False, **details})


def check(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Files or folders, or - for standard input. By default, this folder."),
    ] = None,
    select: Annotated[list[str] | None, _rules(help="Run only these: codes, prefixes, names or ALL.")] = None,
    extend_select: Annotated[list[str] | None, _rules(help="Run these as well.")] = None,
    ignore: Annotated[list[str] | None, _rules(help="Do not run these.")] = None,
    exclude: Annotated[
        list[str] | None, _in("Files", metavar="PATTERNS", help="Skip these, instead of the config's `exclude`.")
    ] = None,
    extend_exclude: Annotated[list[str] | None, _in("Files", metavar="PATTERNS", help="Skip these as well.")] = None,
    force_exclude: Annotated[
        bool | None, _in("Files", "--force-exclude/--no-force-exclude", help="Apply exclusions to named paths too.")
    ] = None,
    respect_gitignore: Annotated[
        bool | None, _in("Files", "--respect-gitignore/--no-respect-gitignore", help="Skip what git ignores (default).")
    ] = None,
    read_packages: Annotated[
        bool | None,
        _in("Files", "--read-packages/--no-read-packages", help="Follow calls into installed packages (default)."),
    ] = None,
    stdin_filename: Annotated[
        str | None, _in("Files", metavar="PATH", help="Check standard input as if it were this file.")
    ] = None,
    traceback: Annotated[
        str | None,
        _in("Files", metavar="FILE", help="Report only what can explain this log, or - for a log on standard input."),
    ] = None,
    fix: Annotated[bool | None, _in("Fixes", "--fix/--no-fix", help="Apply the safe fixes.")] = None,
    unsafe_fixes: Annotated[
        bool | None,
        _in("Fixes", "--unsafe-fixes/--no-unsafe-fixes", help="Include fixes that may change what is computed."),
    ] = None,
    fix_only: Annotated[bool, _in("Fixes", "--fix-only", help="Apply fixes, and do not report what is left.")] = False,
    diff: Annotated[bool, _in("Fixes", "--diff", help="Print the fixes as a diff, and write no file.")] = False,
    verify: Annotated[
        bool | None,
        _in("Verification", "--verify/--no-verify", help="Insist on torch's verdicts, or skip them."),
    ] = None,
    device: Annotated[
        str, _in("Verification", "--device", metavar="DEVICE", help="auto (default), cpu, cuda, cuda:N or mps.")
    ] = "auto",
    python: Annotated[
        str | None, _in("Verification", metavar="PATH", help="Replay with the torch of this interpreter.")
    ] = None,
    repro_dir: Annotated[
        str | None, _in("Verification", metavar="DIR", help="Write each replay here as a script.")
    ] = None,
    show_refuted: Annotated[
        bool, _in("Verification", "--show-refuted", help="Also show the findings that torch refuted.")
    ] = False,
    baseline: Annotated[
        str | None, _in("Accepted findings", metavar="FILE", help="Hide the findings recorded in this file.")
    ] = None,
    write_baseline: Annotated[
        str | None, _in("Accepted findings", metavar="FILE", help="Record today's findings in this file.")
    ] = None,
    since: Annotated[
        str | None, _in("Accepted findings", metavar="REF", help="Hide the findings that this git commit has too.")
    ] = None,
    report_unused_ignores: Annotated[
        bool, _in("Accepted findings", "--report-unused-ignores", help="Fail on comments that silence nothing.")
    ] = False,
    output_format: Annotated[
        OutputFormat,
        _in("Output", metavar="FORMAT", help="full (default), concise, json, sarif, github, gitlab or junit."),
    ] = OutputFormat.FULL,
    output_file: Annotated[
        str | None, _in("Output", "--output-file", "-o", metavar="FILE", help="Write the report here.")
    ] = None,
    statistics: Annotated[
        bool, _in("Output", "--statistics", help="Count findings by rule, and show how much was analysed.")
    ] = False,
    why: Annotated[
        str | None, _in("Output", metavar="FILE:LINE", help="Say why each suspect on this line is safe, or is not.")
    ] = None,
    color: Annotated[Color, _in("Output", metavar="WHEN", help="auto (default), always or never.")] = Color.AUTO,
    quiet: Annotated[bool, _in("Output", "--quiet", "-q", help="Print findings and errors, and nothing else.")] = False,
    quiet_if_clean: Annotated[
        bool, _in("Output", "--quiet-if-clean", help="Print no summary when there is nothing to report.")
    ] = False,
    fail_on: Annotated[
        FailOn | None, _in("Exit status", metavar="LEVEL", help="The level that fails: error (default) or warning.")
    ] = None,
    exit_zero: Annotated[bool, _in("Exit status", "--exit-zero", "-e", help="Exit with 0 instead of 1.")] = False,
    exit_non_zero_on_fix: Annotated[
        bool, _in("Exit status", "--exit-non-zero-on-fix", help="Exit with 1 if a file was fixed.")
    ] = False,
    config: Annotated[str | None, _in("Settings", metavar="FILE", help="Use this TOML file for every path.")] = None,
    isolated: Annotated[bool, _in("Settings", "--isolated", help="Ignore all config files.")] = False,
    jobs: Annotated[
        int | None, _in("Settings", "--jobs", "-j", metavar="N", help="Worker processes. By default, one a core.")
    ] = None,
    no_cache: Annotated[bool, _in("Settings", "--no-cache", "-n", help="Neither read nor write the cache.")] = False,
    cache_dir: Annotated[
        str | None, _in("Settings", metavar="DIR", help="By default, .inplace_lint_cache in the project root.")
    ] = None,
) -> None:
    """Check files and folders for autograd hazards.

    Exits with 0 when clean, 1 for an error or a file that cannot be parsed, and 2 for wrong usage or our own failure.
    """
    options = Options(
        select=None if select is None else _selectors(select),
        extend_select=_selectors(extend_select),
        ignore=_selectors(ignore),
        exclude=None if exclude is None else _patterns(exclude),
        extend_exclude=_patterns(extend_exclude),
        force_exclude=force_exclude,
        respect_gitignore=respect_gitignore,
        read_packages=read_packages,
        config=config,
        isolated=isolated,
        fail_on=None if fail_on is None else fail_on.value,
        baseline=baseline,
        write_baseline=write_baseline,
        since=since,
        report_unused_ignores=report_unused_ignores,
        fix=fix_only or fix,
        fix_only=fix_only,
        unsafe_fixes=unsafe_fixes,
        diff=diff,
        verify=verify,
        device=device,
        python=python,
        repro_dir=repro_dir,
        jobs=jobs,
        cache=not no_cache,
        cache_dir=cache_dir,
    )
    presentation = Presentation(
        output_format, output_file, color, quiet, statistics, show_refuted, write_baseline, quiet_if_clean
    )
    with failures_as_one_line(color):
        if options.select == []:
            raise UsageError("--select needs at least one rule")
        if diff and (output_file or not output_format.is_for_people):
            raise UsageError(
                "--diff prints a diff instead of a report, so it takes no --output-file or --output-format"
            )
        presentation.protect_sources()
        if why is not None:
            if paths or traceback or options.fix or diff or write_baseline or not output_format.is_for_people:
                raise UsageError("--why explains one line in words, so it takes no path, log, fix or output format")
            from inplace_lint.cli.why import explain_line

            status = explain_line(why, options, presentation)
        elif traceback is not None:
            if STDIN in (paths or ()) or stdin_filename is not None:
                raise UsageError("--traceback compares a log with files on disk, so standard input can only be the log")
            from inplace_lint.cli.from_log import check_against_log

            status = check_against_log(traceback, paths or [], options, presentation)
        else:
            status = _check(*_inputs(paths or [], stdin_filename), options, presentation, exit_non_zero_on_fix)
    raise typer.Exit(0 if exit_zero and status == 1 else status)


def _check(
    targets: list[str], contents: dict[str, bytes], options: Options, presentation: Presentation, fails_on_fix: bool
) -> int:
    run = Check(targets, options, contents)
    with closing(ProgressBar(enabled=not presentation.quiet, color=presentation.color)) as bar:
        result = run.run(bar.update)
    piped = next((os.path.abspath(name) for name in contents), None)
    if options.diff:
        presentation.show_diff(result)
    elif piped is not None and run.fixes(piped):
        (original,) = contents.values()
        presentation.show_beside_source(result, run.texts, result.edited.get(piped, (original, original))[1])
    else:
        presentation.show(result, run.texts)
    return max(result.exit_status, int(fails_on_fix and bool(result.edited)))


def _selectors(values: list[str] | None) -> list[str]:
    return [word for value in values or () for word in value.replace(",", " ").split()]


def _patterns(values: list[str] | None) -> list[str]:
    return [pattern.strip() for value in values or () for pattern in _COMMA_OUTSIDE_BRACES.split(value)]


def _inputs(paths: list[str], stdin_filename: str | None) -> tuple[list[str], dict[str, bytes]]:
    if STDIN not in paths and stdin_filename is None:
        return paths or ["."], {}
    if paths and STDIN not in paths:
        raise UsageError("--stdin-filename names standard input, so give `-` as a path, or no path")
    if sys.stdin is None:
        raise UsageError("standard input is closed")
    name = stdin_filename or STDIN
    return [name, *(path for path in paths if path != STDIN)], {name: sys.stdin.buffer.read(size_limit(name) + 1)}
