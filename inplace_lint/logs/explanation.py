"""From a log and a project to the findings that can explain the log, the likeliest first."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.logs import autograd_errors, non_finite, suspects
from inplace_lint.logs.code import Code
from inplace_lint.logs.failures import Failure, Kind, failures_in
from inplace_lint.logs.next_steps import fix_command, program_around, run_command
from inplace_lint.logs.places import Places
from inplace_lint.logs.reach import Reach
from inplace_lint.logs.scene import Candidate, Scene
from inplace_lint.logs.text import tidy
from inplace_lint.syntax.stack import on_deep_stack
from inplace_lint.verify.versions import under_installed_torch
from inplace_lint.workflow.options import Options, with_spare_cache
from inplace_lint.workflow.pipeline import Check, Progress, reading_order
from inplace_lint.workflow.result import Result
from inplace_lint.workflow.selection import apply_layer, matching
from inplace_lint.workflow.usage import UsageError

_CONVINCING = 7  # a finding with this score needs no guess beside it
_LEAST_FOR_A_GUESS = 4
_TRUST_IN_A_GUESS = 0.5
_MOST_GUESSES = 3
_FAR_BEHIND = 5
_FILE_NAME = re.compile(r"(?<![\w./\\-])[\w./\\-]{0,300}\w\.(?:py|ipynb)\b")
_MODULE_RUN = re.compile(r"python[\d.]* -m ([\w.]{1,300})")


class Explanation(Struct, frozen=True):
    """`guesses` counts the findings that the analysis did not give. `command` runs the program under the tracer."""

    result: Result
    guesses: int
    is_non_finite: bool
    command: str


def explain(name: str, data: bytes, paths: Sequence[str], options: Options, progress: Progress | None) -> Explanation:
    """`name` is that of the log. Raises `UsageError`."""
    with with_spare_cache(options) as cached:
        return _explain(name, data, paths, cached, progress)


def _explain(name: str, data: bytes, paths: Sequence[str], options: Options, progress: Progress | None) -> Explanation:
    log = tidy(data)
    failures = failures_in(log)
    if not failures:
        raise UsageError(
            f"{name}: this text has none of autograd's errors, and no NaN;"
            " give the whole traceback, down to its last line, which begins with `RuntimeError:`"
        )
    selectors = [each for failure in failures for each in autograd_errors.RULES.get(failure.kind, non_finite.RULES)]
    allowed = apply_layer(matching("ALL"), options.select, options.extend_select, options.ignore)
    wanted = sorted(allowed & {code for selector in selectors for code in matching(selector)})
    options = replace(options, select=wanted, extend_select=(), ignore=())
    check = Check(paths, options)
    files = {path: Code(check.texts.source(path)) for project in check.projects for path in sorted(project.files)}
    scenes = on_deep_stack(lambda: [_scene(log, failure, files, check) for failure in failures])
    result = _search(check, scenes, progress)
    targets = {path for project in check.projects for path in project.targets}

    def is_wanted(candidate: Candidate) -> bool:
        is_selected = candidate.finding.code in allowed or not matching(candidate.finding.code)
        return is_selected and (not candidate.is_guess or candidate.finding.location.path in targets)

    ranked = on_deep_stack(
        lambda: _best_first(each for scene in scenes for each in _rank(result, scene, check, is_wanted))
    )
    ranked, outdated = _by_version(ranked, check)
    verified, notices = check.verified([each.finding for each in ranked if not (each.is_guess or outdated)])
    by_place = {(each.code, each.location): each for each in verified}
    findings = [_with_reasons(by_place.get((each.finding.code, each.finding.location)), each) for each in ranked]
    findings = _with_fixes_that_apply(findings, options)
    findings.sort(key=lambda each: each.verdict.status == "refuted")
    errors = tuple(each for each in result.errors if any(scene.reach.allows(each.path) for scene in scenes))
    result = replace(
        result,
        findings=tuple(each for each in findings if each.verdict.status != "refuted"),
        refuted=tuple(each for each in findings if each.verdict.status == "refuted"),
        errors=result.errors if result.exit_status == 2 else errors,
        gaps=tuple(gap for gap in result.gaps if any(scene.reach.allows(gap.location.path) for scene in scenes)),
        notices=(*result.notices, *notices, *_doubts(scenes)),
    )
    result = replace(result, exit_status=2 if result.exit_status == 2 else int(bool(result.findings)))
    is_non_finite = failures[0].kind is Kind.NON_FINITE
    command = run_command(_program(scenes, result.findings, check), is_non_finite=is_non_finite)
    return Explanation(result, sum(each.is_guess for each in ranked), is_non_finite, command)


def _search(check: Check, scenes: Sequence[Scene], progress: Progress | None) -> Result:
    """The files of the log get a larger budget if the usual one ran out before a convincing finding."""
    result = check.search(frozenset(), progress)
    named = frozenset(path for scene in scenes for path in scene.reach.named)
    scores = on_deep_stack(lambda: [each.score for scene in scenes for each in _candidates(result, scene)])
    was_cut_short = result.statistics.exhausted or result.statistics.left_calls
    return check.search(named, progress) if named and was_cut_short and max(scores, default=0) < _CONVINCING else result


def _candidates(result: Result, scene: Scene) -> list[Candidate]:
    weigh = non_finite.candidates if scene.failure.kind is Kind.NON_FINITE else autograd_errors.candidates
    return list(weigh(result.findings, scene))


def _by_version(ranked: list[Candidate], check: Check) -> tuple[list[Candidate], bool]:
    """Without what the installed torch is too new for, unless that is all: then the log is from an older one."""
    current = [
        each._replace(finding=finding)
        for each in ranked
        for finding in under_installed_torch([each.finding], check.package_folders)
    ]
    if all(each.is_guess for each in current):
        return ranked, True
    return current, False


def _with_fixes_that_apply(findings: list[Finding], options: Options) -> list[Finding]:
    """A fix is shown only if a usual check has it, where comments, baselines and callers have their say."""
    paths = {edit.location.path for each in findings if each.fix for edit in each.fix.edits}
    if not paths:
        return findings
    usual = Check(sorted(paths), replace(options, verify=False, repro_dir=None, fix=False)).run()
    fixes = {(each.code, each.location): each.fix for each in usual.findings}
    settled = []
    for finding in findings:
        finding = replace(finding, fix=finding.fix and fixes.get((finding.code, finding.location)))
        if finding.fix:
            notes = (*finding.verdict.notes, f"to apply the fix: {fix_command(finding)}")
            finding = replace(finding, verdict=replace(finding.verdict, notes=notes))
        settled.append(finding)
    return settled


def _program(scenes: Sequence[Scene], findings: Sequence[Finding], check: Check) -> Code | None:
    scene = scenes[0]
    framed = [places[0] for each in scenes for places in each.frames]
    if framed and framed[0].is_certain and framed[0].code.scope_at(framed[0].line) is framed[0].code.tree:
        return framed[0].code  # the traceback begins at its top level
    paths = [*(place.code.path for place in framed), *sorted(scene.reach.named)]
    paths += [each.location.path for each in findings if each.location.path in scene.files]
    path = program_around(list(dict.fromkeys(paths)), scene.files, check.import_indexes)
    return scene.files[path] if path else None


def _scene(log: str, failure: Failure, files: dict[str, Code], check: Check) -> Scene:
    places = Places(list(files.values()))
    found = places.find([*failure.frames, *failure.forward])
    frames, forward = found[: len(failure.frames)], found[len(failure.frames) :]
    named = {place.code.path for each in found for place in each}
    if not named:
        prose = "\n".join(line for line in log.split("\n") if "-packages" not in line)
        mentioned = {
            *_FILE_NAME.findall(prose),
            *(f"{each.replace('.', '/')}.py" for each in _MODULE_RUN.findall(prose)),
        }
        named = {code.path for path in mentioned if not failure.frames for code in places.named(path)}
    reach = Reach(named, files, check.import_indexes)
    return Scene(log, failure, list(filter(None, frames)), list(filter(None, forward)), files, reach)


def _rank(result: Result, scene: Scene, check: Check, is_wanted: Callable[[Candidate], bool]) -> list[Candidate]:
    found = _candidates(result, scene)
    if scene.failure.kind is Kind.NON_FINITE:
        return found
    to_beat = max((each.score for each in found), default=0)
    if to_beat < _CONVINCING:
        taken = {(each.location.path, each.location.line) for each in result.findings}  # these have been judged
        guessed = [
            each._replace(clues=[clue._replace(weight=clue.weight * _TRUST_IN_A_GUESS) for clue in each.clues])
            for each in suspects.guesses(scene, check.suspects_that)
            if each.score >= _LEAST_FOR_A_GUESS and each.score * _TRUST_IN_A_GUESS > to_beat and is_wanted(each)
            if (each.finding.location.path, each.finding.location.line) not in taken
        ]
        found += _best_first(guessed)[:_MOST_GUESSES]
    best = max((each.score for each in found), default=0)
    return [each for each in found if each.score > best - _FAR_BEHIND]


def _best_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    best: dict[object, Candidate] = {}
    for each in sorted(candidates, key=lambda each: (-each.score, reading_order(each.finding))):
        best.setdefault((each.finding.code, each.finding.location), each)
    return list(best.values())


def _with_reasons(verified: Finding | None, candidate: Candidate) -> Finding:
    finding = verified or candidate.finding
    reasons = [clue.text for clue in sorted(candidate.clues, reverse=True) if clue.text]
    is_candidate = finding.code.startswith(non_finite.RULES)
    opening = "a guess from the log" if candidate.is_guess else "a candidate" if is_candidate else "matches the log"
    notes = (f"{opening}: {'; '.join(dict.fromkeys(reasons))}", *finding.verdict.notes)
    return replace(finding, verdict=replace(finding.verdict, notes=notes))


def _doubts(scenes: Sequence[Scene]) -> list[str]:
    if any(scene.failure.frames for scene in scenes) and not any(scene.frames or scene.forward for scene in scenes):
        return ["none of the log's frames is in the checked files, so only its message was used"]
    return []
