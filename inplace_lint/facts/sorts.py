"""Work out the sort of an expression, and note the suspects and the names in it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from inplace_lint import conventions
from inplace_lint.facts import vocabulary
from inplace_lint.facts.records import (
    ANY,
    ANY_MEMBER,
    BOX,
    DATA,
    DERIVED,
    EPSILON,
    FRESH,
    GIVEN,
    HELD,
    REPEATED,
    TENSOR,
    WEIGHT,
    Sort,
    Suspect,
    SuspectKind,
)
from inplace_lint.ops.schema import METADATA
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import children, dotted_name, last_name, walk

_LARGEST_EPSILON = 1e-2
_TRAITS = DERIVED | WEIGHT  # arithmetic passes these on
_MEASURES = frozenset(("len", "size", "dim", "numel", "ndimension", "isinstance", "hasattr", "callable"))
_GIVING_PLAIN = frozenset(("int", "float", "bool", "str", "range", "item", "format", "join", "strip", "lower"))
_GIVING_BOXES = frozenset(("list", "dict", "set", "sorted", "OrderedDict", "defaultdict", "deque", "tolist", "numpy"))
_PASSING_ON = frozenset(("min", "max", "sum", "abs", "round", "tuple", "enumerate", "zip", "reversed"))
_PLAIN_MODULES = frozenset(("math", "os", "re", "random", "time", "logging", "logger", "warnings"))
_FUNCTION_MODULES = frozenset(("torch", "F", "nn", "init", "operator"))
_OPT_IN_FAMILIES = ("division", "exp", "softmax")
_SELECTIONS = frozenset(("where", "masked_fill", "masked_fill_", "nan_to_num"))
_GROWING = frozenset(("append", "extend", "insert", "update", "register_buffer", "setattr"))


def root_of(node: ir.Node) -> str:
    """The `a` of `a.b[0].c()`."""
    while type(node) is not ir.Name:
        inner = node.func if type(node) is ir.Call else node.value if isinstance(node, _PARTS) else None
        if inner is None:
            return ""
        node = inner
    return node.id


_PARTS = (ir.Attribute, ir.Subscript)


class Reader:
    """`variables` holds the sorts of local names, and of attributes such as `self.scale` once they are assigned."""

    def __init__(self, *, is_constructor: bool) -> None:
        self.is_constructor = is_constructor
        self.statement: ir.Node = ir.Dots(0)
        self.variables: dict[str, Sort] = {}
        self.loops = 0
        self.grad_is_off = False
        self.has_closures = False
        self._lambdas = 0  # around the expression that is being read
        self.suspects: dict[tuple[SuspectKind, ir.Node], Suspect] = {}
        self.names: dict[str, Sort] = {}
        self.attributes: dict[str, Sort] = {}
        self.members: dict[str, Sort] = {}
        self.uses_tensors = False
        self.calls_a_value = False
        self.passed_to_values: Sort = 0
        self.selects = False

    def note(
        self, kind: SuspectKind, node: ir.Node, *, cleared: str = "", on_argument: int = 0, is_opt_in: bool = False
    ) -> None:
        """A later pass of a loop knows more, so its word stands."""
        self.suspects[kind, node] = Suspect(
            kind=kind,
            node=node,
            statement=self.statement,
            cleared=cleared,
            is_on_argument=bool(on_argument),
            is_opt_in=is_opt_in,
        )

    def note_write(self, node: ir.Node, target: ir.Expr, sort: Sort, *, is_recorded: bool = True) -> None:
        if not sort & TENSOR:
            self.note("write", node, cleared="it changes a number, a list or an array")
        elif not sort & ANY and not self.has_closures:
            self.note("write", node, cleared="it changes a new tensor that nothing has used")
        elif is_recorded and not self.grad_is_off and not _goes_through_data(target):
            self.note("write", node, on_argument=sort & GIVEN)
        elif self.is_constructor:
            self.note("write", node, cleared="it initialises a tensor, and autograd does not record it")
        else:
            self.note("unrecorded write", node, on_argument=sort & GIVEN)

    def note_arithmetic(self, node: ir.Node, op: str, left: Sort, right: Sort, right_node: ir.Expr) -> None:
        if op == "/":
            self._note_domain(node, right, is_opt_in=not right & EPSILON)
        elif op == "**" and not _is_whole(right_node):
            self._note_domain(node, left, is_opt_in=False)

    def note_selection(self, node: ir.Node, value: ir.Expr) -> None:
        """`scores[mask] = -inf` can leave a softmax with nothing to weigh."""
        self.selects = True
        if type(value) in (ir.Const, ir.UnaryOp, ir.Call, ir.Attribute) and any(map(_is_infinite, walk(value))):
            self._note_domain(node, ANY, is_opt_in=False)

    def _note_domain(self, node: ir.Node, operand: Sort, *, is_opt_in: bool) -> None:
        if not operand & DATA or (self.is_constructor and not operand & WEIGHT):
            return
        cleared = "gradients are off" if self.grad_is_off else ""
        self.note("domain", node, cleared=cleared, on_argument=operand & DERIVED, is_opt_in=is_opt_in)

    @staticmethod
    def used(sort: Sort) -> Sort:
        """Whatever takes a new tensor may save it, or keep it."""
        return sort ^ FRESH | ANY if sort & FRESH else sort

    @staticmethod
    def element_of(sort: Sort) -> Sort:
        return sort & ~DATA | ANY if sort & DATA else sort

    def bind(self, target: ir.Expr, sort: Sort) -> None:
        if type(target) is ir.Name:
            self.variables[target.id] = sort
        elif type(target) is ir.Collection:
            for item in target.items:
                self.bind(item.value if type(item) is ir.Starred else item, self.element_of(sort))
        elif type(target) is ir.Subscript:
            self.note_write(self.statement, target.value, self.peek(target.value))
        elif sort & DATA:
            self.note("store", self.statement)

    def peek(self, node: ir.Expr) -> Sort:
        """The sort of what is written to or measured. That is no use of it."""
        if type(node) is ir.Name and node.id in self.variables:
            return self.variables[node.id]
        if type(node) is ir.Subscript:
            self.read(node.index)
            owner = self.peek(node.value)
            return self.element_of(owner) if owner & BOX else owner
        return self.read(node)

    def read(self, node: ir.Node) -> Sort:
        return _READERS.get(type(node), Reader._parts)(self, node)

    def _parts(self, node: ir.Node) -> Sort:
        sort = 0
        for child in children(node):
            sort |= self.read(child)
        return sort

    def _constant(self, node: ir.Const) -> Sort:
        return EPSILON if type(node.value) is float and 0 < node.value < _LARGEST_EPSILON else 0

    def _name(self, node: ir.Name) -> Sort:
        sort = self.variables.get(node.id)
        if sort is None:
            self.names[node.id] = self.names.get(node.id, 0) | HELD
            return ANY | (EPSILON if conventions.EPSILON.search(node.id) else 0)
        if sort & FRESH:
            sort = self.variables[node.id] = self.used(sort)
        return sort

    def _attribute(self, node: ir.Attribute) -> Sort:
        name = node.attr
        if name in METADATA:
            self.peek(node.value)
            return 0
        owner = self._owner(node, HELD)
        if name in ("data", "grad", "requires_grad"):
            self.uses_tensors |= name != "data"
            self.note("cut", node) if name == "data" else None
        elif root_of(node) in _FUNCTION_MODULES and "init" not in dotted_name(node):  # `self.act = F.relu_`
            if vocabulary.writes(name):
                self.note("flag", node)
            elif family := vocabulary.domain_of(name):
                self.note("domain", node, is_opt_in=family in _OPT_IN_FAMILIES)
        if type(node.value) is ir.Name and (known := self.variables.get(f"{node.value.id}.{name}")) is not None:
            return known
        if conventions.EPSILON.search(name):
            return owner & DATA | EPSILON
        return self.element_of(owner) | (WEIGHT if name in ("weight", "bias") else 0)

    def _owner(self, node: ir.Attribute, passed: Sort) -> Sort:
        """Note the use of an attribute, and give the sort of its owner."""
        owner = node.value
        if type(owner) is ir.Name and owner.id in ("self", "cls"):
            self._note_use(self.members, node.attr, passed)
            return ANY
        if type(owner) is ir.Call and last_name(owner) == "super":
            self._note_use(self.members, node.attr, passed)
            return ANY
        self._note_use(self.attributes, node.attr, passed)
        base = owner
        while type(base) is ir.Attribute:
            base = base.value
        if type(base) is not ir.Name or base.id in self.variables or base.id == "self":
            return self.read(owner)
        self._note_use(self.names, dotted_name(node), passed)
        return 0 if base.id in _PLAIN_MODULES else ANY

    def _note_use(self, uses: dict[str, Sort], name: str, passed: Sort) -> None:
        earlier = uses.get(name)
        passed |= HELD if self._lambdas else 0
        uses[name] = passed | (REPEATED if self.loops else 0) if earlier is None else earlier | passed | REPEATED

    def _subscript(self, node: ir.Subscript) -> Sort:
        self.read(node.index)
        return self.element_of(self.read(node.value))

    def _binary(self, node: ir.BinOp) -> Sort:
        left, right = self.read(node.left), self.read(node.right)
        self.note_arithmetic(node, node.op, left, right, node.right)
        both = left | right
        if node.op == "//" or not both & DATA:
            return both & EPSILON
        if node.op == "+" and both & EPSILON:  # it keeps a root or a log from the edge, whatever a caller passes
            return FRESH | EPSILON | both & WEIGHT
        return both & (_TRAITS | BOX) | (0 if not both & TENSOR else ANY if node.op == "**" else FRESH)

    def _compare(self, node: ir.Compare) -> Sort:
        sort = self.read(node.left)
        for comparator in node.comparators:
            sort |= self.read(comparator)
        return FRESH if sort & TENSOR else 0

    def _conditional(self, node: ir.IfExp) -> Sort:
        self.read(node.test)
        return self.read(node.body) | self.read(node.orelse)

    def _collection(self, node: ir.Collection) -> Sort:
        sort = 0
        for item in node.items:
            sort |= self.read(item)
        return sort & ~TENSOR | BOX if sort & DATA or (not node.items and node.kind != "tuple") else 0

    def _dict(self, node: ir.DictDisplay) -> Sort:
        return self._parts(node) & ~TENSOR | BOX

    def _comprehension(self, node: ir.Comprehension) -> Sort:
        outer = dict(self.variables)
        self.loops += 1
        for clause in node.clauses:
            self.bind(clause.target, self.element_of(self.read(clause.iterable)))
            for test in clause.tests:
                self.read(test)
        sort = self.read(node.element) | (self.read(node.key) if node.key else 0)
        self.loops -= 1
        self.variables = {name: sort | self.variables[name] for name, sort in outer.items()}
        return sort & ~TENSOR | BOX if sort & DATA else 0

    def _walrus(self, node: ir.Walrus) -> Sort:
        sort = self.variables[node.target] = self.used(self.read(node.value))
        return sort

    def _lambda(self, node: ir.Function) -> Sort:
        outer = self.variables
        self.variables = {**outer, **dict.fromkeys((param.name for param in node.params), ANY | GIVEN | DERIVED)}
        self.has_closures = True
        self._lambdas += 1
        self._parts(node.body[0])
        self._lambdas -= 1
        self.variables = outer
        return ANY

    def _text(self, node: ir.FString) -> Sort:
        for part in node.parts:
            self.read(part)
        return 0

    def _call(self, node: ir.Call) -> Sort:
        callee = node.func
        name = callee.attr if type(callee) is ir.Attribute else callee.id if type(callee) is ir.Name else ""
        if name in _MEASURES:
            for part in (callee.value,) if type(callee) is ir.Attribute else node.args[:1]:
                self.peek(part)
            return 0
        if name == "getattr" and len(node.args) > 1:
            key = node.args[1].value if type(node.args[1]) is ir.Const else None
            self._owner(ir.Attribute(node.at, node.args[0], key if isinstance(key, str) else ANY_MEMBER), HELD)
        sorts = [self.read(argument) for argument in node.args]
        passed = 0
        for sort in sorts:
            passed |= sort
        for keyword in node.keywords:
            passed |= self._keyword(node, keyword)
        is_function = type(callee) is not ir.Attribute or self._is_module_name(callee.value)
        if name and vocabulary.writes(name):
            return self._write_by_call(node, name, sorts, passed, is_function=is_function)
        receiver = self._callee(callee, name, passed)
        self.uses_tensors |= not is_function and vocabulary.is_tensor_method(name)
        subject = (sorts[0] if sorts else passed) if is_function else receiver
        if name and root_of(callee) not in _PLAIN_MODULES and dotted_name(callee) != f"self.{name}":
            self._note_op(node, name, subject, is_function=is_function)
        elif name in vocabulary.BACKWARDS or name in _GROWING:
            self.note("store" if name in _GROWING else "backward", node) if not self.is_constructor else None
        return self._result(node, name, passed | (0 if is_function else receiver))

    def _is_module_name(self, node: ir.Expr) -> bool:
        while type(node) is ir.Attribute:
            node = node.value
        return type(node) is ir.Name and node.id not in self.variables and node.id != "self"

    def _callee(self, callee: ir.Expr, name: str, passed: Sort) -> Sort:
        if type(callee) is ir.Attribute:
            if name.startswith("new_"):  # the receiver only lends its type
                return self.peek(callee.value) & 0
            return self._owner(callee, passed)
        if name and name not in self.variables:
            self._note_use(self.names, name, passed)
        else:
            self.calls_a_value |= root_of(callee) != "self"
            self.passed_to_values |= passed | (REPEATED if self.loops else 0)
            self.read(callee)
        return 0

    def _keyword(self, call: ir.Call, keyword: ir.Keyword) -> Sort:
        sort = self.read(keyword.value)
        if keyword.name in ("inplace", "max_norm", "out") and _may_be_true(keyword.value):
            if keyword.name == "out":  # torch may refuse it even for a new tensor
                self.note_write(call, keyword.value, sort | ANY if sort & TENSOR else sort)
            elif "clip" not in last_name(call):
                self.note("flag", call, on_argument=True)
        return sort | (WEIGHT if keyword.name == "requires_grad" and _may_be_true(keyword.value) else 0)

    def _write_by_call(self, node: ir.Call, name: str, sorts: list[Sort], passed: Sort, *, is_function: bool) -> Sort:
        callee = node.func
        self.uses_tensors = True
        if type(callee) is ir.Attribute and not (is_function and node.args):
            self._note_use(self.members if dotted_name(callee.value) == "self" else self.attributes, name, passed)
            target = callee.value
            sort = self.peek(callee.value)
        else:
            self._callee(callee, name, passed)
            target, sort = (node.args[0], sorts[0]) if node.args else (callee, ANY)
        is_unrecorded = name == "load_state_dict" or "init" in dotted_name(callee).split(".") or "clip_grad" in name
        self.note_write(node, target, self.element_of(sort) if sort & BOX else sort, is_recorded=not is_unrecorded)
        self._note_op(node, name, sort, is_function=is_function)
        if type(target) is ir.Name and target.id in self.variables:
            keeps_it_free = vocabulary.leaves_result_free(name) and type(self.statement) is ir.Evaluate
            self.variables[target.id] = (sort if keeps_it_free else self.used(sort)) | passed & _TRAITS
            return self.used(sort)
        return sort if vocabulary.leaves_result_free(name) else self.used(sort)

    def _note_op(self, node: ir.Call, name: str, subject: Sort, *, is_function: bool) -> None:
        if (family := vocabulary.domain_of(name)) is not None:
            if not (family == "power" and node.args and _is_whole(node.args[-1])):
                operand = ANY if family == "division" or name[0].isupper() else subject
                self._note_domain(node, operand, is_opt_in=family in _OPT_IN_FAMILIES)
        elif name in _SELECTIONS:
            for value in (*node.args[-2:], *(keyword.value for keyword in node.keywords)):
                self.note_selection(node, value)
        elif name in vocabulary.BACKWARDS:
            self.note("backward", node)
        elif name in ("step", "zero_grad") and not conventions.SCHEDULER.search(dotted_name(node)):
            self.note("step", node)
        elif name == "inference_mode":
            self.note("inference", node, on_argument=True)
        elif name in vocabulary.CUTS or (name == "float" and is_function and subject & TENSOR):
            self.note("cut", node) if not self.is_constructor else None
        elif name in _GROWING and root_of(node.args[0] if name == "setattr" and node.args else node) == "self":
            self.note("store", node)
        elif name == "Sequential":
            self._clear_flags_after_layers(node)
        elif (place := vocabulary.place_of_inplace(name)) is not None and any(map(_may_be_true, node.args[place:][:1])):
            self.note("flag", node, on_argument=True)
        count = vocabulary.TENSOR_COUNTS.get(name.rstrip("_"))
        if count is not None and len(node.args) + (not is_function) > count and root_of(node) not in _PLAIN_MODULES:
            self.note("overload", node)

    def _clear_flags_after_layers(self, stack: ir.Call) -> None:
        """`nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(inplace=True))`"""
        for before, layer in zip(stack.args, stack.args[1:], strict=False):
            is_torch = root_of(before) in ("nn", "torch") and type(before) is ir.Call
            if ("flag", layer) in self.suspects and is_torch and vocabulary.leaves_result_free(last_name(before)):
                self.note("flag", layer, cleared="the layer before it gives a new tensor and does not save it")

    def _result(self, node: ir.Call, name: str, taken: Sort) -> Sort:
        root = root_of(node)
        is_builtin = type(node.func) is ir.Name
        if root in _PLAIN_MODULES or (name in _GIVING_PLAIN and (is_builtin or name != "float")):
            return taken & EPSILON if is_builtin or name != "bool" else FRESH
        if name in _GIVING_BOXES or root in ("np", "numpy"):
            return BOX | taken & (_TRAITS | GIVEN)
        if is_builtin and name in _PASSING_ON:
            return self.element_of(taken) if name in ("min", "max", "sum") else taken
        if name == "Parameter" or name == "requires_grad_":
            return ANY | WEIGHT
        if root == "self" and type(node.func) is ir.Attribute and type(node.func.value) is ir.Name:
            is_layer = f"self.{name}" in self.variables
            return ANY | taken & GIVEN | (WEIGHT if is_layer else 0)
        if name[:1].isupper():  # a layer or an object, which holds no graph yet
            return ANY | taken & GIVEN
        traits = taken & (WEIGHT if name.startswith(("clamp", "clip")) else _TRAITS)
        if not is_builtin and vocabulary.leaves_result_free(name) and not any(map(_changes_the_result, node.keywords)):
            return FRESH | traits
        if name in ("to", "float", "long", "cuda", "type_as", "contiguous", "view") and type(node.func) is ir.Attribute:
            return taken & ~BOX | (0 if taken & TENSOR else ANY)
        return ANY | traits | (taken & GIVEN if vocabulary.may_alias(name) else 0)


def _goes_through_data(target: ir.Expr) -> bool:
    """As `w.data[0]`, `w.grad` and `w.detach().mul_(2)` do."""
    while isinstance(target, (ir.Attribute, ir.Subscript, ir.Call)):
        if type(target) is ir.Attribute and target.attr in ("data", "grad", "detach"):
            return True
        target = target.func if isinstance(target, ir.Call) else target.value
    return False


def _is_whole(node: ir.Expr) -> bool:
    return type(node) is ir.Const and isinstance(node.value, (int, float)) and node.value % 1 == 0


def _may_be_true(node: ir.Expr) -> bool:
    return type(node) is not ir.Const or bool(node.value)


def _changes_the_result(keyword: ir.Keyword) -> bool:
    return keyword.name in ("requires_grad", "out", "inplace", None)


def _is_infinite(node: ir.Node) -> bool:
    if type(node) is ir.Const:
        return node.value in ("inf", "-inf", "-Inf", "Inf", math.inf, -math.inf)
    return "inf" in getattr(node, "attr", getattr(node, "id", "")).lower()


_READERS: dict[type, Callable[[Reader, Any], Sort]] = {
    ir.Const: Reader._constant,
    ir.Name: Reader._name,
    ir.Attribute: Reader._attribute,
    ir.Subscript: Reader._subscript,
    ir.Call: Reader._call,
    ir.BinOp: Reader._binary,
    ir.Compare: Reader._compare,
    ir.IfExp: Reader._conditional,
    ir.Collection: Reader._collection,
    ir.DictDisplay: Reader._dict,
    ir.Comprehension: Reader._comprehension,
    ir.Walrus: Reader._walrus,
    ir.Function: Reader._lambda,
    ir.FString: Reader._text,
}
