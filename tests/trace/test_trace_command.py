"""`inplace-lint run`, against plain Python."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

OVERWRITE = "import torch\nh = torch.ones(2, requires_grad=True).exp()\nh += 1\nh.sum().backward()\n"
NO_STEP = "inplace-lint: the program made no optimizer step in this process\n"
ENDLESS = """\
import torch
def train(*_):
    net = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD([net.weight], lr=0.1)
    while True:
        optimizer.zero_grad()
        net(torch.ones(2)).backward()
        optimizer.step()
        print("stepped", flush=True)
"""
ABOUT_ITSELF = """\
import atexit, sys, threading, time
atexit.register(print, "at exit")
threading.Thread(target=lambda: (time.sleep(0.05), print("late"))).start()
print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
print(sys.modules["__main__"].__dict__ is globals(), sorted(globals()))
"""


def outcome(done):
    return done.returncode, done.stdout, done.stderr.replace(NO_STEP, "")


def python(folder, *arguments, **options):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, **options)


@pytest.mark.parametrize("start", [["tool/__main__.py"], ["-m", "tool"], ["tool"]])
def test_program_starts_as_under_python(run_command, tmp_path, start):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/__main__.py").write_text(ABOUT_ITSELF)
    arguments = [*start, "--help", "-m", "--", "--output-file", "a b"]
    plain = python(tmp_path, *arguments)
    assert plain.returncode == 0
    assert outcome(run_command(*arguments)) == outcome(plain)


@pytest.mark.parametrize(
    "ending", ["raise SystemExit(-2)", "raise SystemExit('why')", "1 / 0", "def (", "raise KeyboardInterrupt"]
)
def test_program_ends_as_under_python(run_command, tmp_path, ending):
    (tmp_path / "main.py").write_text(f"import atexit\natexit.register(print, 'at exit')\n{ending}\n")
    assert outcome(run_command("main.py")) == outcome(python(tmp_path, "main.py"))


def test_tracing_starts_when_the_program_imports_torch(tmp_path):
    (tmp_path / "main.py").write_text(f"import sys\nprint('torch' in sys.modules)\n{OVERWRITE}")
    done = python(tmp_path, "-c", "from inplace_lint.cli import main; main()", "run", "main.py")
    error, _, report = done.stderr.partition("error[IPL101]")
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert "modified by an inplace operation" in error
    assert "inplace_lint" not in error
    assert "main.py:5:1" in report


def test_json_follows_the_programs_output(run_command, tmp_path):
    (tmp_path / "main.py").write_text(f"print('hello')\n{OVERWRITE}")
    greeting, report = run_command("--output-format", "json", "main.py").stdout.split("\n", 1)
    (finding,) = json.loads(report)["findings"]
    assert (greeting, finding["path"], finding["line"], finding["verdict"]) == ("hello", "main.py", 4, "confirmed")
    assert [(each["role"], each["line"]) for each in finding["related"]] == [("saved", 3), ("backward", 5)]


@pytest.mark.parametrize(("rank", "name"), [("0", "out.json"), ("3", "out.rank3.json")])
def test_report_survives_chdir_and_interrupt(run_command, tmp_path, rank, name):
    silent = OVERWRITE.replace("h += 1", "h.data += 1")
    (tmp_path / "main.py").write_text(f"import os\nos.chdir('..')\n{silent}raise KeyboardInterrupt\n")
    done = run_command("--output-format=json", "--output-file=out.json", "main.py", env={"RANK": rank})
    (finding,) = json.loads((tmp_path / name).read_text())["findings"]
    assert (done.returncode, finding["code"], finding["path"]) == (-signal.SIGINT, "IPL301", "main.py")
    assert done.stderr.startswith("inplace-lint: IPL301 at main.py:5")


def test_report_survives_a_kill(run_command, tmp_path):
    silent = OVERWRITE.replace("h += 1", "h.data += 1")
    (tmp_path / "main.py").write_text(f"import signal\n{silent}signal.raise_signal(signal.SIGTERM)\n")
    done = run_command("-o", "out.txt", "main.py")
    assert done.returncode == -signal.SIGTERM
    assert "gradients are silently wrong" in done.stderr
    assert (tmp_path / "out.txt").read_text().startswith("error[IPL301]")


def test_spawned_processes_report_to_their_parent(run_command, tmp_path):
    (tmp_path / "main.py").write_text(
        f"import torch\ndef work(rank):\n{textwrap.indent(OVERWRITE, '    ')}"
        "torch.multiprocessing.start_processes(work, nprocs=2, start_method='fork')\n"
    )
    (tmp_path / "temp").mkdir()
    done = run_command("-o", "-", "--output-format=concise", "main.py", env={"TMPDIR": str(tmp_path / "temp")})
    assert (done.returncode, done.stdout.count("\n")) == (1, 1)
    assert done.stdout.startswith("main.py:5:5: error[IPL101]")
    assert "inplace_lint" not in done.stderr
    assert not list((tmp_path / "temp").glob("inplace-lint-*"))


def test_the_programs_own_module_wins_over_one_that_the_tracer_imported(run_command, tmp_path):
    (tmp_path / "tempfile.py").write_text("print('mine')\n")
    (tmp_path / "os.py").write_text("print('Python has imported its own already')\n")
    (tmp_path / "main.py").write_text("import os, tempfile\n")
    assert outcome(run_command("main.py")) == outcome(python(tmp_path, "main.py")) == (0, "mine\n", "")


def test_non_finite_stops_with_status_1(run_command, tmp_path):
    (tmp_path / "main.py").write_text("import torch\ntorch.zeros(2).log()\nprint('went on')\n")
    done = run_command("--non-finite", "main.py")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("warning[IPL454]")


def test_data_loader_workers(run_command, tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch\n"
        "batches = torch.utils.data.DataLoader(range(4), 2, num_workers=1, collate_fn=torch.tensor)\n"
        "print([batch.tolist() for batch in batches])\n"
    )
    assert outcome(run_command("--non-finite", "main.py")) == (0, "[[0, 1], [2, 3]]\n", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.py"], "gone.py: no such file"),
        (["--output-file", ".", "main.py"], "is a folder"),
        (["--output-file", "main.py/out", "main.py"], "main.py is not a folder"),
        (["--output-file", "main.py", "main.py"], "it is the program"),
        (["--output-file", "main.py", "-m", "main"], "it is a source file"),
    ],
)
def test_bad_usage_is_refused_before_the_program_runs(run_command, tmp_path, arguments, cause):
    (tmp_path / "main.py").write_text("print('ran')\n")
    done = run_command(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_without_torch(tmp_path):
    hide = "import sys; sys.modules['torch'] = None\n"
    done = python(tmp_path, "-c", f"{hide}from inplace_lint.cli import main; main()", "run", os.devnull)
    assert done.returncode == 2
    assert "needs torch" in done.stderr
    assert "torch is not installed" in python(tmp_path, "-c", f"{hide}import inplace_lint.trace").stderr


@pytest.mark.parametrize(
    ("program", "level", "status"),
    [
        (OVERWRITE.replace("h += 1", "h.data += 1"), None, 0),
        (OVERWRITE.replace("h += 1", "h.data += 1"), "error", 1),
        (OVERWRITE.replace("h += 1", "h.data += 1") + "raise SystemExit(7)", "error", 7),
        (OVERWRITE.replace("h += 1", ""), "warning", 0),
        ("import torch\ntorch.zeros(2).log().isinf()", "error", 0),
        ("import torch\ntorch.zeros(2).log().isinf()", "warning", 1),
    ],
)
def test_fail_on(run_command, tmp_path, program, level, status):
    (tmp_path / "main.py").write_text(program)
    assert run_command("--non-finite", *(["--fail-on", level] if level else []), "main.py").returncode == status


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--fail-on=error"], 1)])
def test_report_comes_before_a_hard_exit(run_command, tmp_path, flags, status):
    silent = OVERWRITE.replace("h += 1", "h.data += 1")
    (tmp_path / "main.py").write_text(f"from os import _exit\n{silent}_exit(0)\nprint('went on')\n")
    done = run_command(*flags, "--output-format=json", "main.py")
    assert (done.returncode, [each["code"] for each in json.loads(done.stdout)["findings"]]) == (status, ["IPL301"])


def test_a_program_that_never_steps_is_told_so(run_command, tmp_path):
    (tmp_path / "main.py").write_text("import torch\n")
    done = run_command("--steps=3", "--output-format=json", "main.py")
    assert (done.returncode, done.stderr, json.loads(done.stdout)["training"]["steps"]) == (0, NO_STEP, 0)


@pytest.mark.parametrize(
    "start",
    [
        "train()",
        "while True:\n    try: train()\n    except BaseException: break\ntrain()",
        "import threading\nthreading.Thread(target=train).start()\nthreading.Event().wait()",
        "import threading\nthreading.Thread(target=threading.Event().wait).start()\ntrain()",
        "import multiprocessing, time\nmultiprocessing.Process(target=time.sleep, args=(99,)).start()\ntrain()",
        "for _ in torch.utils.data.DataLoader(range(9), num_workers=1, persistent_workers=True): train()",
        "torch.multiprocessing.start_processes(train, start_method='fork')\nprint('went on')",
        "torch.multiprocessing.start_processes(train, join=False, start_method='fork').join()\nprint('went on')",
    ],
    ids=[
        "plain",
        "caught",
        "in a thread",
        "beside a thread",
        "beside a process",
        "data loader",
        "spawned",
        "joined later",
    ],
)
def test_steps_ends_the_program(run_command, tmp_path, start):
    (tmp_path / "main.py").write_text(f"{ENDLESS}{start}\n")
    done = run_command("--steps=3", "--output-format=json", "-o", "out.json", "main.py")
    report = json.loads((tmp_path / "out.json").read_text())
    assert (done.returncode, done.stdout, report["training"]["steps"]) == (0, "stepped\n" * 2, 3)
    assert [each["code"] for each in report["findings"]] == ["IPL603"]
    states = {each["name"]: each["state"] for each in report["training"]["weights"]}
    assert states == {"weight": "training", "bias": "no-optimizer"}
    assert done.stderr.endswith("gradients arrive, but no optimizer holds them   main.py:4:17\n")


def test_steps_ends_a_subprocess_and_obeys_fail_on(run_command, tmp_path):
    child = "import subprocess, sys\nprint(subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)']).pid)"
    (tmp_path / "main.py").write_text(f"{ENDLESS}{child}\nlog = open('log', 'w')\nlog.write('kept')\ntrain()\n")
    done = run_command("--steps=3", "--fail-on=warning", "main.py")
    assert (done.returncode, (tmp_path / "log").read_text()) == (1, "kept")
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(done.stdout.split()[0]))
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.time() < process.create_time() + 60
