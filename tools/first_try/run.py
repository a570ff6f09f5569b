"""Run this checkout on public bugs and working repositories that were listed before it first ran on them.

    python tools/first_try/run.py --repos FOLDER

FOLDER holds a git clone, named owner+name, of each GitHub repository in bugs.toml and working.toml. A bug is found if a
finding, or one of its related locations, covers a labelled line. Time is CPU time, in bare parses by libcst of the
Python files and notebook cells, with start-up on both sides. Checked code is never run.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # tools/ is not installed

from benchmark import BARE_PARSE, run_once
from compare import FLAGS, LAUNCH, source_of

PARSE_CELLS = """
import json
for path in sorted(pathlib.Path().rglob("*.ipynb")):
    with contextlib.suppress(ValueError, KeyError):
        for cell in json.loads(path.read_bytes())["cells"]:
            if cell["cell_type"] == "code":
                with contextlib.suppress(libcst.ParserSyntaxError):
                    libcst.parse_module("".join(cell["source"]))
"""


class Repository(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    repo: str
    commit: str
    about: str
    batch: int = 1  # each was first tried at its own commit of the linter


class Bug(Repository, kw_only=True):
    kind: str
    path: str
    lines: list[int]
    report: str

    def is_covered_by(self, finding: dict[str, Any]) -> bool:
        places = [place for place in (finding, *finding["related"]) if place["path"] == self.path]
        return any(place["line"] <= line <= place["end_line"] for place in places for line in self.lines)


def git_dir_of(clone: Path) -> Path:
    """A clone may be bare, and may lie one folder down."""
    for folder in (clone / ".git", clone, *clone.glob("*/.git"), *clone.glob("*")):
        if (folder / "HEAD").is_file():
            return folder
    sys.exit(f"{clone} is not a git clone")


def export(entry: Repository, options: argparse.Namespace) -> Path:
    """A folder with the files of the entry's commit. The clone is left as it is."""
    tree: Path = options.work / entry.commit
    if not tree.exists():
        clone = options.repos / entry.repo.replace("/", "+")
        with tempfile.TemporaryDirectory(dir=options.work) as scratch:
            files = Path(scratch, "files")
            files.mkdir()
            git = ["git", f"--git-dir={git_dir_of(clone)}", f"--work-tree={files}"]
            environment = {**os.environ, "GIT_INDEX_FILE": str(Path(scratch, "index"))}
            if subprocess.run([*git, "read-tree", entry.commit], env=environment).returncode:
                sys.exit(f"{clone} lacks the commit {entry.commit}")
            # A clone may lack its largest files. Git names each of them, and writes the rest.
            subprocess.run([*git, "checkout-index", "--all"], env=environment, check=False)
            files.rename(tree)
    return tree


def lint(source: Path, tree: Path) -> tuple[dict[str, Any], float]:
    """The report, which is also kept beside the tree, and the CPU seconds."""
    run = run_once([sys.executable, "-c", LAUNCH, str(source), ".", *FLAGS.split()], tree, cpu_time=True)
    tree.with_suffix(".json").write_text(run.output)
    return json.loads(run.output), run.seconds


def try_bugs(bugs: list[Bug], source: Path, options: argparse.Namespace) -> None:
    outcomes: Counter[tuple[str, str]] = Counter()
    for bug in bugs:
        report, _ = lint(source, export(bug, options))
        levels = {finding["level"] for finding in report["findings"] if bug.is_covered_by(finding)}
        level = next((level for level in ("error", "warning") if level in levels), "missed")
        outcomes[bug.kind, level] += 1
        print(f"{bug.repo} ({bug.kind}): {f'found, {level}' if levels else level}", flush=True)
    for kind, count in Counter(bug.kind for bug in bugs).items():
        print(f"{kind}: {count - outcomes[kind, 'missed']} of {count} found, {outcomes[kind, 'error']} as errors")


def describe(counts: Counter[str], seconds: float, parse: float) -> str:
    return (
        f"{counts['error']} errors, {counts['warning']} warnings, {counts['gaps']} lines not judged,"
        f" {counts['unread']} files or cells not read, {seconds / parse:.1f} parses ({seconds:.1f} s / {parse:.1f} s)"
    )


def try_working(entries: list[Repository], source: Path, options: argparse.Namespace) -> None:
    totals: Counter[str] = Counter()
    total_seconds = 0.0
    total_parse = 0.0
    for entry in entries:
        tree = export(entry, options)
        # -I keeps the repository's own modules, such as a json.py, from being imported.
        parse = run_once([sys.executable, "-I", "-c", BARE_PARSE + PARSE_CELLS], tree, cpu_time=True).seconds
        report, seconds = lint(source, tree)
        counts = Counter(finding["level"] for finding in report["findings"])
        counts.update(gaps=len(report["gaps"]), unread=len(report["errors"]))
        print(f"{entry.repo}: {describe(counts, seconds, parse)}", flush=True)
        totals += counts
        total_seconds += seconds
        total_parse += parse
    if entries:
        print(f"together: {describe(totals, total_seconds, total_parse)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repos", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="selects repositories by name")
    parser.add_argument("--batch", type=int, help="selects the repositories that were listed together")
    parser.add_argument("--lists", type=Path, default=Path(__file__).parent, help="the folder of the two lists")
    work = Path(tempfile.gettempdir(), "inplace-lint-first-try")
    parser.add_argument("--work", type=Path, default=work, help="keeps each commit's files, and its report in JSON")
    options = parser.parse_args()
    options.work = options.work.resolve()
    options.work.mkdir(parents=True, exist_ok=True)
    bugs = msgspec.toml.decode((options.lists / "bugs.toml").read_bytes(), type=dict[str, list[Bug]])
    working = msgspec.toml.decode((options.lists / "working.toml").read_bytes(), type=dict[str, list[Repository]])
    source = source_of(".", options.work)

    def is_wanted(entry: Repository) -> bool:
        return bool(options.only.search(entry.repo)) and options.batch in (None, entry.batch)

    try_bugs([*filter(is_wanted, bugs["bug"])], source, options)
    try_working([*filter(is_wanted, working["working"])], source, options)


if __name__ == "__main__":
    main()
