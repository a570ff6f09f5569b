"""Write each step of a witness as lines of a script."""

from __future__ import annotations

from collections.abc import Iterable

from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.verify.arithmetic import write_arithmetic
from inplace_lint.verify.calls import write_call
from inplace_lint.verify.program import ADAPTATIONS, Program, Unreplayable, literal
from inplace_lint.verify.tensors import all_steps, name_of
from inplace_lint.witness import (
    OPTIMIZER_OPTIONS,
    Alias,
    Arithmetic,
    Backward,
    Call,
    Checkpoint,
    Function,
    Loss,
    Observe,
    Passes,
    Source,
    Step,
    Update,
    Value,
)


def write_steps(program: Program, steps: Iterable[Step]) -> None:
    for step in steps:
        program.step += 1
        match step:
            case Source():
                program.pending[step.result] = step
            case Call():
                write_call(program, step)
            case Arithmetic():
                write_arithmetic(program, step)
            case Alias():
                _write_alias(program, step)
            case Update():
                _write_update(program, step)
            case Function():
                _write_function(program, step)
            case Checkpoint():
                _write_checkpoint(program, step)
            case Loss():
                _write_loss(program, step)
            case Passes():
                needs = " and ".join(f"{name_of(program, result)}.requires_grad" for result in step.results)
                with program.block(f"if not ({needs})"):
                    program.emit("return  # no gradient passes, so the save is never needed")
            case Backward():
                _write_backward(program, step)
            case Observe():
                _write_observe(program, step)


def _write_alias(program: Program, step: Alias) -> None:
    base = name_of(program, step.base)
    program.comment(step.place, step.remark)
    if step.how == "index":
        expression = f"{base}[:4]" if program.adaptation == ADAPTATIONS[0] else f"{base}[...]"
    elif step.how == "data":
        expression = f"{base}.data"
    elif step.how == "cast":
        expression = f"{base}.to({base}.device, {base}.dtype)"
    elif step.how == "hook":
        module = program.assign("hooked", "torch.nn.Identity()")
        program.emit(f"{module}.register_full_backward_hook(lambda module, grad_input, grad_output: None)")
        expression = f"{module}({base})"
    else:
        name = program.variable("ReturnsView")
        with program.block(f"class {name}(torch.autograd.Function)"):
            program.emit("forward = staticmethod(lambda ctx, x: x.view_as(x))")
            program.emit("backward = staticmethod(lambda ctx, grad: grad)")
        expression = f"{name}.apply({base})"
    with program.mode(step.mode):
        program.names[step.result] = program.assign("view", expression)


def _write_update(program: Program, step: Update) -> None:
    target = name_of(program, step.target, "weight")
    program.comment(step.place, step.remark)
    if step.copied:
        target = program.assign("target", f"{target}.detach().clone() if control else {target}")
    if step.how == "set_data":
        program.emit(f"{target}.data = torch.rand_like({target})")
    elif step.how == "load_state_dict":
        module = program.assign("module", "torch.nn.Module()")
        program.emit(f'{module}.register_buffer("state", {target})')
        program.emit(f'{module}.load_state_dict({{"state": torch.ones_like({target})}})')
    else:
        if step.optimizer not in OPTIMIZERS or any(name not in OPTIMIZER_OPTIONS for name, _ in step.options):
            raise Unreplayable("there is no recipe for this optimizer")
        given: dict[str, Value] = {"lr": 0.1, **dict(step.options)}
        if given.get("nesterov"):
            given.setdefault("momentum", 0.9)  # torch insists on one, and the user's is not a literal
        options = "".join(f", {name}={literal(value)}" for name, value in given.items())
        held = program.assign("held", f"{target}.grad") if program.witness.expects == "difference" else None
        program.emit(f"{target}.grad = torch.ones_like({target}){'.to_sparse()' * (step.optimizer == 'SparseAdam')}")
        closure = "lambda: 1.0" * (step.optimizer == "LBFGS")
        program.emit(f"torch.optim.{step.optimizer}([{target}]{options}).step({closure})")
        if held is not None:  # our made-up gradient must not count as a difference
            program.emit(f"{target}.grad = {held}")


def _write_function(program: Program, step: Function) -> None:
    arguments = [name_of(program, tensor) for tensor in (step.argument, step.saved) if tensor is not None]
    program.comment(step.place, step.remark)
    saves = step.saves_result or step.saved is not None
    number, name = program.step, program.variable("Custom")

    def write_body(phase: str, inner: str) -> str:
        """Gives the tensor that the phase goes on with: the one that it wrote, or the control's copy of it."""
        if step.phase != phase or step.inner is None:
            return inner
        program.names[step.inner] = inner
        write_steps(program, step.body)
        program.step = number
        last = step.body[-1] if step.body else None
        wrote_all = isinstance(last, Call) and last.results and (last.copied, step.inner) in last.inputs
        return program.names[last.results[0][1]] if isinstance(last, Call) and wrote_all else inner

    with program.block(f"class {name}(torch.autograd.Function)"):
        given, gradient = program.variable("given"), program.variable("grad")
        program.emit("@staticmethod")
        with program.block(f"def forward(ctx, {given}{', saved' * (step.saved is not None)})"):
            result = program.assign("result", f"{write_body('forward', given)} + 1")
            if saves:
                program.emit(f"ctx.save_for_backward({result if step.saves_result else 'saved'})")
            program.emit(f"return {result}")
        program.emit("@staticmethod")
        with program.block(f"def backward(ctx, {gradient})"):
            returned = write_body("backward", gradient) + " * ctx.saved_tensors[0]" * saves
            program.emit(f"return {returned}{', None' * (step.saved is not None)}")
    program.names[step.result] = program.assign("y", f"{name}.apply({', '.join(arguments)})")
    program.step = number + sum(1 for _ in all_steps(step.body))


def _write_checkpoint(program: Program, step: Checkpoint) -> None:
    program.imports.add("from torch.utils.checkpoint import checkpoint")
    name = program.variable("segment")
    arguments = [name_of(program, argument) for argument in step.arguments]
    program.outside = len(program.lines)
    with program.block(f"def {name}({'*_' * bool(arguments)})"):
        write_steps(program, step.body)
        results = ", ".join(name_of(program, result) for result in step.results)
        program.emit(f"return {results}")
    program.outside = None
    program.comment(step.place, step.remark)
    program.emit(f"{results} = checkpoint({', '.join([name, *arguments])}, use_reentrant={step.reentrant})")


def _write_loss(program: Program, step: Loss) -> None:
    terms = [name_of(program, term) for term in step.terms]
    program.comment(step.place, step.remark)
    if program.witness.expects == "difference":
        # A plain sum would give softmax and the norm layers a gradient of zero, right or wrong.
        total = terms[0] if len(terms) == 1 else f"({' + '.join(terms)})"
        parts = [f"({total} * torch.rand_like({terms[0]})).sum()"]
    else:
        parts = [f"{term}.sum()" for term in terms]
    if step.carried is not None:
        carried = name_of(program, step.carried)
        parts.append(f"({carried}.detach() if control else {carried})")
    program.names[step.result] = program.assign("loss", " + ".join(parts))


def _write_backward(program: Program, step: Backward) -> None:
    root = name_of(program, step.root)
    if program.adaptation != ADAPTATIONS[0]:
        root += ".real"  # the ops may give complex numbers
    for target in step.targets:
        name_of(program, target)
    program.comment(step.place, step.remark)
    targets = ", ".join(program.leaves.get(target) or program.names[target] for target in step.targets)
    options = ["retain_graph=True"] * step.retain
    if step.api == "grad" and targets:
        call = f"torch.autograd.grad({', '.join([root, f'[{targets}]', *options, 'allow_unused=True'])})"
    else:
        call = f"{root}.backward({', '.join([f'inputs=[{targets}]'] * bool(targets) + options)})"
    conditions = ["not control"] * step.omitted
    if program.adaptation != ADAPTATIONS[0] and program.leaves:
        conditions.append(f"{root}.requires_grad")  # the ops may turn out to pass no gradient at all
    with program.block(f"if {' and '.join(conditions)}" if conditions else None):
        program.emit(call)


def _write_observe(program: Program, step: Observe) -> None:
    shown = [f"{name_of(program, tensor)}.detach()" for tensor in step.values]
    shown += [f"{program.leaves[tensor]}.grad" for tensor in step.gradients if tensor in program.leaves]
    if not shown:
        raise Unreplayable("the replay has no value or gradient to compare")
    program.comment(step.place, step.remark)
    program.emit(f"return [{', '.join(shown)}]")
