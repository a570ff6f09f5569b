"""When no finding explains a log, rank the suspects. The log proves a hazard, so it reopens those that runs passed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from inplace_lint.engine.request import SuspectReport
from inplace_lint.fates import Fate
from inplace_lint.findings import Finding, Related, Role
from inplace_lint.logs import graphs, writes
from inplace_lint.logs.code import Code
from inplace_lint.logs.expressions import called_name, quoted
from inplace_lint.logs.failures import Kind
from inplace_lint.logs.places import Place
from inplace_lint.logs.scene import Candidate, Clue, Scene, Suspect
from inplace_lint.rules.catalog import all_rules

Lister = Callable[[Callable[[str, Fate], bool]], Iterable[SuspectReport]]


class _Charge(NamedTuple):
    rule: str
    fault: str
    help: str


_COPY = "compute a new tensor instead, or write to a `.clone()`"
_OVERWRITES = partial(
    _Charge,
    fault="may overwrite what the log's backward needs",
    help="compute a new tensor instead, or make this change after the backward",
)
_FREES = _Charge("IPL204", "may free a graph that is needed again", "compute the shared part again for each backward")
_CARRIES = _Charge("IPL203", "may carry the graph of one step into the next", "detach it, or compute it in each step")
_CUTS = _Charge(
    "IPL601",
    "may leave the loss without a graph",
    "keep the loss a result of torch's differentiable ops, from weights that require grad",
)
# For each kind of error, the kinds of suspect that can cause it.
_CHARGES = {
    Kind.MODIFIED: {
        "write": _OVERWRITES("IPL101"),
        "unrecorded write": _OVERWRITES("IPL202"),
        "flag": _OVERWRITES("IPL102"),
        "step": _OVERWRITES("IPL201"),
        "broadcast": _OVERWRITES("IPL202"),
    },
    Kind.FREED: {"backward": _FREES, "cut": _FREES, "store": _CARRIES, "write": _CARRIES},
    Kind.NO_GRADIENT: {"cut": _CUTS, "freeze": _CUTS},
    Kind.UNUSED_INPUT: {"cut": _CUTS, "freeze": _CUTS},
}
_REFUSALS = {
    Kind.LEAF: _Charge(
        "IPL103", "writes to a leaf that requires grad", f"{_COPY}; to set its values, use `torch.no_grad()`"
    ),
    Kind.VIEW: _Charge("IPL104", "changes or uses a view that autograd protects", _COPY),
    Kind.INFERENCE: _Charge(
        "IPL105", "uses a tensor from `inference_mode`", "make that tensor under `no_grad`, or clone it"
    ),
    Kind.OUT_ARGUMENT: _Charge(
        "IPL107", "uses `out=` with a tensor that requires grad", "drop `out=`, and use the result"
    ),
    Kind.NOT_A_LEAF: _Charge(
        "IPL603", "gives an optimizer a computed tensor", "wrap that tensor in `nn.Parameter` first"
    ),
}


def guesses(scene: Scene, listed: Lister) -> Iterator[Candidate]:
    """`listed` gives the suspects that pass a test."""
    kind = scene.failure.kind
    if kind in _REFUSALS:  # torch raises these at the op
        for place in scene.innermost if not scene.backward else ():
            if place.is_certain and (statement := place.statement) and not hasattr(statement, "body"):
                yield _guess(_REFUSALS[kind], place.code, statement, [Clue(8, "torch raised on this statement")], scene)
    elif kind in _CHARGES:
        weigh = {Kind.MODIFIED: writes.clues, Kind.FREED: graphs.clues_of_freeing}.get(kind, graphs.clues_of_cutting)
        for suspect in _suspects(scene, listed):
            clues = list(weigh(suspect, scene))
            if any(clue.text for clue in clues):
                clues += scene.whereabouts(suspect.code, suspect.node)
                if suspect.is_open:
                    clues.append(Clue(1, "the analysis could not judge it"))
                yield _guess(_CHARGES[kind][suspect.kind], suspect.code, suspect.node, clues, scene)


def _suspects(scene: Scene, listed: Lister) -> Iterator[Suspect]:
    kinds = _CHARGES[scene.failure.kind]

    def is_wanted(path: str, fate: Fate) -> bool:
        return fate.kind in kinds and not fate.is_cleared and scene.reach.allows(path)

    for report in listed(is_wanted):
        fate = report.fate
        if (code := scene.files.get(report.location.path)) and (node := code.node_at(report.location)):
            yield Suspect(code, node, fate.kind, fate.written, is_open=bool(fate.gap), was_reached=bool(fate.runs))
    for code in scene.reachable:
        if any(word in code.source.text for word in ("requires_grad", "DistributedDataParallel")):
            for node in (each for each in ast.walk(code.tree) if isinstance(each, ast.Call | ast.Assign)):
                if (kind := _setting(node)) in kinds:
                    yield Suspect(code, node, kind)


def _setting(node: ast.Call | ast.Assign) -> str:
    """These are no suspects of the analysis, since a finding about them is made at another line."""
    match node:
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad")], value=ast.Constant(False)):
            return "freeze"
        case ast.Call(func=ast.Attribute(attr="requires_grad_"), args=[ast.Constant(False)]):
            return "freeze"
        case ast.Call(keywords=keywords) if called_name(node) in ("DistributedDataParallel", "DDP"):
            return "" if any(each.arg == "broadcast_buffers" for each in keywords) else "broadcast"
    return ""


def _guess(charge: _Charge, code: Code, node: ast.expr | ast.stmt, clues: Sequence[Clue], scene: Scene) -> Candidate:
    at = code.location(node)
    stories: list[tuple[Role, str, Sequence[Place]]] = [("backward", "the log's backward", scene.backward)]
    stories += [("saved", "anomaly mode points here", places) for places in scene.forward[-1:]]
    finding = Finding(
        code=charge.rule,
        name=all_rules()[charge.rule].name,
        level="warning",
        message=f"{quoted(node)} {charge.fault}",
        location=at,
        label="this fits the log",
        related=tuple(
            Related(role, text, place.code.location(place.statement))
            for role, text, places in stories
            for place in places[:1]
            if place.is_certain and place.statement and not place.holds(at)
        ),
        help=charge.help,
    )
    return Candidate(finding, clues, is_guess=True)
