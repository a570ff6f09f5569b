"""`python -m tools.op_table` rewrites the op table; with `--check` it compares the table with the installed torch."""

from __future__ import annotations

import argparse
import re
import sys
import warnings
from pathlib import Path

import msgspec

from inplace_lint.ops import recipes, records, table
from tools.op_table import rows

DATA = Path(__file__).parents[2] / "inplace_lint" / "ops"
FILES = (table.DATA_FILE, recipes.DATA_FILE)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.op_table", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="probe only the rows whose name matches this regex")
    parser.add_argument("--check", action="store_true", help="list the rows that differ, and write nothing")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    stored = [records.lines_by_name(file_name) for file_name in FILES]
    probed = [{name: line for name, line in lines.items() if name in rows.catalog()} for lines in stored]
    failed = False
    for name in filter(re.compile(arguments.pattern).search, rows.catalog()):
        try:
            built = rows.build(name)
        except Exception as error:  # list every call that torch rejects, not just the first
            print(f"{name}: {type(error).__name__}: {str(error).splitlines()[0]}", file=sys.stderr)
            failed = True
            continue
        for lines, record in zip(probed, built, strict=True):
            lines[name] = msgspec.json.encode(record)

    changed = {name for old, new in zip(stored, probed, strict=True) for name, _ in old.items() ^ new.items()}
    if arguments.check:
        for name in sorted(changed):
            print(f"{name}: differs from the installed torch")
        return int(failed or bool(changed))
    for file_name, lines in zip(FILES, probed, strict=True):
        (DATA / file_name).write_bytes(b"".join(lines[name] + b"\n" for name in sorted(lines)))
    print(f"{len(probed[0])} rows, {len(changed)} changed")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
