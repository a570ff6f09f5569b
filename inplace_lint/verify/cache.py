"""Replays kept in memory and on disk. An entry holds a result and a plan, and never code."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

import msgspec

from inplace_lint.sources.write import write_atomically
from inplace_lint.verify.devices import Device
from inplace_lint.verify.judging import Replay
from inplace_lint.verify.samples import FITS, SPREADS
from inplace_lint.verify.script import Plan, build_script
from inplace_lint.version import VERSION
from inplace_lint.witness import Expectation, Steps


class ReplayCache:
    """A folder that cannot be read or written is only slower."""

    def __init__(self, folder: str | None, torch_version: str) -> None:
        self._folder = Path(folder, "verdicts") if folder else None
        self._torch_version = torch_version
        self._known: dict[str, Replay] = {}

    def key(self, steps: Steps, expects: Expectation, device: Device) -> str:
        """The first script stands for the recipes, which a checkout can change within one version."""
        script = build_script(steps, Plan(), device.name).text
        parts = (VERSION, self._torch_version, device, steps, expects, script)
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32] + ".json"

    def get(self, key: str) -> Replay | None:
        if key in self._known or self._folder is None:
            return self._known.get(key)
        try:
            replay = msgspec.json.decode((self._folder / key).read_bytes(), type=Replay)
        except (OSError, ValueError, msgspec.MsgspecError):
            return None
        in_range = replay.plan.spread in range(len(SPREADS)) and set(replay.plan.fits) <= set(range(len(FITS)))
        return replay if in_range else None

    def put(self, key: str, replay: Replay) -> None:
        self._known[key] = replay
        if self._folder is not None:
            with contextlib.suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                write_atomically(str(self._folder / key), msgspec.json.encode(replay))
