"""Which statements of a module or a class bind or configure each name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.syntax.walk import last_name, walk

ANY_GLOBAL = "<globals>"  # stands for the names that `globals()[name] = ...` binds
STAR = "*"
_CHANGING = ("append", "extend", "insert", "add", "update", "set", "register", "eval")  # how a method's name starts


def is_main_guard(statement: ir.Stmt) -> bool:
    match statement:
        case ir.If(test=ir.Compare(left=ir.Name(id="__name__"), comparators=(ir.Const(value="__main__"),))):
            return True
    return False


@per_node
def statements_by_name(owner: ir.Module | ir.ClassDef | ir.Function) -> dict[str, tuple[ir.Stmt, ...]]:
    """The statements that bind or configure each name, in order."""
    found: dict[str, list[ir.Stmt]] = {}
    for statement in _flattened(owner.body, set()):
        for name in dict.fromkeys(names_touched(statement)):
            # A call may configure an object, but not a function or a module: `main(args)`, `torch.manual_seed(0)`.
            is_object = name in found and not isinstance(found[name][-1], (ir.Import, ir.Function))
            is_import = name in found and isinstance(found[name][-1], ir.Import)
            if is_import and isinstance(statement, (ir.For, ir.While, ir.With)):
                continue  # `sys.path.append(folder)` in a loop
            if is_object or not isinstance(statement, ir.Evaluate):
                found.setdefault(name, []).append(statement)
    return {name: tuple(group) for name, group in found.items()}


def _flattened(body: Sequence[ir.Stmt], shadowed: set[str]) -> Iterator[ir.Stmt]:
    """Open `try`, and the `if`s that choose between imports or definitions, whose first alternative wins."""
    for place, statement in enumerate(body):
        if is_main_guard(statement):
            continue
        if isinstance(statement, ir.Try):
            yield from _by_name(statement, shadowed, body[:place])
        elif isinstance(statement, (ir.For, ir.While, ir.With)) and _is_the_program(statement, body):
            continue
        elif isinstance(statement, ir.If) and any(map(is_definition, statement.body + statement.orelse)):
            preferred = list(_flattened(statement.body, shadowed))
            yield from preferred
            yield from _flattened(statement.orelse, shadowed.union(*map(names_touched, preferred)))
        elif not shadowed or shadowed.isdisjoint(names_touched(statement)):
            yield statement


def _by_name(node: ir.Try, shadowed: set[str], earlier: Sequence[ir.Stmt]) -> Iterator[ir.Stmt]:
    """Split a `try`, so that only the names which a handler binds, or which had a value, depend on whether it fails."""
    tried = list(_flattened(node.body + node.orelse, shadowed))
    handlers = [list(_flattened(handler, shadowed)) for handler in node.handlers if ir.Raise not in map(type, handler)]
    contested = dict.fromkeys(name for handler in handlers for it in handler for name in names_bound(it))
    if handlers and node.modules:
        assigned = {name for it in earlier if isinstance(it, ir.Assign) for name in names_bound(it)}
        contested |= dict.fromkeys(name for it in tried for name in names_bound(it) if name in assigned)

    def binding(name: str, block: list[ir.Stmt]) -> tuple[ir.Stmt, ...]:
        return tuple(statement for statement in block if name in names_touched(statement))

    yield from (statement for statement in tried if contested.keys().isdisjoint(names_touched(statement)))
    for name in contested:
        fallbacks = tuple(binding(name, handler) for handler in handlers)
        yield replace(node, body=binding(name, tried), handlers=fallbacks, orelse=(), final=())
    yield from _flattened(node.final, shadowed)


def names_bound(statement: ir.Stmt) -> Iterator[str]:
    return iter(()) if isinstance(statement, ir.Evaluate) else names_touched(statement)


def _is_the_program(block: ir.Stmt, neighbours: Sequence[ir.Stmt]) -> bool:
    """Whether a block trains, itself or by a function beside it. Its file's own run checks it; it sets nothing up."""
    called = {last_name(node) for node in walk(block) if isinstance(node, ir.Call)}
    helpers = [it for it in neighbours if isinstance(it, ir.Function) and it.name in called]
    return "backward" in called or any("backward" in helper.calls for helper in helpers)


def is_definition(statement: ir.Stmt) -> bool:
    return isinstance(statement, (ir.Import, ir.ImportFrom, ir.Function, ir.ClassDef, ir.Try))


def names_touched(node: ir.Node) -> Iterator[str]:
    match node:
        case ir.Call(func=ir.Name(id="globals")):
            yield ANY_GLOBAL
        case ir.Function(name=name) | ir.ClassDef(name=name) | ir.Name(id=name):
            yield name
        case ir.Import(module=module, alias=alias):
            yield alias or module.partition(".")[0]
        case ir.ImportFrom(name=name, alias=alias):
            yield alias or name
        case ir.Assign(targets=parts) | ir.Collection(items=parts):
            for part in parts:
                yield from names_touched(part)
        case ir.Declare(value=None):
            pass
        case ir.Declare(target=inner) | ir.AugAssign(target=inner):
            yield from names_touched(inner)
        case ir.Attribute(value=inner) | ir.Subscript(value=inner) | ir.Starred(value=inner):
            yield from names_touched(inner)
        case ir.Evaluate(value=ir.Call(func=callee, args=given)):  # `net.eval()` or `freeze(net)`
            yield from names_touched(callee) if isinstance(callee, ir.Attribute) else ()
            yield from (argument.id for argument in given[:1] if isinstance(argument, ir.Name))
        case ir.If(body=body, orelse=orelse):
            for statement in body + orelse:
                yield from names_touched(statement)
        case ir.Try(body=body, handlers=handlers):
            for statement in sum(handlers, body):
                yield from names_touched(statement)
        case ir.While(body=body) | ir.With(body=body):
            for statement in body:
                yield from _names_changed(statement)
        case ir.For(target=target, iterable=iterable, body=body):
            changed = [name for statement in body for name in _names_changed(statement)]
            elements = set(names_touched(target))
            yield from (name for name in changed if name not in elements)
            if not elements.isdisjoint(changed):  # `for weight in net.parameters(): weight.requires_grad = False`
                yield from names_touched(iterable.func if isinstance(iterable, ir.Call) else iterable)


def _names_changed(statement: ir.Stmt) -> Iterator[str]:
    """As `names_touched`, without the `torch` of `torch.save(...)` or the argument of `print`."""
    match statement:
        case ir.Evaluate(value=ir.Call(func=ir.Attribute(value=owner, attr=method))):
            yield from names_touched(owner) if method.startswith(_CHANGING) or method.endswith("_") else ()
        case ir.Evaluate(value=ir.Call(func=ir.Name(id="setattr"), args=(owner, *_))):
            yield from names_touched(owner)
        case ir.If(body=body, orelse=orelse):
            for inner in body + orelse:
                yield from _names_changed(inner)
        case _:
            yield from names_bound(statement)
