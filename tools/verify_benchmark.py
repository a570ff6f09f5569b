"""Time the verification of 50 findings beside `python -c "import torch, torch._dynamo"`.

    python tools/verify_benchmark.py [--rounds N] [--device DEVICE]

The commands take turns within each round. Every run starts with an empty cache, and no two findings share a replay.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PRELUDE = "import torch\nfrom torch import nn\nnet = nn.Linear(4, 4)\nx = torch.rand(4, 4)\n"
SAVERS = ("relu", "sigmoid", "tanh", "exp", "sqrt", "rsqrt", "tan", "expm1", "exp2", "reciprocal")
OPTIMIZERS = ("SGD", "Adam", "AdamW", "Adagrad", "Adamax", "Adadelta", "NAdam", "RAdam", "RMSprop", "Rprop")
STORIES = (
    "y = torch.{saver}(net(x))\ny[0] += 1\ny.sum().backward()",
    "y = nn.Dropout(0.2, inplace=True)(torch.{saver}(net(x)))\ny.sum().backward()",
    "y = torch.{saver}(net(x))\ny.data.zero_()\ny.sum().backward()",
    "y = torch.{saver}(nn.Parameter(x))\ny.sum().backward()\ny.mean().backward()",
    "optimizer = torch.optim.{optimizer}(net.parameters(), lr=0.1)\n"
    "y = net(net(x))\ny.sum().backward(retain_graph=True)\noptimizer.step()\ny.mean().backward()",
)
FINDINGS = len(STORIES) * len(SAVERS)


def write_project(folder: Path) -> None:
    programs = itertools.product(STORIES, zip(SAVERS, OPTIMIZERS, strict=True))
    for number, (story, (saver, optimizer)) in enumerate(programs):
        (folder / f"program{number}.py").write_text(PRELUDE + story.format(saver=saver, optimizer=optimizer) + "\n")


def timed(project: Path, *arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=project, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, done.stdout.decode()


def timed_check(project: Path, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        seconds, report = timed(
            project, "-m", "inplace_lint", "--jobs=1", "--output-format=json", f"--cache-dir={cache}", *flags
        )
        confirmed = sum(finding["verdict"] == "confirmed" for finding in json.loads(report)["findings"])
        replays = len(list(Path(cache).glob("**/verdicts/*.json")))
    if "--verify" in flags and not confirmed == replays == FINDINGS:
        sys.exit(f"expected {FINDINGS} confirmed findings and replays, but got {confirmed} and {replays}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        write_project(project)
        rounds = [
            (
                timed(project, "-c", "import torch, torch._dynamo")[0],
                timed_check(project, "--no-verify"),
                timed_check(project, "--verify", f"--device={options.device}"),
            )
            for _ in range(options.rounds)
        ]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for title, seconds in zip(("import torch, torch._dynamo", "--no-verify", "--verify"), medians, strict=True):
        print(f"{title}: {seconds:.2f} s, {seconds / medians[0]:.2f}x")


if __name__ == "__main__":
    main()
