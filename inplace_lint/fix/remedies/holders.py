"""Which variables of one function hold the memory that a write changes, and which of them are read afterwards.

The tape knows every op, but neither names nor what is printed, stored or returned. This walk over the source fills
that gap. It asks the tape only which calls make fresh tensors; any other call that ran may return its arguments.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

from inplace_lint.fix.remedies.tape_index import Invocation
from inplace_lint.ops import table
from inplace_lint.ops.schema import METADATA
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import children, walk
from inplace_lint.tape.events import Op

# Where some memory came from, then which piece of it. Two origins overlap if one starts with the other.
Origin: TypeAlias = tuple[object, ...]
Origins: TypeAlias = frozenset[Origin]

_ARGUMENT, _OUTSIDE, _STALE, _WRITTEN = "argument", "outside", "stale", "written"
_NOTHING: Origins = frozenset()
_ASKS_SHAPE = frozenset(["size", "dim", "numel", "len", "isinstance", "range"])
_KEEPS = frozenset(["append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put", "setattr"])
_OP_PREFIXES = ("Tensor.", "torch.", "torch.nn.functional.")
_LOOP_PASSES = 3  # an alias made in one pass may be written in the next and read in the third
_MAX_STEPS = 6_000  # past this, the write is taken to be seen elsewhere


@dataclass(slots=True)
class Sharing:
    """`is_read` says that another variable shows the write, and `escapes` that code elsewhere may see it.

    `arguments` are the parameters through which the caller would. `readers` are the statements that use the result.
    """

    is_read: bool = False
    escapes: bool = False
    arguments: set[str] = field(default_factory=set)
    readers: set[ir.Node] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class Question:
    """What would it mean if the node `write` left `written` alone, and gave its result to the variable `heir`?

    `makers` are the calls during which the written memory was made. They cannot have been given it.
    """

    write: ir.Node | None = None
    written: tuple[ir.Node, ...] = ()
    heir: str | None = None
    makers: frozenset[ir.Node] = frozenset()


def sharing(body: ir.Function | ir.Module, invocation: Invocation, question: Question) -> Sharing:
    walker = _Walker(body, invocation, {}, question)
    walker.block(body.body)
    if walker.steps > _MAX_STEPS:
        walker.found.readers.add(body)
    walker.found.escapes |= not walker.has_written or walker.steps > _MAX_STEPS
    return walker.found


def own_names(body: ir.Function | ir.Module) -> set[str]:
    """The variables that belong to a function, or to a module's top level."""
    names = {param.name for param in body.params} if isinstance(body, ir.Function) else set()
    outer: set[str] = set()
    pending: list[ir.Node] = list(body.body)
    while pending:
        node = pending.pop()
        match node:
            case ir.Outer():
                outer.update(node.names)
            case ir.Assign():
                names.update(name for target in node.targets for name in _bound(target))
            case ir.Declare() | ir.AugAssign() | ir.For() | ir.With():
                names.update(_bound(node.target))
            case ir.Walrus():
                names.add(node.target)
        if not isinstance(node, (ir.Function, ir.ClassDef)):
            pending += children(node)
    return names - outer


def root_name(node: ir.Node) -> str | None:
    """The `a` of `a.b[0]`."""
    while isinstance(node, (ir.Attribute, ir.Subscript)):
        node = node.value
    return node.id if isinstance(node, ir.Name) else None


def _bound(target: ir.Node | None) -> list[str]:
    if isinstance(target, (ir.Collection, ir.Starred)):
        return [name for item in children(target) for name in _bound(item)]
    return [target.id] if isinstance(target, ir.Name) else []


@lru_cache(maxsize=64)
def _captured(body: ir.Function | ir.Module) -> set[str]:
    """The names that nested functions may read at any time."""
    names: set[str] = set()
    for function in walk(body):
        if isinstance(function, ir.Function) and function is not body:
            names |= {node.id for node in walk(function) if isinstance(node, ir.Name)} - own_names(function)
    return names


def _overlap(first: Iterable[Origin], second: Origins) -> bool:
    prefixes = {origin[:length] for origin in second for length in range(1, len(origin) + 1)}
    return any(a in prefixes or any(a[:length] in second for length in range(1, len(a))) for a in first)


@lru_cache(maxsize=256)
def _nodes_of(block: tuple[ir.Node, ...]) -> frozenset[ir.Node]:
    return frozenset(node for statement in block for node in walk(statement))


def _fresh(kind: str = "made") -> Origins:
    return frozenset([(kind, object())])


def _pieces(origins: Origins, piece: object) -> Origins:
    return frozenset((*origin, piece) for origin in origins)


def _is_fresh(op: Op) -> bool:
    return "out" not in op.args and (op.form is None or op.form.result == "fresh")


def _computes(func: ir.Node, name: str) -> bool:
    """Whether a call that never ran looks like a submodule's, or like an op that makes a new tensor."""
    member = func.value if isinstance(func, ir.Subscript) else func
    if isinstance(member, ir.Attribute) and isinstance(member.value, ir.Name) and member.value.id == "self":
        return True
    row = next(filter(None, (table.row(prefix + name) for prefix in _OP_PREFIXES)), None)
    return row is not None and all(form.result == "fresh" for form in row.forms)


class _Walker:
    def __init__(
        self,
        body: ir.Function | ir.Module,
        invocation: Invocation,
        summaries: dict[ir.Function, _Walker],
        question: Question,
    ) -> None:
        self.found = Sharing()
        self.has_written = False
        self.steps = 0
        self.returned = self.kept = _NOTHING  # by this function, and in objects that outlive it
        self._body, self._invocation, self._summaries = body, invocation, summaries
        self._write, self._written, self._heir = question.write, question.written, question.heir
        self._makers = question.makers
        self._own = own_names(body)
        params = body.params if isinstance(body, ir.Function) else ()
        self._variables: dict[str, Origins] = {
            p.name: frozenset([(_ARGUMENT, p.name)]) for p in params if p.name != "self"
        }
        self._own.discard("self")
        self._jumps: list[dict[str, Origins]] = []
        self._values: dict[ir.Node, Origins] = {}
        self._statement: ir.Node = body
        self._is_on_tape = True  # False inside a branch that was not taken

    def block(self, statements: Iterable[ir.Node]) -> None:
        for statement in statements:
            if self.steps <= _MAX_STEPS:
                self._statement = statement
                self._run(statement)

    def _run(self, node: ir.Node) -> None:
        match node:
            case ir.Assign() | ir.Declare() if node.value is not None:
                value = self._evaluate(node.value)
                for target in node.targets if isinstance(node, ir.Assign) else (node.target,):
                    self._assign(target, value, node.value)
            case ir.AugAssign():
                self._evaluate(node.target)
                value = self._evaluate(node.value)
                if node not in self._invocation.ops:  # a list may be growing
                    self._store(node.target, value)
            case ir.Return(value=value_node):
                self.returned |= _NOTHING if value_node is None else self._evaluate(value_node)
                self._variables = dict.fromkeys(self._variables, _NOTHING)
            case ir.Break() | ir.Continue():
                self._jumps.append(dict(self._variables))
            case ir.If():
                self._evaluate(node.test)
                self._either(node.body, node.orelse)
            case ir.For() | ir.While():
                self._loop(node)
            case ir.With():
                value = self._evaluate(node.manager)
                if node.target is not None:
                    self._assign(node.target, value)
                self.block(node.body)
            case ir.Try():
                for statement in node.body:
                    self._either((statement,), ())
                self._either(node.orelse, *node.handlers)
                self.block(node.final)
            case ir.Evaluate() | ir.Assert():
                self._all(children(node))
        if node is self._write:
            self._change()

    def _either(self, *blocks: tuple[ir.Node, ...]) -> None:
        before, outcomes, is_on_tape = self._variables, [], self._is_on_tape
        ran = self._invocation.ops.keys() | self._invocation.callees.keys()
        for block in blocks:
            self._variables = dict(before)
            self._is_on_tape = not _nodes_of(block).isdisjoint(ran)
            self.block(block)
            outcomes.append(self._variables)
        self._is_on_tape = is_on_tape
        self._merge(outcomes)

    def _merge(self, outcomes: Iterable[dict[str, Origins]]) -> None:
        for outcome in outcomes:
            self.steps += sum(map(len, outcome.values())) // 32
            for name, origins in outcome.items():
                self._variables[name] = self._variables.get(name, _NOTHING) | origins

    def _loop(self, node: ir.For | ir.While) -> None:
        items = self._evaluate(node.iterable) if isinstance(node, ir.For) else _NOTHING
        outer_jumps, exits = self._jumps, [dict(self._variables)]
        for _ in range(_LOOP_PASSES if self.steps <= _MAX_STEPS else 0):
            self._jumps, self._statement = [], node
            if isinstance(node, ir.For):
                self._assign(node.target, _pieces(items, object()))
            else:
                self._evaluate(node.test)
            self.block(node.body)
            self._merge(self._jumps)
            exits.append(dict(self._variables))
        self._jumps = outer_jumps
        self._merge(exits)
        self.block(node.orelse)

    def _assign(self, target: ir.Node, value: Origins, source: ir.Node | None = None) -> None:
        if isinstance(target, ir.Collection):
            paired = source.items if isinstance(source, ir.Collection) else ()
            is_plain = not any(isinstance(item, ir.Starred) for item in (*paired, *target.items))
            for place, item in enumerate(target.items):
                is_paired = is_plain and len(paired) == len(target.items)
                self._assign(item, self._values[paired[place]] if is_paired else _pieces(value, place))
        elif isinstance(target, ir.Starred):
            self._assign(target.value, value)
        elif isinstance(target, ir.Name):
            self._variables[target.id] = value
            self.kept |= _NOTHING if target.id in self._own else value
        else:
            self._all(children(target))
            if not any(op.name == "Tensor.__setitem__" for op in self._invocation.ops.get(self._statement, ())):
                self._store(target, value)

    def _store(self, container: ir.Node, value: Origins) -> None:
        """A container is one with what it holds, and so are its other names."""
        name = root_name(container)
        held = self._variables.get(name or "", _NOTHING)
        if name not in self._own or any(origin[0] in (_ARGUMENT, _OUTSIDE) for origin in held):
            self.kept |= value
        for other, origins in self._variables.items():
            if other == name or any(origin[0] == "container" and origin in held for origin in origins):
                self._variables[other] = origins | value

    def _all(self, nodes: Iterable[ir.Node]) -> Origins:
        return _NOTHING.union(*map(self._evaluate, nodes))

    def _evaluate(self, node: ir.Node) -> Origins:
        self.steps += 1
        value = self._value(node)
        if node is self._write:
            value = self._change()
        self._values[node] = value
        self.steps += min(len(value) // 8, 2)
        return value

    def _value(self, node: ir.Node) -> Origins:
        ops = self._invocation.ops.get(node, ())
        match node:
            case ir.Name():
                return self._load(node.id)
            case ir.Attribute() if node.attr in METADATA and root_name(node) is not None:
                return _NOTHING
            case ir.Call():
                return self._call(node)
            case ir.Subscript():
                value = self._evaluate(node.value)
                self._evaluate(node.index)
                return _fresh() if ops and all(map(_is_fresh, ops)) else value
            case ir.BinOp() if not ops and node.op in "+*|":  # these also join lists
                return _fresh() | self._all(children(node))
            case ir.BinOp() | ir.UnaryOp() | ir.Compare() | ir.FString() | ir.Slice():
                self._all(children(node))
                return _fresh()
            case ir.Collection() | ir.DictDisplay():
                return _fresh("container") | self._all(children(node))
            case ir.Comprehension():
                return self._comprehension(node)
            case ir.IfExp():
                self._evaluate(node.test)
                return self._all((node.body, node.orelse))
            case ir.Walrus():
                value = self._variables[node.target] = self._evaluate(node.value)
                return value
            case ir.Yield():
                self.kept |= self._all(children(node))
                self.returned |= frozenset([(_OUTSIDE,)])
                return frozenset([(_OUTSIDE,)])
            case ir.Function():
                return _NOTHING
        return self._all(children(node))

    def _load(self, name: str) -> Origins:
        origins = self._variables.get(name, _NOTHING if name in self._own else frozenset([(_OUTSIDE, name)]))
        self.found.is_read |= any(origin[0] == _STALE for origin in origins)
        if any(origin[0] == _WRITTEN for origin in origins):
            self.found.readers.add(self._statement)
        return origins

    def _comprehension(self, node: ir.Comprehension) -> Origins:
        names = {name for clause in node.clauses for name in _bound(clause.target)}
        shadowed, own = {name: self._variables[name] for name in names & self._variables.keys()}, self._own
        self._own = own | names
        for clause in node.clauses:
            self._assign(clause.target, self._evaluate(clause.iterable))
            self._all(clause.tests)
        value = self._all(filter(None, (node.key, node.element)))
        self._variables = {name: held for name, held in self._variables.items() if name not in names} | shadowed
        self._own = own
        return _fresh("container") | value

    def _call(self, node: ir.Call) -> Origins:
        func, ops = node.func, self._invocation.ops.get(node, [])
        name = func.attr if isinstance(func, ir.Attribute) else func.id if isinstance(func, ir.Name) else ""
        callees = self._invocation.callees.get(node, [])
        if name in _ASKS_SHAPE and not callees:
            self._all(operand for operand in (func, *node.args) if root_name(operand) is None)
            return _NOTHING
        receiver = self._evaluate(func.value if isinstance(func, ir.Attribute) else func)
        given = self._all((*node.args, *node.keywords))
        if any(op.chained and _is_fresh(op) for op in ops) or (ops and not callees and all(map(_is_fresh, ops))):
            return _fresh()
        if callees:
            result = _NOTHING.union(*(self._returned_by(callee, given) for callee in callees))
            return result - given if node in self._makers else result
        if ops and not any("out" in op.args for op in ops):
            is_method = ops[0].name.startswith("Tensor.") and isinstance(func, ir.Attribute)
            return receiver if is_method else self._values[node.args[0]] if node.args else given
        if name in _KEEPS:
            self._store(func, given)
        elif not self._is_on_tape and _computes(func, name):
            return _fresh()
        return _fresh("container") | given | (receiver if root_name(func) in self._own else _NOTHING)

    def _returned_by(self, callee: Invocation, given: Origins) -> Origins:
        function = callee.function
        if function is None:
            return given
        if function not in self._summaries:
            summary = self._summaries[function] = _Walker(function, callee, self._summaries, Question())
            summary.block(function.body)
        summary = self._summaries[function]
        kinds = {origin[0] for origin in summary.returned}
        if any(origin[0] == _ARGUMENT for origin in summary.kept):
            self.kept |= given
        is_shared = _OUTSIDE in kinds or _overlap(summary.kept, summary.returned) or summary.steps > _MAX_STEPS
        return _fresh(_OUTSIDE if is_shared else "made") | (given if _ARGUMENT in kinds else _NOTHING)

    def _change(self) -> Origins:
        """Every variable that holds the written memory now misses the write, except the heir."""
        found, self.has_written = self.found, True
        changed = _NOTHING.union(*(self._values.get(node, frozenset([(_OUTSIDE,)])) for node in self._written))
        found.escapes |= _overlap(self.kept, changed) or any(origin[0] == _OUTSIDE for origin in changed)
        if isinstance(call := self._write, ir.Call) and call in self._invocation.callees:  # `f(x, x)`
            others = (arg for arg in (*call.args, *(k.value for k in call.keywords)) if arg not in self._written)
            found.is_read |= any(_overlap(self._values.get(arg, _NOTHING), changed) for arg in others)
        found.arguments.update(str(origin[1]) for origin in changed if origin[0] == _ARGUMENT)
        stale = {name for name, held in self._variables.items() if name != self._heir and _overlap(held, changed)}
        found.escapes |= bool(stale) and not stale.isdisjoint(_captured(self._body))
        for name in stale:
            self._variables[name] |= _fresh(_STALE)
        result = _fresh(_WRITTEN)
        if self._heir is not None:
            self._variables[self._heir] = result
        return result
