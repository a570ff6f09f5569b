"""`inplace-lint-server`: the language server, on standard input and output."""

from __future__ import annotations

import argparse
import sys
from importlib.util import find_spec

from inplace_lint.version import VERSION


def main() -> None:
    parser = argparse.ArgumentParser(prog="inplace-lint-server", description="The language server of inplace-lint.")
    parser.add_argument("--stdio", action="store_true", help="accepted because some clients pass it; it is the default")
    parser.add_argument("--version", action="version", version=f"inplace-lint-server {VERSION}")
    parser.parse_args()
    if find_spec("pygls") is None:
        print("error: inplace-lint-server needs pygls; install inplace-lint with the extra `lsp`", file=sys.stderr)
        sys.exit(2)
    from inplace_lint.server.protocol import serve

    serve()
