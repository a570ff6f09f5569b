"""One failure of a log, laid over the project."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inplace_lint.findings import Finding, Location
from inplace_lint.logs.code import Code, Function
from inplace_lint.logs.expressions import assignments, called_name, names_in, own_nodes
from inplace_lint.logs.failures import Failure
from inplace_lint.logs.places import Place
from inplace_lint.logs.reach import Reach

CALLS_BACKWARD = re.compile(r"backward\w*\s*\(|\bgrad\s*\(")
_MOST_STATEMENTS = 300


class Clue(NamedTuple):
    """One way in which a finding fits the log. The text is shown, if there is one."""

    weight: float
    text: str = ""


class Candidate(NamedTuple):
    """A guess is a suspect that fits the log, and no finding of the analysis."""

    finding: Finding
    clues: Sequence[Clue]
    is_guess: bool = False

    @property
    def score(self) -> float:
        return sum(clue.weight for clue in self.clues)


class Suspect(NamedTuple):
    """`written` is as in its `Fate`."""

    code: Code
    node: ast.expr | ast.stmt
    kind: str
    written: tuple[str, ...] = ()
    is_open: bool = False
    was_reached: bool = False

    @property
    def location(self) -> Location:
        return self.code.location(self.node)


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

    @cached_property
    def behind_the_loss(self) -> dict[ast.AST, int]:
        """The statements that feed it, with their distances: by assignments, and by functions with a unique name."""
        returns: dict[str, list[list[tuple[Code, ast.stmt]]]] = defaultdict(list)
        for code in self.reachable:
            for function in (each for each in ast.walk(code.tree) if isinstance(each, Function)):
                returns[function.name].append([(code, it) for it in own_nodes(function) if isinstance(it, ast.Return)])
        starts = [(it.code, it.statement) for it in self.backward or self.innermost if it.is_certain and it.statement]
        starts += [each for step in returns["training_step"] if not self.backward for each in step]
        pending = deque((0, *start) for start in starts)
        distances: dict[ast.AST, int] = {}
        while pending and len(distances) < _MOST_STATEMENTS:
            distance, code, statement = pending.popleft()
            if statement in distances or hasattr(statement, "body"):
                continue
            distances[statement] = distance
            value = (
                statement if isinstance(statement, ast.AugAssign) else getattr(statement, "value", None) or statement
            )
            for name in sorted(names_in(value)):
                latest = assignments(code.scope_of(statement), name, statement.lineno)[:1]
                pending += [(distance + 1, code, each) for each in latest]
            for called in (returns.get(called_name(part), []) for part in ast.walk(value)):
                pending += [(distance + 1, *each) for only in called if len(called) == 1 for each in only]
        return distances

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
            if self._mentions[outermost.name] < 2 and not may_be_registered:
                clues.append(Clue(-2))
        return clues

    @cached_property
    def _mentions(self) -> Counter[str]:
        """A name that is mentioned once is defined and never used. `super(Name, self)` is no use of it."""
        texts = (self.log, *(code.source.text for code in self.reachable))
        return Counter(name for text in texts for name in re.findall(r"(?<!super\()\b\w+", text))
