"""Time the language server from an edit to its diagnostics, beside the hook on the same edit.

    python tools/server_benchmark.py PROJECT FILE [--rounds N]

The edit adds a line to the last `forward` of FILE, in a copy of PROJECT. The two take turns, and neither verifies.
"""

from __future__ import annotations

import argparse
import asyncio
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from lsprotocol import types
from pytest_lsp import make_test_lsp_client

SCRIPTS = Path(sys.executable).parent


def edited(text: str, number: int) -> str:
    *_, head = re.finditer(r"^( +)def forward\(.*:\n", text, re.MULTILINE)
    return f"{text[: head.end()]}{head[1]}    edit = {number}\n{text[head.end() :]}"


def time_hook(root: Path, file: Path, text: str) -> float:
    file.write_text(text)
    start = time.perf_counter()
    subprocess.run([SCRIPTS / "inplace-lint", "--no-verify", "--exit-zero", "-q", file], cwd=root, check=True)
    return time.perf_counter() - start


async def until_idle(server: psutil.Process) -> None:
    """The server goes on to check the file's callers, which must not slow the hook down."""
    before, now = -1.0, 0.0
    while now != before:
        await asyncio.sleep(1)
        before, now = now, sum(each.cpu_times().user for each in server.children())


async def compare(root: Path, file: Path, rounds: int) -> None:
    original, uri = file.read_text(), file.as_uri()
    time_hook(root, file, original)  # fills the cache
    client = make_test_lsp_client()
    await client.start_io(str(SCRIPTS / "inplace-lint-server"))
    start_up = types.InitializeParams(types.ClientCapabilities(), root_uri=root.as_uri())
    start_up.initialization_options = {"verify": False}
    await client.initialize_session(start_up)
    (process,) = psutil.Process().children()
    item = types.TextDocumentItem(uri, "python", 0, edited(original, 0))
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    server, hook = [], []
    for number in range(1, rounds + 1):
        await until_idle(process)
        hook.append(time_hook(root, file, edited(original, -number)))
        change = types.TextDocumentContentChangeWholeDocument(edited(original, number))
        start = time.perf_counter()
        document = types.VersionedTextDocumentIdentifier(number, uri)
        client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))
        await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        server.append(time.perf_counter() - start)
    await client.shutdown_session()
    await client.stop()
    medians = statistics.median(server), statistics.median(hook)
    print(f"server {medians[0]:.2f} s, hook {medians[1]:.2f} s, ratio {medians[0] / medians[1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("file", help="relative to PROJECT")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(shutil.copytree(options.project, Path(folder).resolve() / "project"))
        (root / "pyproject.toml").touch()
        asyncio.run(compare(root, root / options.file, options.rounds))


if __name__ == "__main__":
    main()
