"""No process outlives a parent that is killed while it works."""

import os
import select
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs named pipes")

# The worker says who it is on a named pipe, which then stays open for exactly as long as the worker lives.
TASK = "import os, time; os.write(os.open('alive', os.O_WRONLY), b'%d' % os.getpid()); {work}"

ENGINE = """
from functools import partial
from inplace_lint.workers import client
client.BOOTSTRAP = client.BOOTSTRAP.replace("child.serve", "{more}child.serve")
client.Process().ask(partial(exec, sys.argv[1], {{}}))
"""
VERIFIER = """
from inplace_lint.verify.worker import Trial, Worker
Worker(sys.executable, [])._ask(Trial, 60, "run", sys.argv[1])
"""
BUSY = "any(False for _ in range(10**10))"


@pytest.mark.parametrize(
    ("parent", "work"),
    [
        pytest.param(ENGINE.format(more="child._die_with_parent = bool; "), BUSY, id="engine, on any system"),
        pytest.param(
            ENGINE.format(more=""),
            "sum(range(10**10))",
            id="engine, in native code",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do that"),
        ),
        pytest.param(VERIFIER, BUSY, id="verifier"),
    ],
)
def test_a_busy_worker_ends_with_its_parent(tmp_path, parent, work):
    os.mkfifo(tmp_path / "alive")
    task = TASK.format(work=work).replace("'alive'", repr(str(tmp_path / "alive")))
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with open(os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as alive:
        with subprocess.Popen([sys.executable, "-c", f"import sys{parent}", task], env=environment) as process:
            started = select.select([alive], [], [], 60)[0]
            process.kill()
        assert started
        worker = int(alive.read())
        ended = select.select([alive], [], [], 5)[0]
        if not ended:
            os.kill(worker, signal.SIGKILL)
        assert ended
