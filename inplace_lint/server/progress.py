"""Show in the editor that a check is under way, if it takes long enough to be waited for."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from lsprotocol import types
from pygls.lsp.server import LanguageServer

_UNNOTICED_SECONDS = 0.5


@asynccontextmanager
async def showing_progress(server: LanguageServer, title: str) -> AsyncIterator[Callable[[int, int], None]]:
    """Gives a function that takes the number of files done, and their total."""
    token = str(uuid.uuid4())
    is_shown = False

    async def show() -> None:
        nonlocal is_shown
        await asyncio.sleep(_UNNOTICED_SECONDS)
        window = server.client_capabilities.window
        if window and window.work_done_progress:
            await asyncio.shield(server.work_done_progress.create_async(token))
            server.work_done_progress.begin(token, types.WorkDoneProgressBegin(f"inplace-lint: {title}", percentage=0))
            is_shown = True

    def report(done: int, total: int) -> None:
        if is_shown:
            step = types.WorkDoneProgressReport(message=f"{done} of {total} files", percentage=100 * done // total)
            server.work_done_progress.report(token, step)

    showing = asyncio.create_task(show())
    try:
        yield report
    except asyncio.CancelledError:  # the server is ending, and its output is closed
        is_shown = False
        raise
    finally:
        showing.cancel()
        if is_shown:
            server.work_done_progress.end(token, types.WorkDoneProgressEnd())
