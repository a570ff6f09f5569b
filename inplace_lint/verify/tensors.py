"""Make the tensors that a script starts from. The user's shapes are unknown, so the recipes set them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec.structs import replace

from inplace_lint.ops.recipes import Recipe, TensorSpec, recipe
from inplace_lint.ops.schema import Form, Row
from inplace_lint.ops.table import row
from inplace_lint.verify.program import Program, Unreplayable, literal
from inplace_lint.witness import Alias, Call, Checkpoint, Dtype, Function, Source, Step, Witness

ROOMY_SHAPE = (4, 4, 4, 4)  # takes most dimensions that users name, and holds any recipe's tensor
SHAPE_CHOICES = 3
SPREADS = (None, 2, 30, 10_000)  # a clamp or a ReLU changes only some values


def look_up(call: Call) -> tuple[Row, Form, Recipe]:
    found = row(call.op)
    if found is None or not -len(found.forms) <= call.form < len(found.forms):
        raise Unreplayable(f"there is no recipe for {call.op}")
    form = found.forms[call.form]
    how = recipe(found.name, form)
    if how is None:
        raise Unreplayable(f"there is no recipe for this call of {call.op}")
    return found, form, how


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """In the order in which steps are numbered."""
    for step in steps:
        yield step
        if isinstance(step, Checkpoint | Function):
            yield from all_steps(step.body)


def is_view(form: Form) -> bool:
    return form.result not in ("fresh", "python") and not form.writes


def suitable_spec(program: Program, tensor: int) -> TensorSpec:
    """What the first op to use a source or its views wants; failing that, more room; then what the last op wants."""
    wanted = _wanted_specs(program.witness, tensor)
    first = wanted[0] if wanted else TensorSpec()
    if program.plan.shape == 0 or not _is_shared(program.witness, tensor):
        return first
    if program.plan.shape == 1:
        return replace(first, shape=ROOMY_SHAPE, exact=None)
    return wanted[-1] if wanted else replace(first, shape=(4,), exact=None)


def _wanted_specs(witness: Witness, tensor: int) -> list[TensorSpec]:
    aliases = {tensor}
    by_ops: list[TensorSpec] = []
    by_views: list[TensorSpec] = []
    for step in all_steps(witness.steps):
        if isinstance(step, Alias) and step.base in aliases:
            aliases.add(step.result)
        elif isinstance(step, Function) and step.argument in aliases and step.inner is not None:
            aliases.add(step.inner)
        elif isinstance(step, Call) and (params := [param for param, given in step.inputs if given in aliases]):
            _, form, how = look_up(step)
            specs = [argument.tensors[0] for argument in how.arguments if argument.name in params and argument.tensors]
            (by_views if is_view(form) else by_ops).extend(specs[:1])
            if is_view(form):
                aliases.update(result for _, result in step.results)
    return by_ops or by_views


def _is_shared(witness: Witness, tensor: int) -> bool:
    uses = 0
    for step in all_steps(witness.steps):
        if isinstance(step, Call) and any(given == tensor for _, given in step.inputs):
            uses += 1 + is_view(look_up(step)[1])
        elif isinstance(step, Alias | Function):
            uses += 2 * (tensor == (step.base if isinstance(step, Alias) else step.argument))
    return uses > 1


def new_tensor(program: Program, spec: TensorSpec) -> str:
    shape = literal(spec.shape)
    if spec.exact is not None:
        return f"({spec.exact}).to(device)"
    if spec.dtype == "bool":
        return f"(torch.rand({shape}, device=device) < 0.5)"
    if spec.dtype == "int64":
        return f"torch.randint({int(spec.low)}, {int(spec.high)}, {shape}, device=device)"
    dtype = "" if spec.dtype == "float32" else f", dtype=torch.{spec.dtype}"
    return f"torch.empty({shape}{dtype}, device=device).uniform_({_bounds(program, spec)})"


def tensor_like(program: Program, spec: TensorSpec, model: str) -> str:
    if spec.dtype == "bool":
        return f"torch.ones_like({model}, dtype=torch.bool)"
    if spec.dtype == "int64":
        return f"torch.zeros_like({model}, dtype=torch.int64)"
    if program.adaptation.operands == "ones":
        return f"torch.ones_like({model})"
    return f"torch.rand_like({model})"


def viewed_as(name: str, shape: tuple[int, ...]) -> str:
    """A view of any tensor with enough storage. Unlike `reshape`, it never copies."""
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return f"{name}.as_strided({literal(shape)}, {literal(strides)}, 0)"


def _bounds(program: Program, spec: TensorSpec) -> str:
    spread = SPREADS[program.plan.spread]
    return f"{-spread}, {spread}" if spread else f"{spec.low}, {spec.high}"


def name_of(program: Program, tensor: int, hint: str = "x") -> str:
    """A tensor's variable. A source is made at its first use."""
    if tensor in program.pending:
        source = program.pending[tensor]
        expression = _given_values(source) if source.values else new_tensor(program, suitable_spec(program, tensor))
        make_source(program, tensor, hint, expression, standalone=True)
    if tensor not in program.names:
        raise Unreplayable("the witness uses a tensor before it is made")
    return program.names[tensor]


def make_source(program: Program, tensor: int, hint: str, expression: str, standalone: bool) -> None:
    """A `standalone` expression names no other tensor, so it can go before a checkpoint."""
    source = program.pending.pop(tensor)
    if source.kind == "inference":
        program.comment(source.place, source.remark)
        with program.block("with torch.inference_mode(not control)"):
            name = program.assign(hint, expression)
    elif source.kind == "constant":
        name = program.assign(hint, expression)
    elif not standalone:
        name = program.assign(hint, f"{expression}.requires_grad_(){'.clone()' * (source.kind == 'computed')}")
        if source.kind == "leaf" and program.outside is None:
            program.leaves[tensor] = name
    else:
        with program.setup():
            name = program.assign(hint if source.kind == "leaf" else "leaf", f"torch.nn.Parameter({expression})")
        program.leaves[tensor] = name
        if source.kind == "computed":
            name = program.assign(hint, f"{name}.clone()")
    program.names[tensor] = name


def _given_values(source: Source) -> str:
    values = f"[{', '.join(map(literal, source.values))}]"
    if source.control_values:
        values = f"[{', '.join(map(literal, source.control_values))}] if control else {values}"
    dtype = source.dtype if source.dtype in get_args(Dtype) else "float32"
    expression = f"torch.tensor({values}, dtype=torch.{dtype}, device=device)"
    return expression if source.shape is None else f"{expression}.reshape({literal(source.shape)}).clone()"
