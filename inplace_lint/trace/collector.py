"""What an import makes is there to stay. Not searching torch for garbage pays for the check-up of a small model."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            resume()


def resume() -> None:
    if not gc.get_freeze_count():  # this moves everything to the oldest generation
        gc.freeze()
        gc.unfreeze()
    gc.enable()
