import ast
import sysconfig
from pathlib import Path

import msgspec
import pytest

from inplace_lint.syntax import ir
from inplace_lint.syntax.import_scan import scan_imports
from inplace_lint.syntax.parse import parse
from inplace_lint.syntax.unparse import unparse
from inplace_lint.syntax.walk import walk

STDLIB = Path(sysconfig.get_paths()["stdlib"])


def statements(text):
    return parse(text).module.body


def outline(block):
    """A block as nested lists of source."""
    result = []
    for node in block:
        result.append(unparse(node, 200))
        result += [outline(part) for name in ("body", "orelse") if (part := getattr(node, name, ()))]
    return result


@pytest.mark.parametrize(
    "source",
    [
        "x.y[1:2, ...] += (a + b) * -2",
        "a, *b = c = f(1, *d, e=None, **g)",
        "x = a - (b - c) - (-d) ** -e",
        "x = not a < b <= c or d is not e and (f or g)",
        "x = [a for a, b in c if a if b for d in a]",
        "x = {a: b for a in c}, {1, 2}, {'k': 1.5, **d}, (), (1,)",
        "x = sum(a for a in b) if (n := 1) else lambda p, q=2: p",
        "x[::2] = x[1,]",
        "x: Optional[torch.Tensor] = None",
        'x = f"a{b}{{c}}"',
        "del a, b[0]",
        "from ..a.b import c as d",
        "import a.b",
        "global a, b",
        "assert a",
    ],
)
def test_statement_survives_lowering(source):
    assert outline(statements(source)) == [source]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("'doc'\npass\n...\nb'x'\ntype T = int", []),
        ("async def f[T](x):\n async with a as b, c: await g()", ["def f(x)", ["with a as b", ["with c", ["g()"]]]]),
        ("if a: x\nelif b: y\nelse: z", ["if a", ["x"], ["if b", ["y"], ["z"]]]),
        ("import a, b as c\nlazy from d import e", ["import a", "import b as c", "from d import e"]),
        ("x = [*a for a in b]", ["x = [<item> for a in b for <item> in a]"]),
        ("x = 'a' \"\\x62\" r'\\n', 0x10, 1_0.0", ["x = 'ab\\\\n', 16, 10.0"]),
        ("x = 2j, b'', 99999999999999999999, t'{a}'", ["x = ..., ..., ..., ..."]),
        ("x.cuda(async=True)", ["x.cuda(async=True)"]),
        ("\N{MICRO SIGN} = 1", ["\N{GREEK SMALL LETTER MU} = 1"]),
    ],
)
def test_layout_and_sugar_are_removed(source, expected):
    assert outline(statements(source)) == expected


def test_match_becomes_a_chain_of_ifs():
    block = statements(
        "match f():\n  case 1 | None: a\n  case C(k=2) as c: b\n  case [x, *y] if x: c\n  case other: d\n"
    )
    assert repr(outline(block)).replace("subject", "s") == repr(
        [
            *("s = f()", "if s == 1 or s is None", ["a"]),
            [
                *("if isinstance(s, C) and s.k == 2", ["c = s", "b"]),
                ["x = ...", "y = ...", "if ... and x", ["c"], ["other = s", "d"]],
            ],
        ]
    )


def test_function_summary_covers_nested_functions_but_not_their_yields():
    (outer,) = statements(
        "def f(a: 'List[ int ]' = g(), *b, c, **d):\n"
        "  self.opt.step()\n"
        "  def inner():\n"
        "    x.p, [y.q] = h(a / 2, out=z)\n"
        "    yield\n"
    )
    assert (outer.calls, outer.assigned_attributes, outer.operators) == ({"step", "h"}, {"p", "q"}, {"/"})
    assert (outer.writes, outer.is_generator, outer.body[1].is_generator) == (True, False, True)
    assert [param.kind for param in outer.params] == ["positional", "star", "keyword", "double_star"]
    assert outer.params[0].annotation == "List[int]"


@pytest.mark.parametrize(("body", "writes"), [("a += 1", True), ("a[0], b = c", True), ("a = b[0]", False)])
def test_function_summary_knows_writes(body, writes):
    assert statements(f"def f(): {body}")[0].writes is writes


def test_unparse_is_cut_at_its_limit():
    (node,) = statements("+".join(["alpha"] * 900))
    assert unparse(node, 20) == "alpha + alpha + a..."
    assert unparse(statements("abcde")[0], 5) == "abcde"


def test_every_constant_can_be_cached():
    module = parse("x = '\\ud800', 1e999, -9223372036854775807, 9223372036854775808, True, 1, 1.0").module
    copy = msgspec.msgpack.decode(msgspec.msgpack.encode(module), type=ir.Module)
    assert repr(copy) == repr(module)


@pytest.mark.parametrize("name", ["dataclasses.py", "asyncio/locks.py", "json/encoder.py"])
def test_real_code_agrees_with_pythons_parser(name):
    text = (STDLIB / name).read_text(encoding="utf-8")
    parsed = parse(text)
    nodes = list(walk(parsed.module))
    assert len({node.at for node in nodes}) == len(nodes)

    def outside_strings(node):
        yield node
        if not isinstance(node, (ast.JoinedStr, ast.Raise, ast.Assert, ast.match_case)):
            for child in ast.iter_child_nodes(node):
                yield from outside_strings(child)

    for ours, theirs in ((ir.Call, ast.Call), (ir.AugAssign, ast.AugAssign), (ir.Compare, ast.Compare)):
        spans = set(parsed.spans(node.at for node in nodes if type(node) is ours).values())
        expected = {
            (node.lineno, node.col_offset + 1, node.end_lineno, node.end_col_offset + 1)
            for node in outside_strings(ast.parse(text))
            if type(node) is theirs
        }
        assert expected and expected <= spans


def test_scanning_finds_every_import():
    text = (
        "import a.b as c, d . e; from . import (f,  # g)\n  h as i)\n"
        "if x: from ..j.k \\\n  import l, \\\n m\n"
        "'''from x import ('''\n"
        "from.n import*\n"
        "# taken from \\\n"
        "import o\n"
    )
    scanned = {(item.module, item.level, bound) for item in scan_imports(text) for bound, _ in item.names}
    parsed = {
        (node.module, node.level, node.alias or node.name)
        if isinstance(node, ir.ImportFrom)
        else (node.module, 0, node.alias or node.module.partition(".")[0])
        for node in walk(parse(text).module)
        if isinstance(node, (ir.Import, ir.ImportFrom))
    }
    assert len(parsed) == 8
    assert parsed <= scanned
