"""Rank the places that can make a NaN by what a log mentions. Such a log seldom shows where the NaN was made."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from inplace_lint.findings import Finding
from inplace_lint.logs import nodes
from inplace_lint.logs.code import Code
from inplace_lint.logs.scene import Candidate, Clue, Scene
from inplace_lint.logs.text import words
from inplace_lint.rules.catalog import all_rules

RULES = ("IPL4",)

_ONLY_IN_THE_GRADIENT = ("IPL401", "IPL403", "IPL404")
_NAMED_NAN = re.compile(
    r"(?<![\w/])([A-Za-z][\w/]{0,80}(?: loss)?)[\s'\":=(]{1,6}(?:is |tensor\()?-?(?:nan|inf)\b", re.I
)
_TENSORFLOW = re.compile(r"tensorflow|summary histogram|\bkeras\b", re.IGNORECASE)
_TRAINS = re.compile(r"loss|criterion|forward|train|objective", re.IGNORECASE)
_SAYS_NOTHING = {"loss", "losses", "val", "valid", "train", "total", "avg", "mean", "is", "or", "and", "the", "tensor"}


def candidates(findings: Iterable[Finding], scene: Scene) -> Iterator[Candidate]:
    metrics = {word: name for name in _NAMED_NAN.findall(scene.log) for word in words(name) - _SAYS_NOTHING}
    mentioned = set(re.findall(r"\w+", scene.log))
    is_tensorflow = _TENSORFLOW.search(scene.log) is not None and "torch" not in scene.log
    for finding in findings:
        code = scene.files.get(finding.location.path)
        if code and finding.code.startswith(RULES) and scene.reach.allows(code.path):
            clues = [*_of_code(finding, code, scene, metrics, mentioned), *_of_frames(finding, scene)]
            if is_tensorflow:
                clues.append(Clue(2, "the log is TensorFlow's") if _TENSORFLOW.search(code.source.text) else Clue(-4))
            yield Candidate(finding, clues)


def _of_code(
    finding: Finding, code: Code, scene: Scene, metrics: dict[str, str], mentioned: set[str]
) -> Iterator[Clue]:
    statement = code.statement_at(code.line_of(finding.location))
    names = [each.name for each in code.definitions_around(statement)]
    text = scene.text_at(finding.location)
    yield Clue(2 * all_rules()[finding.code].default, "it can make a NaN or an infinity")
    yield from scene.whereabouts(code, statement)
    if shared := sorted(metrics.keys() & words(" ".join([text, *names]))):
        yield Clue(3, f"`{metrics[shared[0]]}` is not finite in the log, and this code is named alike")
    if named := [name for name in names if name in mentioned and not name.isalpha() and not name.startswith("__")]:
        yield Clue(2, f"the log mentions `{named[0]}`")
    callers = (each.location for each in finding.related)
    if _TRAINS.search(" ".join([text, *names, *map(scene.text_at, callers)])):
        yield Clue(1.5, "it is part of a forward or a loss")
    if not re.search(r"torch|tensorflow", code.source.text):
        yield Clue(-2)


def _of_frames(finding: Finding, scene: Scene) -> Iterator[Clue]:
    at = finding.location
    node = scene.failure.detected_in
    for places in scene.forward[-1:]:
        if any(place.holds(at) for place in places):
            yield Clue(8, "anomaly mode points at this statement")
        elif any(place.shares_function_with(at) for place in places):
            yield Clue(3, "anomaly mode points into this function")
    if any(place.holds(each.location) for places in scene.forward for place in places for each in finding.related):
        yield Clue(2, "it lies on anomaly mode's forward traceback")
    if any(place.shares_function_with(at) for place in scene.innermost):
        yield Clue(1, "the traceback ends in this function")
    if node and finding.code in _ONLY_IN_THE_GRADIENT:
        yield Clue(1, "the NaN arose in the backward")
    ops = [step.name for step in finding.witness.pattern if step.place] if finding.witness else []
    if any(nodes.is_node_of(node, op) for op in ops):
        yield Clue(5, f"`{node}` is the backward of its op")
