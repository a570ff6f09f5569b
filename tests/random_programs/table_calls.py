"""Calls drawn from the whole op table, written from its recipes.

The table gives only the way to call an op and a guess at which operands may overlap. Whether the program is
hazardous is left to torch.
"""

from __future__ import annotations

import warnings
from functools import cache

import torch

from inplace_lint.ops import table
from inplace_lint.ops.recipes import Argument, Recipe, TensorSpec, recipe
from inplace_lint.ops.schema import Form, Row
from tools.op_table.expressions import call_source, layer_source
from tools.op_table.probe import Probe

from .scope import VIEWS_OF_SQUARE, Scope, Variable

# These can loop for ever on values outside their domain, so they cannot be tried on any.
ITERATIVE = ("binomial", "poisson", "zeta")


@cache
def drawable(*, layers: bool) -> list[str]:
    """Every layer, or every function and method, but those of sparse tensors, which no other op here accepts."""
    return [name for name in table.names() if (table.row(name).layer is not None) == layers and "sparse" not in name]


def table_call(scope: Scope) -> None:
    is_layer = scope.setup is not None and scope.chance(0.35)
    row = table.row(scope.random.choice(drawable(layers=is_layer)))
    form = scope.random.choice(row.forms)
    call = recipe(row.name, form)
    scope.draft.rows.add(row.name)

    operands = _Operands(scope, row, form, call)
    written = {each.name: operands.write(each) for each in call.arguments if each.tensors}
    callee = scope.member("layer", layer_source(call, row.name)) if is_layer else row.name
    source = call_source(call, callee, written)

    if form.result == "python" or not call.outputs or row.name == "Tensor.__setitem__":
        scope.emit(source)
        return
    position = 0 if scope.chance(0.7) else scope.random.randrange(len(call.outputs))
    if form.outputs != 1:
        source += "[0]" if position == 0 else f"[1][{position - 1}]" if form.output_groups else f"[{position}]"
    output = call.outputs[position]
    scope.as_square(scope.bind(source, *operands.used, shape=output.shape, dtype=output.dtype))


class _Operands:
    """Fills a recipe's tensor arguments from the variables in scope, wherever the op allows."""

    def __init__(self, scope: Scope, row: Row, form: Form, call: Recipe) -> None:
        self.scope, self.form, self.call = scope, form, call
        self.rejects_grad = _rejects_grad(row.name, row.forms.index(form))
        self.needs_domain = _needs_its_domain(row.name, row.forms.index(form))
        # `t_` or `detach_` would change a variable under the code that follows, so these get a tensor of their own.
        self.changes_variable = form.metadata_only or (
            row.name.endswith("_") and not row.name.endswith("__") and not form.writes
        )
        self.target: Variable | None = None
        self.used: list[Variable] = []

    def write(self, argument: Argument) -> str:
        return argument.pack([self._operand(argument.name, spec) for spec in argument.tensors])

    def _operand(self, param: str, spec: TensorSpec) -> str:
        scope = self.scope
        if spec.dtype not in ("float32", "float64", "complex64") or param in self.rejects_grad:
            if self.changes_variable or scope.chance(0.6):
                return spec.source()
            return scope.bind(spec.source(), shape=spec.shape, dtype=spec.dtype).name
        is_second_write = self.target is not None and param in self.form.writes
        variable = scope.square_apart_from(self.target) if self.target else scope.square()
        if self.needs_domain or spec.exact:
            derived = f"{spec.source()} + {variable.name}.mean().nan_to_num().tanh() / 100"
        elif self.changes_variable or is_second_write or spec.dtype != "float32" or spec.shape not in VIEWS_OF_SQUARE:
            derived = f"{spec.source()} + {variable.mean()}"
        else:
            if param in self.form.writes:
                self.target = variable
            self.used.append(variable)
            return variable.name + VIEWS_OF_SQUARE[spec.shape]
        if self.changes_variable:
            return f"({derived})"
        self.used.append(scope.bind(derived, shape=spec.shape, dtype=spec.dtype))
        name = self.used[-1].name
        if param in self.form.writes:
            self.target = self.used[-1]
        if self.used[-1].is_square:  # keep it from later operands of this call
            scope.variables.insert(0, scope.variables.pop())
        return name


@cache
def _rejects_grad(name: str, form_index: int) -> tuple[str, ...]:
    """The arguments whose need for a gradient makes the call or its backward raise."""
    row = table.row(name)
    with warnings.catch_warnings(), torch.random.fork_rng():
        warnings.simplefilter("ignore")
        return Probe(name, recipe(name, row.forms[form_index]), is_layer=row.layer is not None).observe()[2]


@cache
def _needs_its_domain(name: str, form_index: int) -> bool:
    """Whether the op raises on values that a random program can reach, as `cholesky` and `bernoulli` do."""
    if name.endswith(ITERATIVE):
        return True
    row = table.row(name)
    call = recipe(name, row.forms[form_index])
    if any(spec.exact and spec.dtype == "float32" for each in call.arguments for spec in each.tensors):
        return True  # a definite matrix, for one: LAPACK can crash on anything else
    rejected = _rejects_grad(name, form_index)
    for value in ("float('nan')", "float('inf')", "-5.0", "0.0"):
        operands = {
            each.name: each.pack([f"({spec.source()} * {value})" for spec in each.tensors])
            for each in call.arguments
            if each.tensors and each.tensors[0].dtype.startswith("float") and each.name not in rejected
        }
        try:
            with warnings.catch_warnings(), torch.random.fork_rng():
                warnings.simplefilter("ignore")
                eval(call_source(call, layer_source(call, name) if row.layer else name, operands), {"torch": torch})
        except (RuntimeError, ValueError):
            return True
    return False
