"""Write the replay of a lost gradient: two steps of training a small network, with the mistake and without it."""

from __future__ import annotations

from inplace_lint.ops import arithmetic, table
from inplace_lint.verify.program import Program, Unreplayable
from inplace_lint.witness import Mistake, Training

_NETWORK = "torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)).to(device)"
_CHECKPOINT = "torch.utils.checkpoint.checkpoint(net, x, use_reentrant=not control)"
# What each cut makes of `out`, the network's result.
_CUTS: dict[Mistake, str] = {
    "detach": "out.detach()",
    "data": "out.data",
    "item": "torch.full_like(out, out.mean().item())",
    "numpy": "torch.tensor(out.detach().cpu().tolist(), device=device)",
    "tensor": "torch.tensor(out.tolist(), device=device)",
    "no_grad": "torch.no_grad()(net)(x)",
}
_COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
_ZERO, _BACKWARD, _STEP = "optimizer.zero_grad()", "loss.backward()", "optimizer.step()"
_KEEPING = "loss.backward(retain_graph=True)"
_CLIP = "torch.nn.utils.clip_grad_norm_(net.parameters(), 0.01)"
_SCALED, _UNSCALE = "scaler.scale(loss).backward()", "scaler.unscale_(optimizer)"
_SCALED_STEP = ("scaler.step(optimizer)", "scaler.update()")
# The end of each pass: with the mistake, and in the control.
_ORDERS: dict[Mistake, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "early_zero": ((_BACKWARD, _ZERO, _STEP), (_BACKWARD, _STEP, _ZERO)),
    "missing_zero": ((_BACKWARD, _STEP), (_BACKWARD, _STEP, _ZERO)),
    "periodic_step": ((_KEEPING, _ZERO, _BACKWARD, _STEP, _ZERO), (_KEEPING, _BACKWARD, _STEP, _ZERO)),
    "missing_step": ((_ZERO, _BACKWARD), (_ZERO, _BACKWARD, _STEP)),
    "late_clip": ((_ZERO, _BACKWARD, _STEP, _CLIP), (_ZERO, _BACKWARD, _CLIP, _STEP)),
    "early_clip": ((_ZERO, _CLIP, _BACKWARD, _STEP), (_ZERO, _BACKWARD, _CLIP, _STEP)),
    "scaled_clip": ((_ZERO, _SCALED, _CLIP, *_SCALED_STEP), (_ZERO, _SCALED, _UNSCALE, _CLIP, *_SCALED_STEP)),
    "rebound": (
        (_ZERO, _BACKWARD, _STEP, "net[1].weight = torch.nn.Parameter(net[1].weight.detach().clone())"),
        (_ZERO, _BACKWARD, _STEP),
    ),
    "accumulated": ((_ZERO, _BACKWARD, _STEP, "total = total + loss"), (_ZERO, _BACKWARD, _STEP)),
}
_OPTIMIZER = "optimizer = torch.optim.SGD({}, lr=0.5)"
_ALL = _OPTIMIZER.format("net.parameters()")
_REPLACE = "net[1] = torch.nn.Linear(4, 4).to(device)"
_HOLDER = ("holder = torch.nn.Module()", "holder.first = net[0]")
_OF_HOLDER = _OPTIMIZER.format("holder.parameters()")
_CONVERTED, _PARAMETER = "torch.nn.Parameter(x[0].half()).float()", "torch.nn.Parameter(x[0].half().float())"
# How the optimizer gets its weights, likewise.
_SETUPS: dict[Mistake, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "replaced": ((_ALL, _REPLACE), (_REPLACE, _ALL)),
    "unregistered": (
        (*_HOLDER, "holder.rest = [net[1]]", _OF_HOLDER),
        (*_HOLDER, "holder.rest = torch.nn.ModuleList([net[1]])", _OF_HOLDER),
    ),
    "converted": (("del net[1].bias", f"net[1].bias = {_CONVERTED}", _ALL), (f"net[1].bias = {_PARAMETER}", _ALL)),
    "non_leaf": ((_OPTIMIZER.format(f"[{_CONVERTED}]"),), (_OPTIMIZER.format(f"[{_PARAMETER}]"),)),
}


def write_training(program: Program, step: Training) -> None:
    mistake, usual = step.mistake, (_ZERO, _BACKWARD, _STEP)
    program.comment(step.place, step.remark)
    program.emit(f"net = {_NETWORK}")
    program.emit("x = torch.rand(8, 4).to(device)")
    _either(program, *_SETUPS.get(mistake, ((_ALL,), (_ALL,))))
    if mistake == "scaled_clip":
        program.emit("scaler = torch.amp.GradScaler(device.type)")
    if mistake == "accumulated":
        program.emit("total = torch.zeros((), device=device)")
    with program.block("for _ in range(2)"):
        _write_loss(program, step)
        _either(program, *_ORDERS.get(mistake, (usual, usual)))
    observed = (
        "torch.tensor([float(total.grad_fn is not None)])" if mistake == "accumulated" else "net[1].bias.detach()"
    )
    program.emit(f"return [{'net[1].weight.detach()' if mistake in ('rebound', 'grad') else observed}]")


def _either(program: Program, hazard: tuple[str, ...], control: tuple[str, ...]) -> None:
    for opening, lines in [(None, hazard)] if hazard == control else [("if control", control), ("else", hazard)]:
        with program.block(opening):
            for line in lines:
                program.emit(line)


def _write_loss(program: Program, step: Training) -> None:
    mistake = step.mistake
    if mistake == "grad":
        program.emit("out = net(x.requires_grad_())")
        program.emit("(term,) = torch.autograd.grad(out.sum(), x, retain_graph=True, create_graph=control)")
    else:
        program.emit("out = net(x)")
        if mistake == "checkpoint":
            program.imports.add("import torch.utils.checkpoint")
            program.emit(f"term = {_CHECKPOINT}")
        elif mistake in _CUTS or mistake == "op":
            program.emit(f"term = out if control else {_CUTS.get(mistake) or _without_gradient(step.op)}")
        else:
            program.emit("loss = out.square().mean()")
            return
    program.emit(f"loss = {'(out - 1).abs().mean() + ' * step.is_term}term.square().mean()")
    if not step.is_term and program.witness.expects == "difference":
        program.emit("loss.requires_grad_()")


def _without_gradient(name: str) -> str:
    """The user's own op, where one tensor is all that it needs."""
    method = name.rpartition(".")[2]
    row = table.row(f"Tensor.{method}")
    if row is None or not method.isidentifier():
        raise Unreplayable("the op that cuts the graph has no replay")
    if arithmetic.kind_of(name) in _COMPARISONS:
        return f"out.{method}(0).float()"
    if method in ("to", "type"):
        return "out.to(torch.int64).float()"
    if method in ("max", "min", "sort", "topk"):
        return f"out.{method}(1)[1].float()"
    return f"out.sigmoid().{method}({'1' * (method == 'multinomial')}).float()"
