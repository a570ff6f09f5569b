"""What a rule is, and what it yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from inplace_lint.findings import Level, Role
    from inplace_lint.syntax import ir
    from inplace_lint.tape.events import Backward, FunctionCall, Op, Read, Save, Site, Tape, Write
    from inplace_lint.tape.guards import Guard
    from inplace_lint.witness import Witness


@dataclass(frozen=True, slots=True)
class Label:
    role: Role
    message: str
    site: Site


@dataclass(frozen=True, slots=True)
class Substitution:
    """Replace `node`, an expression in the file `path`, by `template`.

    In the template, `{x}` stands for the source text of `holes["x"]`, which is in the same file. `{torch}` and `{F}`
    stand for the file's own names for `torch` and `torch.nn.functional`. Parentheses and imports are added as needed.
    """

    path: str
    node: ir.Node
    template: str
    holes: Mapping[str, ir.Node] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Insertion:
    """Add a statement, from a template, before or `after` the simple statement of `site`."""

    site: Site
    template: str
    holes: Mapping[str, ir.Node]
    after: bool = False


@dataclass(frozen=True, slots=True)
class Proposal:
    """A fix that a rule spells out itself. It is `safe` only if it changes no value and no gradient."""

    title: str
    substitutions: tuple[Substitution, ...]
    safe: bool = False
    insertions: tuple[Insertion, ...] = ()
    arguments: tuple[tuple[Site, str], ...] = ()  # calls, each with a keyword argument to add


@dataclass(frozen=True, slots=True)
class Way:
    """A way out of a hazard: what to do, its `effect` on training, and the edit that does it if there are `sites`.

    | edit | does to the sites |
    | --- | --- |
    | pass | gives the call the keyword argument `text` |
    | detach, no_grad, drop | detaches the expression; puts the statement under `no_grad`; removes it |
    | repeat | runs the statements again after the `anchor`, or before it if that is in a `loop` |
    | move, advance | moves the statements after the anchor; before it |
    """

    title: str
    effect: str
    edit: Literal["pass", "detach", "no_grad", "drop", "repeat", "move", "advance"]
    sites: tuple[Site, ...] = ()
    anchor: Site | None = None
    loop: Site | None = None
    text: str = ""


@dataclass(slots=True)
class Hazard:
    """A rule's answer: its wording, and the events on the tape that prove it, all possible under `guard`."""

    site: Site
    message: str
    label: str
    help: str
    guard: Guard
    related: list[Label] = field(default_factory=list)
    save: Save | None = None
    write: Write | None = None
    backward: Backward | None = None
    earlier_backward: Backward | None = None  # the one that freed the graph, or ended the step before
    op: Op | None = None  # the freed op, or the op that the rule is about
    read: Read | None = None
    function_call: FunctionCall | None = None
    witness: Witness | None = None  # set by a rule that builds its own
    remedy: Proposal | None = None  # likewise
    ways: tuple[Way, ...] = ()  # those that the help lists
    rests_on_arguments: bool = False  # it assumes something of the entry point's arguments, so real callers overrule it
    needs: str | None = None  # an opt-in rule that must be selected too, for a hazard that is true but remote
    before_torch: tuple[int, int] | None = None  # from this version on, torch behaves otherwise
    level: Level | None = None  # in place of the rule's
    needs_exact_run: bool = False  # it rests on what did not happen, which a summary may hide

    @property
    def is_silent(self) -> bool:
        """Whether it is a write to a saved tensor that gets past the version check."""
        save, write = self.save, self.write
        if save is None or write is None:
            return False
        return bool(save.unchecked or write.unchecked or save.tensor.counter is not write.tensor.counter)


@dataclass(frozen=True, slots=True)
class Rule:
    """`doc` is Markdown under fixed headings. A rule that is not `default` is opt-in."""

    code: str
    name: str
    level: Level
    summary: str
    doc: str
    check: Callable[[Tape], Iterable[Hazard]]
    default: bool = True
