import subprocess
import sys

import pytest

from inplace_lint.engine import remote_worker
from inplace_lint.workers import client

FOUND = [("IPL101", "helpers.py", 2)]

# Stands in for a parser that crashes or hangs on one file.
SABOTAGE = """
import os, time
from inplace_lint.engine.local_worker import LocalWorker
lower = LocalWorker.lower
LocalWorker.lower = lambda self, text: {trouble} if "POISON" in text else lower(self, text)
"""


@pytest.fixture
def started(monkeypatch):
    processes = []

    class Recorded(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            processes.append(self)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    yield processes
    assert all(process.returncode is not None for process in processes)


def sabotage(monkeypatch, trouble):
    program = client.BOOTSTRAP.replace("; child.serve", SABOTAGE.format(trouble=trouble) + "child.serve")
    monkeypatch.setattr(client, "BOOTSTRAP", program)


def test_a_small_run_starts_no_process(hazard, started):
    assert hazard.places(hazard.check(jobs=8)) == FOUND
    assert not started


def test_workers_give_the_same_analysis_and_parse_each_file_once(hazard, eager_pool, started, monkeypatch):
    for number in range(4):
        hazard.write_callee(f"part {number}/layers.py")
        hazard.write_caller(f"part {number}/träin.py", "from layers import scale\nimport helpers")
    hazard.write("old.py", "print 'a'")
    for name in ("msgspec.py", "typing.py"):
        hazard.write(name, "raise SystemExit('checked code was imported')")
    monkeypatch.chdir(hazard.root)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    expected, progress = hazard.check(), []
    assert len(expected.findings) == 5
    assert hazard.check(jobs=2, progress=lambda *counts: progress.append(counts)) == expected
    assert started
    assert progress == [(done, 13) for done in range(1, 14)]


def test_a_dead_worker_costs_one_file_and_is_not_remembered(hazard, eager_pool, started, monkeypatch):
    hazard.write("poison.py", "POISON = 1\nkeep = lambda x: x")
    hazard.write_caller("train.py", "from helpers import scale\nfrom poison import keep\nkeep(1)")
    with monkeypatch.context() as patch:
        sabotage(patch, "os._exit(139)")
        hazard.write("victim.py", "POISON = int()")
        analysis = hazard.check(jobs=2, cached=True)
    assert hazard.places(analysis) == FOUND
    assert [(error.path, error.message) for error in analysis.errors] == [
        (hazard.path("victim.py"), "cannot parse: its worker process ended with status 139")
    ]
    again = hazard.check(cached=True)
    assert (again.errors, again.statistics.parsed) == ((), 2)


def test_a_worker_that_hangs_is_killed(workspace, eager_pool, started, monkeypatch):
    workspace.write("victim.py", "POISON = int()")
    workspace.write("settings.py", "DEBUG = True")
    sabotage(monkeypatch, "time.sleep(600)")
    lower = remote_worker.RemoteWorker.lower

    def lower_in_haste(worker, text):
        process = worker.start()
        monkeypatch.setattr(process, "_receive", lambda _: client.Process._receive(process, 1))
        return lower(worker, text)

    monkeypatch.setattr(remote_worker.RemoteWorker, "lower", lower_in_haste)
    (error,) = workspace.check(jobs=2).errors
    assert error.message.startswith("cannot parse: its worker process gave no answer")


def test_an_interrupt_ends_the_workers(hazard, eager_pool, started):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hazard.check(jobs=2, progress=interrupt)
    assert started


def test_the_run_goes_on_where_no_process_can_start(hazard, eager_pool, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(hazard.root / "no such python"))
    assert hazard.places(hazard.check(jobs=2)) == FOUND
