import sys

import pytest

from inplace_lint.sources.source import SourceError
from inplace_lint.syntax.parse import parse
from inplace_lint.syntax.quick import defined_names, surely_parses

NESTINGS = {
    "lists": lambda n: "[" * n + "a" + "]" * n,
    "calls": lambda n: "f(a, b=" * n + "a" + ")" * n,
    "sum": lambda n: "+".join(["a"] * n),
    "sum over lines": lambda n: " +\\\n".join(["a"] * n),
    "methods": lambda n: "a" + ".b" * n,
    "negations": lambda n: "not " * n + "a",
    "conditionals": lambda n: "a if b else " * n + "a",
    "lambdas": lambda n: "lambda a, b: " * n + "a",
    "elifs": lambda n: "if a: b\n" + "elif a: b\n" * n,
    "f-string": lambda n: 'f"{' + "-" * n + 'a}"',
}


def error_of(text):
    with pytest.raises(SourceError) as caught:
        parse(text)
    assert not surely_parses(text)
    return caught.value.line, caught.value.message


@pytest.mark.parametrize("make", NESTINGS.values(), ids=NESTINGS)
def test_nesting_has_a_limit(make):
    limit = sys.getrecursionlimit()
    assert parse(make(900)).module.body
    for depth in (1100, 100_000):
        assert error_of(make(depth))[1] == "code is nested more deeply than the limit of 1000 levels"
    assert sys.getrecursionlimit() == limit


def test_brackets_that_would_overflow_the_parser_are_refused_with_their_line():
    assert error_of("a = 1\nb = " + "(" * 500_000 + ")" * 500_000)[0] == 2


def test_wide_code_is_not_deep():
    text = "x = [" + "-1.5, " * 6000 + "]\ns = '" + "((+" * 20_000 + "'  # " + "[" * 20_000
    assert len(parse(text).module.body) == 2
    assert surely_parses(text)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a = 1\nprint 'a'", 2, "Python 2"),
        ("if a: print a", 1, "Python 2"),
        ("raise Error, 'a'", 1, "Python 2"),
        ("a = 0777", 1, "Python 2"),
        ("a = 10L", 1, "Python 2"),
        ("def f(a, (b, c)): pass", 1, "Python 2"),
        ("a = 1\nb = f(1,\n", 2, "ends in the middle"),
        ("a = 1\nb = 'x\nc = 2", 2, "closing quote"),
        ("a = 1\n<<<<<<< HEAD\n", 2, "merge conflict"),
        ("x.cuda(async=True)\nb b", 2, "invalid syntax"),
        ("a = 1\ngr\ufffd\ufffde = 2", 2, "not valid in the file's encoding"),
        ("a = \x1b[2J", 1, "\\x1b"),
        ("f(" * 90 + "a b" + ")" * 90, 1, "invalid syntax"),
    ],
)
def test_bad_syntax_gets_one_clear_line(text, line, cause):
    error = error_of(text)
    assert error[0] == line
    assert cause in error[1]
    assert error[1].isprintable()
    assert "byte range" not in error[1]


def test_a_limit_of_the_parser_is_not_called_invalid_syntax():
    with pytest.raises(SourceError, match="more string literals stand side by side"):
        parse("x = (" + "'a' " * 4000 + ")")


def test_repair_leaves_strings_and_real_async_alone():
    module = parse("async def f(): g('async', async=True)").module
    assert module.body[0].body[0].value.args[0].value == "async"


def test_defined_names_leave_out_imports_and_locals():
    assert defined_names("import a\nb = 1\nclass C: d = 1\ndef e():\n global f\n f = g = 1") == {"b", "C", "e", "f"}
    assert defined_names("@a\ndef b(\n c,\n):\n\n d = 1\n(e, f) = g\nif h:\n def i(): j = 1") == {"b", "e", "f", "i"}
