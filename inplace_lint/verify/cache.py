"""Replays kept on disk. An entry holds a verdict and a plan, and never code."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path

import msgspec

from inplace_lint.sources.write import write_atomically
from inplace_lint.verify.devices import Device
from inplace_lint.verify.program import ADAPTATIONS, Plan
from inplace_lint.verify.script import build_script
from inplace_lint.verify.search import Replay
from inplace_lint.verify.tensors import SPREADS
from inplace_lint.verify.transcripts import transcript_script
from inplace_lint.version import VERSION
from inplace_lint.witness import Witness


class ReplayCache:
    """A cache that cannot be read or written is only slower. A witness with a transcript stands for that alone."""

    def __init__(self, folder: str | None, torch_version: str) -> None:
        self._folder = Path(folder, "verdicts") if folder else None
        self._torch_version = torch_version

    def get(self, witness: Witness, device: Device) -> Replay | None:
        if self._folder is None:
            return None
        try:
            replay = msgspec.json.decode((self._folder / self._key(witness, device)).read_bytes(), type=Replay)
        except (OSError, ValueError, msgspec.MsgspecError):
            return None
        plan = replay.plan
        in_range = plan.spread in range(len(SPREADS)) and set(plan.adaptations) <= set(range(len(ADAPTATIONS)))
        return replay if in_range else None

    def put(self, witness: Witness, device: Device, replay: Replay) -> None:
        if self._folder is None:
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(str(self._folder / self._key(witness, device)), msgspec.json.encode(replay))

    def _key(self, witness: Witness, device: Device) -> str:
        """The first script stands for the recipes, which a checkout can change within one version."""
        script = (
            transcript_script(witness.transcript)
            if witness.transcript
            else build_script(witness, Plan(), device.name).text
        )
        parts = (VERSION, self._torch_version, device, witness, script)
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32] + ".json"
