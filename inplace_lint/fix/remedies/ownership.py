"""Whether one expression is all that can ever show a tensor's memory, whoever calls its function.

The question is put to the source, which has the variables and the branches that did not run. The tape only says
what each call is. Whatever is not plainly harmless is taken to keep the tensor.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from inplace_lint.fix.premises import CERTAIN, UNPROVEN, Premises
from inplace_lint.fix.remedies.callees import TorchCall, UserCall, argument_for, callee, has_no_other_callers
from inplace_lint.fix.remedies.source_index import LOOPS, SourceIndex, dotted
from inplace_lint.fix.remedies.tape_index import TapeIndex
from inplace_lint.ops.schema import METADATA
from inplace_lint.syntax import ir
from inplace_lint.syntax.walk import walk

MAX_STEPS = 400  # past this, the memory is taken to be shared
_DESCRIBING = METADATA | {"size", "dim", "numel", "requires_grad", "backward"}
_READING_BUILTINS = frozenset(("len", "isinstance", "print", "float", "int", "bool", "str", "repr", "range"))
_READERS = (ir.BinOp, ir.Compare, ir.FString, ir.Slice, ir.Evaluate, ir.If, ir.While, ir.Assert)
_STATEMENTS = (ir.Evaluate, ir.Assign, ir.Declare, ir.AugAssign, ir.Return, ir.If, ir.While, ir.For, ir.With, ir.Assert)


class _Context(NamedTuple):
    """A file, and the call that was followed into a function of it."""

    path: str
    call: ir.Call | None = None
    outer: _Context | None = None


def sole_owner(index: TapeIndex, path: str, written: ir.Node, *, is_rebound: bool) -> Premises | None:
    """What it takes for nothing to miss a write to `written` that makes a new tensor instead. None if something may.

    The variable `is_rebound` to the new tensor, or else must not be read again.
    """
    search = _Search(index)
    context = _Context(path)
    if is_rebound and not isinstance(written, ir.Name):
        return UNPROVEN  # an attribute or an element, which is not followed
    if isinstance(written, ir.Name) and is_rebound:
        is_sole = search.is_unshared(context, written, is_rebound=True)
    else:
        is_sole = search.is_handed_over(context, written)
    return search.premises if is_sole else None


def is_read_again(source: SourceIndex, name: ir.Name) -> bool:
    """Whether the value that a variable has at this mention may be read at another time."""
    around, mentions, here = list(source.ancestors(name)), source.mentions(name), source.start[name]
    is_guarded = any(isinstance(each, ir.Try) for each in around)

    def first_use(start: int, end: int) -> bool | None:
        """True for a read, and False for an assignment that comes first on every path."""
        for place in source.between(name, start, end)[:MAX_STEPS]:
            binder, at = source.binder(mentions[place]), source.start[mentions[place]]
            if binder is None or isinstance(binder, ir.Clause):
                return True
            if isinstance(binder, ir.For) and start <= here and binder in around:
                return False
            may_jump = bisect_left(source.jumps, start) < bisect_left(source.jumps, at)
            if isinstance(binder, ir.Assign) and source.shares_block(binder, name) and not (may_jump or is_guarded):
                return False
        return len(source.between(name, start, end)) > MAX_STEPS or None

    if any(isinstance(each, ir.Comprehension) for each in around):
        return True
    for outer in (*around, source.scope[name]):
        is_last = outer is source.scope[name] or (isinstance(outer, ir.Return) and not is_guarded)
        if is_last or isinstance(outer, LOOPS):
            if (is_read := first_use(here + 1, source.end[outer])) is not None or is_last:
                return bool(is_read)
            if first_use(source.start[outer], here + 1):
                return True
    return False


class _Search:
    def __init__(self, index: TapeIndex) -> None:
        self.premises = CERTAIN
        self._index = index
        self._steps = 0
        self._asked: set[tuple[_Context, ir.Node]] = set()

    def _is_spent(self) -> bool:
        self._steps += 1
        return self._steps > MAX_STEPS

    def _callee(self, context: _Context, call: ir.Call) -> TorchCall | UserCall | None:
        found = callee(self._index, context.path, call)
        self.premises |= found.premises if found else CERTAIN
        return found

    def is_handed_over(self, context: _Context, node: ir.Node | None) -> bool:
        """Whether nothing else can show the memory of an expression's value."""
        if node is None or self._is_spent():
            return False
        source = self._index.source(context.path)
        match node:
            case ir.Name():
                return not is_read_again(source, node) and self.is_unshared(context, node)
            case ir.Const() | ir.Compare() | ir.BinOp() | ir.UnaryOp(op="-" | "~"):
                return not self._index.callees_at(node)
            case ir.IfExp():
                return self.is_handed_over(context, node.body) and self.is_handed_over(context, node.orelse)
            case ir.Subscript() | ir.Attribute():
                return bool(self._index.ops_at(node)) and self.is_handed_over(context, node.value)
            case ir.Call():
                return self._returns_unshared(context, node)
        return False

    def _returns_unshared(self, context: _Context, call: ir.Call) -> bool:
        found = self._callee(context, call)
        if isinstance(found, UserCall):
            return all(
                self.is_handed_over(_Context(found.path, call, context), value) for value in self._returned(found)
            )
        if found is None or found.is_new:
            return found is not None
        is_method = self._index.ops_at(call)[0].name.startswith("Tensor.") and isinstance(call.func, ir.Attribute)
        first = getattr(call.func, "value", None) if is_method else next(iter(call.args), None)
        return self.is_handed_over(context, first)

    def _returned(self, called: UserCall) -> list[ir.Expr | None]:
        scope = self._index.source(called.path).scope
        return [n.value for n in walk(called.function) if isinstance(n, ir.Return) and scope[n] is called.function]

    def _is_own_piece(self, context: _Context, value: ir.Node | None) -> bool:
        """Whether the items that an assignment unpacks are tensors that share no element."""
        if value is None or self._is_spent():
            return False
        if isinstance(value, ir.Collection):
            return all(self.is_handed_over(context, item) for item in value.items)
        if isinstance(value, ir.Call) and isinstance(found := self._callee(context, value), UserCall):
            return all(self._is_own_piece(_Context(found.path, value, context), each) for each in self._returned(found))
        ops = self._index.ops_at(value)
        are_apart = all(op.form and op.form.outputs != 1 and op.form.result in ("fresh", "protected") for op in ops)
        return bool(ops) and are_apart and self.is_handed_over(context, value)

    def is_unshared(self, context: _Context, name: ir.Name, *, is_rebound: bool = False) -> bool:
        """Whether each value that a variable may have here was handed over to it, and has not been passed on."""
        source = self._index.source(context.path)
        if (context, name) in self._asked:  # around a loop; the first asking has the answer
            return True
        self._asked.add((context, name))
        if not source.is_own(name) or source.is_captured(name):
            return False
        mentions, here = source.mentions(name), source.start[name]
        around = list(source.ancestors(name))
        statement = next((each for each in around if isinstance(each, _STATEMENTS)), name)
        earlier = reversed(source.between(name, 0, here)[-MAX_STEPS:])
        start = next((source.start[mentions[k]] for k in earlier if _defines(source, mentions[k], name)), 0)
        loops = [each for each in around if isinstance(each, LOOPS) and source.start[each] > start]
        if any(isinstance(each, ir.With) and source.start[each] > start for each in around):
            self.premises |= UNPROVEN  # it may turn gradients off, and a new tensor would lose the graph
        end = source.end[loops[-1]] if loops else source.end[statement] if is_rebound else here
        for mention in (mentions[place] for place in source.between(name, start, end)):
            if self._is_spent():
                return False
            if source.binder(mention):
                is_private = self._binds_unshared(context, mention)
            else:
                reader = name if mention is name and not is_rebound else self._reader(context, mention)
                # In `x + relu_(x)` the addition holds `x` while the write happens.
                is_private = reader is not None and (is_rebound or reader is name or not source.encloses(reader, name))
            if not is_private:
                return False
        return True

    def _binds_unshared(self, context: _Context, target: ir.Node) -> bool:
        source = self._index.source(context.path)
        if isinstance(target, ir.Param):
            return self._is_given_unshared(context, target)
        if (value := source.value_of(target)) is not None:
            return self.is_handed_over(context, value)
        statement = source.binder(target)
        is_unpacked = isinstance(statement, ir.Assign) and len(statement.targets) == 1
        return is_unpacked and isinstance(statement, ir.Assign) and self._is_own_piece(context, statement.value)

    def _is_given_unshared(self, context: _Context, param: ir.Param) -> bool:
        index, function = self._index, self._index.source(context.path).parent[param]
        assert isinstance(function, ir.Function)
        if context.call is not None and context.outer is not None:
            return self.is_handed_over(context.outer, argument_for(index, context.call, context.path, param))
        premises = has_no_other_callers(index, context.path, function)
        self.premises |= premises
        # What a `Sequential` hands to a member is not written anywhere.
        callers = [(call, path) for call, path in index.callers_of(function).items() if not index.ops_at(call)]
        self.premises |= CERTAIN if len(callers) == len(index.callers_of(function)) else UNPROVEN
        return all(
            self.is_handed_over(_Context(at), argument_for(index, call, context.path, param)) for call, at in callers
        )

    def _reader(self, context: _Context, mention: ir.Node) -> ir.Node | None:
        """The node that finishes with a mention's value and keeps no alias of it. None if there is no such node."""
        index, source, node = self._index, self._index.source(context.path), mention
        while not self._is_spent():
            parent = source.parent[node]
            match parent:
                case ir.Attribute() if parent.attr in _DESCRIBING:
                    return mention
                case ir.Attribute() if getattr(source.parent[parent], "func", None) is parent:
                    pass
                case ir.Attribute() | ir.Subscript() if getattr(parent, "value", None) is node and index.ops_at(parent):
                    pass  # a view
                case ir.Subscript():
                    statement = source.binder(parent) or source.parent[parent]
                    is_item = isinstance(statement, (ir.Assign, ir.AugAssign)) and index.writes_at(statement)
                    return parent if is_item or (parent.index is node and index.ops_at(parent)) else None
                case ir.Keyword() | ir.Collection() if isinstance(source.parent[parent], (ir.Call, ir.Subscript)):
                    pass
                case ir.Call():
                    if self._reads_only(context, parent, node):
                        return parent
                    if not isinstance(callee(index, context.path, parent), TorchCall):
                        return None
                case ir.AugAssign() if parent.target is node or index.writes_at(parent):
                    return mention
                case ir.Assign() if all(dotted(each) == dotted(mention) for each in parent.targets):
                    return mention
                case ir.Assign() if all(isinstance(each, ir.Subscript) for each in parent.targets):
                    return mention if len(parent.targets) == 1 and index.writes_at(parent) else None
                case ir.UnaryOp(op="-" | "~" | "not"):
                    return parent
                case _:
                    return parent if isinstance(parent, _READERS) and not index.callees_at(parent) else None
            node = parent
        return None

    def _reads_only(self, context: _Context, call: ir.Call, given: ir.Node) -> bool:
        """Whether a call neither keeps nor returns the memory of one of its operands."""
        if dotted(call.func) in _READING_BUILTINS and not self._index.source(context.path).is_own(call.func):
            return True
        found = self._callee(context, call)
        if not isinstance(found, UserCall):
            return found is not None and found.is_new
        given = given.value if isinstance(given, ir.Keyword) else given
        source, inner = self._index.source(found.path), _Context(found.path)
        param = next(
            (p for p in found.function.params if argument_for(self._index, call, found.path, p) is given), None
        )
        for mention in source.mentions(param)[1:] if param else ():
            if source.scope[mention] is not found.function:
                return False
            if source.binder(mention) is None and self._reader(inner, mention) is None:
                return False
            value = source.value_of(mention)
            is_top = source.parent[source.parent[mention]] is found.function
            made = self._callee(inner, value) if is_top and isinstance(value, ir.Call) else None
            if isinstance(made, TorchCall) and made.is_new:
                break  # from here on the variable holds something else
        return param is not None


def _defines(source: SourceIndex, target: ir.Node, use: ir.Name) -> bool:
    """Whether every path to a use goes through this assignment."""
    statement = source.binder(target)
    return (
        isinstance(statement, ir.Assign) and not source.encloses(statement, use) and source.shares_block(statement, use)
    )
