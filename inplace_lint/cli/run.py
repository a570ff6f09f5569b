"""`inplace-lint run`: run a program, and name the lines behind the autograd hazards that it meets."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from inplace_lint.cli.check import FailOn
from inplace_lint.findings import Finding
from inplace_lint.report import Color, OutputFormat, Report, render, write_report, write_text
from inplace_lint.report.terminal import printable
from inplace_lint.report.training import tree
from inplace_lint.sources.discovery import SUFFIXES
from inplace_lint.sources.read import is_notebook
from inplace_lint.sources.source import SourceError
from inplace_lint.sources.write import is_stream

if TYPE_CHECKING:
    from inplace_lint.trace.session import Session


def register(app: typer.Typer) -> None:
    # Options end at the program's name, so that everything after it is the program's own.
    app.command("run", context_settings={"allow_interspersed_args": False})(run)


def run(
    program: Annotated[
        str, typer.Argument(metavar="SCRIPT", help="The script or notebook to run, or with -m the module.")
    ],
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Passed on to it.")] = None,
    is_module: Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")] = False,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="End the program after N optimizer steps.")
    ] = None,
    non_finite: Annotated[
        bool, typer.Option("--non-finite", help="Stop at the first op that makes a NaN or an infinity. Slow.")
    ] = False,
    output_format: Annotated[OutputFormat, typer.Option(help="How to print findings.")] = OutputFormat.FULL,
    output_file: Annotated[
        str | None, typer.Option("--output-file", "-o", metavar="FILE", help="Write findings to this file.")
    ] = None,
    color: Annotated[Color, typer.Option(help="When to use colour.")] = Color.AUTO,
    fail_on: Annotated[
        FailOn | None, typer.Option(metavar="LEVEL", help="Exit with 1, not 0, after an error or any warning.")
    ] = None,
) -> None:
    """Run a program, say which weights train, and name the line behind an autograd error. Exits with its status."""
    try:
        from inplace_lint.trace.program import INTERRUPTED, run_as_main, run_program
        from inplace_lint.trace.session import Session
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        _fail(
            f"`run` needs torch, which {sys.executable} cannot import; install inplace-lint beside your program's torch"
        )
    if not is_module and not os.access(program, os.R_OK):
        _fail(f"cannot open {program}: {'permission denied' if os.path.exists(program) else 'no such file'}")
    base = os.getcwd()  # the program may change it
    process = os.getpid()  # it may fork, too
    wants_stdout = output_file in ("-", "/dev/stdout")
    path = os.path.abspath(_for_this_rank(output_file)) if output_file and not wants_stdout else None
    if path:
        _check_writable(path, program)
    render(Report(), output_format)  # import the format now, before the program's folder can shadow what it needs

    def tell_early(finding: Finding, silent: bool) -> None:
        """The end may be hours away, and a job that is killed never gets there."""
        with contextlib.suppress(OSError):  # the last write reports it
            if path and not is_stream(path):  # a pipe takes only one report
                write_report(session.report(base), output_format, path)
            is_at_the_end = session.has_ended or (session.checkup and session.checkup.is_done)
            if silent and not is_at_the_end:
                place = Report(base=base).place(finding.location)
                write_text(sys.__stderr__, f"inplace-lint: {finding.code} at {place}: {printable(finding.message)}\n")

    def report_at_the_end(status: int) -> int:
        if os.getpid() != process:
            return status
        for stream in (sys.stdout, out, err):
            with contextlib.suppress(AttributeError, OSError, ValueError):  # the program may have closed or replaced it
                stream.flush()
        report = session.report(base)
        try:
            is_beside_traceback = output_format.is_for_people and not wants_stdout
            write_report(report, output_format, path or (err if is_beside_traceback else out), color)
        except (OSError, ValueError) as error:
            write_report(report, OutputFormat.FULL, sys.__stderr__, color)
            _complain(f"cannot write the report to {path or 'the output'}: {error}")
            return 2
        finally:
            if not _rank():
                with contextlib.suppress(OSError, ValueError):
                    write_text(err, tree(report))
                    if session.is_stopped and steps and report.training and report.training.steps < steps:
                        write_text(
                            err, "inplace-lint: ended early, since its backward passes led to no optimizer step\n"
                        )
        fails = fail_on and any(each.level == "error" or fail_on is FailOn.WARNING for each in report.findings)
        return status or int(bool(fails))

    session = Session(non_finite=non_finite, steps=steps, on_finding=tell_early)
    out = sys.stdout
    err = sys.stderr
    start: Callable[[], int] = partial(run_as_main, program, arguments or [], is_module=is_module)
    if is_notebook(program) and not is_module:
        start = _notebook_run(program, arguments or [], session)
    status = run_program(session, start, report_at_the_end)
    if status == INTERRUPTED:
        _exit_by_interrupt()
    raise typer.Exit(status)


def _notebook_run(path: str, arguments: list[str], session: "Session") -> Callable[[], int]:
    from inplace_lint.trace.notebook import Notebook

    if find_spec("IPython") is None:
        _fail(f"running {path} needs IPython, which {sys.executable} cannot import; install the `notebook` extra")
    try:
        return partial(Notebook(path).run, session, arguments)
    except SourceError as error:
        _fail(f"{path}: {error.message}")


def _rank() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else 0


def _for_this_rank(path: str) -> str:
    """Under `torchrun` every rank has its own findings, and they must not overwrite each other's."""
    if not _rank() or is_stream(path):
        return path
    stem, suffix = os.path.splitext(path)
    return f"{stem}.rank{_rank()}{suffix}"


def _check_writable(path: str, program: str) -> None:
    """Better to hear of a bad path now than after hours of training."""
    if os.path.realpath(path) == os.path.realpath(program):
        _fail(f"cannot write the report to {path}: it is the program")
    if path.lower().endswith(SUFFIXES) and os.path.exists(path):
        _fail(f"cannot write the report to {path}: it is a source file")
    existing = path
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    if os.path.isdir(existing) == (existing == path):
        _fail(f"cannot write the report to {path}: {existing} is {'a' if existing == path else 'not a'} folder")
    if not os.access(existing, os.W_OK):
        _fail(f"cannot write the report to {path}: permission denied")


def _exit_by_interrupt() -> NoReturn:
    """Python cleans up and then dies of SIGINT, which is how a shell loop knows to stop too."""
    import atexit
    import signal

    atexit._run_exitfuncs()
    if os.name == "posix":
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise typer.Exit(128 + signal.SIGINT)


def _complain(message: str) -> None:
    write_text(sys.stderr or sys.__stderr__, f"error: {message}\n")


def _fail(message: str) -> NoReturn:
    _complain(message)
    raise typer.Exit(2)
