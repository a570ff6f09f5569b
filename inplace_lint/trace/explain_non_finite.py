"""Findings for NaN and infinity. The op that went wrong, and the ops behind its input, choose the rule."""

from __future__ import annotations

from msgspec.structs import replace

from inplace_lint.findings import Finding
from inplace_lint.ops.arithmetic import LIMITED_DOMAINS, kind_of
from inplace_lint.trace.graph import Built
from inplace_lint.trace.numerics import Range, Step, Taint
from inplace_lint.trace.story import Story

_STATISTICS = frozenset({"std", "var", "std_mean", "var_mean", "mean", "normalize", "cov", "corrcoef", "cross_entropy"})
_SATURATING = frozenset({"softmax", "sigmoid", "tanh", "exp"})
# Ops with a limited domain whose arithmetic the analysis does not follow.
_OTHER_DOMAINS = {
    **dict.fromkeys(("xlogy", "logit"), "log"),
    **dict.fromkeys(("acosh", "arccosh", "erfinv"), "arc"),
    **dict.fromkeys(("addcdiv", "remainder", "fmod"), "division"),
}
_ATTENTION = ("softmax", "attention", "Attention", "Transformer")

_HELP = {
    "IPL401": "keep the argument above zero inside the root, as in `(x + eps).sqrt()` or `x.clamp(min=eps).sqrt()`",
    "IPL402": "use the fused form on the logits: `log_softmax`, `logsigmoid`, `softplus` or a `*_with_logits` loss",
    "IPL403": "clamp the argument strictly inside the domain, as in `x.clamp(-1 + 1e-6, 1 - 1e-6)`",
    "IPL404": "make the branch's argument safe first, with a second `where` or a `clamp`",
    "IPL405": "use an epsilon that this dtype can hold, such as `torch.finfo(x.dtype).eps`, or compute in a wider one",
    "IPL451": "handle the empty or constant case, or keep the divisor away from zero with `clamp(min=eps)`",
    "IPL452": "bound the input with `clamp`, normalise it, or compute in a wider dtype",
    "IPL453": "leave one position of each row unmasked, or mask with `torch.finfo(x.dtype).min` instead of `-inf`",
    "IPL454": "keep the argument inside the op's domain, as with `clamp(min=eps)`",
}


def forward(taint: Taint) -> Finding:
    step = taint.step
    story = _story(step)
    code = _code(step, taint.range)
    inputs = "finite inputs"
    help = _HELP[code]
    if taint.mask:
        code = "IPL453"
        inputs = "an infinite mask"
        help = _HELP[code] if _is_attention(step) else "mask with a finite number, such as `torch.finfo(x.dtype).min`"
        story.add("defined", "the infinity is set here", taint.mask.step.stack, taint.mask.step.called)
    else:
        _add_source(story, step, code)
    message = f"{story.site.quote(f'`{step.op}`')} turns {inputs} into {taint.range.fault}"
    if any("empty" in each for each in step.unmeasured) and not step.operands:
        message = f"{story.site.quote(f'`{step.op}`')} of an empty tensor is {taint.range.fault}"
        code = "IPL451"
        help = "handle the case in which nothing is selected, or divide a sum by a clamped count"
    label = f"`{step.op}` gives {taint.range.fault} here"
    return _at(step, story.finding(code, message, label, help, _seen(step), taint.range.device))


def gradient(built: Built, span: Range, where: Built | None) -> Finding:
    story = Story(built.stack, built.op)
    step = built.step or Step(built.op, built.op, built.stack, (), ())
    code = "IPL404" if where else _code(step, span)
    if where:
        story.add("via", "this hides that branch from the value, but not from the gradient", where.stack, "where")
    elif not all(each.range.is_finite for each in step.operands):
        code = "IPL453"
    elif code == "IPL452" and step.op not in _SATURATING and all(_is_small(each.range) for each in step.operands):
        code = "IPL454"
    _add_source(story, step, code)
    message = f"the gradient of {story.site.quote(f'`{step.op}`')} is {span.fault}"
    label = f"the backward of `{step.op}` gives {span.fault} here"
    return _at(step, story.finding(code, message, label, _HELP[code], _seen(step), span.device))


def data(taint: Taint, used: Step | None) -> Finding:
    """No rule is about bad data, so this takes the code of the most general one."""
    first = taint.step
    story = _story(first)
    if used and _story(used).site.location != story.site.location:
        story.add("read", "and reaches the model here", used.stack, used.called)
    finding = story.finding(
        "IPL454",
        f"{taint.range.fault} came in with the data: no traced op made it",
        f"the {taint.range.fault} is first seen here",
        "clean or drop such samples where they are loaded; `torch.isfinite` finds them",
        f"the data is {taint.range}",
        taint.range.device,
    )
    return _at(used or first, finding)


def loss(taint: Taint) -> Finding:
    """For a loss that is not finite when its backward starts."""
    if taint.kind != "mask":
        return data(taint, None) if taint.kind == "data" else forward(taint)
    story = _story(taint.step)
    finding = story.finding(
        "IPL453",
        f"the infinity that {story.site.quote('this op')} sets reaches the loss",
        "the infinity is set here",
        "leave the masked positions out of the loss, and check that no target is among them",
        f"the masked tensor is {taint.range}",
        taint.range.device,
    )
    return _at(taint.step, finding)


def _at(step: Step, finding: Finding) -> Finding:
    if step.moment is None:
        return finding
    verdict = replace(finding.verdict, notes=(f"the op is `{step.op}`; {step.moment.counted}",))
    return replace(finding, message=f"{finding.message}, {step.moment}", verdict=verdict)


def _story(step: Step) -> Story:
    return Story(step.stack, step.called)


def _add_source(story: Story, step: Step, code: str) -> None:
    source = step.source
    if source and code == "IPL405" and source.lost_eps:
        story.add("defined", "this epsilon rounds away", source.lost_eps)
    elif source and Story(source.stack, source.ops[0]).site.location.line != story.site.location.line:
        story.add("defined", f"its input comes from `{source.ops[0]}` here", source.stack, source.ops[0])


def _code(step: Step, result: Range) -> str:
    source = step.source
    behind = set(source.ops) if source else set()
    argument = step.operands[0].range if step.operands else None
    family = LIMITED_DOMAINS.get(kind_of(step.op) or "") or _OTHER_DOMAINS.get(step.op)
    if source and source.lost_eps and family not in (None, "exp", "softmax"):
        return "IPL405"
    if family == "log":
        return "IPL402" if behind & _SATURATING else "IPL454"
    if family == "arc":
        return "IPL403"
    if step.op == "pow" and any(exponent <= -1 for exponent in step.scalars):
        return "IPL451"
    is_whole_power = step.op == "pow" and step.scalars and all(each >= 1 and each.is_integer() for each in step.scalars)
    if family in ("root", "power") and argument and argument.low <= 0 and not is_whole_power:
        return "IPL401" if argument.low == 0 else "IPL454"
    if family == "division" or (step.op in _STATISTICS and result.has_nan):
        return "IPL451"
    if _is_attention(step):
        return "IPL453"
    return "IPL454" if result.has_nan and all(_is_small(each.range) for each in step.operands) else "IPL452"


def _is_attention(step: Step) -> bool:
    return any(word in step.op for word in _ATTENTION)


def _is_small(span: Range) -> bool:
    """Too small to be what overflowed."""
    return max(-span.low, span.high) < 10


def _seen(step: Step) -> str:
    ranges = [str(operand.range) for operand in step.operands[:4]] or list(step.unmeasured[:4])
    if not ranges:
        return "the op has no input with floating-point values"
    return f"its {'input is' if len(ranges) == 1 else 'inputs are'} {' and '.join(ranges)}"
