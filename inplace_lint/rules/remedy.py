"""A fix before it has positions. Each of its changes names IR nodes of the file `path` by their ordinals."""

from __future__ import annotations

from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

Parts: TypeAlias = tuple[str | int, ...]  # text, and the nodes whose source is copied

MODULES = {"{torch}": "torch", "{F}": "torch.nn.functional"}  # parts that stand for the file's name for a module


class _Change(Struct, frozen=True, tag=True):
    path: str
    at: int


class Replace(_Change, frozen=True):
    """Replace an expression or a simple statement. `enclose` says that its parent needs the new one in parentheses."""

    parts: Parts
    enclose: bool = False


class Unaugment(_Change, frozen=True):
    """Turn `target op= value` into `target = target op value`. `enclose` says that the value needs parentheses."""

    target: int
    op: str
    value: int
    enclose: bool


class Insert(_Change, frozen=True):
    """Add statements next to a simple statement. A part that is a line end separates them."""

    parts: Parts
    after: bool = False


class Enclose(_Change, frozen=True):
    """Put the simple statements from `at` to `last` in a block whose header is `parts`."""

    last: int
    parts: Parts


class Rearrange(_Change, frozen=True):
    """Change a call's arguments. Each of `moved` goes to the end under a keyword, or is dropped if that is None."""

    moved: tuple[tuple[int, str | None], ...] = ()
    added: tuple[str, ...] = ()


class Move(_Change, frozen=True):
    """Put the lines of the `copied` statements next to the statement `at`, and remove those of the `taken` ones."""

    copied: tuple[int, ...] = ()
    taken: tuple[int, ...] = ()
    after: bool = False


Change: TypeAlias = Replace | Unaugment | Insert | Enclose | Rearrange | Move


class Remedy(Struct, frozen=True):
    """What to do about a hazard. `help` replaces the rule's, and is all there is if there are no `changes`.

    It is `safe` if it keeps every value, `unless` one of these regular expressions matches in the project's code.
    `script` is the file that holds the changes, if its own top level has the hazard.
    """

    title: str = ""
    changes: tuple[Change, ...] = ()
    help: str = ""
    safe: bool = False
    unless: frozenset[str] = frozenset()
    script: str | None = None

    def joined(self, other: Remedy | None) -> Remedy:
        """With the remedy that another entry point has for the same write, which may break other saves there."""
        if other is None or not (self.safe and other.safe):
            return self
        changes = tuple(dict.fromkeys(self.changes + other.changes))
        return replace(self, changes=changes, unless=self.unless | other.unless)


def ordinals(change: Change) -> list[int]:
    """The nodes whose positions a change needs."""
    match change:
        case Replace() | Insert():
            return [change.at, *(part for part in change.parts if isinstance(part, int))]
        case Unaugment():
            return [change.at, change.target, change.value]
        case Enclose():
            return [change.at, change.last]
        case Move():
            return [change.at, *change.copied, *change.taken]
    return [change.at, *(at for at, _ in change.moved)]
