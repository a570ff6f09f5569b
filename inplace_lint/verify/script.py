"""Turn a witness into a script that needs only torch."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inplace_lint.verify.program import Plan, Program, Unreplayable, literal
from inplace_lint.verify.steps import write_steps
from inplace_lint.witness import Place, Witness

# Python looks for an encoding declaration in the first two lines, so no text of the user's may stand there.
SIGNATURE = "# A replay written by inplace-lint. It needs only torch.\n#\n"
MAIN = """

if __name__ == "__main__":
    print("torch", torch.__version__, "on", device)
    for name, control in [("control", True), ("hazard", False)]:
        try:
            print(f"{name}:", replay(control) or "no error")
        except RuntimeError as error:
            print(f"{name}: RuntimeError: {error}")
"""


@dataclass(frozen=True)
class Script:
    """`steps` maps line numbers to step numbers. `replaced` lists the ops that lost some of the user's literals."""

    text: str
    steps: dict[int, int]
    replaced: tuple[str, ...]


def build_script(
    witness: Witness,
    plan: Plan,
    device: str,
    heading: Sequence[str] = (),
    where: Callable[[Place], str] = lambda place: "",
) -> Script:
    """`heading` and `where` add comments, and never change the code."""
    if witness.obstacle or not witness.steps:
        raise Unreplayable(witness.obstacle or "the witness is empty")
    program = Program(witness, plan)
    write_steps(program, witness.steps)

    lines = preamble([*heading, f"The control {witness.control}." * bool(witness.control)], program.imports, device)
    steps = {}
    for line in program.lines:
        comment = ": ".join(filter(None, (where(line.place) if line.place else "", line.remark)))
        if line.code or comment:
            lines.append("    " * line.depth + (line.code or f"# {_printable(comment)}"))
            steps[len(lines)] = line.step
    return Script("\n".join(lines) + "\n" + MAIN, steps, tuple(dict.fromkeys(program.replaced)))


def preamble(heading: Sequence[str], imports: set[str], device: str) -> list[str]:
    """A script's lines up to the first step of its `replay`."""
    lines = SIGNATURE.splitlines()
    for paragraph in heading:
        lines += (f"# {line}" for line in textwrap.wrap(_printable(paragraph), 110, break_long_words=False))
    kind, _, index = device.partition(":")
    arguments = [literal(kind), *[literal(int(index or 0))] * bool(index)]
    lines += sorted({"import torch", *imports}, key=lambda line: (line.startswith("from"), line))
    lines += ["", f"device = torch.device({', '.join(arguments)})", "", ""]
    return [*lines, "def replay(control):", "    torch.manual_seed(0)"]


def _printable(text: str) -> str:
    """Text for a comment. Line breaks and other control characters become escapes, so it stays a comment."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
