"""Changes to a program, given as `{file name: text}`, that must not change what is found in it."""

import ast
import builtins
import io
import tokenize

import torch

MISLEADING = ("keys", "mask", "ids", "config", "names", "offsets")
PADDING = [f"_padding = [str(item) + '{number}' for item in range(6)]" for number in range(3)]
_OWNERS = (builtins, torch, torch.Tensor, torch.nn, torch.nn.Module(), torch.nn.functional, torch.optim.Optimizer)
_TAKEN = {"self", "cls", "forward", "backward", "setup_context"}.union(*map(dir, (*_OWNERS, list, dict, str)))


def renamed(files, rng, stems=MISLEADING, spared=None):
    """Give the program's own variables, functions and classes other names, by default those of plain data."""
    nodes = [node for text in files.values() for node in ast.walk(ast.parse(text))]
    own, taken = set(), _TAKEN | {name.removesuffix(".py") for name in files}
    for node in nodes:
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.arg(arg=name)
                | ast.Name(id=name, ctx=ast.Store())
            ):
                own.add(name)
            case ast.Attribute(attr=name) | ast.keyword(arg=name) | ast.Constant(value=str(name)):
                taken.add(name)
            case ast.JoinedStr():  # one token before Python 3.12
                taken.update(part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    names = {
        name: f"{rng.choice(stems)}_{number}"
        for number, name in enumerate(sorted(own - taken))
        if "__" not in name and not (spared and spared.search(name))
    }

    def rename(text):
        lines = text.splitlines(keepends=True)
        for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
            if token.type == tokenize.NAME and token.string in names:
                (row, start), (_, end) = token.start, token.end
                lines[row - 1] = lines[row - 1][:start] + names[token.string] + lines[row - 1][end:]
        return "".join(lines)

    return {name: rename(text) for name, text in files.items()}


def _blocks(text):
    """Each top-level statement with its text."""
    lines = text.splitlines(keepends=True)
    for node in ast.parse(text).body:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        yield node, "".join(lines[first - 1 : node.end_lineno]) + "\n"


def _is_free_standing(node):
    """Whether a definition needs only imported names in order to be made."""
    if isinstance(node, ast.ClassDef):
        return all(isinstance(base, ast.Attribute) for base in node.bases)
    return isinstance(node, ast.FunctionDef) and not any(isinstance(it, ast.Name) for it in node.decorator_list)


def reordered(files, rng):
    def reorder(text):
        blocks = list(_blocks(text))
        movable = [block for node, block in blocks if _is_free_standing(node)]
        rng.shuffle(movable)
        return "".join(movable.pop() if _is_free_standing(node) else block for node, block in blocks)

    return {name: reorder(text) for name, text in files.items()}


def padded(files, rng):
    """Begin functions with work that touches no tensor."""

    def pad(text):
        lines = text.splitlines(keepends=True)
        firsts = [node.body[0] for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
        for first in sorted(firsts, key=lambda node: -node.lineno):
            if not getattr(first, "decorator_list", None):
                padding = PADDING[: rng.randrange(len(PADDING))]
                lines[first.lineno - 1 : first.lineno - 1] = [f"{' ' * first.col_offset}{line}\n" for line in padding]
        return "".join(lines)

    return {name: pad(text) for name, text in files.items()}


def split(files, rng):
    """Move each definition that uses no other global to a file of its own, up to five imports away."""
    result = {}
    for name, text in files.items():
        blocks = list(_blocks(text))
        imports = "".join(block for node, block in blocks if isinstance(node, (ast.Import, ast.ImportFrom)))
        variables = [part for node, _ in blocks if not hasattr(node, "name") for part in ast.walk(node)]
        staying = {part.id for part in variables if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        staying |= {node.name for node, _ in blocks if hasattr(node, "name")}
        result[name] = ""
        for node, block in blocks:
            used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            if _is_free_standing(node) and staying.isdisjoint(used - {node.name}):
                staying.remove(node.name)
                moved = imports + block
                for hop in range(rng.randint(1, 5)):
                    module = f"{name.removesuffix('.py').rpartition('/')[2]}_{node.name}_{hop}"
                    result[f"{name.rpartition('/')[0]}/{module}.py".lstrip("/")] = moved
                    moved = block = f"from {module} import {node.name}\n"
                imports += block
            result[name] += block
    return result


def without_script(files):
    """Keep only what defines and imports, as in a library."""
    kept = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
    return {
        name: "".join(block for node, block in _blocks(text) if isinstance(node, kept)) for name, text in files.items()
    }
