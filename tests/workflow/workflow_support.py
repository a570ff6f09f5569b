"""Small programs with known findings, and a project folder in which to run the real command line on them."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from inplace_lint.cli import main

CHECKOUT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "inplace_lint"]

# IPL101 at line 5, saved at line 4 and needed at line 6.
HAZARD = """\
import torch

weight = torch.ones(3, requires_grad=True)
out = torch.sigmoid(weight)
out += 1
out.sum().backward()
"""
CLEAN = HAZARD.replace("out += 1", "out = out + 1")

# IPL106 at line 8.
WARNING = """\
import torch
from torch import nn


class Gate(nn.Module):
    def forward(self, x):
        gate = torch.sigmoid(x)
        gate += 1
        return gate
"""

# IPL151 at line 6.
OPT_IN = """\
import torch


def shifted_gate(x):
    gate = torch.sigmoid(x)
    gate += 1
    return gate
"""

# Together: IPL101 at line 2 of the callee.
CALLER = """\
import torch
from helpers import shift

weight = torch.ones(3, requires_grad=True)
out = torch.sigmoid(weight)
shift(out).sum().backward()
"""
CALLEE = """\
def shift(values):
    values += 1
    return values
"""


def notebook(*cells, **metadata):
    """A cell that starts with `md:` is Markdown."""
    listed = [
        {"cell_type": "markdown", "metadata": {}, "source": [cell[3:]]}
        if cell.startswith("md:")
        else {"cell_type": "code", "metadata": {}, "outputs": [], "source": cell.splitlines(keepends=True)}
        for cell in cells
    ]
    return json.dumps({"cells": listed, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}, indent=1)


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    options = {"check": True, "capture_output": True, "text": True, **options}
    return subprocess.run(["git", *identity, *arguments], cwd=folder, **options)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Workspace:
    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def configure(self, table, folder="."):
        self.write({f"{folder}/pyproject.toml": f"[tool.inplace-lint]\n{table}\n"})

    def run(self, *arguments, stdin=b"", encoding="utf-8"):
        """The command line, exactly as given, in this process."""
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
        status = None
        with (
            mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            try:
                main([os.fspath(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code or 0
        return Outcome(status, *(stream.buffer.getvalue().decode(errors="replace") for stream in (out, err)))

    def lint(self, *arguments, **options):
        return self.run(*arguments, "--no-verify", "--jobs", "1", **options)

    def report(self, *arguments, **options):
        outcome = self.lint(*arguments, "--output-format", "json", **options)
        assert outcome.status in (0, 1), outcome
        return outcome.json

    def found(self, *arguments, **options):
        """Each finding as `path:line code`. No file may fail."""
        report = self.report(*arguments, **options)
        assert report["errors"] == []
        return [f"{finding['path']}:{finding['line']} {finding['code']}" for finding in report["findings"]]

    def flagged(self, *arguments, **options):
        return [finding.rpartition(":")[0] for finding in self.found(*arguments, **options)]


_LONG_WORK = "    print(x, len([x] * 400), *map(str, range(40)))\n" * 1000
OUT_OF_REACH = f"def loss(x):\n{_LONG_WORK}    x = x.exp()\n    x += 1\n    return x\n"  # no budget reaches the write
