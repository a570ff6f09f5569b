"""Read the expectations in fixtures, and lint them."""

import re
import shutil
import tempfile
from pathlib import Path

import inplace_lint

FIXTURES = Path(__file__).parents[2] / "fixtures"
IN_PLACE_RULES = ["IPL10", "IPL2", "IPL3"]
AUTOGRAD_ERROR = (
    "modified by an inplace operation|a second time|leaf Variable|is a view and|view was created in"
    "|more than one element|with out=|[Ii]nference tensor"
)


def marked(paths, word="expect"):
    return {
        (str(path), number, code)
        for path in paths
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if (match := re.search(rf"# {word}: (.+)", line))
        for code in match[1].split(", ")
    }


def reported(path, select=IN_PLACE_RULES):
    """A copy is checked, so that this repository is not taken for the fixture's project."""
    path = Path(path)
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder).resolve() / path.name
        (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
        result = inplace_lint.check(copy, select=select, isolated=True, verify=False, cache=False)
    assert not result.errors
    places = ((Path(finding.location.path).relative_to(copy.parent), finding) for finding in result.findings)
    return {(str(path.parent / name), finding.location.line, finding.code) for name, finding in places}
