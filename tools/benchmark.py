"""Time inplace-lint, two other PyTorch linters and libcst's bare parse, side by side.

    python tools/benchmark.py                  every row
    python tools/benchmark.py hook unchanged   some rows

Each figure is the fastest of --repeat runs of a new process, with the largest resident size that any one of its
processes reached. Needs Linux or macOS. Libraries and the other linters are downloaded into --work on first use.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import inplace_lint

LIBRARIES = (
    "accelerate==1.16.0",
    "kornia==0.9.2",
    "lightning==2.6.6",
    "stable-baselines3==2.9.2",
    "timm==1.0.32",
    "torch-geometric==2.8.1",
    "torchvision==0.29.1",
    "transformers==5.27.1",
)
PEERS = {"torchfix==0.7.0": ("torchfix", "-j", "1"), "torch-preflight==0.5.0": ("torch-preflight", "check", "-j", "1")}
BARE_PARSE = """
import contextlib, pathlib, libcst
for path in sorted(pathlib.Path().rglob("*.py")):
    with contextlib.suppress(libcst.ParserSyntaxError, SyntaxError, UnicodeError):
        libcst.parse_module(path.read_bytes())
"""
STEP = """
net{n} = torch.nn.Linear(4, 4)
optimizer{n} = torch.optim.SGD(net{n}.parameters(), lr=0.1)
h = torch.relu(net{n}(torch.randn(2, 4)))
{write}
optimizer{n}.zero_grad()
h.sum().backward()
optimizer{n}.step()
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    output: str


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    goal: str
    met: bool


def at_most(measure: str, ours: float, other: float, goal: float) -> Row:
    figure = f"{ours / other:.2f} times ({ours:.2f} s / {other:.2f} s)"
    return Row(measure, figure, f"at most {goal:g}", ours / other <= goal)


def at_least(measure: str, other: float, ours: float, goal: float) -> Row:
    figure = f"{other / ours:.2f} times ({other:.2f} s / {ours:.2f} s)"
    return Row(measure, figure, f"at least {goal:g}", other / ours >= goal)


class Bench:
    """Runs commands, and remembers each measurement so that rows can share it."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.pins: dict[str, str] = {pin.partition("==")[0]: pin for pin in options.library or LIBRARIES}
        self.runs: dict[str, Run] = {}

    def pin(self, preferred: str) -> str:
        """The library that a row is about, or the first one given if that was left out."""
        return self.pins.get(preferred) or next(iter(self.pins.values()))

    def tree(self, pin: str) -> Path:
        """A copy of the library's Python files, as a project of its own."""
        tree = self.scratch / pin
        unpacked = unpacked_wheel(pin, self.options.work)
        if not tree.exists():
            shutil.copytree(unpacked, tree, ignore=shutil.ignore_patterns(".*"))
            (tree / "pyproject.toml").write_text("[tool.inplace-lint]\n")
        return tree

    @cached_property
    def peers(self) -> Path:
        """The folder of the other linters' commands. TorchFix needs an older libcst, so they live apart."""
        home = self.options.work / "peers"
        if not (home / "bin").exists():
            subprocess.run([sys.executable, "-m", "venv", home], check=True)
        pip(str(home / "bin" / "python"), "install", *PEERS)
        return Path(home, "bin")

    def measure(self, name: str, command: Sequence[str], cwd: Path, before: Callable[[], object] = tuple) -> Run:
        if name not in self.runs:
            runs: list[Run] = []
            while len(runs) < self.options.repeat and sum(run.seconds for run in runs) < self.options.enough:
                before()
                runs.append(run_once(command, cwd, self.options.cpu))
            best = min(runs, key=lambda run: run.seconds)
            self.runs[name] = Run(best.seconds, max(run.megabytes for run in runs), best.output)
            print(f"{name}: {best.seconds:.2f} s, {self.runs[name].megabytes:.0f} MB", file=sys.stderr, flush=True)
        return self.runs[name]

    def cache(self, tree: Path) -> Path:
        return self.scratch / "caches" / tree.name

    def lint(self, tree: Path, *arguments: str) -> list[str]:
        flags = ["--no-verify", "--statistics", "--output-format", "json", "--cache-dir", str(self.cache(tree))]
        return [str(Path(sys.executable).with_name("inplace-lint")), *flags, *arguments]

    def cold(self, tree: Path, jobs: int = 1, compiled: Path | None = None) -> Run:
        """Starts with no cache, and pays for writing one."""
        launcher = ["env", f"PYTHONPATH={compiled.resolve()}"] if compiled else []
        return self.measure(
            f"{tree.name}, cold, --jobs {jobs}{', compiled' if compiled else ''}",
            [*launcher, *self.lint(tree, "--jobs", str(jobs), ".")],
            tree,
            before=lambda: shutil.rmtree(self.cache(tree), ignore_errors=True),
        )

    def bare_parse(self, tree: Path) -> Run:
        return self.measure(f"{tree.name}, bare parse", [sys.executable, "-I", "-c", BARE_PARSE], tree)


def unpacked_wheel(pin: str, work: Path) -> Path:
    """The Python files of a library's wheel, which is downloaded on first use."""
    folder = work / "libraries" / pin.replace("==", "-")
    if not folder.exists():
        with tempfile.TemporaryDirectory() as scratch:
            pip(sys.executable, "download", "--no-deps", "--only-binary=:all:", "--dest", scratch, pin)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(Path(scratch, "files"), [name for name in wheel.namelist() if name.endswith(".py")])
            shutil.move(Path(scratch, "files"), folder)
    return folder


def pip(python: str, *arguments: str) -> None:
    subprocess.run([python, "-m", "pip", "-qq", *arguments], check=True)


def run_once(command: Sequence[str], cwd: Path, cpu_time: bool) -> Run:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        complaint = errors.read().decode(errors="replace")
        # Linters exit with 1 when they find something, and so does Python when it crashes.
        if process.returncode not in (0, 1) or "Traceback (most recent call last)" in complaint:
            sys.exit(f"{command[0]} exited with {process.returncode} in {cwd}:\n{complaint[-2000:]}")
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Run(usage.ru_utime + usage.ru_stime if cpu_time else elapsed, megabytes, output.read().decode())


def same_findings(first: Run, second: Run) -> None:
    if json.loads(first.output)["findings"] != json.loads(second.output)["findings"]:
        sys.exit("two runs over the same files gave different findings")


def cold(bench: Bench) -> Iterator[Row]:
    trees = [bench.tree(pin) for pin in bench.pins.values()]
    times = {tree.name: (bench.cold(tree).seconds, bench.bare_parse(tree).seconds) for tree in trees}
    ours, parse = sum(pair[0] for pair in times.values()), sum(pair[1] for pair in times.values())
    yield at_most("cold, one job, all libraries: against the bare parse", ours, parse, 6)
    for name, (ours, parse) in times.items():
        yield at_most(f"cold, one job, {name}: against the bare parse", ours, parse, 15)


def peers(bench: Bench) -> Iterator[Row]:
    tree = bench.tree(bench.pin("torchvision"))
    for pin, (program, *arguments) in PEERS.items():
        peer = bench.measure(f"{tree.name}, {pin}", [str(bench.peers / program), *arguments, "."], tree)
        yield at_least(f"cold, one job, {tree.name}: faster than {pin}", peer.seconds, bench.cold(tree).seconds, 10)
    if bench.options.compiled:
        compiled = bench.cold(tree, compiled=bench.options.compiled)
        same_findings(bench.cold(tree), compiled)
        parse = bench.bare_parse(tree)
        yield at_most(f"the same, compiled, {tree.name}: against the bare parse", compiled.seconds, parse.seconds, 4)


def jobs(bench: Bench) -> Iterator[Row]:
    tree = bench.tree(bench.pin("timm"))
    one, two = bench.cold(tree), bench.cold(tree, jobs=2)
    same_findings(one, two)
    yield at_least(f"cold, two jobs, {tree.name}: faster than one", one.seconds, two.seconds, 1.6)


def unchanged(bench: Bench) -> Iterator[Row]:
    for pin in dict.fromkeys([bench.pin("timm"), bench.pin("transformers")]):
        tree = bench.tree(pin)
        first = bench.cold(tree)
        again = bench.measure(f"{pin}, nothing changed", bench.lint(tree, "--jobs", "1", "."), tree)
        same_findings(first, again)
        yield at_least(f"nothing changed, {pin}: faster than cold", first.seconds, again.seconds, 20)


def hook(bench: Bench) -> Iterator[Row]:
    tree = bench.tree(bench.pin("timm"))
    bench.cold(tree)
    edited = next(tree.glob(bench.options.edit), None)
    if edited is None:
        sys.exit(f"{tree.name} has no file that matches {bench.options.edit}; choose one with --edit")
    original = edited.read_bytes()
    name = str(edited.relative_to(tree))

    def edit() -> None:
        added = f"\\g<0>    edited_at = {time.time_ns()}\n".encode()
        edited.write_bytes(re.sub(rb"(?m)^class .*:\r?\n", added, original, count=1))

    run = bench.measure(f"{tree.name}, hook on {name}", bench.lint(tree, name), tree, before=edit)
    edited.write_bytes(original)
    run_once(bench.lint(tree, "."), tree, False)  # leave the cache as other rows expect it
    floor = bench.measure("import libcst", [sys.executable, "-c", "import libcst"], bench.scratch)
    yield at_most(f"the hook on an edited {name}: against importing libcst", run.seconds, floor.seconds, 5)


def growth(bench: Bench) -> Iterator[Row]:
    tree = bench.tree(bench.pin("torchvision"))
    tenfold = bench.scratch / f"{tree.name} x 10"
    for copy in range(10):
        shutil.copytree(tree, tenfold / f"copy{copy}", ignore=shutil.ignore_patterns("pyproject.toml"))
    shutil.copy(tree / "pyproject.toml", tenfold)
    yield at_most(f"ten copies of {tree.name}: against one", bench.cold(tenfold).seconds, bench.cold(tree).seconds, 11)
    for kind in ("findings", "cells"):
        start_up, few, many = (bench.cold(training_steps(bench.scratch, kind, count)).seconds for count in (1, 31, 301))
        yield at_most(f"300 {kind}: against 30", many - start_up, few - start_up, 12)


def training_steps(scratch: Path, kind: str, count: int) -> Path:
    """A script whose every step has a finding, or a notebook with a correct step in each cell."""
    tree = scratch / f"{count} {kind}"
    tree.mkdir()
    (tree / "pyproject.toml").touch()
    steps = ["import torch\n", *(STEP.format(n=n, write="h += 1" if kind == "findings" else "") for n in range(count))]
    if kind == "findings":
        (tree / "train.py").write_text("".join(steps))
    else:
        cells = [{"cell_type": "code", "source": step} for step in steps]
        (tree / "train.ipynb").write_text(json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}))
    return tree


def memory(bench: Bench) -> Iterator[Row]:
    tree = bench.tree(bench.pin("transformers"))
    peak = bench.cold(tree).megabytes
    yield Row(f"peak memory, one job, {tree.name}", f"{peak:.0f} MB", "at most 600 MB", peak <= 600)


ROWS = {row.__name__: row for row in (cold, peers, jobs, unchanged, hook, growth, memory)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--library", action="append", metavar="NAME==VERSION", help="replaces the built-in list")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "inplace-lint-benchmark"))
    parser.add_argument("--repeat", type=int, default=3, help="runs of each command (default: 3)")
    parser.add_argument("--enough", type=float, default=30, help="stop repeating after this many seconds (default: 30)")
    parser.add_argument("--edit", default="*/models/resnet.py", help="the file that the hook row edits")
    parser.add_argument("--compiled", type=Path, metavar="FOLDER", help="an unpacked wheel, for the peers row")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, not elapsed time, as on a busy machine")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"unknown row: {', '.join(sorted(unknown))}")
    if options.repeat < 1 or options.enough <= 0:
        parser.error("--repeat and --enough must be positive")
    options.work = options.work.resolve()
    return options


def main() -> None:
    options = parse_options()
    (options.work / "libraries").mkdir(parents=True, exist_ok=True)
    # pip compiles what it installs, as it did for the other tools, but not an editable install.
    compileall.compile_dir(Path(inplace_lint.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(dir=options.work) as scratch:
        bench = Bench(options, Path(scratch))
        rows = [row for name in dict.fromkeys(options.rows or ROWS) for row in ROWS[name](bench)]
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    clock = "CPU" if options.cpu else "elapsed"
    print(f"{machine}, Python {platform.python_version()}, libcst {version('libcst')}, {clock} time\n")
    print("| measure | figure | goal | met |\n| --- | --- | --- | --- |")
    for row in rows:
        print(f"| {row.measure} | {row.figure} | {row.goal} | {'yes' if row.met else 'no'} |")
    print("\n| command | seconds | peak MB |\n| --- | --- | --- |")
    for name, run in bench.runs.items():
        print(f"| {name} | {run.seconds:.2f} | {run.megabytes:.0f} |")


if __name__ == "__main__":
    main()
