"""Programs under test mark their lines: `# IPL101` for the finding, and `# saved` and so on for its other places."""

import contextlib
import json
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from inplace_lint.trace.attach import tracing
from inplace_lint.trace.session import Session, StepsDone

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
x = torch.linspace(-1, 1, 8, device=DEVICE).reshape(2, 4).clone().requires_grad_()
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)).to(DEVICE)
"""
ROLES = ("saved", "write", "backward", "read", "defined", "via")


@dataclass
class Traced:
    findings: tuple
    error: Exception | None
    names: dict
    lines: list
    training: object

    def marked(self, pattern):
        comments = ((number, line.partition("  # ")[2]) for number, line in enumerate(self.lines, 1))
        return {(word, number) for number, comment in comments for word in re.findall(pattern, comment)}

    def assert_as_marked(self):
        assert {(each.code, each.location.line) for each in self.findings} == self.marked(r"IPL\d+")
        related = {(each.role, each.location.line) for finding in self.findings for each in finding.related}
        assert self.marked("|".join(ROLES)) <= related


@pytest.fixture
def trace(tmp_path):
    """Run a program in this process, traced or not."""
    paths = (tmp_path / f"program{number}.py" for number in range(100))

    def run(body, *, traced=True, non_finite=False, device="cpu", steps=None):
        path, text = next(paths), PRELUDE + textwrap.dedent(body)
        path.write_text(text, encoding="utf-8")
        names, error = {"__name__": "program", "DEVICE": device}, None
        session = Session(non_finite=non_finite, steps=steps)
        try:
            with contextlib.suppress(StepsDone), tracing(session) if traced else contextlib.nullcontext():
                exec(compile(text, str(path), "exec"), names)
        except (RuntimeError, FloatingPointError) as raised:
            error = raised
        assert not session.report("").errors
        return Traced(session.findings, error, names, text.splitlines(), session.training)

    return run


@pytest.fixture(scope="session")
def fork_server():
    script = Path(__file__).with_name("trace_fork_server.py")
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield server


@pytest.fixture
def run_command(fork_server, tmp_path):
    """Run `inplace-lint run ARGUMENTS` in `tmp_path`, in a fork of a process that has imported torch."""

    def run(*arguments, env=None):
        print(json.dumps([str(tmp_path), arguments, env or {}]), file=fork_server.stdin, flush=True)
        return subprocess.CompletedProcess(arguments, *json.loads(fork_server.stdout.readline()))

    return run
