"""Count the labelled programs whose traceback makes `inplace-lint --traceback` put a marked line first.

    python tools/trace_logs.py DATA [--anomaly]

DATA is as for `trace_cases.py`. Each program that raises is run in one folder. Its traceback is then checked against
a copy in another folder, in one project with all the other programs, and again after the program has been mended.
"""

from __future__ import annotations

import argparse
import os
import runpy
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import torch
import torch._dynamo  # which the first optimizer of each fork would import

from inplace_lint.logs.explanation import Explanation, explain
from inplace_lint.workflow.options import Options

MARK = "  # <- hazard"


def copy_unmarked(source: Path, target: Path) -> set[tuple[str, int]]:
    shutil.copytree(source, target, dirs_exist_ok=True)
    marked = set()
    for file in target.rglob("*.py"):
        text = file.read_text()
        marked |= {(str(file), number) for number, line in enumerate(text.splitlines(), 1) if MARK in line}
        file.write_text(text.replace(MARK, ""))
    return marked


def log_of(program: Path, anomaly: bool) -> bytes:
    sys.stdout.flush()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        copy_unmarked(program, Path(folder))
        if (child := os.fork()) == 0:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)
            os.chdir(folder)
            sys.argv = ["main.py"]
            sys.path[0] = folder
            torch.autograd.set_detect_anomaly(anomaly)
            try:
                runpy.run_path(os.path.abspath("main.py"), run_name="__main__")
            except RuntimeError:
                traceback.print_exc()
            sys.stderr.flush()
            os._exit(0)
        os.waitpid(child, 0)
        log.seek(0)
        return log.read()


def explained(log: bytes, project: Path) -> Explanation:
    return explain("the log", log, [str(project)], Options(verify=False, jobs=1), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--anomaly", action="store_true", help="run the programs under anomaly mode")
    options = parser.parse_args()
    labels = sorted(options.data.resolve().glob("cases/*/case.toml"))
    cases = [label.parent for label in labels if 'outcome = "raises"' in label.read_text()]
    if not cases:
        parser.error(f"{options.data} holds no case that raises")
    torch.set_num_threads(1)
    sys.dont_write_bytecode = True
    logs = {case: log_of(case / "bad", options.anomaly) for case in cases}
    figures: Counter[str] = Counter(programs=len(cases))
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder).resolve()
        (project / "pyproject.toml").touch()
        places = {case: project / f"part{number}" for number, case in enumerate(cases)}
        marked = {case: copy_unmarked(case / "bad", place) for case, place in places.items()}
        for case, place in places.items():
            explanation = explained(logs[case], project)
            found = [(each.location.path, each.location.line) for each in explanation.result.findings]
            is_first = bool(found) and found[0] in marked[case]
            is_guess = is_first and "a guess" in explanation.result.findings[0].verdict.notes[0]
            figures.update({"marked line first": is_first, "marked line first, as a guess": is_guess})
            figures["findings in another program"] += sum(not Path(path).is_relative_to(place) for path, _ in found)
            if not is_first:
                print("missed:", case.name, [f"{os.path.relpath(path, place)}:{line}" for path, line in found])
            copy_unmarked(case / "good", place)
            mended = explained(logs[case], project)
            figures["mended, with a finding"] += len(mended.result.findings) > mended.guesses
            figures["mended, with a guess"] += mended.guesses > 0
            if mended.result.findings:
                print("mended:", case.name, [each.message for each in mended.result.findings])
            copy_unmarked(case / "bad", place)
    for name, count in sorted(figures.items()):
        print(f"{name}: {count}")


if __name__ == "__main__":
    main()
