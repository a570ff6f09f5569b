"""Read terms off the tape, backwards from the op that a rule asks about."""

from __future__ import annotations

from bisect import bisect_left

from inplace_lint import conventions
from inplace_lint.numerics import casts
from inplace_lint.numerics.building import Builder
from inplace_lint.numerics.terms import COMPARISONS, EITHER, FREE, MASKS, NETWORK, SETTING, Term, nearest, unmoved
from inplace_lint.ops import arithmetic
from inplace_lint.ops.spellings import Spelling
from inplace_lint.tape.dtypes import HALVES
from inplace_lint.tape.events import SPELLING, UNKNOWN_MODULE, Gap, Op, Tape, Tensor
from inplace_lint.tape.guards import ALWAYS, Guard
from inplace_lint.tape.operands import LITERALS, Choice, Items, Operand, SliceValue, Symbol

MAX_DEPTH = 2000  # what the stack has room for
_BINARY = COMPARISONS | {"add", "sub", "mul", "div", "hypot", "and", "or"}
_OPERAND_PARAMS = frozenset(("self", "input", "other", SPELLING))


def spelling_of(op: Op) -> Spelling | None:
    spelling = op.args.get(SPELLING)
    return spelling if isinstance(spelling, Spelling) else None


def row_name(op: Op) -> str:
    return op.name if op.form is not None or (spelling := spelling_of(op)) is None else spelling.means


def kind_of(op: Op) -> str | None:
    return arithmetic.kind_of(row_name(op))


class TermReader:
    """Each op is lifted at most once."""

    def __init__(self, tape: Tape, assumes_autocast: bool) -> None:
        self.tape = tape
        self.build = Builder()
        self._results: dict[tuple[Op, int], Term] = {}
        self._leaves: dict[object, Term] = {}
        self._casts = casts.Casts(tape, assumes_autocast)
        self._depth = 0

    def result(self, op: Op, output: int = 0) -> Term:
        term = self._results.get((op, output))
        if term is None:
            if self._depth >= MAX_DEPTH:
                self.tape.gaps.append(Gap(op.time, op.site, "depth", "the arithmetic before this was not followed"))
                return self._opaque(op)
            self._depth += 1
            try:
                term = self._results[op, output] = self._lift(op, output)
            finally:
                self._depth -= 1
        return term

    def _argument(self, op: Op, *params: str, secondary: bool = False) -> Term:
        return self._value(next((op.args[param] for param in params if param in op.args), None), op, secondary)

    def _value(self, value: Operand, reader: Op, secondary: bool = False) -> Term:
        """A `secondary` operand that nothing shows to be a tensor is taken for a setting."""
        if isinstance(value, (int, float)):
            return self.build.number(value)
        if isinstance(value, Tensor):
            return self._tensor(value, reader)
        if isinstance(value, Choice):
            both = self.tape.guards.both
            options = [pair for pair in value.options if pair[1] is not None and both(pair[0], reader.guard)]
            return self._either([(guard, self._value(option, reader, secondary)) for guard, option in options])
        if not isinstance(value, Symbol):
            return self.build.setting(value, is_small=False)
        tensor = value.tensor
        is_computed = tensor is not None and (tensor.made_by is not None or bool(tensor.storage.writes))
        is_small = not is_computed and bool(conventions.EPSILON.search(value.name))
        is_data = (
            is_computed or value.maybe_needs_grad or value.origin is not None or (tensor is not None and tensor.proven)
        )
        if value.scalar or is_small or (secondary and not is_data):
            if isinstance(value.default, float) and value.default:
                return self.build.number(value.default)
            return self.build.setting(value, is_small=is_small)
        return self._leaf(value, None, value.origin) if tensor is None else self._tensor(tensor, reader)

    def _either(self, options: list[tuple[Guard, Term]]) -> Term:
        terms = tuple(term for _, term in options)
        if len(set(terms)) <= 1:
            return terms[0] if terms else Term(FREE)
        guards = tuple(guard for guard, _ in options)
        term = self.build.apply(EITHER, terms, None, guards)
        term.guards = guards
        return term

    def _tensor(self, tensor: Tensor, reader: Op) -> Term:
        term = self._as_written(tensor, reader.time, reader.guard)
        if term.dtype not in (None, "float32") and (cast := self._casts.to_float32(tensor, reader.time)) is not None:
            return self.build.apply("float32", (term,), cast)
        if term.dtype in HALVES and self._casts.widens(reader):
            return self.build.apply("float32", (term,), None)
        return term

    def _as_written(self, tensor: Tensor, time: int, guard: Guard) -> Term:
        """What a tensor holds at a time, on the paths of a guard."""
        guards = self.tape.guards
        maker = tensor.made_by
        writes = tensor.storage.writes
        options: list[tuple[Guard, Term]] = []
        for write in reversed(writes[: bisect_left(writes, time, key=lambda write: write.time)]):
            if maker is not None and write.time < maker.time:
                break
            if write.changes_values and write.kind not in ("step", "state") and guards.meet(write.guard, guard):
                if tensor.storage.role == "parameter" and kind_of(write.op) is None:
                    break  # an initialisation, after which it is a weight like any other
                if write.tensor.partial:
                    return self._patched(write.op)
                options.append((guards.both(write.guard, guard), self.result(write.op)))
                if not (guard := guards.without(guard, write.guard)):
                    return self._either(options)
        return self._either([*options, (guard, self._as_made(tensor))])

    def _as_made(self, tensor: Tensor) -> Term:
        maker = tensor.made_by
        role = tensor.storage.role
        if maker is None or (tensor.base is None and role in ("foreign", "parameter")):
            return self._leaf(tensor, tensor, maker)
        term = self.result(maker, tensor.output)
        if term.op is maker and term.kind in (FREE, NETWORK, "cosine"):
            term.dtype = self._casts.half_of(tensor)
        if tensor.history.defined is not None and tensor.history.op is None and tensor.history.needs_grad:
            return self._leaf(tensor, tensor, None)  # `requires_grad_()` made it a variable
        return self._leaf(tensor, tensor, None) if role == "buffer" and term.is_number(0) else term

    def _leaf(self, key: object, tensor: Tensor | None, origin: Op | None) -> Term:
        if key not in self._leaves:
            kind = NETWORK if origin is not None and origin.name == UNKNOWN_MODULE else FREE
            tracked = bool(tensor.history.needs_grad if tensor else origin and origin.tracked)
            dtype = self._casts.half_of(tensor) if tensor else None
            self._leaves[key] = Term(kind, op=origin, tracked=tracked, dtype=dtype, tensor=tensor)
        return self._leaves[key]

    def _opaque(self, op: Op, kind: str = FREE) -> Term:
        term = Term(kind, op=op, tracked=bool(op.tracked))
        term.low, term.high = arithmetic.RANGES.get(arithmetic.plain_name(row_name(op)), (term.low, term.high))
        return term

    def _patched(self, op: Op) -> Term:
        return self._opaque(op, "subset")

    def _lift(self, op: Op, output: int) -> Term:
        kind = kind_of(op)
        build = self.build
        if kind is None or op.args.get("rounding_mode") or op.args.get("alpha", 1) != 1:
            return self._opaque(op)
        if kind in ("zeros", "ones", "full", "linspace"):
            return self._filled(op, kind)
        if kind == "join":
            parts = tuple(self._tensor(edge.tensor, op) for edge in op.inputs if edge.param == "tensors")
            return build.apply(kind, parts, op) if parts else self._opaque(op)
        if kind in ("layer", "product"):
            return self._product(op, kind)
        if kind in ("cosine", "pattern", "subset"):
            return self._opaque(op, kind)
        x = self._argument(op, "self", "input", "data", secondary=kind == "where")
        if kind in _BINARY:
            y = self._argument(op, "other", secondary=True)
            other = op.args.get("other")
            is_mask = y.kind == SETTING and isinstance(other, Symbol) and conventions.MASK.search(other.name)
            return x if kind == "mul" and is_mask else build.apply(kind, (x, y), op)
        if kind in ("rsub", "rdiv"):
            return build.apply(kind[1:], (self._argument(op, "other", secondary=True), x), op)
        if kind in ("where", "masked_fill", "setitem"):
            return self._selection(op, kind, x)
        if kind in ("maximum", "minimum", "clamp"):
            return self._limited(op, kind, x, output)
        if kind == "part" and op.form is not None and output in op.form.constant_outputs:
            return self._opaque(op)  # indices
        if kind == "part":
            index = self._index(op)
            is_masked = index is not None and _is_mask(index)
            is_drawn = index is not None and any(_picks_likely_elements(each.op) for each in nearest(index, 8))
            return self._patched(op) if is_masked or is_drawn else build.apply(kind, (x,), op, (output, _options(op)))
        return self._unary(op, kind, x)

    def _unary(self, op: Op, kind: str, x: Term) -> Term:
        build = self.build
        if kind == "pow":
            return build.apply(kind, (x, self._argument(op, "exponent", "other", secondary=True)), op)
        if kind == "reciprocal":
            return build.apply("div", (build.number(1), x), op)
        if kind == "mse":
            error = build.apply("sub", (x, self._argument(op, "target")), op)
            return build.apply("mean", (build.apply("square", (error,), op),), op)
        if kind == "cast":
            model = casts.model_of(op)
            dtype = (model and self._tensor(model, op).dtype) or casts.named_dtype(op)
            if dtype is None and (x.dtype is None or casts.only_moves(op)):
                return x
            return x if x.kind in MASKS else build.apply(dtype or "float32", (x,), op)
        if kind == "copy":
            return x
        if kind == "view" and x.tracked and not op.tracked:
            kind = "detach"
        if kind == "test" and "num" in row_name(op):  # `nan_to_num`
            return self._patched(op)
        if kind == "softmax" and (dtype := casts.named_dtype(op)):
            x = build.apply(dtype, (x,), op)
        return build.apply(kind, (x,), op, _options(op))

    def _filled(self, op: Op, kind: str) -> Term:
        value = next((op.args[param] for param in ("fill_value", "value", "data", "s") if param in op.args), None)
        if kind == "linspace":
            value = Items((op.args.get("start"), op.args.get("end")))
        elif kind != "full":
            return self.build.number(int(kind == "ones"))
        if not isinstance(value, Items):
            is_number = isinstance(value, (int, float, Choice)) or (isinstance(value, Symbol) and value.scalar)
            return self._value(value, op, secondary=True) if is_number or "full" in op.name else self._opaque(op)
        term = self._opaque(op)
        numbers = [item for item in value.items if isinstance(item, (int, float))]
        if numbers and len(numbers) == len(value.items) and not value.open:
            term.low, term.high = min(numbers), max(numbers)
        return self.build.number(term.low) if term.low == term.high else term

    def _product(self, op: Op, kind: str) -> Term:
        tensors = [edge.tensor for edge in op.inputs if edge.param != "bias"]
        is_pair = kind == "product" and len(tensors) == 2 and op.layer_site is None
        if is_pair:
            x, y = (self._tensor(tensor, op) for tensor in tensors)
            if self.build.is_unit(x) and self.build.is_unit(y):
                return self._opaque(op, "cosine")
            if _is_a_column_of_norms(x) and _is_a_column_of_norms(y):  # an outer product, as in a table of cosines
                return self.build.apply("mul", (x, y), op)
            if x is y and _pairs_each_element_with_itself(op):
                return self.build.apply("sum", (self.build.apply("square", (x,), op),), op, _options(op))
        has_weights = any(tensor.storage.role == "parameter" for tensor in tensors)
        return self._opaque(op, NETWORK if has_weights else FREE)

    def _index(self, op: Op) -> Term | None:
        index = op.args.get("index")
        is_tensor = isinstance(index, (Tensor, Choice)) or (isinstance(index, Symbol) and not index.scalar)
        return self._value(index, op) if is_tensor else None

    def _selection(self, op: Op, kind: str, x: Term) -> Term:
        if kind == "where":
            if "other" not in op.args:
                return self._opaque(op)
            operands = (self._argument(op, "condition"), x, self._argument(op, "other", secondary=True))
        elif (mask := self._argument(op, "mask") if kind == "masked_fill" else self._index(op)) is not None:
            operands = (mask, self._argument(op, "value", secondary=True), x)
        else:
            return self._patched(op)
        return self.build.apply("where", operands, op, op)

    def _limited(self, op: Op, kind: str, x: Term, output: int) -> Term:
        if kind == "clamp":
            limits = [("maximum", op.args.get("min")), ("minimum", op.args.get("max"))]
        elif "other" in op.args:
            limits = [(kind, op.args["other"])]
        elif any(edge.param == "dim" for edge in op.inputs) and op.form is not None and op.form.outputs == 1:
            limits = [(kind, op.args["dim"])]  # `torch.max(a, b)`
        else:
            return self._opaque(op) if output else self.build.apply(f"a{kind[:3]}", (x,), op, _options(op))
        for limit_kind, value in limits:
            if value is None:
                continue
            limit = self._value(value, op, secondary=True)
            if kind == "clamp" and limit.kind == FREE:
                limit = self.build.setting(limit, is_small=False)
            limited = self.build.apply(limit_kind, (x, limit), op)
            x = self._optional(value, limited, x)
        return x

    def _optional(self, limit: Operand, limited: Term, unlimited: Term) -> Term:
        """A limit may be None on some paths."""
        absent = [guard for guard, option in limit.options if option is None] if isinstance(limit, Choice) else []
        return self._either([(absent[0] ^ ALWAYS, limited), (absent[0], unlimited)]) if absent else limited


def _is_mask(term: Term) -> bool:
    """A product with a mask is another way to write `&`."""
    term = unmoved(term)
    return term.kind in MASKS or (term.kind == "mul" and any(unmoved(each).kind in MASKS for each in term.operands))


def _is_a_column_of_norms(term: Term) -> bool:
    norm = unmoved(term)
    return norm.kind == "norm" and norm.op is not None and norm.op.args.get("keepdim") is True


def _pairs_each_element_with_itself(op: Op) -> bool:
    """As `einsum("bi,bi->b", x, x)` does."""
    equation = next((value for value in casts.given(op) if isinstance(value, str)), "")
    first, comma, second = equation.replace(" ", "").partition("->")[0].partition(",")
    return bool(comma) and first == second


def _picks_likely_elements(op: Op | None) -> bool:
    """The probability of a token that was sampled is not zero."""
    return op is not None and arithmetic.plain_name(op.name) in ("multinomial", "argmax")


def _options(op: Op) -> object:
    """The arguments that tell two uses of one op on one tensor apart."""
    return arithmetic.plain_name(op.name), *(_frozen(v) for param, v in op.args.items() if param not in _OPERAND_PARAMS)


def _frozen(value: Operand) -> object:
    if isinstance(value, Items):
        return tuple(map(_frozen, value.items))
    if isinstance(value, SliceValue):
        return "slice", _frozen(value.lower), _frozen(value.upper), _frozen(value.step)
    return value if isinstance(value, LITERALS) else id(value)
