"""Lint random programs, run them under torch, and print how often the two agree."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path

import torch

from .agreement import Comparison, compare
from .programs import generate
from .shrink import shrink

BATCH = 100


def minimised(comparison: Comparison) -> Comparison:
    smallest = shrink(comparison.program, lambda program: compare([program])[0].verdict == comparison.verdict)
    return compare([smallest])[0]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.random_programs", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="write the programs that disagree to this folder")
    parser.add_argument("--shrink", type=int, default=20, metavar="N", help="minimise the first N of them (default 20)")
    parser.add_argument("--require", type=float, default=99.5, metavar="PERCENT", help="fail below this agreement")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error("count must be at least 1")
    torch.set_num_threads(1)

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
    verdicts: Counter[str] = Counter()
    hazardous, rows, written = 0, set(), 0
    for start in range(0, len(seeds), BATCH):
        for comparison in compare([generate(seed) for seed in seeds[start : start + BATCH]]):
            verdict = comparison.verdict
            verdicts[verdict] += 1
            hazardous += comparison.outcome.kind == "hazard"
            rows |= comparison.program.rows
            if verdict != "agreed" and arguments.out:
                shrinks = written < arguments.shrink and verdict != "broken"
                report = (minimised(comparison) if shrinks else comparison).report()
                arguments.out.mkdir(parents=True, exist_ok=True)
                (arguments.out / f"{verdict}-{comparison.program.seed}.py").write_text(report, encoding="utf-8")
                written += shrinks

    agreement = 100 * verdicts["agreed"] / len(seeds)
    print(f"{len(seeds)} programs, {hazardous} hazardous, drawing on {len(rows)} rows of the op table")
    print(
        f"agreement {agreement:.2f}%: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    )
    return int(agreement < arguments.require or verdicts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
