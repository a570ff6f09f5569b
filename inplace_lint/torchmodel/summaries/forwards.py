"""A call of a module that was seen to be harmless becomes one op, which saves all that it might."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from inplace_lint.facts.scan import facts_of
from inplace_lint.interp import attributes, calls
from inplace_lint.interp.values import (
    Args,
    Class,
    Function,
    GuardedElement,
    Instance,
    Partial,
    Seq,
    Unknown,
    Value,
    alternatives,
)
from inplace_lint.ops import arithmetic
from inplace_lint.ops.schema import RESULT
from inplace_lint.syntax import ir
from inplace_lint.syntax.node_caches import per_node
from inplace_lint.tape.events import SUMMARY, UNKNOWN_MODULE, Op, Tensor
from inplace_lint.tape.guards import ALWAYS
from inplace_lint.tape.operands import LITERALS, Choice, External
from inplace_lint.torchmodel import reach, record
from inplace_lint.torchmodel.state import TorchMachine, role
from inplace_lint.torchmodel.summaries import links, shapes
from inplace_lint.torchmodel.summaries.records import OTHER, Model, Outline, Output, Outputs, Ran

WORTHWHILE_STEPS = 25


def call(m: TorchMachine, module: Instance, args: Args) -> Value:
    known = m.memo.library.forwards
    kind = module.role and module.role.kind
    m.memo.library.consulted.add(module.cls.node)
    general = m.memo.library.models.get(module.cls.node) if kind else None
    if not kind or not m.memo.allows(module.cls.node) or (general is None and known.get(kind, True) is None):
        return _inline(m, module, args)
    if (m.frame.function is not None and _needs_values(m.frame.function.node)) or has_changed_values(m, args):
        return _inline(m, module, args)
    parts = reach.everything([module])
    m.spend(len(parts) // 16)
    if (key := _key(m, module, parts, args)) is None:
        return _inline(m, module, args)
    summary = known.get(key) or known.get((key, m.memo.token, m.path))
    if summary is None and general is not None and _covers(m, general, module, args):
        m.memo.omissions.stateful.add(module)
        summary = general.ran
    held = [part for part in parts if isinstance(part, Tensor)]
    if summary is not None:
        return apply(m, module.cls.node, summary, args, held)
    first_decision, first_op = len(m.decided), len(m.tape.ops)
    result, summary, keeps_state = learn(m, [module], args, partial(_inline, m, module, args))
    if summary is not None and not keeps_state:
        summary = _with_links(m, summary, held, m.tape.ops[first_op:], args, result)
        known[(key, m.memo.token, m.path) if m.has_relied_on_path(first_decision) else key] = summary
    elif m.modes.grad:
        known[kind] = None
    return result


@per_node
def _needs_values(caller: ir.Function) -> bool:
    """In `mean, std = self.head(x); z = (x - mean) / std`, a summary would only make the run start again."""
    return any(suspect.kind == "domain" for suspect in facts_of(caller).live)


def has_changed_values(m: TorchMachine, args: Args) -> bool:
    """`z = y; z *= 2; block(y)`: a summary does not say whether the changed values are read."""
    return any(tensor.superseded for value in args.values for _, tensor in record.tensors_in(m, value))


def _with_links(m: TorchMachine, summary: Ran, held: list[Tensor], ops: list[Op], args: Args, result: Value) -> Ran:
    """A hazard that rests on what a summary only might save or link costs another run."""
    saved = {save.tensor.storage for op in ops for save in op.saves}
    unsaved = (place for place, it in enumerate(held) if it.storage.role == "parameter" and it.storage not in saved)
    summary = replace(summary, never_saves=frozenset(unsaved))
    if not (ops and isinstance(result, Tensor) and result.history.op):
        return summary
    carriers: list[Value] = [edge.tensor for edge in record.carriers(m, args)]
    seen = links.of_call(m, ops, {result.history.op}, carriers, ops[0].time - 1, m.path)
    if seen is None or len(seen.given) < len(carriers):
        return summary
    always = (place for place, it in enumerate(held) if seen.saves_weights.get(it) == ALWAYS)
    return replace(summary, has_true_links=True, always_saves=frozenset(always))


def _inline(m: TorchMachine, module: Instance, args: Args) -> Value:
    return calls.call(m, attributes.get(m, module, "forward"), args)


def _key(m: TorchMachine, module: Instance, parts: list[Value], args: Args) -> object:
    modes = m.modes
    built_at = role(module).built_at
    instances = [part for part in parts if isinstance(part, Instance)]
    if not is_ordinary_mode(m) or any(m.memo.effects.changed_at.get(instance, 0) > built_at for instance in instances):
        return None
    try:
        given = frozenset(shapes.of_arguments(args).items())
        training = tuple(shapes.of(instance.attributes.get("training")) for instance in instances)
    except shapes.NoShape:
        return None
    frozen = tuple(shapes.of_guard(part.history.needs_grad) for part in parts if isinstance(part, Tensor))
    return role(module).kind, given, training, frozen, shapes.of_guard(modes.grad), shapes.of_guard(modes.autocast)


def is_ordinary_mode(m: TorchMachine) -> bool:
    modes = m.modes
    return not (modes.inference or modes.unchecked or modes.copies_saves or m.memo.has_half_precision)


def _covers(m: TorchMachine, model: Model, module: Instance, args: Args) -> bool:
    """Whether a model's own entry point, which ran once with unknowns, has seen all that this call can do."""
    if model.keeps_state:
        m.memo.omissions.check_second_call(module)
    if model.keeps_state and m.tape.kind != "forward":
        return False
    built = role(module).arguments
    if built is None or module.attributes.get("training") is not True:
        return False
    return _fits(m, model.constructor, built) and _fits(m, model.forward, args)


def _fits(m: TorchMachine, general: dict[str, Outline], args: Args) -> bool:
    """`general` has each named parameter in order, with its literal, or OTHER where it was unknown."""
    for name, value in (*zip(general, args.positional, strict=False), *args.keywords.items()):
        tried = general.get(name, OTHER)
        if tried != OTHER and not (type(value) is type(tried) and value == tried):
            return False
        for part in reach.everything([value]) if not isinstance(value, (Class, External)) else [value]:
            if isinstance(part, (Function, Partial, Instance, Class, External)):
                return False
    return len(args.positional) <= len(general)


def learn(
    m: TorchMachine, modules: list[Value], args: Args, inline: Callable[[], Value]
) -> tuple[Value, Ran | None, bool]:
    """Run a call. Gives its result, its summary if it leaves its caller alone, and whether the modules kept state."""
    tape = m.tape
    given = [*args.positional, *args.keywords.values()]
    first_store = len(m.memo.effects.stored_in)

    def state_of(values: list[Value]) -> object:
        parts = reach.everything(values)
        return set(filter(_was_computed, parts)), set(m.memo.effects.stored_in[first_store:]).intersection(parts)

    def world() -> object:
        return state_of(given), m.modes, len(m.shared_state.configured), len(tape.backwards), len(tape.gaps)

    before = world()
    own_before = state_of(modules)
    start = m.time
    first_step = m.budget.spent
    first_op = len(tape.ops)
    first_write = len(tape.writes)
    result = inline()
    ops, writes = tape.ops[first_op:], tape.writes[first_write:]
    inputs = {part.storage for part in reach.everything(given) if isinstance(part, Tensor)}
    is_harmless = (
        m.budget.spent - first_step >= WORTHWHILE_STEPS
        and not any(it.clobbers or it.leaf or it.tensor.protection or it.tensor.storage in inputs for it in writes)
        and world() == before
        and not any(op.args.get("use_reentrant") is True and op.guard == m.path for op in ops)  # it may cut the graph
        and not (isinstance(result, Choice) and any(_is_constant(it) for _, it in result.options))
        and not any(sources_of_limited_ops(m, ops, lambda tensor: tensor.storage in inputs))
        and not any(isinstance(it, (Function, Partial, Class)) or _is_object(it) for _, it in alternatives(result))
    )
    if not is_harmless:
        return result, None, False
    keeps_state = (
        any(not _made_since(write.tensor, start) for write in writes)
        or any(op.form and op.form.writes and op.form.result != "same" for op in ops)  # such as `max_norm`
        or state_of(modules) != own_before
    )
    saved = {save.tensor.storage for op in ops for save in op.saves}
    returned = {part.storage for part in reach.everything([result]) if isinstance(part, Tensor)}
    return result, Ran(_outline(m, result, start), bool(inputs & saved), bool(inputs & returned)), keeps_state


def _made_since(tensor: Tensor, time: int) -> bool:
    maker = tensor.storage_maker
    return maker is not None and maker.time > time


def _was_computed(value: Value) -> bool:
    return (isinstance(value, Tensor) and value.made_by is not None) or (
        isinstance(value, Unknown) and bool(value.origin)
    )


def _is_constant(value: Value) -> bool:
    """A summary would give `term if term > 0 else 0` a graph that `term` lacks."""
    return isinstance(value, Tensor) and not value.history.needs_grad


def _is_object(value: Value) -> bool:
    return isinstance(value, Instance) and not value.cls.is_record and value.contents is None


def _outline(m: TorchMachine, value: Value, start: int) -> Outline:
    if isinstance(value, Tensor):
        maker = value.storage_maker
        is_own = (
            maker is not None
            and maker.time > start
            and (maker.form is not None or value.storage in m.memo.omissions.results)
        )
        return Output(
            value.layout,
            bool(value.history.needs_grad),
            bool(value.storage.saves),
            not is_own or value.protection is not None,
        )
    if isinstance(value, Seq) and not value.open and GuardedElement not in map(type, value.items):
        items = tuple(_outline(m, item, start) for item in value.items)
        storages = [item.storage for item in value.items if isinstance(item, Tensor)]
        if len(set(storages)) == len(storages):
            return Outputs(value.kind, items, value.fields)
    return value if isinstance(value, LITERALS) else OTHER


def apply(m: TorchMachine, name: object, summary: Ran, args: Args, held: list[Tensor]) -> Value:
    memo = m.memo
    given = [
        edge for value in (*args.positional, *args.keywords.values()) for edge in record.inputs_of(m, "input", value)
    ]
    weights = [record.new_input(m, "weight", ALWAYS, tensor) for tensor in held]
    options: dict[str, Value] = {SUMMARY: True, "training": m.outer_module not in m.evaluating}
    op = record.record_op(m, UNKNOWN_MODULE, None, options, given + weights)
    op.keeps = m.guards.both(op.guard, op.tracked)
    memo.omissions.ops[op] = name
    memo.omissions.aliased.update((edge.tensor.storage, name) for edge in given if summary.aliases_inputs)
    for edge in given if summary.saves_inputs else ():
        record.record_save(m, op, "input", edge.tensor, m.guards.both(edge.guard, op.tracked))
    for place, tensor in enumerate(held):
        m.users.setdefault(tensor.history, m.outer_module)
        if place not in summary.never_saves:
            record.record_save(m, op, "weight", tensor, op.tracked)
    if summary.has_true_links:
        weights_seen = {held[place] for place in summary.always_saves}
        memo.omissions.seen.add(op)
        for save in op.saves:
            save.was_seen = save.tensor in weights_seen

    def filled(outline: Outline) -> Value:
        if isinstance(outline, Outputs):
            return Seq(outline.kind, [filled(item) for item in outline.items], m.path, fields=outline.fields)
        if not isinstance(outline, Output):
            return outline if isinstance(outline, LITERALS) else Unknown(origin=op)
        tensor = record.new_tensor(m, op, tracked=outline.needs_grad)
        tensor.layout = outline.layout
        if not outline.is_entangled:
            memo.omissions.results.add(tensor.storage)
        if outline.is_saved:
            record.record_save(m, op, RESULT, tensor, op.tracked)
        return tensor

    return filled(summary.result)


def check_values(m: TorchMachine) -> None:
    """A line that needs a summary's values is judged by an earlier run of it, or else without the summary."""
    omissions = m.memo.omissions
    if not (hiding := omissions.ops.keys() | omissions.repeats.keys()):
        return
    needs = list(sources_of_limited_ops(m, m.tape.ops, lambda tensor: tensor.made_by in hiding))
    first_runs = {op.site.node: op for op in reversed(m.tape.ops)} if needs else {}
    firsts = (source for op, source in needs if first_runs[op.site.node] is op and _is_checked(m, op))
    omissions.check_sources([source for source in firsts if source.made_by in omissions.ops])
    m.tape.guesses.lack_values.update(op for op, _ in needs if first_runs[op.site.node] is not op)


def sources_of_limited_ops(
    m: TorchMachine, ops: list[Op], is_source: Callable[[Tensor], bool]
) -> Iterator[tuple[Op, Tensor]]:
    """The sources whose values reach an op with a limited domain, by arithmetic that the rules follow."""
    sources: dict[Op | None, Tensor] = {}
    for op in ops:
        kind = arithmetic.kind_of(op.name)
        if kind is None or kind in ("layer", "product") or _adds_a_margin(op, kind):
            continue
        for edge in op.inputs:
            tensor = edge.tensor
            writes = edge.tensor.storage.writes
            source = (
                tensor
                if is_source(tensor)
                else sources.get(tensor.made_by) or sources.get(writes[-1].op if writes else None)
            )
            if source is not None and (tensor.proven or tensor.history.needs_grad):
                if _is_limited(op, kind, edge.param) and kind not in m.memo.library.unchecked:
                    yield op, source
                sources[op] = source


def _is_checked(m: TorchMachine, op: Op) -> bool:
    """The default rules look at a division only beside an epsilon or a mask."""
    if arithmetic.kind_of(op.name) != "div" or op.site.function is None or "plain div" not in m.memo.library.unchecked:
        return True
    return any(it.kind == "domain" and not it.is_opt_in for it in facts_of(op.site.function).live)


def _adds_a_margin(op: Op, kind: str) -> bool:
    """As `variance + eps` does, whose sum of squares cannot be negative."""
    maker = op.inputs[0].tensor.made_by if kind == "add" and op.inputs else None
    if maker is None or any(edge.flows for edge in op.inputs[1:]):
        return False
    inner = maker.inputs[0].tensor.made_by if maker.inputs else None
    is_squared = inner is not None and (arithmetic.kind_of(inner.name) == "square" or inner.args.get("exponent") == 2)
    return is_squared or arithmetic.kind_of(maker.name) in ("var", "std", "norm")


def _is_limited(op: Op, kind: str, param: str) -> bool:
    if kind == "pow":
        exponent = op.args.get("exponent", op.args.get("other"))
        return not (isinstance(exponent, int) and exponent >= 0)
    return param == "other" if kind == "div" else kind in arithmetic.LIMITED_DOMAINS
