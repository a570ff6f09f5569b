"""What a caller asks of the verifier, and what it gets back."""

from __future__ import annotations

from msgspec import Struct

from inplace_lint.findings import Finding


class VerifyError(Exception):
    """The user asked for something that cannot be had: a device, an interpreter, a folder or torch itself."""


class VerifyOptions(Struct, frozen=True):
    """`required` makes a missing torch an error. `root` is the checked project, from which nothing is imported."""

    device: str = "auto"
    python: str | None = None
    repro_dir: str | None = None
    cache_dir: str | None = None
    required: bool = False
    root: str = "."


class Verification(Struct, frozen=True):
    """`notices` are said once for the whole run."""

    findings: tuple[Finding, ...]
    notices: tuple[str, ...] = ()
