from importlib.util import find_spec

VERSION = "0.1.0"


def build() -> str:
    return "compiled" if find_spec("inplace_lint._native__mypyc") else "pure Python"
