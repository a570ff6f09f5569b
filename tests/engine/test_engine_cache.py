import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from inplace_lint.engine import cache, local_worker
from inplace_lint.sources.source import Source

FOUND = [("IPL101", "helpers.py", 2)]


def outcome(analysis):
    return analysis.findings, analysis.errors, analysis.statistics.entry_points


def test_second_run_parses_nothing(hazard):
    hazard.write("old.py", "print 'a'")
    first, second = hazard.check(cached=True), hazard.check(cached=True)
    assert hazard.places(first) == FOUND
    assert outcome(second) == outcome(first)
    assert (first.statistics.parsed, second.statistics.parsed, second.statistics.cached) == (3, 0, 3)


def test_cached_run_imports_neither_libcst_nor_torch(hazard):
    hazard.check(cached=True)
    program = f"""
import sys
from inplace_lint.engine import analyze
from inplace_lint.engine.request import Request
print(len(analyze({hazard.request(cached=True)!r}).findings), "libcst" in sys.modules, "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=hazard.root, text=True)
    assert output.split() == ["1", "False", "False"]


def test_an_edit_parses_only_that_file(hazard):
    hazard.check(cached=True)
    hazard.write_callee("helpers.py", safe=True)
    analysis = hazard.check(cached=True)
    assert (analysis.findings, analysis.statistics.parsed) == ((), 1)


@pytest.mark.parametrize(
    ("edit", "lines_added"),
    [
        (lambda text: "# A comment.\n" + text, 1),
        (lambda text: text.replace("(hidden):", '(\n    hidden,\n):\n    """A docstring."""'), 3),
        (lambda text: "import os, re\ndef other(x):\n    return x + len(os.sep)\n" + text, 3),
        (lambda text: "class Other:\n    size = 1\nLIMIT = 3\n" + text, 3),
    ],
    ids=["comment", "layout", "function", "class"],
)
def test_an_edit_beside_what_a_caller_read_does_not_check_it_again(workspace, edit, lines_added):
    workspace.write("helpers.py", "def scale(hidden):\n    return hidden * 2\n")
    workspace.write_callee("hazard.py")
    workspace.write_caller("train.py", "from helpers import scale")
    workspace.write_caller("failing.py", "from hazard import scale")
    workspace.check(cached=True)
    for name in ("helpers.py", "hazard.py"):
        workspace.write(name, edit((workspace.root / name).read_text()))
    assert workspace.check("train.py", cached=True).statistics.cached == 1
    assert workspace.places(workspace.check(cached=True)) == [("IPL101", "hazard.py", 2 + lines_added)]


def test_a_hook_after_a_whole_run_indexes_nothing_until_a_caller_is_affected(hazard):
    hazard.check(cached=True)
    hazard.write_callee("helpers.py", before="# A comment.\n")
    assert hazard.places(hazard.check("helpers.py", cached=True)) == [("IPL101", "helpers.py", 4)]
    assert not (hazard.cache / "imports").exists()
    hazard.write_callee("helpers.py", safe=True)
    assert not hazard.check("helpers.py", cached=True).findings
    assert (hazard.cache / "imports").exists()


def test_a_comment_runs_no_analysis_of_its_own_file(hazard):
    hazard.check(cached=True)
    for name in ("helpers.py", "train.py"):
        hazard.write(name, "# A comment.\n" + (hazard.root / name).read_text())
    analysis = hazard.check(cached=True)
    assert (analysis.statistics.cached, analysis.findings) == (2, hazard.check().findings)


@pytest.mark.parametrize(
    ("before", "added"),
    [
        ("def scale(h):\n    return abs(h)\n", "def abs(h):\n    h *= 2\n    return h\n"),
        ("def scale(h):\n    return write(h)\n", "from writes import *\n"),
        ("def scale(h):\n    return h\n", "from writes import write\nscale = write\n"),
    ],
    ids=["hides a builtin", "star import", "rebound"],
)
def test_a_new_statement_that_changes_what_a_name_means_counts(workspace, before, added):
    workspace.write("writes.py", "def write(h):\n    h *= 2\n    return h\n")
    workspace.write("helpers.py", before)
    workspace.write_caller("train.py", "from helpers import scale")
    assert not workspace.check(cached=True).findings
    workspace.write("helpers.py", before + added)
    assert workspace.check(cached=True).findings == workspace.check().findings != ()


def test_a_new_file_answers_an_import_that_had_failed(workspace):
    workspace.write_caller("train.py", "from helpers import scale")
    assert not workspace.check(cached=True).findings
    workspace.write_callee("helpers.py")
    assert workspace.places(workspace.check(cached=True)) == FOUND


def test_rules_and_the_tool_are_part_of_the_key(hazard, monkeypatch):
    assert not hazard.check(cached=True, codes=frozenset({"IPL201"})).findings
    assert hazard.places(hazard.check(cached=True)) == FOUND
    monkeypatch.setattr(cache, "tool_fingerprint", lambda: b"another version")
    assert hazard.check(cached=True).statistics.cached == 0


def test_an_overlay_leaves_the_cache_alone(hazard):
    hazard.check(cached=True)
    path = hazard.path("helpers.py")
    assert not hazard.check(cached=True, overlay={path: Source(path, "def scale(x): return x\n")}).findings
    analysis = hazard.check(cached=True)
    assert (hazard.places(analysis), analysis.statistics.cached) == (FOUND, 2)


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: own[: len(own) // 2],
        lambda own, other: b"",
        lambda own, other: own[:-3] + bytes([own[-3] ^ 1]) + own[-2:],
        lambda own, other: other,
    ],
    ids=["torn", "empty", "flipped", "foreign"],
)
def test_damage_changes_no_result(hazard, damage):
    expected = outcome(hazard.check(cached=True))
    records = sorted(hazard.cache.glob("*/*"))
    contents = [record.read_bytes() for record in records]
    for index, record in enumerate(records):
        record.write_bytes(damage(contents[index], contents[index - 1]))
    again = hazard.check(cached=True)
    assert (outcome(again), again.statistics.cached) == (expected, 0)
    assert hazard.check(cached=True).statistics.cached == 2


def test_a_cache_that_cannot_be_written_changes_no_result(hazard):
    hazard.cache.write_text("a file where the folder should be")
    assert hazard.places(hazard.check(cached=True)) == FOUND


def test_runs_at_once_agree(hazard):
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: outcome(hazard.check(cached=True)), range(3)))
    assert results == [outcome(hazard.check())] * 3
    assert not list(hazard.cache.rglob("*.tmp"))


@pytest.mark.parametrize("own_files", [[], ["notes.txt"]])
def test_git_sees_none_of_the_cache_and_all_of_the_users_files(hazard, own_files):
    hazard.cache.mkdir()
    for name in own_files:
        (hazard.cache / name).touch()
    hazard.check(cached=True)
    subprocess.run(["git", "init", "-q"], cwd=hazard.cache, check=True)
    assert (
        subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=hazard.cache, text=True).split()
        == own_files
    )


def test_a_file_edited_during_a_run_poisons_nothing(hazard, monkeypatch):
    check = local_worker.LocalWorker.check

    def edit_then_check(*arguments):
        hazard.write_callee("helpers.py", safe=True)
        return check(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(local_worker.LocalWorker, "check", edit_then_check)
        hazard.check(cached=True)
    hazard.write_callee("helpers.py")
    assert hazard.places(hazard.check(cached=True)) == FOUND


@pytest.mark.parametrize("seed", range(3))
def test_after_random_edits_a_cached_run_equals_a_cold_one(workspace, seed):
    rng = random.Random(seed)
    callees = ["helpers.py", "a/helpers.py", "helpers/__init__.py", "pkg/core.py", "pkg/__init__.py"]
    imports = ["from helpers import scale", "from pkg import scale", "from pkg.core import *"]
    edits = [
        lambda: workspace.write_callee(
            rng.choice(callees), safe=rng.random() < 0.3, before="x = 1\n" * rng.randrange(3)
        ),
        lambda: workspace.write_caller(rng.choice(["train.py", "a/train.py", "b/train.py"]), rng.choice(imports)),
        lambda: workspace.write(rng.choice(callees), rng.choice([*imports, "from .core import scale", "def torn("])),
        lambda: (workspace.root / rng.choice(callees)).unlink(missing_ok=True),
    ]
    workspace.write_caller("train.py", imports[0])
    seen = set()
    for _ in range(40):
        rng.choices(edits, weights=[3, 2, 1, 1])[0]()
        whole = workspace.check()
        target = rng.choice(workspace.request().targets)
        touching = tuple(
            finding
            for finding in whole.findings
            if target in (finding.location.path, *(item.location.path for item in finding.related))
        )
        assert workspace.check(target, cached=True).findings == touching
        assert outcome(workspace.check(cached=True)) == outcome(whole)
        seen.add(whole.findings)
    assert len(seen) > 3
