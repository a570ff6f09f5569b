"""Report the weights that took part in the forward and were never updated, with the line that is to blame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.trace.session import Session
from inplace_lint.trace.stacks import Stack, is_torch, sites_of
from inplace_lint.trace.story import Story, torch_said
from inplace_lint.trace.weights import Cut, Weight, Weights

NO_GRAPH = "does not require grad and does not have a grad_fn"
JUDGED_AT_STEP = 50
FEWEST_STEPS = 3  # of a run that ends sooner
_NAMES_SHOWN = 3
_IN_PLACE = "change it in place under `torch.no_grad()`, so that the optimizer still holds what the loss is made from"
_FREEZE = "; if they should stay as they are, freeze them with `requires_grad_(False)`"


class _Cause(NamedTuple):
    code: str
    stack: Stack
    op: str
    reason: str
    label: str
    help: str


class UntrainedWatch:
    """A finding is withdrawn if its weights are updated after all, as they are after a warm-up."""

    def __init__(self, session: Session, weights: Weights) -> None:
        self._session, self._weights = session, weights
        self._told: dict[Finding, list[tuple[Weight, int]]] | None = None

    def before_step(self, optimizer: object, *_: object) -> None:
        if self._told != {}:
            self._weights.note_step(optimizer, is_done=False)

    def after_step(self, optimizer: object, *_: object) -> None:
        if self._told == {}:
            return
        self._weights.note_step(optimizer, is_done=True)
        if self._told is None and self._weights.steps >= JUDGED_AT_STEP:
            self._tell()
        for finding, weights in list((self._told or {}).items()):
            if self._told and all(weight.updates > updates for weight, updates in weights):
                del self._told[finding]
                self._session.withdraw(finding)

    def finish(self) -> None:
        if self._told is None and self._weights.steps >= FEWEST_STEPS:
            self._tell()

    def _tell(self) -> None:
        weights, self._told = self._weights, {}
        groups: dict[object, tuple[_Cause, list[Weight]]] = {}
        for weight in weights.by_id.values():
            if weight.used and (cause := _cause(weight, weights)):
                place = sites_of(cause.stack, cause.op)[0].location
                groups.setdefault((cause.code, place), (cause, []))[1].append(weight)
        for cause, group in groups.values():
            finding = _finding(cause, group, weights.steps)
            self._told[finding] = [(weight, weight.updates) for weight in group]
            self._session.add(finding, silent=True)


def _cause(weight: Weight, weights: Weights) -> _Cause | None:
    optimizer = weight.optimizer
    # A leaf that is replaced by its own update is trained by the first step alone.
    if weight.updates > (0 if weight.is_parameter else 1):
        return None
    if optimizer is None or not optimizer.steps:
        return _why_not_stepped(weight, weights) if weight.bit & weights.in_losses and not weight.updates else None
    if optimizer.steps < FEWEST_STEPS:
        return None
    if weight.cleared is not None and not weight.updates:
        reason = "their gradients are cleared before their optimizer steps"
        return _Cause("IPL604", weight.cleared, "zero_grad", reason, "cleared here", "clear them after that step")
    is_in_forward = weight.model is not None and not weight.updates
    for wanted in (weights.cuts_in_losses, weights.cuts_in_numbers * is_in_forward):
        # The last of several is the nearest to the loss. One before it may have been made for a log.
        if cuts := [cut for cut in weights.cuts.values() if cut.bit & wanted and cut.weights & weight.bit]:
            cause = _at_cut(cuts[-1], "IPL603")
            return cause._replace(help=_IN_PLACE) if weight.updates else cause
    return None


def _why_not_stepped(weight: Weight, weights: Weights) -> _Cause | None:
    """Weights that are simply left out of the optimizer are taken to be meant so."""
    if weight.optimizer is not None:
        help = "call its `step()` after the backward"
        made = weight.optimizer.made
        return _Cause("IPL603", made, "", "their optimizer never steps", "made here", help) if made else None
    if weight.made is None or weight.model is None:
        return None
    number, made = weight.made
    stepping = [each for each in weight.model.optimizers if each.steps]
    if weight.hidden_in and stepping:
        reason = f"`{weight.hidden_in}` is a plain container, which `parameters()` does not look into"
        return _Cause(
            "IPL603", made, "", reason, "made here", "use `nn.ModuleList`, `nn.ModuleDict` or `nn.ParameterList`"
        )
    idle = [each for each in weights.all_optimizers if each.steps and not each.has_trained]
    if weight.name and (built := [*stepping, *idle]) and all(each.made and each.number < number for each in built):
        help = f"build the optimizer after this line{_FREEZE}"
        return _Cause("IPL603", made, "", "they are made after the optimizer", "made here", help)
    return None


def _at_cut(cut: Cut, code: str) -> _Cause:
    stack = cut.stack
    calls = [depth for depth, each in enumerate(stack.codes) if is_torch(each) and each.co_name == "checkpoint"]
    if cut.op == "no_grad" and calls:
        stack = Stack(stack.codes[calls[0] :], stack.offsets[calls[0] :])
        reason, help = "no input of this reentrant checkpoint needs a gradient", "pass it `use_reentrant=False`"
    elif cut.op == "no_grad":
        reason, help = "gradients are off where they are used", "compute what the loss is made from with gradients on"
    elif cut.op == "grad":
        reason, help = "`autograd.grad` gives a result with no graph", "pass it `create_graph=True`"
    else:
        cutter = sites_of(cut.stack, cut.op)[0].quote(f"`{cut.op}`")
        reason, help = f"{cutter} passes no gradient", "make the loss from the tensor itself, with differentiable ops"
    return _Cause(code, stack, cut.op, reason, "cut off here", help + _FREEZE * (code == "IPL603"))


def _finding(cause: _Cause, group: list[Weight], steps: int) -> Finding:
    story, first = Story(cause.stack, cause.op), group[0]
    assert first.used is not None
    story.add("saved", "the weights are used here", first.used)
    if first.optimizer and first.optimizer.made not in (None, cause.stack):
        story.add("defined", "their optimizer is made here", first.optimizer.made or cause.stack)
    how = "updated only by the first step" if first.updates else "never updated"
    message, seen = f"{_subject(group)} {how}", f"{'one' if first.updates else 'no'} update in {steps} steps"
    finding = story.finding(cause.code, f"{message}: {cause.reason}", cause.label, cause.help, seen, None)
    return replace(finding, level="warning")


def _subject(group: list[Weight]) -> str:
    names = list(dict.fromkeys(_owners(group)))
    if not names:
        return "a weight is" if len(group) == 1 else f"{len(group)} weights are"
    others = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return f"the weights of {', '.join(names[:_NAMES_SHOWN])}{others} are"


def _owners(group: list[Weight]) -> Iterator[str]:
    for weight in group:
        if weight.model and weight.name:
            layer, _, own = weight.name.rpartition(".")
            path = layer if own in ("weight", "bias") else weight.name
            yield f"`{weight.model.name}{'.' * bool(path)}{path}`"


def constant_loss(error: RuntimeError, cuts: list[Cut], backward: Stack) -> Finding | None:
    """Torch refuses a backward from a loss with no graph, and does not say where the graph was lost."""
    if not cuts:
        return None
    cause = _at_cut(cuts[-1], "IPL601")
    story = Story(cause.stack, cause.op)
    story.add("backward", "so this backward has no graph", backward, "backward")
    message = f"the loss is cut off from all weights: {cause.reason}"
    return story.finding(cause.code, message, cause.label, cause.help, torch_said(error), None)
