"""Count the labelled programs in which `inplace-lint run` names a marked line, and those that it disturbs.

    python tools/trace_cases.py DATA

DATA holds `cases/NAME/{bad,good}/main.py`, each case's `outcome` in `cases/NAME/case.toml`, and `safe/NAME/main.py`.
A line that a finding may point at ends in `# <- hazard`. Each run is a fork, so that torch is imported only once.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import runpy
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch._dynamo  # which the first optimizer of each fork would import

from inplace_lint.cli import main as inplace_lint

MARK = "# <- hazard"
FAMILIES = {"raises": ("IPL1", "IPL2"), "differs": ("IPL3",), "non-finite": ("IPL4",)}


class Run(NamedTuple):
    status: int
    out: str
    err: str
    findings: list[dict[str, Any]]


def run(folder: Path, flags: list[str] | None) -> Run:
    """Run the folder's program under the tracer with `flags`, or without the tracer if they are None."""
    sys.stdout.flush()
    with tempfile.TemporaryDirectory() as scratch:
        out, err, report = (Path(scratch, name) for name in ("out", "err", "report"))
        if (child := os.fork()) == 0:
            for descriptor, path in ((1, out), (2, err)):
                os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
            os.chdir(folder)
            status = run_in_child(flags, report)
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        written = {"findings": [], "errors": []} if flags is None else json.loads(report.read_text())
        if written["errors"]:
            sys.exit(f"{folder}: {written['errors']}")
        return Run(status, out.read_text(), err.read_text(), written["findings"])


def run_in_child(flags: list[str] | None, report: Path) -> int:
    try:
        if flags is None:
            sys.argv, sys.path[0] = ["main.py"], os.getcwd()
            runpy.run_path(os.path.abspath("main.py"), run_name="__main__")
            return 0
        sys.argv = ["inplace-lint", "run", *flags, "--output-format=json", f"--output-file={report}", "main.py"]
        return inplace_lint() or 0
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except BaseException:
        traceback.print_exc()
        return 1


def is_marked(folder: Path, place: dict[str, Any]) -> bool:
    file = folder / place["path"]
    lines = file.read_text().splitlines() if file.exists() else []  # code that `exec` ran has no file
    return any(MARK in line for line in lines[place["line"] - 1 : place["end_line"]])


def score_hazard(case: Path, figures: Counter[str]) -> None:
    outcome = re.findall(r'^outcome = "(.+)"', (case / "case.toml").read_text(), re.MULTILINE)[0]
    if outcome not in FAMILIES:
        figures[f"{outcome}, which the tracer does not look for"] += 1
        return
    folder = case / "bad"
    traced = run(folder, ["--non-finite"] * (outcome == "non-finite"))
    findings = [finding for finding in traced.findings if finding["code"].startswith(FAMILIES[outcome])]
    is_primary = any(is_marked(folder, finding) for finding in findings)
    is_named = is_primary or any(is_marked(folder, place) for finding in findings for place in finding["related"])
    figures.update({outcome: 1, f"{outcome}, named": is_named, f"{outcome}, named first": is_primary})
    if not is_primary:
        print("named only as a related place:" if is_named else "missed:", case.name, f"({outcome})")


def score_harmless(folder: Path, figures: Counter[str]) -> None:
    plain = run(folder, None)
    figures["harmless"] += 1
    for flags in ([], ["--non-finite"]):
        traced = run(folder, flags)
        is_same = traced[:3] == plain[:3] and not traced.findings
        figures[" ".join(["harmless, unchanged", *flags])] += is_same
        if not is_same:
            print("changed:", folder, *flags, [finding["message"] for finding in traced.findings])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    cases = sorted(path.parent for path in data.glob("cases/*/case.toml"))
    if not cases:
        parser.error(f"{data} holds no cases/NAME/case.toml")
    torch.set_num_threads(1)
    sys.dont_write_bytecode = True
    figures: Counter[str] = Counter()
    for case in cases:
        score_hazard(case, figures)
    for folder in [case / "good" for case in cases] + sorted(path.parent for path in data.glob("safe/*/main.py")):
        score_harmless(folder, figures)
    for name, count in sorted(figures.items()):
        print(f"{name}: {count}")


if __name__ == "__main__":
    main()
