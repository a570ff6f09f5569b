"""Each kind of fix gives exactly the expected text, and torch agrees that it was needed and that it works.

A case in `fixtures/fixes/*.cases` is a diff without context markers: `-` lines are fixed into `+` lines.
"""

import ast
import os
import re
import warnings
from pathlib import Path
from random import Random
from typing import NamedTuple

import libcst as cst
import pytest
import torch

import inplace_lint

CASES = Path(__file__).resolve().parents[2] / "fixtures" / "fixes"
PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
w = torch.rand(4, 4, requires_grad=True)
v = torch.rand(4, 4, requires_grad=True)
"""


class Case(NamedTuple):
    kind: str
    name: str
    before: str
    after: str


def read_cases(kind):
    parts = re.split(r"^== (.*)\n", (CASES / f"{kind}.cases").read_text(encoding="utf-8"), flags=re.M)
    for name, body in zip(parts[1::2], parts[2::2], strict=True):
        lines = body.rstrip().split("\n")
        before, after = (PRELUDE + "".join(f"{line[2:]}\n" for line in lines if line[:1] != other) for other in "+-")
        yield Case(kind, name, before, after)


SAFE, UNSAFE, NONE = (list(read_cases(kind)) for kind in ("safe", "unsafe", "none"))
NEED_MORE = ("the author's own spacing and parentheses", "protected views")  # they have a write of another kind too


def project_with(folder, source):
    """Each case is a project of its own, since what another file does can make a fix unsafe."""
    folder.mkdir()
    (folder / "pyproject.toml").write_text("")
    (folder / "case.py").write_text(source, encoding="utf-8")
    return folder / "case.py"


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    """For each case, its text and its findings after `--fix`, after `--unsafe-fixes` too, and after that again."""
    root = tmp_path_factory.mktemp("cases").resolve()
    paths = {case: project_with(root / str(number), case.before) for number, case in enumerate(SAFE + UNSAFE + NONE)}
    stages = {case: [] for case in paths}
    for unsafe in (False, True, True):
        result = inplace_lint.check(
            list(paths.values()), extend_select="IPL502", fix=True, unsafe_fixes=unsafe, verify=False
        )
        assert result.errors == ()
        for case, path in paths.items():
            left = [finding for finding in result.findings if finding.location.path == str(path)]
            stages[case].append((path.read_text(encoding="utf-8"), left))
    return stages


def run(source):
    """The program's variables, and what torch raised or warned of."""
    variables = {}
    with warnings.catch_warnings(), torch.random.fork_rng(devices=()):
        warnings.simplefilter("error")
        torch.set_warn_always(True)
        try:
            exec(source, variables)
        except (RuntimeError, UserWarning) as error:
            return variables, str(error)
        finally:
            torch.set_warn_always(False)
    return variables, None


def by_name(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


@by_name(SAFE)
def test_a_safe_fix_mends_the_program_and_keeps_its_loss(fixed, case):
    assert fixed[case] == [(case.after, [])] * 3
    assert run(case.before)[1] is not None
    variables, error = run(case.after)
    assert error is None
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        original = {}
        exec(case.before.replace(".backward()", "").replace("requires_grad=True", ""), original)
    torch.testing.assert_close(variables["loss"].detach(), original["loss"])


@by_name(UNSAFE)
def test_an_unsafe_fix_waits_to_be_asked_for(fixed, case):
    (text, findings), *later = fixed[case]
    assert text == case.before
    assert findings and not any(finding.fix is None or finding.fix.safe for finding in findings)
    assert later == [(case.after, [])] * 2
    assert run(case.after)[1] is None
    if any(finding.code < "IPL3" and finding.level == "error" for finding in findings):
        assert run(case.before)[1] is not None


@by_name(NONE)
def test_where_there_is_no_edit_following_the_help_mends_the_program(fixed, case, tmp_path):
    text, findings = fixed[case][-1]
    assert text == case.before
    assert run(case.before)[1] is not None
    assert [finding.fix for finding in findings] == [None]
    assert re.findall(r"# help: (.*)", case.before)[0] in findings[0].help
    assert run(case.after)[1] is None
    assert inplace_lint.check(project_with(tmp_path / "followed", case.after), verify=False).findings == ()


def test_the_code_that_a_help_spells_out_mends_the_program(tmp_path):
    """Each offer of `x = x + y` is typed in, whichever edit the finding itself has."""
    paths = {project_with(tmp_path.resolve() / str(n), case.before): case for n, case in enumerate(SAFE + UNSAFE)}
    followed = {}
    for finding in inplace_lint.check(list(paths), verify=False).findings:
        path, at = Path(finding.location.path), finding.location
        lines = followed.get(path, paths[path].before).split("\n")
        if (spelled := re.search(r"write `([^`]*)`", finding.help)) and at.line == at.end_line:
            line = lines[at.line - 1]
            lines[at.line - 1] = line[: at.column - 1] + spelled[1] + line[at.end_column - 1 :]
            followed[path] = "\n".join(lines)
    assert len(followed) >= 10
    for path in followed:
        assert run(followed[path])[1] is None or paths[path].name in NEED_MORE, followed[path]
        if paths[path].kind == "safe":
            torch.testing.assert_close(*(run(text)[0]["loss"].float() for text in (followed[path], paths[path].after)))


class Scramble(cst.CSTTransformer):
    """Put random expressions in parentheses, some of them over several lines and with a comment."""

    def __init__(self, seed):
        self.random = Random(seed)

    def on_leave(self, original, updated):
        if not isinstance(updated, (cst.Call, cst.BinaryOperation, cst.Subscript, cst.Integer, cst.Float)):
            return updated
        opening = self.random.choice(["(", "(\n", "(  # (a, 'b\n  ", *[""] * 6])
        return cst.parse_expression(f"{opening}{cst.Module([]).code_for_node(updated)})") if opening else updated


def test_layout_changes_neither_what_a_fix_means_nor_any_comment(tmp_path):
    rounds = int(os.environ.get("INPLACE_LINT_LAYOUT_ROUNDS", "1"))
    cases = dict(enumerate((SAFE + UNSAFE) * rounds))
    before = {seed: cst.parse_module(case.before).visit(Scramble(seed)).code for seed, case in cases.items()}
    paths = [project_with(tmp_path.resolve() / str(seed), source) for seed, source in before.items()]
    result = inplace_lint.check(paths, extend_select="IPL502", fix=True, unsafe_fixes=True, verify=False)
    assert result.errors == ()
    declined = {Path(finding.location.path) for finding in result.findings}
    assert len(declined) <= len(cases) // 10
    assert [finding.verdict.notes for finding in result.findings if finding.verdict.notes] == []
    for seed, case in cases.items():
        after = paths[seed].read_text(encoding="utf-8")
        assert after.count("#") >= before[seed].count("#"), after
        if paths[seed] not in declined:
            assert ast.dump(ast.parse(after)) == ast.dump(ast.parse(case.after)), after
