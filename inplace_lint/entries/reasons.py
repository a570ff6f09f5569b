"""Why an entry point is worth running.

Its own code holds a suspect; or it hands values to code whose suspects depend on them; or it joins a model to training
in a way that is new in its file. Anything else could only repeat what another entry point shows.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from inplace_lint.entries.candidates import Entry
from inplace_lint.facts import vocabulary
from inplace_lint.facts.graph import CALLED, Graph
from inplace_lint.facts.names import Definition, Lineage, Target
from inplace_lint.facts.records import DATA, DERIVED, GIVEN, HELD, REPEATED, Suspect
from inplace_lint.facts.scan import facts_of
from inplace_lint.limits import Limits
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.torchmodel import externals

# The kinds of suspect that a function can show to be a hazard with no model around it and no training.
SELF_CONTAINED = frozenset(("write", "flag", "domain", "overload", "inference", "backward"))
_FED = frozenset(("write", "flag", "domain"))  # the layers before and after decide these
_ON_VALUES = frozenset(("domain",))
_WRITING = SELF_CONTAINED - _ON_VALUES | {"unrecorded write"}
_WEIGHTS = frozenset(("weight", "bias", "parameters"))
_PHASES = frozenset(("fit", "validate", "test", "predict", "train", "evaluate"))  # of the libraries' trainers
_EXTENDED = ("Module", "Sequential", "Model", "Callback")  # the libraries' base classes


class Reasons:
    def __init__(self, path: str, project: Project, graph: Graph, limits: Limits, *, with_opt_in: bool) -> None:
        self._path = path
        self._project = project
        self._graph = graph
        self._hops = limits.hops
        self._with_opt_in = with_opt_in
        self._joins: set[frozenset[object]] = set()
        self.quiet: set[ir.Node] = set()  # models whose own runs wrote to nothing that was saved, or was given to them
        self._bears: dict[tuple[ir.Node, bool], bool] = {}

    def suspects(self, code: ir.Node) -> list[Suspect]:
        return [suspect for suspect in facts_of(code).live if self._with_opt_in or not suspect.is_opt_in]

    def code_of_model(self, cls: ir.ClassDef) -> list[Definition]:
        """The class's own methods that building and calling it runs."""
        return [code for code in self._graph.methods(self._lineage(cls), ("__init__", *CALLED)) if _is_in(cls, code)]

    def for_script(self, entry: Entry) -> Entry:
        """A script always runs, since only a run shows what its registries and configs put together."""
        code = self._graph.around([Definition(self._path, entry.node)], None, hops=2 * self._hops)
        return replace(entry, may_train=any(map(self._graph.trains, code)))

    def may_be_trained(self, cls: ir.ClassDef) -> bool:
        """Whether a class has a step for a library's trainer, or inherits one that trains."""
        methods = self._lineage(cls).methods
        inherited = (code.node for each in methods.values() for code in each if not _is_in(cls, code))
        return not methods.keys().isdisjoint(("training_step", "compute_loss")) or any(
            isinstance(it, ir.Function) and "backward" in it.calls for it in inherited
        )

    def for_model(self, entry: Entry) -> Entry | None:
        cls = entry.node
        assert isinstance(cls, ir.ClassDef)
        lineage = self._lineage(cls)
        if lineage.methods.keys().isdisjoint(CALLED) and not any("Sequential" in it for it in lineage.outside):
            return entry if self._is_dataset_with_a_layer(lineage) else None
        running = self._graph.methods(lineage, CALLED)
        building = [*lineage.classes, *self._graph.methods(lineage, ("__init__",))]
        own = [it for code in running if _is_in(cls, code) for it in self.suspects(code.node)]
        if any(
            self._graph.builds(code) or facts_of(code.node).members.keys() & _WEIGHTS for code in building
        ):  # otherwise it has no weight to compute with, hide or write to
            made = (it for code in building if _is_in(cls, code) for it in self.suspects(code.node))
            own += (suspect for suspect in made if suspect.kind != "domain")
        reached = self._graph.methods(lineage, CALLED, DATA | HELD)
        kept = self._kept(building, lineage)
        is_fed = (
            any(suspect.kind in SELF_CONTAINED for suspect in own)
            or self._calls_suspects(running, lineage)
            or self._builds_suspects(building)
            or self._may_come_to_a_write([*self._handed_data(reached, lineage), *kept])
            or self._depends_on_arguments(kept, _ON_VALUES)
        )
        return replace(entry, varies_flags=is_fed) if is_fed or own else None

    def for_function(self, entry: Entry) -> Entry | None:
        code = Definition(self._path, entry.node)
        lineage = self._lineage(entry.owner) if entry.owner else None
        own = self.suspects(entry.node)
        if any(suspect.kind == "flag" for suspect in own):  # as `dropout(x, p=rate, inplace=True)` depends on `rate`
            entry = replace(entry, varies_flags=True)
        if any(suspect.kind in ("backward", "step") for suspect in own) and entry.kind == "training":
            return entry
        nearby = list(self._graph.around(self._with_methods(code, lineage), lineage, hops=self._hops))
        if entry.kind == "training" or (any(map(self._graph.trains, nearby)) and self._drives_training(code, lineage)):
            if self._is_new_join(code, lineage, nearby):
                return replace(entry, may_train=entry.kind == "function")
        elif entry.kind == "loss":
            running = self._with_methods(code, lineage)
            handed = self._handed_data(running, lineage)
            if own or self._calls_suspects(running, lineage) or self._may_come_to_a_write(handed):
                return entry
        is_module = lineage is not None and any(map(self._graph.builds, lineage.classes + self._constructor(lineage)))
        is_module |= lineage is not None and any(name.endswith("Module") for name in lineage.outside)
        if any(suspect.kind in SELF_CONTAINED for suspect in own):
            is_wanted = is_module or any(map(self._graph.uses_tensors, nearby))
            is_wanted |= any(suspect.kind == "domain" for suspect in own) and self._graph.uses_arrays(code)
        else:
            is_wanted = self._graph.runs_ops(code) and self._hands_over(code, lineage)
            is_wanted = is_wanted or self._runs_inplace_layers(code, lineage)
        return replace(entry, builds_owner=is_module) if is_wanted else None

    def _runs_inplace_layers(self, code: Definition, lineage: Lineage | None) -> bool:
        """As a method does that collects the activations of its model's layers, one by one."""
        passed = facts_of(code.node).passed_to_values
        if lineage is None or not (passed & DATA and passed & REPEATED):
            return False
        return any(it.kind == "flag" for code in self._constructor(lineage) for it in facts_of(code.node).suspects)

    def _drives_training(self, code: Definition, lineage: Lineage | None) -> bool:
        """Calling a model is not training, even if some layer inside it has a backward of its own."""
        graph = self._graph
        models = [it for it in map(graph.names.lineage, graph.classes(code)) if "forward" in it.methods]
        of_models = {method for model in models for method in graph.methods(model, ("__init__", "forward"))}
        called = list(graph.around(self._with_methods(code, lineage), lineage, hops=1))
        further = graph.around([it for it in called if it not in of_models], None, hops=self._hops - 1)
        return any(map(graph.trains, (*called, *further)))

    def _is_dataset_with_a_layer(self, lineage: Lineage) -> bool:
        """What its constructor computes with weights, every epoch backpropagates."""
        if "__getitem__" not in lineage.methods or not any(base.endswith("Dataset") for base in lineage.outside):
            return False
        nearby = self._graph.around([*self._constructor(lineage)], lineage, hops=self._hops)
        return any(map(self._graph.names_a_layer, nearby))

    def _lineage(self, cls: ir.ClassDef) -> Lineage:
        return self._graph.names.lineage(Definition(self._path, cls))

    def _constructor(self, lineage: Lineage) -> tuple[Definition, ...]:
        return tuple(self._graph.methods(lineage, ("__init__",)))

    def _with_methods(self, code: Definition, lineage: Lineage | None) -> list[Definition]:
        return [code, *(self._graph.methods(lineage, facts_of(code.node).members) if lineage else ())]

    def _kept(self, building: list[Definition], owner: Lineage) -> list[Definition]:
        """The functions that constructors keep for `forward`. A base class in another file may name any table."""
        own = self._factories(code for code in building if code.path == building[0].path)
        return [it for code in dict.fromkeys((*building, *own)) for it in self._graph.held(code, owner)]

    def _may_come_to_a_write(self, start: list[Definition], *, only_to_arguments: bool = False) -> bool:
        """Also by way of a table, an object or a function as a value. Further off, only an argument is followed."""
        near = list(self._graph.around(start, None, hops=1, passing=DATA | HELD))
        return any(
            suspect.is_on_argument or (not only_to_arguments and code in near and self._is_a_helper(code))
            for code in self._graph.around(near, None, passing=GIVEN)
            for suspect in facts_of(code.node).suspects
            if suspect.kind in _WRITING and not suspect.cleared
        )

    def _is_a_helper(self, code: Definition) -> bool:
        """A plain function that computes with tensors. A method's other writes are mostly to its object's counters."""
        params = code.node.params if isinstance(code.node, ir.Function) else ()
        return all(param.name != "self" for param in params[:1]) and self._graph.runs_ops(code)

    def _handed_data(self, running: list[Definition], owner: Lineage | None) -> list[Definition]:
        return [it for code in running for it in self._graph.callees(code, owner, DATA | HELD)]

    def _calls_suspects(self, running: list[Definition], lineage: Lineage | None) -> bool:
        """A helper's suspects are errors only where its result is trained on, which its own run cannot show."""
        return any(
            suspect.is_on_argument or (suspect.kind in _FED and (code in running or self._graph.runs_ops(code)))
            for code in self._graph.around(running, lineage, passing=DATA)
            for suspect in self.suspects(code.node)
        )

    def _hands_over(self, code: Definition, lineage: Lineage | None) -> bool:
        """Whether it passes tensors to code that writes to its arguments, or takes their root or their log."""
        members = [name for name, passed in facts_of(code.node).members.items() if passed & DATA]
        methods = self._graph.methods(lineage, members, GIVEN | DERIVED) if lineage else []
        return self._depends_on_arguments([*methods, *self._graph.callees(code, lineage, DATA)])

    def _depends_on_arguments(self, start: list[Definition], kinds: frozenset[str] = SELF_CONTAINED) -> bool:
        return any(
            suspect.is_on_argument and suspect.kind in kinds
            for code in self._graph.around(start, None, passing=GIVEN | DERIVED)
            for suspect in self.suspects(code.node)
        )

    def _builds_suspects(self, building: list[Definition], *, is_outermost: bool = True) -> bool:
        """Whether constructors make a layer whose suspects depend on its neighbours, or on the layers it is given."""
        for code in self._factories(building):
            if any(suspect.kind == "flag" for suspect in self.suspects(code.node)):
                return True
            is_direct = is_outermost and code in building
            for target, _ in self._graph.uses(code):
                if isinstance(target, str):
                    if externals.may_write(target) or self._project.is_installed(target):
                        return True
                elif isinstance(target.node, ir.ClassDef) and self._bears_on_holder(target, is_direct=is_direct):
                    return True
        return False

    def _factories(self, building: Iterable[Definition]) -> Iterator[Definition]:
        """Constructors, and the functions and tables near them."""
        ring = list(building)
        seen = set(ring)
        for _ in range(self._hops + 1):
            yield from ring
            targets = (use.target for code in ring for use in self._graph.uses(code))
            near = (it for it in targets if isinstance(it, Definition) and not isinstance(it.node, ir.ClassDef))
            ring = [code for code in dict.fromkeys(near) if code not in seen]
            seen.update(ring)

    def _bears_on_holder(self, cls: Definition, *, is_direct: bool) -> bool:
        """A layer's write to its input concerns every model around it. Other suspects concern the one that names it."""
        key = cls.node, is_direct
        if key not in self._bears:
            self._bears[key] = False  # a model may hold another of its kind
            lineage = self._graph.names.lineage(cls)
            if self._graph.methods(lineage, CALLED) or any("Sequential" in name for name in lineage.outside):
                taking_input = self._graph.methods(lineage, CALLED, GIVEN | DERIVED)
                needs_values = is_direct and self._depends_on_arguments(taking_input, _ON_VALUES)
                self._bears[key] = needs_values or self._may_write_for_holder(lineage, is_direct=is_direct)
        return self._bears[key]

    def _may_write_for_holder(self, lineage: Lineage, *, is_direct: bool) -> bool:
        building = [*lineage.classes, *self._constructor(lineage)]
        if building[0].node in self.quiet and not any(map(_lets_holder_choose_a_layer, building)):
            return False
        running = self._graph.methods(lineage, CALLED)
        return (
            (is_direct and any(it.kind == "write" for code in running for it in self.suspects(code.node)))
            or self._depends_on_arguments(self._graph.methods(lineage, CALLED, GIVEN | DERIVED), _WRITING)
            or self._may_come_to_a_write(self._kept(building, lineage), only_to_arguments=True)
            or self._builds_suspects(building, is_outermost=False)
        )

    def _is_new_join(self, code: Definition, lineage: Lineage | None, nearby: list[Definition]) -> bool:
        """Whether a function brings training something that the trainer's own run has not, nor one before it.

        Ten tests that hand one model to one trainer are one join, and those that hand it none are no join.
        """
        graph = self._graph
        facts = facts_of(code.node)
        trainers = {it.node.name for it in nearby if isinstance(it.node, ir.Function) and vocabulary.trains(it.node)}
        own_class = {it.node.name for it in self._with_methods(code, lineage) if isinstance(it.node, ir.Function)}
        if not trainers.isdisjoint((*facts.names, *own_class)):
            return True
        named = [target for target, _ in graph.uses(code) if self._may_be_part_of_a_model(target)]
        methods = _PHASES.union(*(graph.names.lineage(cls).methods for cls in graph.classes(code)))
        called = {name: sort & REPEATED for name, sort in facts.attributes.items() if name in methods}
        holds_parts = lineage is not None and any(map(graph.names_a_layer, self._constructor(lineage)))
        join = frozenset((*named, *graph.classes(code), *called.items(), *facts.members))
        is_new = join not in self._joins
        self._joins.add(join)
        return is_new and bool(named or holds_parts)

    def _may_be_part_of_a_model(self, target: Target) -> bool:
        """A layer, a class that has a `forward` or a library's hooks, or a function that makes one.

        A `main(config)` that also trains it is a whole program, and has a run of its own.
        """
        if isinstance(target, str):
            return target.startswith("torch.nn.")
        if not isinstance(target.node, ir.ClassDef):
            nearby = self._graph.around([target], None, hops=self._hops)
            return self._graph.names_a_layer(target) and not any(map(self._graph.trains, nearby))
        lineage = self._graph.names.lineage(target)
        return "forward" in lineage.methods or any(base.endswith(_EXTENDED) for base in lineage.outside)


def _is_in(cls: ir.ClassDef, code: Definition) -> bool:
    return code.node is cls or code.node in cls.body


def _lets_holder_choose_a_layer(code: Definition) -> bool:
    """As `act_layer()` does for an argument, or the default `act=nn.GELU()`."""
    if not isinstance(code.node, ir.Function):
        return False
    return facts_of(code.node).calls_a_value or any(isinstance(it.default, ir.Call) for it in code.node.params)
