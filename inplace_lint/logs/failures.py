"""Recognise torch's errors in a log, each with its frames and with what its message says of the tensor."""

from __future__ import annotations

import re
from enum import Enum

from msgspec import Struct, field

from inplace_lint.logs.frames import Frame, frames_in

_MOST_FAILURES = 5
_MOST_FRAMES = 200
_MESSAGE_LENGTH = 400


class Kind(Enum):
    """Each value is what the messages of that kind say."""

    MODIFIED = "modified by an in-?place operation|is at version \\d+; expected version"
    FREED = "backward through the graph a second time"
    LEAF = (
        "leaf Variable that requires grad (?:is being|has been) used in an in-place|leaf variable has been moved into"
    )
    VIEW = (
        "is a view and (?:is being|its base or another view of its base has been) modified in-?place"
        "|A view was created in (?:no_grad|inference) mode"
        "|more than one element of the written-to tensor"
    )
    INFERENCE = "Inference tensors cannot be saved for backward|Inplace update to inference tensor outside"
    NO_GRADIENT = "of (?:tensors|variables) does not require grad|differentiated Tensors does not require grad"
    OUT_ARGUMENT = "functions with out arguments don t support automatic differentiation"
    NOT_A_LEAF = "can t optimize a non leaf Tensor"
    UNUSED_INPUT = "appears to not have been used in the graph"
    UNUSED_WEIGHTS = "Expected to have finished reduction in the prior iteration"
    NOTHING_TO_STEP = "No inf checks were recorded"
    NON_FINITE = (
        "returned nan values in its|Nan in summary histogram|NaN or Inf found|Tensor had (?:NaN|Inf) values"
        "|all elements of input should be between 0 and 1|input_val zero input_val one"
    )


def _loosely(phrase: str) -> re.Pattern[str]:
    """A message may be wrapped at any space, with the frame of a box or a prefix in the break."""
    return re.compile(phrase.replace(" ", r"\W{1,100}"), re.IGNORECASE)


_MESSAGES = {kind: _loosely(kind.value) for kind in Kind}
_LANDMARKS = {
    "traceback": _loosely("Traceback most recent call last"),
    "forward": _loosely("Traceback of forward call"),
    "other error": re.compile(r"\b(?!RuntimeError)[A-Z]\w{0,60}(?:Error|Exception): |Previous calculation was induced"),
}
_TENSOR = _loosely(r"(?P<dtype>[A-Za-z0-9]{1,30})(?:Tensor|Type) (?<=\[)(?P<shape>[\d,\s]{0,200})\]")
_NODE = _loosely(r"output \d+ of (?:torch::autograd::)?(?P<node>\w+)")
_VERSIONS = _loosely(r"is at version (\d{1,9}) expected version (\d{1,9})")
_DETECTED_IN = _loosely(r"Error detected in (?:torch::autograd::)?(\w+)|Function (\w+) returned nan")
_NAN = re.compile(r"(?<![a-z])(?:nans?|inf|non-finite|not finite)(?![a-z])", re.IGNORECASE)
_TRAINING = re.compile(r"loss|grad|tensor|epoch|logit|probab|weight|\b(?:step|iter)", re.IGNORECASE)


class Failure(Struct):
    """`node` is the one that the message gives the tensor, and `detected_in` the one whose backward failed.

    Frames are outermost first. `forward` are those that anomaly mode gives for `detected_in`.
    """

    kind: Kind
    frames: list[Frame] = field(default_factory=list)
    forward: list[Frame] = field(default_factory=list)
    detected_in: str = ""
    node: str = ""
    dtype: str = ""
    shape: tuple[int, ...] | None = None
    versions: tuple[int, int] | None = None  # the one that was found, and the one that was expected

    @property
    def is_of_integers(self) -> bool:
        return self.dtype.lower() in ("long", "int", "bool", "byte", "short", "char")

    @property
    def tensor(self) -> str:
        return f"{self.dtype.lower()} tensor of shape {list(self.shape or ())}"


def failures_in(text: str) -> list[Failure]:
    """A message without frames, as in a title, only adds to one of its kind that has them."""
    events: list[tuple[int, Frame | Kind | str]] = [*frames_in(text)]
    events += [(match.start(), kind) for kind, pattern in _MESSAGES.items() for match in pattern.finditer(text)]
    events += [(match.start(), name) for name, pattern in _LANDMARKS.items() for match in pattern.finditer(text)]
    failures: dict[tuple[Kind, tuple[Frame, ...]], Failure] = {}
    frames: list[Frame] = []
    forward: list[Frame] = []
    last_traceback: list[Frame] = []
    for offset, event in sorted(events, key=lambda each: each[0]):
        if isinstance(event, Frame):
            frames.append(event)
            last_traceback = last_traceback if frames is forward else frames
            continue
        if isinstance(event, Kind):
            own = [] if frames is forward else frames[-_MOST_FRAMES:]
            failure = failures.setdefault((event, tuple(own[-4:])), Failure(event, own))
            _read_message(failure, text[max(offset - 60, 0) : offset + _MESSAGE_LENGTH])
        frames = []
        forward = frames if event == "forward" else forward
    if not failures and any(_NAN.search(line) and _TRAINING.search(line) for line in _neighbourhoods(text)):
        failures[Kind.NON_FINITE, ()] = Failure(Kind.NON_FINITE, last_traceback[-_MOST_FRAMES:])
    merged = _merged(list(failures.values()))
    detected = _DETECTED_IN.search(text)
    for failure in merged:
        failure.frames = failure.frames or frames[-_MOST_FRAMES:]  # the message was quoted first
        failure.forward = forward[-_MOST_FRAMES:]
        failure.detected_in = (detected[1] or detected[2]) if detected else ""
    return merged


def _neighbourhoods(text: str) -> list[str]:
    return [text[max(match.start() - 200, 0) : match.end() + 200] for match in _NAN.finditer(text)][:1000]


def _read_message(failure: Failure, message: str) -> None:
    if failure.kind is Kind.MODIFIED and not failure.versions:
        message = message.partition("Hint:")[0]
        if tensor := _TENSOR.search(message):
            failure.dtype = re.sub(r"^(?:CPU|CUDA|MPS)", "", tensor["dtype"])
            failure.shape = tuple(map(int, re.findall(r"\d+", tensor["shape"])))
        if node := _NODE.search(message):
            failure.node = node["node"]
        if versions := _VERSIONS.search(message):
            failure.versions = int(versions[1]), int(versions[2])


def _merged(failures: list[Failure]) -> list[Failure]:
    """An error of autograd's ended the run, so a NaN on the way there is beside the point."""
    failures = [each for each in failures if each.kind is not Kind.NON_FINITE] or failures
    framed = [each for each in failures if each.frames][:_MOST_FAILURES]
    for bare in (each for each in failures if not each.frames):
        twins = [each for each in framed if each.kind is bare.kind]
        for twin in twins:
            if not twin.versions and bare.versions:
                twin.node = bare.node
                twin.dtype = bare.dtype
                twin.shape = bare.shape
                twin.versions = bare.versions
    return framed or failures
