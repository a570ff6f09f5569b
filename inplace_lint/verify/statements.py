"""Write each step as lines of Python. All their text comes from this package, the op table or `literals`."""

from __future__ import annotations

import re

from inplace_lint.ops.table import row
from inplace_lint.verify import arithmetic
from inplace_lint.verify.helpers import HELPERS
from inplace_lint.verify.literals import Unreplayable, checked_name, listed, text_of
from inplace_lint.verify.samples import Completion, Fit
from inplace_lint.witness import BACKWARD, Argument, Constant, Group, Mode, Result, Steps

_MODES: dict[Mode, str] = {
    "no_grad": "torch.no_grad()",
    "inference": "torch.inference_mode()",
    "inference_unless_control": "torch.inference_mode(not control)",
    "saved_tensors_hooks": "torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)",
}
# Besides its helpers and the rows of the op table, a script may call these.
_FUNCTIONS = re.compile(rf"{BACKWARD}|Tensor\.backward|torch\.distributions\.[A-Z]\w*|einops\.[a-z]\w*", re.ASCII)
_METHODS = frozenset(("eval", "entropy", "log_prob", "rsample", "sample", "size"))
_PROPERTIES = frozenset(("T", "mT", "H", "mH", "real", "imag", "probs"))


class Statement:
    """The lines of step `number`, whose result is the variable `t<number>`."""

    def __init__(self, steps: Steps, number: int, fit: Fit, spread: int | None) -> None:
        self._steps = steps
        self._step = steps[number]
        self._variable = text_of(Result(number))
        self._fit = fit
        self._spread = spread
        self._leaves: list[str] = []  # the lines that make them
        self._collects_leaves = steps[-1].name == "gradient"

    def lines(self) -> list[str]:
        step = self._step
        lines = self._code()
        managers = [_MODES[step.mode]] if step.mode in _MODES else []
        if step.autocast:
            managers.append(f'torch.autocast("cpu", dtype={text_of(Constant(step.autocast))})')
        if managers:
            lines = _block(f"with {', '.join(managers)}:", lines)
        if step.skipped_by_control:
            lines = _block("if not control:", lines)
        return self._leaves + lines

    def _code(self) -> list[str]:
        step = self._step
        variable = self._variable
        args = [text_of(argument) for argument in step.args]
        match step.action:
            case "call":
                return [self._call(args)]
            case "layer":
                return self._layer()
            case "sample":
                param, _ = step.keywords[0]
                return [f"{variable} = {self._completion().one_tensor(param)}"]
            case "get":
                path = "".join(f"[{it}]" if it.isdigit() else f".{checked_name(it)}" for it in step.name.split("."))
                return [f"{variable} = {args[0]}{path}"]
            case "method" if step.name in _METHODS or step.name in _PROPERTIES:
                return [f"{variable} = {_method_call(step.name, args, self._keywords())}"]
            case "arithmetic":
                return [f"{variable} = {arithmetic.expression(step.name, args)}"]
            case "leaf":
                return [self._as_leaf(args[0])]
            case "define":
                return [f"def function({variable}):"]
            case "end":
                return [f"    return {', '.join(args)}".rstrip(), f"{variable} = function"]
            case "observe":
                return [f"return [{args[0]}.detach()]" if args else "return [leaf.grad for leaf in leaves]"]
        raise Unreplayable(f"there is no recipe for {step.name}")

    def _call(self, args: list[str]) -> str:
        name = self._step.name
        found = row(name)
        if found is None and name not in HELPERS and not _FUNCTIONS.fullmatch(name):
            raise Unreplayable(f"there is no recipe for {name}")
        keywords = self._keywords()
        if found is not None and found.layer is not None:
            if not self._is_layer(*self._step.args[:1]):
                raise Unreplayable("a layer is called before it is made")
            name = args.pop(0)
        if found is not None and not args:
            args = self._by_position(found.params, keywords)
        if name == "Tensor.__setitem__" and len(args) == 3:
            return "{0} = {1}; {0}[{2}] = {3}".format(self._variable, *args)
        if name.startswith("Tensor.") and args:
            return f"{self._variable} = {_method_call(name.removeprefix('Tensor.'), args, keywords)}"
        return f"{self._variable} = {name}({listed(args, keywords)})"

    def _is_layer(self, callee: Argument = None) -> bool:
        layers = [Result(number) for number, step in enumerate(self._steps) if step.action == "layer"]
        return callee in layers

    def _layer(self) -> list[str]:
        found = row(self._step.name)
        layer = self._variable
        if found is None or found.layer is None:
            raise Unreplayable(f"there is no recipe for {self._step.name}")
        keywords = self._keywords()
        args = self._by_position(found.layer.options, keywords)
        lines = [f"{layer} = {found.name}({listed(args, keywords)}).to(device)"]
        if found.layer.weights and self._collects_leaves:
            body = ["observed(weight)"]
            if self._spread:
                body.append(f"weight.data.uniform_({-self._spread}, {self._spread})")
            lines += _block(f"for weight in {layer}.parameters():", body)
        return lines

    def _by_position(self, params: tuple[str, ...], keywords: dict[str, str]) -> list[str]:
        """Take arguments out of `keywords`, as far as no parameter is left out."""
        args = []
        for param in params:
            if (name := param.lstrip("*")) not in keywords:
                break
            value = dict(self._step.keywords).get(name)
            is_starred = param.startswith("*") and isinstance(value, Group) and value.kind == "tuple"
            args.append(f"*{keywords.pop(name)}" if is_starred else keywords.pop(name))
        return args

    def _keywords(self) -> dict[str, str]:
        if self._step.form is None:
            return {name: text_of(value) for name, value in self._step.keywords}
        return self._completion().arguments()

    def _completion(self) -> Completion:
        return Completion(self._step, self._fit, self._spread, self._make_leaf)

    def _make_leaf(self, expression: str) -> str:
        leaf = f"{self._variable}_{len(self._leaves)}"
        self._leaves.append(f"{leaf} = {self._as_leaf(expression)}")
        return leaf

    def _as_leaf(self, expression: str) -> str:
        return f"observed({expression}.requires_grad_())" if self._collects_leaves else f"{expression}.requires_grad_()"


def _method_call(name: str, args: list[str], keywords: dict[str, str]) -> str:
    receiver, *rest = args
    if name in _PROPERTIES:
        return f"{receiver}.{name}"
    if name == "__getitem__" and len(rest) == 1:
        return f"{receiver}[{rest[0]}]"
    return f"{receiver}.{name}({listed(rest, keywords)})"


def _block(opening: str, lines: list[str]) -> list[str]:
    return [opening, *(f"    {line}" for line in lines)]
