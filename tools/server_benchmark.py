"""Time the language server from an edit to its diagnostics.

    python tools/server_benchmark.py PROJECT FILE [--rounds N] [--verify] [--server PATH]

Each edit adds a statement to another function of FILE, in a copy of PROJECT. The functions are spread evenly over it.
"""

from __future__ import annotations

import argparse
import ast
import asyncio
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from lsprotocol import types
from pytest_lsp import make_test_lsp_client


def edits(text: str, rounds: int) -> Iterator[tuple[str, str]]:
    """The name of each edited function, and the text with all edits so far."""
    tops = ast.parse(text).body
    members = [node for top in tops for node in (top.body if isinstance(top, ast.ClassDef) else [top])]
    functions = [it for it in members if isinstance(it, ast.FunctionDef) and it.body[-1].lineno > it.lineno]
    rounds = min(rounds, len(functions))
    lines = text.splitlines(keepends=True)
    for number in range(rounds):
        function = functions[(2 * number + 1) * len(functions) // (2 * rounds)]
        last = function.body[-1]
        lines[last.lineno - 1] = f"{' ' * last.col_offset}edit = {number}\n{lines[last.lineno - 1]}"
        yield function.name, "".join(lines)


async def until_idle(server: psutil.Process) -> None:
    """The server goes on to check the file's callers, which must not slow the next edit down."""
    before = -1.0
    now = 0.0
    while now != before:
        await asyncio.sleep(1)
        before = now
        now = sum(each.cpu_times().user for each in server.children())


async def measure(root: Path, file: Path, options: argparse.Namespace) -> None:
    original = file.read_text()
    uri = file.as_uri()
    client = make_test_lsp_client()
    await client.start_io(str(options.server))
    start_up = types.InitializeParams(types.ClientCapabilities(), root_uri=root.as_uri())
    start_up.initialization_options = {"verify": options.verify}
    await client.initialize_session(start_up)
    (process,) = psutil.Process().children()
    item = types.TextDocumentItem(uri, "python", 0, original)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    times = []
    for number, (name, text) in enumerate(edits(original, options.rounds), 1):
        await until_idle(process)
        change = types.TextDocumentContentChangeWholeDocument(text)
        start = time.perf_counter()
        document = types.VersionedTextDocumentIdentifier(number, uri)
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        times.append(time.perf_counter() - start)
        print(f"{name}: {times[-1]:.2f} s", flush=True)
    await client.shutdown_session()
    await client.stop()
    print(f"median {statistics.median(times):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("file", help="relative to PROJECT")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--verify", action="store_true")
    parser.add_argument("--server", type=Path, default=Path(sys.executable).with_name("inplace-lint-server"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(shutil.copytree(options.project, Path(folder).resolve() / "project"))
        (root / "pyproject.toml").touch()
        asyncio.run(measure(root, root / options.file, options))


if __name__ == "__main__":
    main()
