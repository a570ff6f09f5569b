"""Turn the catalog's calls into rows: probe every variant, then keep the forms that differ."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from inplace_lint.ops.recipes import Argument, Recipe, Recipes, TensorSpec
from inplace_lint.ops.schema import IS_GIVEN, IS_NUMBER, IS_TENSOR, MISSING, Form, Layer, Row, Scalar
from inplace_lint.ops.table import select_form
from tools.op_table import signatures
from tools.op_table.calls import ABSENT, Call, Code, Either, Entry, Given, If, Number, Star
from tools.op_table.catalog import ENTRIES
from tools.op_table.expressions import layer_source
from tools.op_table.probe import Probe, evaluate
from tools.op_table.signatures import Signature

# Ops whose number of outputs depends on their arguments.
VARIADIC = [
    "chunk",
    "unsafe_chunk",
    "split",
    "unsafe_split",
    "split_copy",
    "tensor_split",
    "hsplit",
    "vsplit",
    "dsplit",
    "split_with_sizes",
    "unsafe_split_with_sizes",
    "split_with_sizes_copy",
    "unbind",
    "unbind_copy",
    "broadcast_tensors",
    "meshgrid",
    "gradient",
    "unravel_index",
    "where",
    "nonzero",
]

# Ops whose result has the shape of their argument only with the small sizes that they are probed with.
RESIZING = re.compile(r"(?i)pool|cell|fft|broadcast|transformer")

# Parameters that are varied wherever a Python signature has them.
ALWAYS_VARIED = {"inplace": Either(ABSENT, True), "reduction": Either(ABSENT, "sum", "none")}


@dataclass(frozen=True)
class Case:
    """One probed variant. `described` is what the interpreter would tell `select_form` about it."""

    recipe: Recipe
    form: Form
    described: dict[str, object]
    tensors: tuple[str, ...]
    weights: tuple[str, ...]
    buffers: tuple[str, ...]


@cache
def catalog() -> dict[str, list[Entry]]:
    """The entries of each row, by its name."""
    entries = defaultdict(list)
    for entry in ENTRIES:
        for short in entry.names.split():
            # A name that this torch lacks stays, so that probing it fails aloud.
            for name in (signatures.spellings(short) or [short]) if entry.options is None else [f"torch.nn.{short}"]:
                entries[name].append(entry)
    return dict(sorted(entries.items()))


def build(name: str) -> tuple[Row, Recipes]:
    """Probe the installed torch for one row."""
    entries = catalog()[name]
    constructor = None
    if entries[0].options is None:
        usual = next(entries[0].call.variants()).positional
        signature = signatures.of_function(name, [bool(_tensors(each)) for each in usual if each is not ABSENT])
    else:
        signature = signatures.of_python(signatures.resolve(name).forward, bound=True)
        constructor = signatures.of_constructor(name)
    cases = [case for entry in entries for case in _cases(name, entry, signature, constructor)]
    usual_case = cases[0]
    cases.sort(key=lambda case: -len(case.form.when))
    defaults = signature.defaults | (constructor.defaults | {"training": True} if constructor else {})
    tensors = {param for case in cases for param in case.tensors}
    order = [param.lstrip("*") for param in signature.params]
    row = Row(
        name=name,
        params=signature.params,
        tensors=(*(param for param in order if param in tensors), *sorted(tensors.difference(order))),
        forms=(),
        defaults=defaults,
        layer=_layer(name, constructor, [usual_case, *cases]) if constructor else None,
    )
    kept = _distinct(row, cases)
    forms = tuple(_with_traits(name, case, is_layer=constructor is not None) for case in kept)
    return replace(row, forms=forms), Recipes(name, tuple(case.recipe for case in kept))


def _with_traits(name: str, case: Case, *, is_layer: bool) -> Form:
    """These describe a form, and never tell two apart."""
    if case.form.result != "fresh" or not case.recipe.outputs:
        return case.form
    dtype = case.recipe.outputs[0].dtype
    given = {spec.dtype for argument in case.recipe.arguments for spec in argument.tensors[:1]}
    is_own = dtype != "float32" and (dtype not in given or "float32" in given)
    probe = Probe(name, case.recipe, is_layer=is_layer)
    strides = probe.strides()
    if strides == "kept" and RESIZING.search(name):
        strides = "contiguous"
    refuses_out = name.startswith("torch.") and not is_layer and probe.refuses_out(case.form.differentiable)
    return replace(case.form, refuses_out=refuses_out, strides=strides, dtype=dtype if is_own else None)


def _cases(name: str, entry: Entry, signature: Signature, constructor: Signature | None) -> Iterator[Case]:
    calls = _varied(entry.call, signature).variants()
    for call in calls:
        if entry.options is None or constructor is None:
            yield _probe(name, _Binding(call, signature), None, training=True)
            continue
        for options in _varied(entry.options, constructor).variants():
            for training in (True, False):
                yield _probe(name, _Binding(call, signature), _Binding(options, constructor), training=training)


def _varied(call: Call, signature: Signature) -> Call:
    # The kernels under `torch` take their reduction as a number.
    named = {param for param, default in signature.defaults.items() if type(default) is not int}
    extra = {param: choices for param, choices in ALWAYS_VARIED.items() if param in named}
    return Call(call.positional, call.keywords | extra)


class _Binding:
    """A call's arguments by name, with the conditions that they put on its form."""

    def __init__(self, call: Call, signature: Signature) -> None:
        self.arguments: list[Argument] = []
        self.when: dict[str, Scalar] = {}
        self.described: dict[str, object] = {}
        for param, value in zip(signature.params, call.positional, strict=False):
            self._add(param.lstrip("*"), value, keyword=False)
        if len(call.positional) > len(signature.params):
            raise TypeError(f"too many arguments for {signature.params}")
        for param, value in call.keywords.items():
            self._add(param, value, keyword=True)

    def _add(self, param: str, value: object, *, keyword: bool) -> None:
        if isinstance(value, If):
            value = value.value
            self.when[param] = _condition(value)
        if isinstance(value, Number | Given):
            value = value.value
        if value is ABSENT:
            return
        if tensors := _tensors(value):
            packing = {list: "list", tuple: "tuple", Star: "star"}.get(type(value))
            self.arguments.append(Argument(param, tensors=tensors, packing=packing, keyword=keyword))
        else:
            self.arguments.append(
                Argument(param, value.text if isinstance(value, Code) else repr(value), keyword=keyword)
            )
        self.described[param] = IS_TENSOR if tensors else value


def _condition(value: object) -> Scalar:
    match value:
        case TensorSpec():
            return IS_TENSOR
        case Number():
            return IS_NUMBER
        case Given():
            return IS_GIVEN
        case int() | float() | str():
            return value
        case _ if value is ABSENT:
            return None
    raise TypeError(f"{value!r} cannot be a condition")


def _tensors(value: object) -> tuple[TensorSpec, ...]:
    items = value.tensors if isinstance(value, Star) else value if isinstance(value, list | tuple) else (value,)
    return tuple(each for each in items if isinstance(each, TensorSpec))


def _probe(name: str, call: _Binding, options: _Binding | None, *, training: bool) -> Case:
    when = call.when | (options.when if options else {}) | ({} if training else {"training": False})
    recipe = Recipe(when, tuple(call.arguments), tuple(options.arguments) if options else (), training)
    probe = Probe(name, recipe, is_layer=options is not None)
    form, outputs, _ = probe.observe()
    is_variadic = name.rpartition(".")[2] in VARIADIC and form.outputs > 1
    form = replace(
        form,
        when=when,
        outputs=-1 if is_variadic else form.outputs,
        metadata_only=bool(form.writes) and options is None and signatures.changes_metadata_only(name),
    )
    described = call.described | (options.described | {"training": training} if options else {})
    recipe = replace(recipe, outputs=outputs)
    return Case(recipe, form, described, tuple(probe.arguments), tuple(probe.weights), tuple(probe.buffers))


def _distinct(row: Row, cases: list[Case]) -> list[Case]:
    """The cases that are needed for `select_form` to describe them all. The most specific are dropped first."""

    def suffice(kept: list[Case]) -> bool:
        trial = replace(row, forms=tuple(case.form for case in kept))
        return all(
            _describes(select_form(trial, defaultdict(lambda: MISSING, case.described).__getitem__), case, cases)
            for case in cases
        )

    if cases[-1].form.when or not suffice(cases):
        raise ValueError("the conditions do not tell the calls apart")
    kept = cases
    while smaller := next(filter(suffice, (kept[:at] + kept[at + 1 :] for at in range(len(kept) - 1))), None):
        kept = smaller
    return kept


def _describes(form: Form, case: Case, cases: list[Case]) -> bool:
    """Whether `form` is the case's own, apart from mentioning tensors that the case lacks."""
    lacking = {name for each in cases for name in (*each.tensors, *each.weights, *each.buffers)}
    lacking -= {*case.described, *case.weights, *case.buffers}

    def present(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in lacking)

    saves = {name: present(needs) for name, needs in form.saves.items() if name not in lacking and present(needs)}
    return case.form == replace(
        form,
        when=case.form.when,
        differentiable=present(form.differentiable),
        saves=saves,
        keeps=present(form.keeps),
        writes=present(form.writes),
    )


def _layer(name: str, constructor: Signature, cases: list[Case]) -> Layer:
    """A layer's state. An attribute belongs to the first flag that removes it when turned off."""
    weights: dict[str, str | None] = dict.fromkeys(weight for case in cases for weight in case.weights)
    buffers: dict[str, str | None] = dict.fromkeys(buffer for case in cases for buffer in case.buffers)
    fullest = max(cases, key=lambda case: len(case.weights) + len(case.buffers)).recipe
    for flag in [option for option, default in constructor.defaults.items() if isinstance(default, bool)]:
        options = (*(each for each in fullest.options if each.name != flag), Argument(flag, "False", keyword=True))
        remaining = evaluate(layer_source(replace(fullest, options=options), name)).state_dict(keep_vars=True)
        for state in (weights, buffers):
            state.update({each: flag for each, known in state.items() if known is None and each not in remaining})
    return Layer(constructor.params, weights, buffers)
