"""Learn what one call saves, aliases and writes, by running it.

A tensor is saved if backward raises once its version has been bumped. So the table records what torch's version
check notices, which leaves out private copies.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from types import CodeType
from typing import Any, TypeGuard

import torch
from torch.autograd.grad_mode import _unsafe_preserve_version_counter

from inplace_lint.ops.recipes import Recipe, TensorSpec
from inplace_lint.ops.schema import RESULT, Form, Result, Strides
from tools.op_table.expressions import call_source, layer_source

Tensors = dict[str, list[torch.Tensor]]

STALE = "modified by an inplace operation"
FREED = "backward through the graph a second time"
OUT_REFUSED = "arguments don't support automatic differentiation"


@cache
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<recipe>", "eval")


def evaluate(expression: str, **variables: object) -> Any:
    return eval(_compiled(expression), {"torch": torch, **variables})


def flatten(value: object) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in flatten(item)]
    return [value]


def result_name(position: int) -> str:
    return f"{RESULT}{position or ''}"


def backward_root(outputs: Iterable[object]) -> torch.Tensor | None:
    """A scalar that depends on every output that needs a gradient, through ops that save nothing."""
    live = [each for each in outputs if isinstance(each, torch.Tensor) and each.requires_grad]
    sums = [(each.to_dense() if each.is_sparse else each).sum() for each in live]
    return torch.stack([each.real.float() for each in sums]).sum() if sums else None


def raises(action: Callable[[], object], phrase: str) -> bool:
    try:
        action()
    except RuntimeError as error:
        if phrase not in str(error):
            raise
        return True
    return False


@dataclass
class Run:
    """One call. `tensors` holds its arguments and a layer's state; `written` names those whose version rose."""

    tensors: Tensors
    returned: Any
    written: tuple[str, ...]

    @property
    def outputs(self) -> list[Any]:
        return flatten(self.returned)

    @property
    def first(self) -> torch.Tensor | None:
        return next((group[0] for group in self.tensors.values()), None)

    def saved(self, candidates: Tensors) -> list[str]:
        """The candidates that backward refuses to see bumped."""
        root = backward_root(self.outputs)
        if root is None:
            return []

        def is_checked(tensors: list[torch.Tensor]) -> bool:
            with _bumped(tensors):
                return raises(lambda: torch.autograd.backward(root, retain_graph=True), STALE)

        return [name for name, tensors in candidates.items() if is_checked(tensors)]


class Probe:
    """Runs a recipe, with chosen arguments and weights needing a gradient."""

    def __init__(self, name: str, recipe: Recipe, *, is_layer: bool) -> None:
        torch.manual_seed(0)
        self.arguments = {each.name: each for each in recipe.arguments if each.tensors}
        self.samples = {
            param: [evaluate(spec.source()) for spec in each.tensors] for param, each in self.arguments.items()
        }
        operands = {
            param: each.pack([f"tensors[{param!r}][{position}]" for position in range(len(each.tensors))])
            for param, each in self.arguments.items()
        }
        self.call = call_source(recipe, "layer" if is_layer else name, operands)
        self.layer: torch.nn.Module = torch.nn.Module()
        if is_layer:
            self.layer = evaluate(layer_source(recipe, name))
            evaluate(self.call, layer=self.layer, tensors=self._copies())  # a lazy layer makes its weights now
        self.weights = dict(self.layer.named_parameters())
        self.buffers = dict(self.layer.named_buffers())

    def observe(self) -> tuple[Form, tuple[TensorSpec, ...], tuple[str, ...]]:
        """The call's form, its outputs' shapes, and the arguments that must not need a gradient."""
        plain = self._run()
        differentiable = []
        keeps = []
        rejected = []
        saves: dict[str, tuple[str, ...]] = {}
        for param in self._floating():
            try:
                run = self._run([param])
                root = backward_root(run.outputs)
                if root is None:
                    continue
                saved = self._saved(run)
                torch.autograd.backward(root)
                holds_tensors = raises(root.backward, FREED)
            except (RuntimeError, NotImplementedError, ValueError):
                rejected.append(param)
                continue
            differentiable.append(param)
            keeps += [param] * holds_tensors
            for name in saved:
                saves[name] = (*saves.get(name, ()), param)
        full = self._run(differentiable)
        result = self._result(full)
        outputs = full.outputs if result != "python" else []
        constant = [at for at, each in enumerate(outputs) if not getattr(each, "requires_grad", False)]
        is_sequence = result != "python" and isinstance(full.returned, tuple | list)
        groups = tuple(len(flatten(each)) for each in full.returned) if is_sequence else ()
        form = Form(
            result=result,
            outputs=len(outputs) if is_sequence else 1,
            output_names=getattr(full.returned, "__match_args__", ()) if is_sequence else (),
            output_groups=groups if len(groups) < len(outputs) and is_sequence else (),
            constant_outputs=tuple(constant) if differentiable else (),
            differentiable=tuple(differentiable),
            saves=dict(sorted(saves.items())),
            keeps=tuple(keeps),
            writes=plain.written,
            allows_overlap=self._allows_overlap(plain),
            saves_others_only=any(self._saves_others_only(param) for param in saves if param in differentiable),
        )
        return form, tuple(_spec(each) for each in outputs if isinstance(each, torch.Tensor)), tuple(rejected)

    def strides(self) -> Strides:
        """How the first output lies in memory, when every argument of the first one's shape is transposed."""
        plain = self._run()
        output = plain.outputs[0]
        first = plain.first
        name = next(iter(plain.tensors), "")
        if not _is_dense(output) or not _is_dense(first) or plain.written:
            return "contiguous"
        if not output.is_contiguous():
            return "permuted"
        if output.shape != first.shape or first.dim() < 2:
            return "contiguous"
        wide = [axis for axis, size in enumerate(first.shape) if size > 1][-2:] or [0]
        tensors = {
            param: [_transposed(each, wide[0], wide[-1]) if each.shape == first.shape else each for each in group]
            for param, group in self._copies().items()
        }
        try:
            run = self._run(tensors=tensors)
        except RuntimeError:
            return "contiguous"
        is_kept = not run.outputs[0].is_contiguous() and run.outputs[0].stride() == run.tensors[name][0].stride()
        return "kept" if is_kept else "contiguous"

    def refuses_out(self, differentiable: Collection[str]) -> bool:
        """Some composite ops, such as `softmax`, take `out=` with gradients on. Many take no `out=` at all."""
        out = self._run().returned
        tensors = self._copies()
        for param in tensors.keys() & differentiable:
            tensors[param] = [each.requires_grad_() for each in tensors[param]]
        try:
            evaluate(f"{self.call.removesuffix(')')}, out=out)", layer=self.layer, tensors=tensors, out=out)
        except (RuntimeError, TypeError) as error:
            return OUT_REFUSED in str(error)
        return False

    def _copies(self) -> Tensors:
        return {param: [each.clone() for each in group] for param, group in self.samples.items()}

    def _floating(self) -> Iterator[str]:
        yield from (param for param, (one, *_) in self.samples.items() if one.is_floating_point() or one.is_complex())
        yield from self.weights

    def _run(self, needing: Collection[str] = (), tensors: Tensors | None = None) -> Run:
        tensors = tensors or self._copies()
        for param in self.samples.keys() & needing:
            tensors[param] = [each.requires_grad_().clone() for each in tensors[param]]  # a leaf cannot be written
        for name, weight in self.weights.items():
            weight.requires_grad_(name in needing)
        tensors |= {name: [each] for name, each in (self.weights | self.buffers).items()}
        before = _versions(tensors)
        returned = evaluate(self.call, layer=self.layer, tensors=tensors)
        written = tuple(name for name, versions in _versions(tensors).items() if versions != before[name])
        # Indexed assignment returns nothing, yet its target joins the graph like the result of any other write.
        return Run(tensors, tensors[written[0]][0] if returned is None and written else returned, written)

    def _saved(self, run: Run) -> list[str]:
        """What the run saved. A tensor that was written and then saved goes by the name of the result."""
        candidates = dict(run.tensors)
        outputs = {result_name(at): [each] for at, each in enumerate(run.outputs) if isinstance(each, torch.Tensor)}
        if run.returned is run.first and run.written:
            del candidates[next(iter(candidates))]
        elif any(
            _shares_version(each, [t for group in candidates.values() for t in group]) for [each] in outputs.values()
        ):
            outputs = {}
        return run.saved(candidates | outputs)

    def _result(self, run: Run) -> Result:
        first = run.first
        outputs = run.outputs
        tensors = [each for each in outputs if isinstance(each, torch.Tensor)]
        if not tensors:
            return "python"
        if first is None:
            return "fresh"
        if run.returned is first:
            return "same"
        if all(_overlaps(each) for each in tensors) and _shares_version(tensors[0], [first]):
            return "expanded"
        if not all(_shares_version(each, [first]) for each in tensors):
            return "fresh"
        return "protected" if raises(tensors[0].zero_, "multiple views") else "view"

    def _allows_overlap(self, plain: Run) -> bool:
        target = next(iter(self.samples), None)
        if target not in plain.written or self.samples[target][0].is_sparse:
            return False
        tensors = self._copies()
        [whole] = tensors[target]
        widest = max(range(whole.dim()), key=whole.size)
        tensors[target] = [whole.narrow(widest, 0, 1).expand_as(whole)]
        return not raises(lambda: self._run(tensors=tensors), "more than one element of the written-to tensor")

    def _saves_others_only(self, param: str) -> bool:
        if len(self.samples.get(param, ())) < 2:
            return False
        tensors = self._copies()
        tensors[param][0].requires_grad_()
        return not self._run(tensors=tensors).saved({param: tensors[param][:1]})


def _is_dense(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _transposed(tensor: torch.Tensor, first: int, second: int) -> torch.Tensor:
    return tensor.transpose(first, second).contiguous().transpose(first, second)


def _versions(tensors: Tensors) -> dict[str, list[int]]:
    return {name: [each._version for each in group] for name, group in tensors.items()}


def _shares_version(tensor: torch.Tensor, others: list[torch.Tensor]) -> bool:
    before = tensor._version
    with _bumped(others):
        return tensor._version != before


@contextmanager
def _bumped(tensors: list[torch.Tensor]) -> Iterator[None]:
    with ExitStack() as restore:
        for tensor in tensors:  # an older torch takes only one at a time
            restore.enter_context(_unsafe_preserve_version_counter(tensor))
            torch.autograd.graph.increment_version(tensor)
        yield


def _overlaps(tensor: torch.Tensor) -> bool:
    return not tensor.is_sparse and any(
        step == 0 and size > 1 for step, size in zip(tensor.stride(), tensor.shape, strict=True)
    )


def _spec(tensor: torch.Tensor) -> TensorSpec:
    return TensorSpec(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
