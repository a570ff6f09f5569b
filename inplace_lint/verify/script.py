"""Turn steps into a script that needs only torch."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from inplace_lint.verify.helpers import HELPERS
from inplace_lint.verify.samples import FITS, SPREADS
from inplace_lint.verify.statements import Statement
from inplace_lint.witness import Place, Steps

# Python looks for an encoding declaration in the first two lines, so no text of the user's may stand there.
SIGNATURE = "# A replay written by inplace-lint. It needs only torch.\n#\n"
OPENING = """
def replay(control):
    torch.manual_seed(0)"""
MAIN = """

if __name__ == "__main__":
    print("torch", torch.__version__, "on", device)
    for name, control in [("control", True), ("hazard", False)]:
        try:
            print(f"{name}:", replay(control) or "no error")
        except RuntimeError as error:
            print(f"{name}: RuntimeError: {error}")
"""


class Plan(Struct, frozen=True):
    """What a pattern leaves open: the number of each step's fit, and that of the spread of made-up values."""

    fits: tuple[Annotated[int, Meta(ge=0, lt=len(FITS))], ...] = ()
    spread: Annotated[int, Meta(ge=0, lt=len(SPREADS))] = 0


class Script(Struct, frozen=True):
    """`steps` maps line numbers to step numbers."""

    text: str
    steps: dict[int, int]


def build_script(
    steps: Steps,
    plan: Plan,
    device: str,
    heading: Sequence[str] = (),
    where: Callable[[Place], str] = lambda place: "",
) -> Script:
    """`heading` and `where` add comments, and never change the code."""
    body: list[tuple[int, str]] = []
    depth = 1
    for number, step in enumerate(steps):
        if step.action == "end":
            depth -= 1
        fit = FITS[plan.fits[number] if number < len(plan.fits) else 0]
        lines = Statement(steps, number, fit, SPREADS[plan.spread]).lines()
        if comment := ": ".join(filter(None, (where(step.place) if step.place else "", step.remark))):
            lines.insert(0, f"# {_printable(comment)}")
        body += ((number, "    " * depth + line) for line in lines)
        if step.action == "define":
            depth += 1
    code = _without_unused_variables("\n".join(line for _, line in body))
    preamble = _preamble(heading, code, device)
    numbers = {place: number for place, (number, _) in enumerate(body, preamble.count("\n") + 2)}
    return Script(f"{preamble}\n{code}\n{MAIN}", numbers)


def _without_unused_variables(code: str) -> str:
    uses = Counter(re.findall(r"\bt\d+\b", _without_comments(code)))
    return re.sub(r"(?m)^( +)(t\d+) = ", lambda found: found[0] if uses[found[2]] > 1 else found[1], code)


def _without_comments(code: str) -> str:
    return re.sub(r"#.*", "", code)


def _preamble(heading: Sequence[str], code: str, device: str) -> str:
    lines = SIGNATURE.splitlines()
    for paragraph in heading:
        lines += (f"# {line}" for line in textwrap.wrap(_printable(paragraph), 110, break_long_words=False))
    called = set(re.findall(r"(?<![\w.])([\w.]+)\(", _without_comments(code)))
    if any(name.startswith("einops.") for name in called):
        lines.append("import einops")
    lines += ["import torch", "", f"device = torch.device({device!r})", ""]
    lines += (source for name, source in HELPERS.items() if name in called)
    lines.append(OPENING)
    if "observed" in called:
        lines.append("    leaves.clear()")
    return "\n".join(lines)


def _printable(text: str) -> str:
    """Text for a comment. Line breaks and other control characters become escapes, so it stays a comment."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
