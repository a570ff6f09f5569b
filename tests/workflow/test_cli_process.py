"""What only a real process shows: terminals, signals, pipes, completion and start-up."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest
from workflow_support import COMMAND, HAZARD

pty = pytest.importorskip("pty")


def on_terminal(command, **environment):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", **environment}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env), open(ours, "rb", buffering=0) as screen:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := screen.read(4096):
                shown += chunk
    return shown.decode()


def python_then_main(setup, *arguments):
    return [sys.executable, "-c", f"{setup}\nfrom inplace_lint.cli import main\nmain()", *arguments]


def test_colour_and_progress_only_on_a_terminal(project):
    project.write({"main.py": HAZARD})
    no_delay = "from inplace_lint.cli import progress; progress.DELAY_SECONDS = 0"
    command = python_then_main(no_delay, "--no-verify", "--no-cache")
    shown = on_terminal(command)
    assert "\x1b[1;31merror[IPL101]" in shown
    assert "Checking" in shown
    plain = on_terminal([*command, "--quiet"], NO_COLOR="1")
    assert plain.startswith("error[IPL101]")
    assert "\x1b" not in plain
    assert "\x1b" not in project.lint().out
    assert "\x1b" in project.lint("--color", "always").out


def test_a_closed_pipe_ends_quietly_with_the_usual_status(project):
    project.write({"main.py": HAZARD})
    command = [*COMMAND, "--no-verify", "--exit-zero"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_ctrl_c_during_the_analysis_ends_quietly(project):
    project.write({f"m{number}.py": HAZARD + f"x = {number}\n" * 300 for number in range(100)})
    announce = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from inplace_lint.cli.progress import ProgressBar\n"
        "ProgressBar.update = lambda *_: print(flush=True)"
    )
    command = python_then_main(announce, "--no-verify", "--no-cache", "--jobs", "2")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"\n"
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=30)
    assert (process.returncode, out.strip(), err) == (130, b"", b"")


@pytest.mark.parametrize(
    ("line", "offered"),
    [("ch", "check"), ("check --outp", "--output-format"), ("src --select IPL101,leaf", "IPL101,leaf-write")],
)
def test_shell_completion(project, monkeypatch, line, offered):
    monkeypatch.setenv("_INPLACE_LINT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"inplace-lint {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    assert offered in project.run().out.split()


def test_checked_files_are_never_imported(project):
    trap = "raise SystemExit('imported')\n"
    project.write({"main.py": HAZARD, **{f"{name}.py": trap for name in ("typing", "json", "typer", "libcst")}})
    done = subprocess.run([*COMMAND, "--no-verify"], capture_output=True, text=True)
    assert (done.stdout.splitlines()[-1], done.stderr) == (
        "Found 1 error in 5 files checked; 1 fixable with --fix.",
        "",
    )


def test_a_cached_run_imports_nothing_heavy(project):
    project.write({"main.py": HAZARD})
    project.lint()
    report_imports = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run(python_then_main(report_imports, "--no-verify"), capture_output=True, text=True)
    assert "IPL101" in done.stdout
    assert {"typer", "libcst", "torch", "rich"} & set(done.stderr.split()) == {"typer"}


@pytest.mark.parametrize("mode", ["w", "a"])
@pytest.mark.parametrize(("flag", "written"), [("--output-file", "error[IPL101]"), ("--write-baseline", '"count": 1')])
def test_a_descriptor_is_written_through(project, mode, flag, written):
    project.write({"main.py": HAZARD})
    with open("log", mode, buffering=1) as log:
        os.symlink(f"/dev/fd/{log.fileno()}", "report")
        print("before", file=log)
        project.lint(flag, "report")
        print("after", file=log)
    first, *middle, last = (project.root / "log").read_text().splitlines()
    assert (first, last) == ("before", "after")
    assert written in "".join(middle)


def test_dev_stdout_keeps_the_log_that_it_is_redirected_to(project):
    project.write({"main.py": HAZARD})
    lint = [*COMMAND, "--no-verify", "--output-format", "concise", "-o", "/dev/stdout"]
    subprocess.run(["sh", "-c", '{ echo before; "$@"; echo after; } > log', "sh", *lint], check=True)
    lines = (project.root / "log").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["before", "main.py:5:1:", "after"]
