"""Questions about a definition together with those that it names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from inplace_lint import conventions
from inplace_lint.facts import vocabulary
from inplace_lint.facts.names import Definition, Lineage, Names, Target
from inplace_lint.facts.records import Facts, Sort
from inplace_lint.facts.scan import facts_of
from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.reads import Remembered

CALLED = ("forward", "__call__", "backward")  # what runs when an object, or a custom Function, is applied


class Use(NamedTuple):
    """A definition names a `target`, and calls it with values of some sort."""

    target: Target
    passed: Sort


class Graph:
    def __init__(self, project: Project) -> None:
        self.names = Names(project)
        self._uses: Remembered[Definition, list[Use]] = Remembered()
        self._callees: Remembered[tuple[Definition, Sort], list[Definition]] = Remembered()
        self._named: Remembered[tuple[Definition, Callable[[str], bool]], bool] = Remembered()

    def uses(self, code: Definition) -> list[Use]:
        return self._uses.get(self._find_uses, code)

    def _find_uses(self, code: Definition) -> list[Use]:
        facts = facts_of(code.node)
        resolve = self.names.resolve
        # Whatever led to one `table.append(...)` has led to the others, which would otherwise all name each other.
        own = set() if isinstance(code.node, (ir.Function, ir.ClassDef)) else set(bindings.names_touched(code.node))
        return [
            Use(target, passed)
            for name, passed in facts.names.items()
            if name.partition(".")[0] not in own
            for target in resolve(code.path, name, facts.imports)
        ]

    def methods(self, lineage: Lineage, first: Iterable[str], passing: Sort = 0) -> list[Definition]:
        """Some methods of a class, and those that they call on the same object: with `passing`, with such a value."""
        wanted = [name for name in first if name in lineage.methods]
        seen = set(wanted)
        found = []
        for name in wanted:
            for method in lineage.methods[name]:
                found.append(method)
                for member, passed in facts_of(method.node).members.items():
                    if member in lineage.methods and member not in seen and (passed & passing or not passing):
                        seen.add(member)
                        wanted.append(member)
        return found

    def callees(self, code: Definition, owner: Lineage | None, passing: Sort = 0) -> Iterator[Definition]:
        """The functions and methods that some code may call: with `passing`, with such a value.

        An attribute is matched with the methods of the classes that the code names, or that its constructor does.
        """
        yield from self._callees.get(self._find_callees, (code, passing))
        if owner and (attributes := _attributes_of(code, passing)):
            for constructor in owner.methods.get("__init__", ()):
                for field in self.classes(constructor):
                    yield from self.methods(self.names.lineage(field), attributes, passing)

    def _find_callees(self, question: tuple[Definition, Sort]) -> list[Definition]:
        code, passing = question
        facts = facts_of(code.node)
        attributes = _attributes_of(code, passing)
        found = []
        for target, passed in self.uses(code):
            if isinstance(target, str):
                continue
            # `attend = table.get(name, plain); attend(query)`. One from another file is nearly always a decorator.
            by_value = facts.passed_to_values if target.path == code.path else 0
            if isinstance(target.node, ir.ClassDef):
                entrances = ("forward", "__call__") if passing else ("__init__", "forward", "__call__")
                found += self.methods(self.names.lineage(target), (*entrances, *attributes), passing)
            elif not passing or not isinstance(target.node, ir.Function) or passing & (passed or by_value):
                found.append(target)
        return found

    def classes(self, code: Definition) -> Iterator[Definition]:
        targets = (use.target for use in self.uses(code))
        return (it for it in targets if isinstance(it, Definition) and isinstance(it.node, ir.ClassDef))

    def around(
        self, start: list[Definition], owner: Lineage | None, *, hops: int | None = None, passing: Sort = 0
    ) -> Iterator[Definition]:
        """Some code and all that it may call, nearest first."""
        seen = set(start)
        ring = start
        distance = 0
        while ring:
            yield from ring
            if distance == hops:
                return
            callees = (it for code in ring for it in self.callees(code, None if distance else owner, passing))
            ring = [callee for callee in dict.fromkeys(callees) if callee not in seen]
            seen.update(ring)
            distance += 1

    def shows(self, code: Definition, own: Callable[[Facts], bool], outside: Callable[[str], bool]) -> bool:
        """Whether some code passes a test of its facts, or names something from outside that passes another."""
        return own(facts_of(code.node)) or self._named.get(self._names_from_outside, (code, outside))

    def _names_from_outside(self, question: tuple[Definition, Callable[[str], bool]]) -> bool:
        code, outside = question
        for target, _ in self.uses(code):
            is_class = isinstance(target, Definition) and isinstance(target.node, ir.ClassDef)
            names = self.names.lineage(target).outside if is_class else (target,)  # type: ignore[arg-type]
            if any(isinstance(name, str) and outside(name) for name in names):
                return True
        return False

    def trains(self, code: Definition) -> bool:
        if isinstance(code.node, ir.Function) and vocabulary.trains(code.node):
            return True
        return self.shows(code, _has_backward, _is_trainer)

    def builds(self, code: Definition) -> bool:
        """Whether it may make a layer, a weight or an optimizer."""
        return facts_of(code.node).calls_a_value or self.names_a_layer(code)

    def builds_a_module(self, code: Definition) -> bool:
        near = self.around([code], None, hops=1)
        return facts_of(code.node).calls_a_value or any(self.shows(it, _never, _is_module) for it in near)

    def names_a_layer(self, code: Definition) -> bool:
        return self.shows(code, _never, _is_layer)

    def uses_tensors(self, code: Definition) -> bool:
        return self.shows(code, lambda facts: facts.uses_tensors, _is_torch)

    def uses_arrays(self, code: Definition) -> bool:
        return self.shows(code, _never, _is_numpy)

    def runs_ops(self, code: Definition) -> bool:
        """Whether its own code computes with tensors, as opposed to only naming layers."""
        names = (use.target for use in self.uses(code) if isinstance(use.target, str))
        return facts_of(code.node).uses_tensors or any(_is_torch(name) and not _is_class(name) for name in names)

    def switches_autograd(self, code: Definition) -> bool:
        return self.trains(code) or self.shows(code, _switches, _is_switch)


def _attributes_of(code: Definition, passing: Sort) -> list[str]:
    return [name for name, passed in facts_of(code.node).attributes.items() if passed & passing or not passing]


def _never(_: Facts) -> bool:
    return False


def _has_backward(facts: Facts) -> bool:
    return any(suspect.kind == "backward" for suspect in facts.live)


def _switches(facts: Facts) -> bool:
    return any(name in vocabulary.SWITCHES or vocabulary.writes(name) for name in facts.attributes)


def _is_switch(name: str) -> bool:
    return _is_torch(name) and name.rpartition(".")[2] in vocabulary.SWITCHES


def _is_trainer(name: str) -> bool:
    return name.endswith("Trainer") and name.startswith(("lightning", "pytorch_lightning", "transformers"))


def _is_torch(name: str) -> bool:
    return name.startswith(("torch", "einops", "tensorflow", "lightning", "pytorch_lightning"))


def _is_numpy(name: str) -> bool:
    return name.startswith("numpy.")


def _is_class(name: str) -> bool:
    return name.rpartition(".")[2][:1].isupper()


def _is_layer(name: str) -> bool:
    is_of_torch = name.startswith(("torch.nn.", "torch.optim.", "lightning", "pytorch_lightning"))
    return _is_class(name) and (is_of_torch or bool(conventions.LAYER_CLASS.search(name)))


def _is_module(name: str) -> bool:
    return _is_layer(name) and not name.endswith((".Parameter", ".Buffer"))
