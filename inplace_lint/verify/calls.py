"""Write a call of a row of the op table: the recipe, with the user's tensors and literals put in."""

from __future__ import annotations

import re
from keyword import iskeyword

from msgspec.structs import replace

from inplace_lint.ops.recipes import Argument, TensorSpec
from inplace_lint.verify.program import Program, Unreplayable, literal
from inplace_lint.verify.tensors import (
    SPREADS,
    all_steps,
    is_view,
    look_up,
    make_source,
    name_of,
    new_tensor,
    suitable_spec,
    tensor_like,
    viewed_as,
)
from inplace_lint.witness import Call, Value

OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
PROPERTIES = frozenset({"Tensor.T", "Tensor.mT", "Tensor.H", "Tensor.mH", "Tensor.real", "Tensor.imag"})
# Views whose argument is a shape. The user's suits only the user's tensors, so these suit any.
SHAPE_ARGUMENTS = {
    "view": "{0}.shape",
    "reshape": "{0}.shape",
    "expand": "(2, *{0}.shape)",
    "broadcast_to": "(2, *{0}.shape)",
    "expand_as": "torch.stack([{0}, {0}])",
}
SCALE_KEYWORDS = ("value", "beta", "alpha")


def write_call(program: Program, call: Call) -> None:
    _CallWriter(program, call).write()


class _CallWriter:
    def __init__(self, program: Program, call: Call) -> None:
        self.program, self.call = program, call
        self.row, self.form, self.recipe = look_up(call)
        self.method = self.row.name.rpartition(".")[2]
        self.state = {**self.row.layer.weights, **self.row.layer.buffers} if self.row.layer else {}
        self.given: dict[str, list[int]] = {}
        for param, tensor in call.inputs:
            if param in self.state or param in (*self.row.tensors, "out"):
                self.given.setdefault(param, []).append(tensor)
        if call.copied is not None and call.copied not in self.given:
            raise Unreplayable(f"the recipe for {call.op} does not take the written tensor")
        self.literals = self._kept_literals()
        self.arguments = self._arguments()
        self.model: tuple[str, TensorSpec] | None = None  # the tensor whose shape new operands follow

    def write(self) -> None:
        program, call = self.program, self.call
        callee = self._layer() if self.row.layer else self.row.name
        operands = self._operands()
        program.comment(call.place, call.remark)
        if call.copied in operands:
            original = operands[call.copied][0]
            operands[call.copied][0] = program.assign("target", f"{original}.clone() if control else {original}")
        elif call.copied is not None:
            program.imports.add("import copy")
            callee = program.assign("writer", f"copy.deepcopy({callee}) if control else {callee}")
        texts = {argument.name: self._text(argument, operands) for argument in self.arguments}
        with program.mode(call.mode):
            if call.positional is not None:
                self._write_positional(texts, call.positional)
            elif self.row.name == "Tensor.__setitem__":
                self._write_item(texts)
            else:
                self._bind(self._expression(callee, texts), texts)

    def _kept_literals(self) -> dict[str, Value]:
        known = {*(param.lstrip("*") for param in self.row.params), *self.row.defaults, *self.form.when}
        known.update(argument.name for argument in self.recipe.arguments)
        if self.row.layer:
            known.update(self.row.layer.options, ["training"])
        given = {name: value for name, value in self.call.literals if name in known and name not in self.given}
        level = self.program.adaptation.literals
        kept = {
            name: value
            for name, value in given.items()
            if level == "all"
            or isinstance(value, bool)
            or name in self.form.when
            or (level == "shapeless" and (name in self.row.tensors or not isinstance(value, int | tuple)))
        }
        if len(kept) < len(given):
            self.program.replaced.append(self.row.name)
        return kept

    def _arguments(self) -> list[Argument]:
        """The recipe's arguments, then by keyword those that only the user passes."""
        passed = {*self.given, *self.call.unknown, *dict(self.call.literals)}
        arguments: list[Argument] = []
        skipped = False
        for argument in self.recipe.arguments:
            if argument.name in passed or self.program.adaptation.literals != "all" or self._has_fixed_syntax():
                arguments.append(replace(argument, keyword=True) if skipped else argument)
            else:
                skipped = True
        taken = {argument.name for argument in arguments} | set(self.state)
        if self.row.layer:
            taken |= {*self.row.layer.options, "training"}
        for name in self.given:
            if name not in taken and (self.program.adaptation.literals == "all" or name == self.call.copied):
                arguments.append(Argument(name, tensors=(TensorSpec(),), keyword=True))
        arguments += [Argument(name, keyword=True) for name in self.literals if name not in taken]
        return arguments

    def _has_fixed_syntax(self) -> bool:
        return self.call.positional is not None or self.method.startswith("__") or self.method in SHAPE_ARGUMENTS

    def _layer(self) -> str:
        """Build the layer, or find the one that owns these weights, and tie its state to the witness's tensors."""
        program = self.program
        state = {name: tensors[0] for name, tensors in self.given.items() if name in self.state}
        identity = (self.row.name, self.call.literals, tuple(state.items()))
        if identity in program.layers:
            return program.layers[identity]
        assert self.row.layer is not None
        options = {option.name: option for option in self.recipe.options}
        options |= {
            n: Argument(n, keyword=True) for n in self.literals if n in self.row.layer.options and n not in options
        }
        written = ", ".join(_keyword(option, self._text(option, {})) for option in options.values())
        built = f"{self.row.name}({written})" + ".to(device)" * bool(self.state)
        built += "" if self.literals.get("training", self.recipe.training) else ".eval()"
        sources = {name: program.pending.pop(tensor) for name, tensor in state.items() if tensor in program.pending}
        inference = any(source.kind == "inference" for source in sources.values())
        with program.setup():
            with program.block("with torch.inference_mode(not control)" if inference else None):
                layer = program.layers[identity] = program.assign("layer", built)
                if self.method.startswith("Lazy"):
                    samples = (new_tensor(program, spec) for each in self.recipe.arguments for spec in each.tensors)
                    program.emit(f"{layer}({', '.join(samples)})  # makes its weights")
            for name, source in sources.items():
                attribute = program.names[source.result] = member(layer, name)
                if name in self.row.layer.weights and source.kind == "constant":
                    program.emit(f"{attribute}.requires_grad_(False)")
                elif name in self.row.layer.weights:
                    program.leaves[source.result] = attribute
                if name in self.row.layer.weights and (spread := SPREADS[program.plan.spread]):
                    program.emit(f"torch.nn.init.uniform_({attribute}, {-spread}, {spread})")
        for name, tensor in state.items():
            if name not in sources:
                program.emit(f"{member(layer, name)} = {name_of(program, tensor)}")
        return layer

    def _operands(self) -> dict[str, list[str]]:
        """An expression for each tensor of the witness that the call takes. Those that exist set the shape."""
        program = self.program
        slots = [
            (argument.name, index, tensor, spec)
            for argument in self.arguments
            for index, (tensor, spec) in enumerate(
                zip(self.given.get(argument.name, ()), argument.tensors or (TensorSpec(),), strict=False)
            )
        ]
        made: dict[tuple[str, int], str] = {}
        for param, index, tensor, spec in sorted(slots, key=lambda slot: self._urgency(slot[0], slot[2], slot[3])):
            hint = "x" if param in ("self", "input") else param
            urgency = self._urgency(param, tensor, spec)
            if urgency == 2 and (like := self._like(spec)):
                make_source(program, tensor, hint, like, standalone=False)
            name = name_of(program, tensor, hint)
            if urgency < 2 and self._carves(param):
                name = program.assign("fitted", viewed_as(name, spec.shape))
            elif urgency < 2 and self.model is None:
                self.model = (name, spec)
            made[param, index] = name
        operands: dict[str, list[str]] = {}
        for param, index, _, _ in slots:
            operands.setdefault(param, []).append(made[param, index])
        return operands

    def _urgency(self, param: str, tensor: int, spec: TensorSpec) -> int:
        """0 for a tensor that exists, 1 for a source that something else shapes, and 2 for one that we may shape."""
        source = self.program.pending.get(tensor)
        if source is None:
            return 0
        return 1 if source.values or suitable_spec(self.program, tensor) != spec else 2

    def _carves(self, param: str) -> bool:
        """Viewing to the recipe's shape would undo the overlap that makes a write to an expanded tensor fail."""
        if self.program.adaptation.operands != "recipe":
            return False
        calls = (step for step in all_steps(self.program.witness.steps) if isinstance(step, Call))
        return param not in self.form.writes or all(look_up(call)[1].result != "expanded" for call in calls)

    def _like(self, spec: TensorSpec) -> str | None:
        if self.model is None:
            return None
        name, model_spec = self.model
        if self.row.name == "Tensor.__setitem__" and spec.dtype.startswith("float"):
            return f"{name}.new_full((), 2)"
        if spec.shape == model_spec.shape and (spec.exact is None or spec.dtype in ("bool", "int64")):
            return tensor_like(self.program, spec, name)
        return None

    def _text(self, argument: Argument, operands: dict[str, list[str]]) -> str:
        if argument.name in self.literals:
            text = literal(self.literals[argument.name])
            return f"*{text}" if text.startswith("(") and f"*{argument.name}" in self.row.params else text
        items = operands.get(argument.name, [])
        if not items and not argument.tensors:
            return argument.source()
        rest = argument.tensors[len(items) :]
        return argument.pack(items + [self._like(spec) or new_tensor(self.program, spec) for spec in rest])

    def _expression(self, callee: str, texts: dict[str, str]) -> str:
        written = [_keyword(argument, texts[argument.name]) for argument in self.arguments]
        if self.method in SHAPE_ARGUMENTS and self.program.adaptation.literals != "none":
            flattens = any(value in (-1, (-1,)) for value in self.literals.values()) and "expand" not in self.method
            written[1:] = ["(-1,)" if flattens else SHAPE_ARGUMENTS[self.method].format(written[0])]
        if not callee.startswith("Tensor.") or not written:
            return f"{callee}({', '.join(written)})"
        receiver, *rest = written
        if callee in PROPERTIES:
            return f"{receiver}.{self.method}"
        if self.method == "__getitem__" and len(rest) == 1:
            return f"{receiver}[{rest[0]}]"
        operator = re.fullmatch(f"__([ri]?)({'|'.join(OPERATORS)})__", self.method)
        if operator is None or len(rest) != 1:
            return f"{receiver}.{self.method}({', '.join(rest)})"
        symbol, other = OPERATORS[operator[2]], f"({rest[0]})" if rest[0].startswith("-") else rest[0]
        if operator[1] == "i":
            return f"{receiver} {symbol}= {other}" if receiver.isidentifier() else f"{receiver}.{self.method}({other})"
        return f"{other} {symbol} {receiver}" if operator[1] == "r" else f"{receiver} {symbol} {other}"

    def _bind(self, expression: str, texts: dict[str, str]) -> None:
        program, results = self.program, self.call.results
        if not results or re.match(r"\w+ \S+= ", expression):
            program.emit(expression)
            program.names.update((result, next(iter(texts.values()))) for _, result in results)
            return
        hint = "view" if is_view(self.form) else "y"
        if len(results) > 1:
            expression = program.assign("outputs", expression)
        for output, result in results:
            program.names[result] = program.assign(hint, expression + self._selector(output))

    def _selector(self, output: int) -> str:
        if self.form.outputs == 1:
            return ""
        for item, size in enumerate(self.form.output_groups):
            if output < size:
                return f"[{item}]" if size == 1 else f"[{item}][{output:d}]"
            output -= size
        return "[0]" if self.form.outputs == -1 else f"[{output:d}]"  # our tensor may split into fewer parts

    def _write_item(self, texts: dict[str, str]) -> None:
        """A mask or a slice suits a tensor of any shape, which the recipe's index may not."""
        receiver, index, value = texts.values()
        if self.model is not None and self.model[0] != index and self.program.adaptation.literals != "none":
            is_tensor = self.arguments[1].name in self.given
            index = f"torch.ones_like({receiver}, dtype=torch.bool)" if is_tensor else "..."
        self.program.emit(f"{receiver}[{index}] = {value}")
        self.program.names.update((result, receiver) for _, result in self.call.results)

    def _write_positional(self, texts: dict[str, str], count: int) -> None:
        first, *rest = (texts[argument.name] for argument in self.arguments if argument.tensors)
        keyword = next((name for name in SCALE_KEYWORDS if name in self.row.defaults), "alpha")
        numbers = ["0.5"] * min(count - 1 - len(rest), 2)
        if self.row.name.startswith("Tensor."):
            callee, modern, given = f"{first}.{self.method}", rest, numbers + rest
        else:
            callee, modern = self.row.name, [first, *rest]
            given = [*numbers[:1], first, *numbers[1:], *rest] if keyword == "beta" else [first, *numbers, *rest]
        with self.program.block("if control"):
            self.program.emit(f"{callee}({', '.join(modern)}, {keyword}=0.5)")
        with self.program.block("else"):
            self.program.emit(f"{callee}({', '.join(given)})")


def member(layer: str, name: str) -> str:
    return layer + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in name.split("."))


def _keyword(argument: Argument, text: str) -> str:
    if argument.keyword and iskeyword(argument.name):  # the `from` of `uniform_` and `random_`
        return f'**{{"{argument.name}": {text}}}'
    return f"{argument.name}={text}" if argument.keyword else text
