"""What a hazard assumes about the callers and the settings of its entry point."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile

from inplace_lint.engine.drafts import DraftNote
from inplace_lint.entries.candidates import is_made_for_training
from inplace_lint.entries.outcome import Outcome
from inplace_lint.ops.schema import RESULT
from inplace_lint.rules.rule import Hazard, Label, Rule
from inplace_lint.rules.wording import chain
from inplace_lint.syntax import ir
from inplace_lint.syntax.project import Project
from inplace_lint.syntax.spot import Spot
from inplace_lint.syntax.walk import last_name, methods_of, walk
from inplace_lint.tape import devices, dtypes, graph
from inplace_lint.tape.events import DATA, Op, Site, Tape
from inplace_lint.tape.guards import Guard, OutOfBudget

_NEEDS_ASSUMED_CALLER = ("IPL106", "IPL151", "IPL502")


def overruled_by(
    rule: Rule, hazard: Hazard, outcome: Outcome, guesses: Iterable[DraftNote]
) -> tuple[Spot | None, bool]:
    """The entered function whose real callers can overrule a hazard, and whether any caller does."""
    if hazard.made_at is not None:
        return Spot(hazard.made_at.path, hazard.made_at.node.at), True
    if outcome.method is None:
        return None, False
    last = hazard.last_time or outcome.entered_at + 1
    is_repeat = outcome.repeated_at is not None and last > outcome.repeated_at
    speculative = is_repeat or hazard.rests_on_arguments or rule.code in _NEEDS_ASSUMED_CALLER
    speculative |= any(note.kind == "flag" and note.is_weak for note in guesses)  # it may be only for inference
    # Whether a change to an argument matters depends on what the caller passes, and does with the result.
    speculative |= rule.code == "IPL302" and hazard.write is not None and bool(hazard.write.tensor.history.doubt)
    # A model that is only seen under `no_grad` may still be trained by code that the analysis cannot follow.
    if last <= outcome.entered_at or rule.code == "IPL501" or (outcome.tape.kind == "forward" and not speculative):
        return None, False
    return Spot(outcome.method[0], outcome.method[1].at), speculative


def settled_by(outcome: Outcome) -> Iterator[tuple[Spot, bool]]:
    """The functions of which a run is a real caller, each with whether gradients were on, and what made its weights.

    A script that never trains, such as a smoke test, says nothing about a trainer out of sight. Nor does a plain
    function that passes through with values that need no gradient. A run that was cut may have stopped before a
    call with gradients on, or before the backward that a write would break.
    """
    tape = outcome.tape
    trains = any(backward.roots for backward in tape.backwards)
    with_gradients = {op.site.function for op in tape.ops if op.tracked} if tape.kind == "function" else None
    undecided = _functions_around(it.op for it in tape.writes if it.op.tracked) if outcome.was_hurried else set()
    for (path, function), has_grad in () if outcome.entry.is_alone else outcome.called.items():
        if has_grad:
            settles = trains and (with_gradients is None or function in with_gradients)
        else:
            settles = not is_made_for_training(function) or (trains and not outcome.was_hurried)
        if settles and Spot(path, function.at) not in undecided:
            yield Spot(path, function.at), has_grad
    given = (it for it in tape.training.optimizers if not it.was_given_nothing)
    made = {it.history.defined for optimizer in given for _, it in optimizer.weights or ()}
    for site in {site for each in made if each is not None for site in chain(each)}:
        if isinstance(site.node, ir.Call):  # the outermost site may be the entered function itself
            yield Spot(site.path, site.node.at), True


def condition(tape: Tape, hazard: Hazard) -> str:
    """Words for the defaults that must change for a hazard to happen."""
    changed = _settings(tape, hazard)
    return f", when {' and '.join(changed[:3])}" if changed else ""


def rank(tape: Tape, hazard: Hazard) -> tuple[bool, bool]:
    """Lower for a telling that assumes less: no change to the defaults, and a real backward."""
    return bool(_settings(tape, hazard)), hazard.backward is not None and hazard.backward.assumed


def trained_under_autocast(tape: Tape) -> Iterator[Spot]:
    for op in tape.ops if any(not backward.assumed for backward in tape.backwards) else ():
        if op.autocast and op.tracked and op.site.function is not None:
            yield Spot(op.site.path, op.site.function.at)


def inference_writes(tape: Tape) -> set[Spot]:
    """Where a program that trains makes writes only for inference, or saves copies: at lines, and in functions."""
    if not tape.writes or not any(backward.roots for backward in tape.backwards):
        return set()
    with_copies = _functions_around(tape.guesses.after_copies)
    return _lines_without_grad(tape) | _untracked_functions(tape) | _detached_functions(tape) | with_copies


def _lines_without_grad(tape: Tape) -> set[Spot]:
    """`if self.export: box *= 2` in a model that is trained, where only a copy under `no_grad` has the flag."""
    if all(backward.assumed for backward in tape.backwards):
        return set()
    trained = {op.site.function for op in tape.ops if op.tracked} - {None}
    ops = [write.op for write in tape.writes if write.op.site.function in trained and write.kind != "step"]
    with_grad = {op.site.node for op in ops if op.grad_mode}
    by_callers = (op for op in ops if op.switch is not None and op.switch.function is not op.site.function)
    sites = {op.site.node: op.site for op in by_callers if op.site.node not in with_grad}
    return {Spot(site.path, site.node.at) for site in sites.values() if not _always_runs(site)}


def _always_runs(site: Site) -> bool:
    """No flag guards such a line. If training made no write there, it did not know the operand for a tensor."""
    body = site.function.body if site.function else ()
    before = takewhile(lambda statement: statement is not site.node, body)
    return site.node in body and not any(isinstance(it, ir.Return) for statement in before for it in walk(statement))


def _untracked_functions(tape: Tape) -> set[Spot]:
    """The `forward` of a teacher that is frozen, or is called under `no_grad`."""
    writing = _functions_around(write.op for write in tape.writes if not write.op.tracked)
    return writing and writing - _functions_around(op for op in tape.ops if op.tracked)


def _detached_functions(tape: Tape) -> set[Spot]:
    """The `forward` of a teacher that is called as `teacher(x).detach()`."""
    cuts = (op for op in tape.ops if op.name in ("Tensor.detach", DATA))
    detached = _functions_around(edge.source for cut in cuts for edge in cut.inputs if edge.source)
    if not (writing := detached & _functions_around(write.op for write in tape.writes)):
        return set()
    tape.budget.allow(tape.budget.size)
    try:
        return writing - _functions_around(op for it in tape.backwards for op in graph.reached(tape.guards, it))
    except OutOfBudget:
        return set()


def _functions_around(ops: Iterable[Op]) -> set[Spot]:
    sites: set[Site] = set()
    for op in ops:
        site: Site | None = op.site
        while site is not None and site not in sites:
            sites.add(site)
            site = site.caller
    functions = {(site.path, site.function.at) for site in sites if site.function}
    return {Spot(path, at) for path, at in functions}


def uncast_function(hazard: Hazard) -> Spot | None:
    """The function whose callers decide, by using autocast or not, whether the written tensor is saved."""
    save = hazard.save
    backward = hazard.backward
    if save is None or backward is None or not backward.assumed or save.op.site.function is None:
        return None
    is_cast = not save.slot.startswith(RESULT) and dtypes.is_cast(save.op, save.tensor)
    return Spot(save.op.site.path, save.op.site.function.at) if is_cast else None


def notes(hazard: Hazard, outcome: Outcome) -> Iterator[DraftNote]:
    tape = outcome.tape
    path, node = outcome.method or (hazard.site.path, hazard.site.node)
    entered = Spot(path, node.at)
    if outcome.method and (use := _assumed_use(hazard, tape)):
        is_weak = tape.kind == "forward" and _trains_without_forward(outcome.entry.owner)
        yield DraftNote("trained", f"`{outcome.method[1].name}` {use}", entered, is_weak)
    if outcome.method and outcome.repeated_at is not None and (hazard.last_time or 0) > outcome.repeated_at:
        yield DraftNote("caller", f"`{outcome.method[1].name}` is called more than once", entered)
    for doubt, name in tape.doubts.items() if outcome.method else ():
        is_needed = doubt not in tape.resolved and tape.guards.implies(hazard.guard, doubt)
        if is_needed and name.isidentifier():
            yield DraftNote("caller", f"`{name}` needs a gradient", entered)
    for guard, text in _changed_defaults(tape, hazard):
        is_weak = guard in tape.guesses.for_inference
        yield DraftNote("flag", f"{text}, in training too" if is_weak else text, entered, is_weak)
    if outcome.entry.was_passed_over:
        yield DraftNote("caller", "a caller out of sight makes this line run", entered, is_weak=True)
    if not tape.guards.holds_behind_stand_ins(hazard.guard):
        yield DraftNote("tests", "the tests that lead here, too many to follow, can all hold", entered, is_weak=True)
    yield from _about_failures(hazard, tape)


def is_undone_by_a_reset(hazard: Hazard, outcome: Outcome, project: Project) -> bool:
    """A method that detaches the state, in the model or in the layer that keeps it, is there for users to call."""
    methods = _possible_resets(hazard, outcome, project)
    assignments = (it for method in methods for it in walk(method) if isinstance(it, ir.Assign))
    detached = (it for it in assignments if any(last_name(part) == "detach" for part in walk(it.value)))
    return any("detach_" in it.calls for it in methods) or any(
        _stored(it) & _stored(hazard.site.node) for it in detached
    )


def unseen_resets(hazard: Hazard, outcome: Outcome, project: Project) -> Iterator[DraftNote]:
    """A method that starts the state afresh, as for each sequence, is there for a trainer out of sight."""
    for method in _possible_resets(hazard, outcome, project):
        statements = (it for it in method.body if _stored(it) & _stored(hazard.site.node))
        if any(statements) and not is_made_for_training(method):
            message = f"the trainer does not call `{method.name}` between two backwards"
            yield DraftNote("caller", message, Spot(hazard.site.path, hazard.site.node.at), is_weak=True)
            return


def _possible_resets(hazard: Hazard, outcome: Outcome, project: Project) -> list[ir.Function]:
    """The methods that did not run, of the model or of the layer that keeps the state."""
    owner = _carrying_model(hazard, outcome)
    if owner is None:
        return []
    classes = [owner]
    if hazard.site.function not in owner.body and (module := project.module(hazard.site.path)):
        classes += (it for it in module.body if isinstance(it, ir.ClassDef) and hazard.site.function in it.body)
    return [method for cls in classes for method in _uncalled_methods(cls, outcome)]


def _stored(statement: ir.Node) -> set[str]:
    targets = statement.targets if isinstance(statement, ir.Assign) else ()
    return {node.attr for target in targets for node in walk(target) if isinstance(node, ir.Attribute)}


def vain_resets(hazard: Hazard, outcome: Outcome) -> Iterator[Label]:
    """One that only zeroes the state was meant to do the same."""
    owner = _carrying_model(hazard, outcome)
    for method in _uncalled_methods(owner, outcome) if owner and hazard.site.function in owner.body else ():
        for call in (it for it in walk(method) if isinstance(it, ir.Call) and last_name(it) == "zero_"):
            site = Site(call, call, hazard.site.path, method, None, None)
            yield Label("via", "this resets values, and would keep their graph without `detach_()`", site)


def _carrying_model(hazard: Hazard, outcome: Outcome) -> ir.ClassDef | None:
    """The entered model, if it carries a graph from one assumed backward to the next."""
    is_assumed = hazard.earlier_backward is not None and hazard.earlier_backward.assumed
    return outcome.entry.owner if is_assumed else None


def _uncalled_methods(cls: ir.ClassDef, outcome: Outcome) -> list[ir.Function]:
    return [method for method in methods_of(cls) if method not in outcome.reached]


def _trains_without_forward(model: ir.ClassDef | None) -> bool:
    """A model with a `fit` of its own, whose `forward` only samples."""
    methods = [it for it in methods_of(model) if it.name != "forward"] if model else []
    has_loop = any({"backward", "step"} <= it.calls for it in methods)
    return has_loop and all(it.calls.isdisjoint(("self", "forward")) for it in methods)


def _assumed_use(hazard: Hazard, tape: Tape) -> str:
    """What a caller that is out of sight must do with the entered function, if the hazard needs it to train."""
    if hazard.backward is not None:
        return "is trained: a caller backpropagates its result" if hazard.backward.assumed else ""
    write = hazard.write
    is_refused = write is not None and not hazard.read and not hazard.function_call
    needs_grad_mode = is_refused and write is not None and write.tensor.protection != "expanded"
    if needs_grad_mode and all(backward.assumed for backward in tape.backwards):
        return "is trained: a caller runs it with gradients on"
    return ""


def _about_failures(hazard: Hazard, tape: Tape) -> Iterator[DraftNote]:
    """A fallback for a missing package is common. Any other failure is a guess, as is a package tried in passing."""
    for failure in tape.guesses.failures:
        site = failure.site
        module = failure.module
        if tape.guards.implies(hazard.guard, failure.guard):
            message = f"`{module}` cannot be imported" if module else "the body of this `try` fails"
            yield DraftNote.at(site, "tests", message, is_weak=not module)
        elif module and site.function and hazard.site.node in walk(site.node):
            yield DraftNote.at(site, "tests", f"`{module}` can be imported", is_weak=True)


def _changed_defaults(tape: Tape, hazard: Hazard) -> list[tuple[Guard, str]]:
    return [(guard, text) for guard, text in tape.defaults.items() if tape.guards.excludes(hazard.guard, guard)]


def _settings(tape: Tape, hazard: Hazard) -> list[str]:
    changed = [text for _, text in _changed_defaults(tape, hazard)]
    if hazard.save and devices.needs_gpu(tape, hazard.save, hazard.guard):
        changed.insert(0, "it runs on a GPU")
    return list(dict.fromkeys(changed))
