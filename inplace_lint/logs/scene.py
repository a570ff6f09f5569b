"""One failure of a log, laid over the project."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inplace_lint.findings import Finding, Location
from inplace_lint.logs.code import Code
from inplace_lint.logs.failures import Failure
from inplace_lint.logs.places import Place
from inplace_lint.logs.reach import Reach

CALLS_BACKWARD = re.compile(r"backward\w*\s*\(|\bgrad\s*\(")


class Clue(NamedTuple):
    """One way in which a finding fits the log. The text is shown, if there is one."""

    weight: float
    text: str = ""


class Candidate(NamedTuple):
    """A guess comes from the log and the syntax, and not from the analysis."""

    finding: Finding
    clues: Sequence[Clue]
    is_guess: bool = False

    @property
    def score(self) -> float:
        return sum(clue.weight for clue in self.clues)


@dataclass(frozen=True)
class Scene:
    """`frames` and `forward` hold the places of the failure's frames that are in the project, outermost first."""

    log: str
    failure: Failure
    frames: Sequence[Sequence[Place]]
    forward: Sequence[Sequence[Place]]
    files: Mapping[str, Code]
    reach: Reach

    @property
    def innermost(self) -> Sequence[Place]:
        return self.frames[-1] if self.frames else ()

    @cached_property
    def backward(self) -> Sequence[Place]:
        """None, if a framework calls it or the log is cut short."""
        calls = ([each for each in places if CALLS_BACKWARD.search(each.text)] for places in reversed(self.frames))
        return next(filter(None, calls), ())

    @cached_property
    def reachable(self) -> list[Code]:
        return [code for path, code in self.files.items() if self.reach.allows(path)]

    def text_at(self, at: Location) -> str:
        code = self.files.get(at.path)
        return code.statement_text(code.line_of(at)) if code else ""

    @property
    def shows_a_backward(self) -> bool:
        """In code of the user's, whether or not that is in the project."""
        own = (frame for frame in self.failure.frames if not re.search(r"-packages|torch", frame.path))
        return any(CALLS_BACKWARD.search(frame.code) for frame in own)

    def is_in_one_function(self, one: Location, other: Location) -> bool:
        code = self.files.get(one.path)
        return code is not None and Place(code, code.line_of(one), True).shares_function_with(other)

    def quotes(self, at: Location) -> bool:
        """For a line that is in the prose, or whose frame has lost its header."""
        return self.text_at(at).partition("#")[0].strip() in self.log

    def whereabouts(self, code: Code, node: ast.AST | None) -> list[Clue]:
        """How likely it is that this code ran at all."""
        clues = []
        if code.path in self.reach.imported:
            clues.append(Clue(1, "" if code.path in self.reach.named else "the log's files import this one"))
        elif self.reach.names_in_a_string(code.path):
            clues.append(Clue(1))
        for outermost in code.definitions_around(node)[-1:]:
            may_be_registered = outermost.decorator_list or getattr(outermost, "keywords", None)
            clues.append(Clue(-2 * (self._mentions[outermost.name] < 2 and not may_be_registered)))
        return clues

    @cached_property
    def _mentions(self) -> Counter[str]:
        """A name that is mentioned once is defined and never used. `super(Name, self)` is no use of it."""
        texts = (self.log, *(code.source.text for code in self.reachable))
        return Counter(name for text in texts for name in re.findall(r"(?<!super\()\b\w+", text))
