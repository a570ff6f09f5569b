"""Damage the fixtures at random, and check that the linter never fails on the result.

`python tests/flow/mutations.py 10000` runs many more than the tests do.
"""

import ast
import copy
import random
import sys
import tempfile
from pathlib import Path

from flow_support import FIXTURES

import inplace_lint

BATCH = 100
ODD_EXPRESSIONS = (
    "None",
    "...",
    "-1",
    "10**30",
    "''",
    "[]",
    "{}",
    "()",
    "super()",
    "self",
    "torch",
    "(yield)",
    "1e999",
)


def fields_holding(tree, kind):
    """Each place in a tree where a node of some kind sits, as a container and a key."""
    for parent in ast.walk(tree):
        for name, value in ast.iter_fields(parent):
            if isinstance(value, kind):
                yield vars(parent), name
            elif isinstance(value, list):
                yield from ((value, place) for place, item in enumerate(value) if isinstance(item, kind))


def rearranged(text, chance):
    """Still Python, so that the damage reaches the interpreter."""
    tree = ast.parse(text)
    for _ in range(chance.randint(1, 6)):
        kind = chance.choice((ast.expr, ast.expr, ast.stmt))
        places = list(fields_holding(tree, kind))
        if places:
            (holder, key), (donor, donor_key) = chance.choice(places), chance.choice(places)
            is_odd = kind is ast.expr and chance.random() < 0.3
            if not isinstance(getattr(holder[key], "ctx", None), (ast.Store, ast.Del)) or not is_odd:
                odd = ast.parse(chance.choice(ODD_EXPRESSIONS), mode="eval").body
                holder[key] = odd if is_odd else copy.deepcopy(donor[donor_key])
    try:
        return ast.unparse(tree).encode()
    except ValueError:  # a part of an f-string was replaced
        return text.encode()


def torn(text, chance):
    data, at = text.encode(), chance.randrange(len(text) + 1)
    return chance.choice((data[:at], data[at:], data[:at] + chance.randbytes(3) + data[at:], data[:at] + data))


def internal_failures(seeds):
    sources = [text for path in sorted(FIXTURES.rglob("*.py")) if len(text := path.read_text("utf-8")) > 200]
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            chance = random.Random(seed)
            mutate = torn if chance.random() < 0.1 else rearranged
            Path(folder, f"seed_{seed}.py").write_bytes(mutate(chance.choice(sources), chance))
        result = inplace_lint.check(folder, select="ALL", isolated=True, verify=False, cache=False)
    return [f"{Path(error.path).name}:{error.line} {error.message}" for error in result.errors if error.internal]


if __name__ == "__main__":
    count, failed = int(sys.argv[1]), 0
    for start in range(0, count, BATCH):
        for failure in internal_failures(range(start, min(start + BATCH, count))):
            failed += 1
            print(failure, flush=True)
    print(f"{count} mutations, {failed} internal failures")
    sys.exit(failed > 0)
