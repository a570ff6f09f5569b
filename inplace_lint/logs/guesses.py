"""Put a guess into words. It is for a hazard that the analysis cannot see, though the log shows that there is one."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from inplace_lint.findings import Finding, Related, Role
from inplace_lint.logs.code import Code
from inplace_lint.logs.expressions import quoted
from inplace_lint.logs.failures import Kind
from inplace_lint.logs.places import Place
from inplace_lint.logs.scene import Candidate, Clue, Scene
from inplace_lint.rules.catalog import all_rules

_COPY = "compute a new tensor instead, or write to a `.clone()`"
_REFUSALS = {
    Kind.LEAF: ("IPL103", "writes to a leaf that requires grad", f"{_COPY}; to set its values, use `torch.no_grad()`"),
    Kind.VIEW: ("IPL104", "changes or uses a view that autograd protects", _COPY),
    Kind.INFERENCE: ("IPL105", "uses a tensor from `inference_mode`", "make that tensor under `no_grad`, or clone it"),
    Kind.OUT_ARGUMENT: ("IPL103", "uses `out=` with a tensor that requires grad", "drop `out=`, and use the result"),
    Kind.NOT_A_LEAF: ("IPL603", "gives an optimizer a computed tensor", "wrap that tensor in `nn.Parameter` first"),
}


def guess(
    rule: str, code: Code, node: ast.expr | ast.stmt, message: str, help: str, clues: Sequence[Clue], scene: Scene
) -> Candidate:
    at = code.location(node)
    stories: list[tuple[Role, str, Sequence[Place]]] = [("backward", "the log's backward", scene.backward)]
    stories += [("saved", "anomaly mode points here", places) for places in scene.forward[-1:]]
    related = [
        Related(role, text, place.code.location(place.statement))
        for role, text, places in stories
        for place in places[:1]
        if place.is_certain and place.statement and not place.holds(at)
    ]
    finding = Finding(rule, all_rules()[rule].name, "warning", message, at, "this fits the log", tuple(related), help)
    return Candidate(finding, clues, is_guess=True)


def refused_statements(scene: Scene) -> Iterator[Candidate]:
    """Torch raises these errors at the op, so the log's last line in the project is the one."""
    rule, fault, help = _REFUSALS[scene.failure.kind]
    for place in scene.innermost if not scene.backward else ():
        if place.is_certain and (statement := place.statement) and not hasattr(statement, "body"):
            message = f"{quoted(statement, 'this statement')} {fault}"
            yield guess(rule, place.code, statement, message, help, [Clue(8, "torch raised on this statement")], scene)
