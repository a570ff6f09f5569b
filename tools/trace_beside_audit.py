"""Compare what the check-up and torch-audit find in the training loops of the check-up's tests.

    pip install torch-audit && python tools/trace_beside_audit.py

A fault counts as found if the tool reports a code for it that it does not report once the fault is mended.
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from pathlib import Path

import torch_audit

from inplace_lint.trace import watch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests" / "trace"))

from checkup_programs import FAULTS
from conftest import PRELUDE

LOOP = "\nfor step in "
AUDITED = "\nauditor = autopatch(model, optimizer=globals().get('optimizer'), every_n_steps=1)"


def run(program: str) -> dict[str, object]:
    names: dict[str, object] = {"DEVICE": "cpu", "autopatch": torch_audit.autopatch}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(PRELUDE + program, encoding="utf-8")
        exec(compile(PRELUDE + program, path, "exec"), names)
    return names


def by_checkup(program: str) -> set[str]:
    with watch(quiet=True) as watched:
        run(program)
    return {finding.code for finding in watched.findings}


def by_audit(program: str) -> set[str]:
    auditor = run(program.replace(LOOP, AUDITED + LOOP))["auditor"]
    return {finding.rule_id for finding in auditor.finish(report=False).findings}


def main() -> None:
    warnings.simplefilter("ignore")
    found = {by_checkup: 0, by_audit: 0}
    for name, fault in FAULTS.items():
        mended = fault.program.replace(fault.old, fault.new)
        codes = {tool: tool(fault.program) - tool(mended) for tool in found}
        for tool in found:
            found[tool] += bool(codes[tool])
        print(f"| {name} | " + " | ".join(", ".join(sorted(each)) for each in codes.values()) + " |")
    print(f"of {len(FAULTS)} faults, the check-up finds {found[by_checkup]} and torch-audit {found[by_audit]}")


if __name__ == "__main__":
    main()
