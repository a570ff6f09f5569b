"""Compare two commits of inplace-lint on real projects. Run it for every change to the analysis.

    python tools/compare.py main . ~/src/some-repository timm==1.0.32

OLD and NEW are commits, or `.` for the working tree. A project is a folder or a pinned wheel; with none, the libraries
of the benchmark but transformers. It prints each finding that was gained, lost or changed in level, the CPU time in
bare parses of libcst, and the saving ops that runs with a real backward came to. Those fall when the analysis stops
reaching models, which findings on working code would never show.

Exits with 1 if a finding was lost or fell to a warning, so that someone reads it.
"""

from __future__ import annotations

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmark import BARE_PARSE, LIBRARIES, run_once, unpacked_wheel

CHECKOUT = Path(__file__).resolve().parents[1]
FLAGS = "--no-verify --no-cache --no-read-packages --jobs 1 --statistics --output-format json"
LAUNCH = "import sys; sys.path[0] = sys.argv.pop(1); from inplace_lint.cli import main; main()"


@dataclass(frozen=True)
class Measured:
    findings: dict[str, tuple[str, str]]  # by place and code: the level and the message
    seconds: float
    megabytes: float
    gaps: int
    saving_ops: int | None  # older commits do not count them


def source_of(commit: str, scratch: Path) -> Path:
    """A folder that holds a commit's package."""
    folder = CHECKOUT
    if commit != ".":
        folder = Path(tempfile.mkdtemp(dir=scratch))
        archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", commit, "inplace_lint"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder / "inplace_lint", quiet=1)
    return folder


def measure(source: Path, project: Path, select: str) -> Measured:
    command = [sys.executable, "-c", LAUNCH, str(source), ".", *FLAGS.split(), "--extend-select", select]
    run = run_once(command, project, cpu_time=True)
    report = json.loads(run.output)
    findings = {
        f"{it['path']}:{'cell {cell}:'.format(**it) if it.get('cell') else ''}{it['line']} {it['code']}": (
            it["level"],
            it["message"],
        )
        for it in report["findings"]
    }
    return Measured(
        findings=findings,
        seconds=run.seconds,
        megabytes=run.megabytes,
        gaps=len(report["gaps"]),
        saving_ops=report["statistics"].get("saving_ops_trained"),
    )


def differences(old: Measured, new: Measured) -> Iterator[tuple[str, str]]:
    for key in sorted(old.findings.keys() | new.findings.keys()):
        before, after = old.findings.get(key), new.findings.get(key)
        if before and not after:
            yield "lost", f"{key} {before[0]}: {before[1]}"
        elif after and not before:
            yield "gained", f"{key} {after[0]}: {after[1]}"
        elif before and after and before[0] != after[0]:
            yield "raised" if after[0] == "error" else "lowered", f"{key} {after[0]}: {after[1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("projects", nargs="*", default=[pin for pin in LIBRARIES if "transformers" not in pin])
    parser.add_argument("--extend-select", default="", metavar="RULES")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "inplace-lint-benchmark"))
    options = parser.parse_args()
    has_lost = False
    parses = 0.0
    olds = 0.0
    news = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        sources = [source_of(commit, Path(scratch)) for commit in (options.old, options.new)]
        for name in options.projects:
            project = unpacked_wheel(name, options.work) if "==" in name else Path(name)
            parse = run_once([sys.executable, "-I", "-c", BARE_PARSE], project, cpu_time=True).seconds
            old, new = (measure(source, project, options.extend_select) for source in sources)
            print(
                f"{name}: {old.seconds / parse:.1f} -> {new.seconds / parse:.1f} parses"
                f" ({old.seconds:.1f} -> {new.seconds:.1f} s), {old.megabytes:.0f} -> {new.megabytes:.0f} MB,"
                f" {old.gaps} -> {new.gaps} gaps, {old.saving_ops} -> {new.saving_ops} saving ops",
                flush=True,
            )
            for change, finding in differences(old, new):
                print(f"  {change} {finding}")
                has_lost |= change in ("lost", "lowered")
            parses += parse
            olds += old.seconds
            news += new.seconds
    print(f"together: {olds / parses:.1f} -> {news / parses:.1f} parses")
    return int(has_lost)


if __name__ == "__main__":
    sys.exit(main())
