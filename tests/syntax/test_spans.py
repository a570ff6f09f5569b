import libcst as cst
import pytest

from inplace_lint.syntax import ir
from inplace_lint.syntax.parse import parse
from inplace_lint.syntax.walk import walk


@pytest.mark.parametrize(
    ("source", "kind", "expected"),
    [
        ("y = ((a + b)) * 2", ir.BinOp, "a + b"),
        ("a = 1; x += (\n  2\n) ; b = 2", ir.AugAssign, "x += (\n  2\n)"),
        ("# note\n@d\nasync def f(\n  a,\n) -> T :  # note\n  pass", ir.Function, "async def f(\n  a,\n) -> T"),
        ("if a:\n  x\n# note\nelif b: y", ir.If, "elif b"),
        ("for a in b:\n  pass\nelse:\n  pass", ir.For, "for a in b"),
        ("class A(B):\n  pass", ir.ClassDef, "class A(B)"),
        ("match a:\n  case 1 if b: x", ir.If, "case 1 if b"),
        ("f(a, inplace = True, )", ir.Keyword, "inplace = True"),
        ("损失 = '😀'; 损失 += é", ir.AugAssign, "损失 += é"),
        ("if a:\n\tif b:\n\t\tx += 1", ir.AugAssign, "x += 1"),
        ("\fx += 1", ir.AugAssign, "x += 1"),
        ("a = 1\n\f\nif a:\n\f  x += 1", ir.AugAssign, "x += 1"),
        ("a = '\u2028\x85'\nx += 1", ir.AugAssign, "x += 1"),
        ("try: pass\nexcept A  : x += 1", ir.AugAssign, "x += 1"),
        ("y = x.cuda(async=True); y += 1", ir.AugAssign, "y += 1"),
        ("\\\nx += 1", ir.AugAssign, "x += 1"),
        ("print(f'{x.add_(1):>{w}}')", ir.Call, "x.add_(1)"),
        ("y = " + " + ".join(["a"] * 900) + "\nx += 1", ir.AugAssign, "x += 1"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else None,
)
def test_span_covers_the_node(source, kind, expected):
    parsed = parse(source)
    node = [node for node in walk(parsed.module) if type(node) is kind][-1]
    span = parsed.spans([node.at])[node.at]
    lines = source.split("\n")[span.line - 1 : span.end_line]
    lines[-1] = lines[-1][: span.end_column - 1]
    assert "\n".join(lines)[span.column - 1 :] == expected


def test_the_span_of_every_name_holds_that_name():
    source = "@a\ndef f(p=b, *, q=c): # a\n\treturn [d  if (e)else'é'+g for _ in h[i:j]], f'{k!r}'\nl; m(n, r=o, **s)\n"
    parsed, lines = parse(source), source.split("\n")
    names = [node for node in walk(parsed.module) if type(node) is ir.Name]
    spans = parsed.spans(node.at for node in names)
    found = [lines[span.line - 1][span.column - 1 : span.end_column - 1] for span in spans.values()]
    assert found == [node.id for node in names]
    assert set(found) >= set("abcdeghijklmnos")


def test_libcst_still_validates_nodes_after_a_parse():
    parse("x = 1")
    with pytest.raises(cst.CSTValidationError):
        cst.Name("not a name")
