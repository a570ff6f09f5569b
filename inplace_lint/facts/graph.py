"""Questions about a definition together with those that it names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from inplace_lint import conventions
from inplace_lint.facts import vocabulary
from inplace_lint.facts.names import Definition, Lineage, Names, Target
from inplace_lint.facts.records import ANY_MEMBER, DATA, DECORATES, HELD, Facts, Sort
from inplace_lint.facts.scan import facts_of
from inplace_lint.facts.sorts import root_of
from inplace_lint.syntax import bindings, ir
from inplace_lint.syntax.listings import DECORATED
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.reads import Remembered
from inplace_lint.syntax.walk import methods_of

CALLED = ("forward", "__call__", "backward")  # what runs when an object, or a custom Function, is applied


class Use(NamedTuple):
    """A definition names a `target`, and calls it with values of some sort."""

    target: Target
    passed: Sort


class Graph:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.names = Names(project)
        self._uses: Remembered[Definition, list[Use]] = Remembered()
        self._callees: Remembered[tuple[Definition, Sort], list[Definition]] = Remembered()
        self._objects: Remembered[tuple[Definition, bool], list[Lineage]] = Remembered()
        self._named: Remembered[tuple[Definition, Callable[[str], bool]], bool] = Remembered()

    def uses(self, code: Definition) -> list[Use]:
        return self._uses.get(self._find_uses, code)

    def _find_uses(self, code: Definition) -> list[Use]:
        facts = facts_of(code.node)
        resolve = self.names.resolve
        # Whatever led to one `table.append(...)` has led to the others, which would otherwise all name each other.
        own = set() if isinstance(code.node, (ir.Function, ir.ClassDef)) else set(bindings.names_touched(code.node))
        uses = [
            Use(target, passed)
            for name, passed in facts.names.items()
            if name.partition(".")[0] not in own
            for target in resolve(code.path, name, facts.imports)
        ]
        return uses + [Use(it, HELD) for it in self._registered_in(code, own)] if own else uses

    def _registered_in(self, table: Definition, names: set[str]) -> Iterator[Definition]:
        """The functions of a table's file with a decorator that is the table's method, or that names the table."""
        for function in self._project.bindings(table.path, DECORATED):
            assert isinstance(function, ir.Function)
            roots = {*map(root_of, function.decorators)}
            makers = (it for root in roots for it in self._project.bindings(table.path, root))
            named = {name.partition(".")[0] for it in makers if type(it) is ir.Function for name in facts_of(it).names}
            if not names.isdisjoint(roots | named):
                yield Definition(table.path, function)

    def methods(self, lineage: Lineage, first: Iterable[str], passing: Sort = 0) -> list[Definition]:
        """Some methods of a class, and those that they call on the same object: with `passing`, with such a value."""
        wanted = [name for name in first if name in lineage.methods]
        seen = set(wanted)
        found = []
        for name in wanted:
            for method in lineage.methods[name]:
                found.append(method)
                for member in _members_taking(method, lineage, passing):
                    if member in lineage.methods and member not in seen:
                        seen.add(member)
                        wanted.append(member)
        return found

    def callees(self, code: Definition, owner: Lineage | None, passing: Sort = 0) -> Iterator[Definition]:
        """The functions and methods that some code may call: with `passing`, with such a value.

        An attribute is matched with the methods of the classes that the code names, or that its constructor does.
        """
        yield from self._callees.get(self._find_callees, (code, passing))
        if owner and (attributes := _taking(facts_of(code.node).attributes, passing)):
            for constructor in owner.methods.get("__init__", ()):
                for field in self._objects_of(constructor, passing):
                    yield from self.methods(field, attributes, passing)

    def _find_callees(self, question: tuple[Definition, Sort]) -> list[Definition]:
        code, passing = question
        facts = facts_of(code.node)
        found = []
        for target, passed in self.uses(code):
            if isinstance(target, str):
                continue
            if isinstance(target.node, ir.ClassDef):
                entrances = ["forward", "__call__"]
                if not passing or (passing & HELD and passed & DATA):  # `Boxes(x).clip()` works on `x`
                    entrances += ("__init__", *facts.attributes)
                found += self.methods(self.names.lineage(target), entrances, passing)
            elif not passing or not isinstance(target.node, ir.Function) or passed & passing:
                found.append(target)
            elif passed == DECORATES:
                found += [target] if passing & HELD and self._may_matter_as_decorator(target, code) else ()
            elif (
                passing & facts.passed_to_values and not passed & DATA and (passing & HELD or target.path == code.path)
            ):
                found.append(target)  # `attend = table.get(name, plain); attend(query)`
        if attributes := _taking(facts.attributes, passing):
            found += (it for cls in self._objects_of(code, passing) for it in self.methods(cls, attributes, passing))
        return found

    def _may_matter_as_decorator(self, decorator: Definition, code: Definition) -> bool:
        """A run passes over one from another file that shows no sign of touching autograd."""
        return decorator.path == code.path or any(map(self.switches_autograd, self.around([decorator], None, hops=1)))

    def _objects_of(self, code: Definition, passing: Sort) -> list[Lineage]:
        """The classes that some code names. With `HELD`, also those of `build()` and of `layer.part`."""
        return self._objects.get(self._find_objects, (code, bool(passing & HELD)))

    def _find_objects(self, question: tuple[Definition, bool]) -> list[Lineage]:
        code, looks_inside = question
        makers = [code]
        for target, _ in self.uses(code) if looks_inside else ():
            if isinstance(target, Definition):
                is_class = isinstance(target.node, ir.ClassDef)
                makers += self.names.lineage(target).methods.get("__init__", ()) if is_class else (target,)
        return [*map(self.names.lineage, dict.fromkeys(cls for maker in makers for cls in self.classes(maker)))]

    def held(self, code: Definition, owner: Lineage) -> list[Definition]:
        """The functions that some code keeps for later, as `self.act = swish` and `lambda x: swish(x)` do."""
        facts = facts_of(code.node)
        named = (it for it, passed in self.uses(code) if passed & HELD and isinstance(it, Definition))
        found = [it for it in named if isinstance(it.node, ir.Function)]
        if attributes := _taking(facts.attributes, HELD):
            found += (it for cls in self._objects_of(code, 0) for it in self.methods(cls, attributes, DATA))
        is_constructor = code in owner.methods.get("__init__", ())
        return [*found, *self.methods(owner, _members_taking(code, owner, HELD) if is_constructor else (), DATA)]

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


def _taking(uses: dict[str, Sort], passing: Sort) -> list[str]:
    return [name for name, passed in uses.items() if passed & passing or not passing]


def _members_taking(code: Definition, owner: Lineage, passing: Sort) -> list[str]:
    """`getattr(self, name)` is taken to choose among the class's own methods."""
    members = _taking(facts_of(code.node).members, passing)
    if passing & HELD and ANY_MEMBER in members and isinstance(cls := owner.classes[0].node, ir.ClassDef):
        members += (method.name for method in methods_of(cls) if method.name != "__init__")
    return members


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
