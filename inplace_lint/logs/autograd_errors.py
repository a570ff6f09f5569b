"""Weigh the findings of the analysis against one of autograd's errors, and drop those that cannot have caused it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from inplace_lint import witness
from inplace_lint.findings import Finding, Location
from inplace_lint.logs import nodes
from inplace_lint.logs.failures import Failure, Kind
from inplace_lint.logs.places import Place
from inplace_lint.logs.scene import CALLS_BACKWARD, Candidate, Clue, Scene

_IF_DIFFERENTIATED = ("IPL106", "IPL151")
RULES = {
    Kind.MODIFIED: ("IPL101", "IPL102", "IPL201", "IPL202", "IPL203", *_IF_DIFFERENTIATED),
    Kind.FREED: ("IPL203", "IPL204"),
    Kind.LEAF: ("IPL103", *_IF_DIFFERENTIATED),
    Kind.VIEW: ("IPL104", *_IF_DIFFERENTIATED),
    Kind.INFERENCE: ("IPL105",),
    Kind.NO_GRADIENT: ("IPL601",),
    Kind.OUT_ARGUMENT: ("IPL107", "IPL101", "IPL103", "IPL104", *_IF_DIFFERENTIATED),
    Kind.NOT_A_LEAF: ("IPL603",),
    Kind.UNUSED_INPUT: ("IPL601", "IPL602"),
    Kind.UNUSED_WEIGHTS: ("IPL601", "IPL602"),
    Kind.NOTHING_TO_STEP: ("IPL601", "IPL603", "IPL604"),
}
REFUSALS = (Kind.LEAF, Kind.VIEW, Kind.INFERENCE, Kind.OUT_ARGUMENT, Kind.NOT_A_LEAF)

_WORDS_OF_ANY_BACKWARD = {"backward", "self", "torch", "autograd", "retain_graph", "True", "False", "sum", "mean"}


class _CannotExplain(Exception):
    pass


def candidates(findings: Iterable[Finding], scene: Scene) -> Iterator[Candidate]:
    for finding in findings:
        if finding.code in RULES[scene.failure.kind]:
            try:
                yield Candidate(finding, list(_clues(finding, scene)))
            except _CannotExplain:
                continue


def _clues(finding: Finding, scene: Scene) -> Iterator[Clue]:
    failure = scene.failure
    at = finding.location
    yield Clue(
        2 if finding.level == "error" else 0.5 if finding.code == "IPL106" else 0, "it causes this kind of error"
    )
    if code := scene.files.get(at.path):
        yield from scene.whereabouts(code, code.statement_at(code.line_of(at)))
    if failure.kind in REFUSALS and not scene.backward:
        yield from _of_refusal(finding, scene)
    else:
        yield from _of_backward(finding, scene)
        yield from _of_forward(finding, scene)
    if finding.witness and finding.witness.pattern and failure.kind in (Kind.MODIFIED, Kind.FREED):
        yield Clue((finding.witness.expects == "freed_error") == (failure.kind is Kind.FREED))
        if not any(step.name.endswith(".backward") for step in finding.witness.pattern):
            raise _CannotExplain  # torch refuses this write at once
    if failure.kind is Kind.MODIFIED:
        yield from _of_tensor(finding, failure)
        yield from _of_shape(finding, scene)


def _locations(finding: Finding) -> list[Location]:
    return [finding.location, *(each.location for each in finding.related)]


def _meets(places: Sequence[Place], locations: Iterable[Location]) -> bool:
    return any(place.holds(at) for at in locations for place in places)


def _of_refusal(finding: Finding, scene: Scene) -> Iterator[Clue]:
    """Torch raises these at the op itself."""
    events = [finding.location, *(each.location for each in finding.related if each.role in ("write", "read", "saved"))]
    if _meets(scene.innermost, events):
        yield Clue(8 + _meets(scene.innermost, events[:1]), "torch raised on this statement")
    elif _meets(scene.innermost, _locations(finding)):
        yield Clue(4, "the traceback ends at one of its lines")
    elif any(place.is_certain for place in scene.innermost):
        raise _CannotExplain
    elif any(place.shares_function_with(at) for at in events for place in scene.innermost):
        yield Clue(3, "torch raised in this function")
    elif scene.innermost or not scene.reach.allows(finding.location.path):
        raise _CannotExplain


def _of_backward(finding: Finding, scene: Scene) -> Iterator[Clue]:
    """A finding tells of one backward, though its write may break others: in another script, or in another branch."""
    told = [each.location for each in finding.related if each.role == "backward"] or [finding.location]
    real = [at for at in told if CALLS_BACKWARD.search(scene.text_at(at))]
    is_one_function = bool(real) and scene.is_in_one_function(finding.location, real[0])
    if _meets(scene.backward, told):
        yield Clue(6, "its backward is the one that failed")
    elif any(_meets(places, told) for places in scene.frames):
        yield Clue(5, "its backward is in the traceback")
    elif not scene.reach.allows(finding.location.path):
        raise _CannotExplain
    elif real and scene.backward and scene.reach.allows(real[0].path):
        words = set(re.findall(r"\w+", scene.text_at(real[0]))) - _WORDS_OF_ANY_BACKWARD
        beside = [place for place in scene.backward if place.shares_function_with(real[0])]
        if any(words & set(re.findall(r"\w+", place.text)) or not place.is_certain for place in beside):
            yield Clue(2, "its backward is in the function that failed")
        elif is_one_function or any(place.shares_function_with(finding.location) for place in _all(scene.frames)):
            raise _CannotExplain
        else:
            yield Clue(-2)
    elif any(place.shares_function_with(at) for place in _all(scene.frames) for at in told):
        yield Clue(2, "its backward is in a function of the traceback")
    if not scene.frames and any(scene.quotes(at) for at in real):
        yield Clue(3, "the log quotes its backward")
    elif is_one_function and not scene.frames and scene.shows_a_backward:
        raise _CannotExplain
    if any(_meets(places, _locations(finding)) for places in scene.frames):
        yield Clue(0.5)


def _all(frames: Iterable[Sequence[Place]]) -> Iterator[Place]:
    return (place for places in frames for place in places)


def _of_forward(finding: Finding, scene: Scene) -> Iterator[Clue]:
    if not scene.forward:
        return
    if _meets(scene.forward[-1], _locations(finding)):
        yield Clue(5, "anomaly mode points at one of its lines")
    elif any(place.shares_function_with(finding.location) for place in scene.forward[-1]):
        yield Clue(2, "anomaly mode points into this function")
    if any(_meets(places, _locations(finding)) for places in scene.forward[:-1]):
        yield Clue(2, "it lies on anomaly mode's forward traceback")


def _of_tensor(finding: Finding, failure: Failure) -> Iterator[Clue]:
    steps = finding.witness.pattern if finding.witness else ()
    calls = [step for step in steps if step.action == "call" and step.form is not None]
    is_weights = finding.code == "IPL201" or any(step.name in ("step", "load_state", "set_data") for step in steps)
    saver = next((call for call in calls if call.remark == witness.THE_SAVE), None)
    is_result = saver is not None and nodes.saves_only_its_result(saver.name)
    if failure.detected_in and saver and nodes.is_node_of(failure.detected_in, saver.name):
        yield Clue(2, f"`{failure.detected_in}` is the backward of the op that saved")
    if failure.is_of_integers and (is_weights or is_result):
        raise _CannotExplain
    if any(nodes.is_node_of(failure.node, call.name) for call in calls) and not is_weights:
        yield Clue(3, f"the tensor is an output of `{failure.node}`, which is one of its ops")
    elif failure.node and not nodes.is_view(failure.node):
        if nodes.saves_only_its_result(nodes.op_of(failure.node)):
            if is_weights or is_result:
                raise _CannotExplain
            yield Clue(-1)
        yield Clue(-2 if is_weights or is_result else 0)
    elif failure.versions and is_result:
        raise _CannotExplain  # the message would name that op
    elif failure.versions and failure.versions[1] and (is_weights or finding.code == "IPL202"):
        found, expected = failure.versions
        yield Clue(2, f"a {failure.tensor} that went from version {expected} to {found} is like updated state")


def _of_shape(finding: Finding, scene: Scene) -> Iterator[Clue]:
    sizes = {str(size) for size in scene.failure.shape or () if size > 1}
    written = {number for at in _locations(finding) for number in re.findall(r"\b\d+\b", scene.text_at(at))}
    if sizes and sizes <= written:
        yield Clue(1, f"its lines have the sizes of the {scene.failure.tensor}")
