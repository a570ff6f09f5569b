"""What the source around an event adds to it: the user's names, and the line that is better to change."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from inplace_lint.trace.stacks import Site, names_in


def name_of(node: ast.AST | None) -> str | None:
    """Of a variable or an attribute, without `self.`."""
    match node:
        case ast.Name(id=name) if name != "self":
            return name
        case ast.Attribute(attr=name):
            return name
    return None


def callee(site: Site) -> ast.expr | None:
    return site.node.func if isinstance(site.node, ast.Call) else None


def receiver(site: Site) -> str | None:
    """The `optimizer` of `optimizer.step()`."""
    method = callee(site)
    return name_of(method.value) if isinstance(method, ast.Attribute) else None


def listed_names(site: Site) -> list[str | None]:
    """The `a` and `b` of `Adam([a, b])`."""
    match site.node:
        case ast.Call(args=[ast.List(elts=items) | ast.Tuple(elts=items), *_]):
            return list(map(name_of, items))
    return []


def assigned_by(statement: ast.stmt | None) -> set[str]:
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return {ast.unparse(part) for each in targets for part in getattr(each, "elts", [each])}


def carried_names(site: Site) -> list[str]:
    """What the statement assigns that outlives a step: an attribute, or a name that it also reads."""
    assigned = assigned_by(site.statement)
    if site.statement is None or isinstance(site.statement, ast.AugAssign):
        return sorted(assigned)
    return sorted(name for name in assigned if "." in name or name in names_in(site.statement, ast.Load))


def assignment_of(names: set[str | None], site: Site) -> Site | None:
    """The nearest statement of the file that assigns all the `names`, above the site if there is one."""
    plain = (each for each in site.statements if not isinstance(each, ast.AugAssign))
    found = [each for each in plain if names <= {name.rpartition(".")[2] for name in assigned_by(each)}]
    line = site.location.line
    nearest = min(found, key=lambda each: (each.lineno > line, abs(each.lineno - line)), default=None)
    return None if nearest is None else site.at(nearest)


def is_conditional(site: Site) -> bool:
    """Whether a test guards just this, as in `if step < warm_up: h = h.detach()`, which shows that it is meant."""
    if site.statement is None:
        return False
    choices = [node for node in ast.walk(site.statement) if isinstance(node, ast.IfExp)]
    if any(node is site.node for choice in choices for node in ast.walk(choice)):
        return True
    return any(isinstance(each, ast.If) and [site.statement] in (each.body, each.orelse) for each in site.statements)


def leads_to(first: Site, second: Site) -> bool:
    """Whether the second statement is the first, or is computed from what that assigns."""
    if second.statement is None:
        return False
    return first.statement is second.statement or ast.unparse(second.statement) in first.later_uses()


def feeds(frames: Sequence[Site], ends: Sequence[Site]) -> bool:
    """Whether the innermost of the `frames` leads to one of the `ends`, even as the one result of its function."""
    for site in frames:
        if any(end.location.path == site.location.path and leads_to(site, end) for end in ends):
            return True
        returns = (
            each
            for each in site.statements
            if isinstance(each, ast.Return) and not isinstance(each.value, ast.Tuple | ast.Dict)
        )
        if not any(leads_to(site, site.at(each)) for each in returns):
            break
    return False


def is_stepped_in_source(made: Sequence[Site], others: Sequence[Site]) -> bool:
    """Whether these files have a `plan.step()` or a `scaler.step(plan)` for the `plan = ...` that is being `made`."""
    names = {name.rpartition(".")[2] for site in made for name in assigned_by(site.statement)}
    for site in {site.location.path: site for site in (*made, *others)}.values():
        for statement in site.statements:
            match getattr(statement, "value", None):
                case ast.Call(func=ast.Attribute(value=owner, attr="step"), args=arguments):
                    if names & set(map(name_of, [owner, *arguments])):
                        return True
    return False


def discarded_update(site: Site) -> Site | None:
    """The assignment of `for p in weights: p = p - rate * p.grad`, if the loop makes no use of the new `p`."""
    match site.statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.BinOp(op=ast.Sub() | ast.Add())) as update:
            for loop in (each for each in site.statements if isinstance(each, ast.For) and update in ast.walk(each)):
                later = (each for each in ast.walk(loop) if isinstance(each, ast.stmt) and each.lineno > update.lineno)
                is_used = any(name in names_in(each, ast.Load) for each in later)
                if name in names_in(loop.target, ast.Store) and not is_used:
                    return site.at(update)
    return None


def reads_a_gradient(site: Site) -> bool:
    return site.statement is not None and "grad" in map(name_of, ast.walk(site.statement))
