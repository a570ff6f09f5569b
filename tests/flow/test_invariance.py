"""Findings depend on what a program does: not on its names, order, size or layout, nor on summaries."""

import itertools
import random
import re
from collections import Counter
from functools import partial

import disguises
import pytest
from flow_support import FIXTURES

import inplace_lint
from inplace_lint import conventions
from inplace_lint.engine import entry_check
from inplace_lint.limits import Limits
from inplace_lint.torchmodel.summaries.library import Reuse

PROGRAMS = {
    f"{folder.parent.name}_{folder.name}": {
        path.relative_to(folder).as_posix(): path.read_text() for path in sorted(folder.rglob("*.py"))
    }
    for folder in sorted(
        [*FIXTURES.glob("programs/*/*/bad"), *FIXTURES.glob("programs/safe/*"), *FIXTURES.glob("spelling/*")]
    )
}


def numbered(files):
    """Each marked line gets a number, by which it is known wherever it moves."""
    numbers = itertools.count()
    return {name: re.sub("# expect: .*", lambda _: f"# line {next(numbers)}", text) for name, text in files.items()}


def findings(folder, programs, select=("IPL10", "IPL2", "IPL3")):
    for program, files in programs.items():
        for name, text in files.items():
            (folder / program / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / program / name).write_text(text)
    result = inplace_lint.check(folder, select=select, isolated=True, verify=False, cache=False, jobs=1)
    assert not result.errors
    found = Counter()
    for finding in result.findings:
        path = folder / finding.location.path
        mark = re.search(r"# line \d+", path.read_text().splitlines()[finding.location.line - 1])
        found[path.relative_to(folder).parts[0], mark and mark[0], finding.code, finding.level] += 1
    return found


def disguised(programs, seed, **naming):
    rng, result = random.Random(seed), {}
    for program, files in programs.items():
        for disguise in (disguises.split, disguises.reordered, disguises.padded, partial(disguises.renamed, **naming)):
            files = disguise(files, rng)
        result[program] = files
    return result


def test_disguised_programs_have_the_same_findings(tmp_path):
    programs = {name: numbered(files) for name, files in PROGRAMS.items()}
    plain = findings(tmp_path / "plain", programs)
    assert len(plain) >= 44
    assert findings(tmp_path / "disguised", disguised(programs, seed=1)) == plain


def test_disguised_libraries_have_the_same_errors(tmp_path):
    """With no caller, the names of losses and of masks are evidence, so these disguises neither add nor remove them."""
    programs = {name: disguises.without_script(numbered(files)) for name, files in PROGRAMS.items()}
    plain, other = (
        findings(tmp_path / "plain", programs),
        findings(tmp_path / "disguised", disguised(programs, seed=2, stems=["item"], spared=conventions.LOSS)),
    )
    errors = {finding for finding in plain if "error" in finding}
    assert len(errors) >= 20
    assert {finding for finding in other if "error" in finding} == errors


@pytest.mark.parametrize("script", [True, False], ids=["with a script", "without"])
def test_summaries_agree_with_inlining_everything(tmp_path, monkeypatch, script):
    rng = random.Random(3)
    half = list(PROGRAMS.items())[script::2]
    programs = {name: disguises.padded(disguises.split(numbered(files), rng), rng) for name, files in half}
    programs = programs if script else {name: disguises.without_script(files) for name, files in programs.items()}
    effort = entry_check.Effort
    monkeypatch.setattr(entry_check, "Effort", partial(effort, limits=Limits(thorough_steps=0)))
    summarised = findings(tmp_path / "summarised", programs, ["ALL"])
    exhaustive = Limits(thorough_steps=10**9, exact_thorough_steps=10**9)
    monkeypatch.setattr(entry_check, "Effort", partial(effort, reuse=Reuse.NONE, limits=exhaustive))
    assert findings(tmp_path / "exhaustive", programs, ["ALL"]) == summarised
