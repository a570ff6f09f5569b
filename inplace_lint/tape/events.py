"""The tape: what one entry point did to tensors, in order. The interpreter writes it and the rules read it.

Both sides of an unknown branch are on the same tape, so every event has a guard. Events can happen in one run
only if the conjunction of their guards is possible.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import msgspec

from inplace_lint.ops.schema import Form
from inplace_lint.syntax import ir
from inplace_lint.tape.budget import Budget
from inplace_lint.tape.exclusion import without_all
from inplace_lint.tape.guards import ALWAYS, NEVER, Guard, Guards
from inplace_lint.tape.guesses import Guesses
from inplace_lint.tape.layouts import Layout
from inplace_lint.tape.record import Record
from inplace_lint.tape.training import Training

if TYPE_CHECKING:
    from inplace_lint.tape.operands import Operand

# Ops that are not rows of the table.
UNKNOWN_CALL = "<unknown call>"  # gradients flow through it, and it saves nothing
UNKNOWN_MODULE = "<unknown module>"  # the same, and it saves its `weight`
CUSTOM_FUNCTION = "<custom Function>"  # saves what it passed to `save_for_backward`
BACKWARD_HOOK = "<full backward hook>"  # wraps a module's inputs and outputs in protected views
GRADIENT = "<gradient>"  # a result of `autograd.grad(create_graph=True)`
DATA = "Tensor.data"
LEGACY_OVERLOAD = "<legacy overload>"  # a key of `Op.args`: the call was spelled like `add_(scalar, tensor)`
SPELLING = "<spelling>"  # another: the TensorFlow or NumPy call that an unknown call matched
MAY_LACK_WEIGHTS = "<may lack weights>"  # another: an unknown module is as likely to be a fixed transform
HOOKED = "`enable_input_require_grads()` was called"  # the doubt about what a model's embedding returns
SUMMARY = "<summary>"  # another: an unknown module stands for a call that has been seen
REPEAT = "<repeat>"  # another: that call is on this tape, from the same place
BROADCAST = "<broadcast>"  # another: the state is that of the first rank, which DDP sends before a forward
# Writes that are not rows of the table.
OPTIMIZER_STEP = "<optimizer step>"
LOAD_STATE = "<load_state_dict>"
SET_DATA = "<assignment to .data>"

MAX_RULED_OUT_NODES = 200

Protection = Literal["multi_output", "iteration", "expanded", "function", "hook", "no_grad"]
WriteKind = Literal["augmented", "item", "method", "out", "activation", "step", "state"]
Unchecked = Literal["data", "fused", "checkpoint", "hooks"]


class Autocast(NamedTuple):
    device: str
    dtype: str


class Pass(Record):
    """One pass of one run of a loop. `loop` is None when the analysis itself repeats an entry point."""

    run: object
    loop: Site | None
    index: int
    outer: Pass | None


class Site(Record):
    """A node as it ran: inside which `statement` and `function`, called from where, and on which loop pass."""

    node: ir.Node
    statement: ir.Node
    path: str
    function: ir.Function | None
    caller: Site | None
    loop_pass: Pass | None

    def at(self, node: ir.Node, statement: ir.Node | None = None) -> Site:
        """Another node of the same run of the function."""
        return Site(node, statement or self.statement, self.path, self.function, self.caller, self.loop_pass)

    def is_statement(self, node: ir.Node | None = None) -> bool:
        """Whether its call, or another `node`, is the whole statement, so that nothing takes the result."""
        return type(self.statement) is ir.Evaluate and self.statement.value is (node or self.node)

    def on_pass(self, loop_pass: Pass | None) -> Site:
        if loop_pass is self.loop_pass:
            return self
        return Site(self.node, self.statement, self.path, self.function, self.caller, loop_pass)


class Storage(Record):
    """Memory that tensors share. A `foreign` one was made by code that the analysis did not see."""

    role: Literal["value", "parameter", "buffer", "foreign"] = "value"
    name: str = ""
    inference: Guard = NEVER
    inference_site: Site | None = None
    flag: Any = None  # the value of a one-element tensor, where it is followed
    was_saved: bool = False
    default_dtype: str | None = "float32"  # when it was made
    source: object = None  # of a foreign one: the unknown, such as a batch, that it is a part of
    cut: Op | None = None  # likewise: the op, such as `numpy`, at which its values left the graph
    saves: list[Save] = msgspec.field(default_factory=list)  # without those that a backward has surely freed
    writes: list[Write] = msgspec.field(default_factory=list)


class History(Record):
    """A tensor's place in the graph. Views share their base's, because a write to either changes both."""

    op: Op | None = None
    needs_grad: Guard = NEVER
    leaf: Guard = NEVER  # a leaf that requires grad
    has_grad: Guard = NEVER
    defined: Site | None = None
    doubt: Guard = NEVER  # the variable that `needs_grad` started as, for an argument or an unknown module
    since: int = 0  # the time at which it became a leaf


@dataclass(slots=True, eq=False, repr=False)
class Tensor:
    """A handle on a storage. A write whose result is used gives a new handle, so stale names can be told apart.

    `made_by` gave this handle as its output number `output`, and `base` is the tensor that it aliases, if any.
    Tensors with one `counter` share a version. One that is not `proven` may really be a number or an array.
    """

    storage: Storage
    counter: object
    history: History
    made_by: Op | None = None
    output: int = 0
    base: Tensor | None = None
    proven: bool = True
    is_view: bool = False
    partial: bool = False  # covers only some of the storage
    layout: Layout = "contiguous"
    protection: Protection | None = None
    protected_by: Op | None = None
    superseded: list[Write] | None = None
    was_read: bool = False
    attributes: dict[str, Any] | None = None
    derived: dict[object, object] | None = None  # what `sizes` and `dtypes` have worked out

    @property
    def made_at(self) -> int:
        """The time at which this handle was made, or 0 if no op made it and it is no weight."""
        return max(self.history.since if self.base is None else 0, self.made_by.time if self.made_by else 0)

    @property
    def storage_maker(self) -> Op | None:
        """The op that made the tensor of which this one is an alias."""
        tensor = self
        while tensor.base is not None:
            tensor = tensor.base
        return tensor.made_by


class Input(Record):
    """A tensor given to an op as `param`, under `guard`. A list, or a choice between tensors, gives several.

    `needs_grad` and `source` are the tensor's history at the time. Gradients reach it under `flows`.
    """

    param: str
    tensor: Tensor
    guard: Guard
    needs_grad: Guard
    source: Op | None
    flows: Guard


class Binding(Record):
    """An assignment, or an `append`, that kept an op's result. `stored` means on an object or in a container."""

    site: Site
    target: ir.Node
    stored: bool


class Op(Record):
    """One call of an op. `name` is a row of the table or one of the constants above.

    `args` holds every argument by name, with a layer's options: a literal, a tensor or one of `operands`.
    `tracked` is when autograd records the op, and `keeps` is when it holds
    a tensor for its backward. Operators are named as methods: `2 - x` is `Tensor.__rsub__` of `x`.
    """

    time: int
    site: Site
    guard: Guard
    grad_mode: Guard
    name: str
    form: Form | None
    args: dict[str, Operand]
    inputs: list[Input]
    tracked: Guard = NEVER
    keeps: Guard = NEVER
    saves: list[Save] = msgspec.field(default_factory=list)
    layer_site: Site | None = None  # the constructor call of the layer that ran
    chained: bool = False  # a `Sequential` called that layer, so `site` is the call of the `Sequential`
    bindings: list[Binding] | None = None
    switch: Site | None = None  # what turned gradients off, if anything did
    autocast: Guard = NEVER  # when it ran under `cast`
    cast: Autocast | None = None
    library: str = ""  # the call that a library's model made this op for, as the user knows it
    guess: str = ""  # what must hold for its result to share the storage of its argument, if the source does not tell


class Save(Record):
    """`op` keeps `tensor`, which is its argument or its result `slot`, for its backward."""

    time: int
    op: Op
    slot: str
    tensor: Tensor
    guard: Guard
    unchecked: Unchecked | None = None
    was_seen: bool = False  # `op` is a summary, and the real call made this save on the way to each of its results
    seen_in: Op | None = None  # the op of that call, if it is on this tape

    @property
    def saver(self) -> Op:
        """The op to name."""
        return self.seen_in or self.op

    @property
    def is_guessed(self) -> bool:
        return SUMMARY in self.op.args and not self.was_seen


class Write(Record):
    """`op` changes `tensor`'s storage. One optimizer step is one op with a write for each weight.

    `leaf` is when the tensor was a leaf that requires grad, or a view of one. `discarded` means that nothing
    takes the op's result, so the change itself is what the author wanted.
    """

    time: int
    op: Op
    kind: WriteKind
    tensor: Tensor
    guard: Guard
    leaf: Guard = NEVER
    inference_mode: Guard = NEVER
    unchecked: Unchecked | None = None
    changes_values: bool = True  # `unsqueeze_` bumps the version and changes none
    discarded: bool = False
    result: Tensor | None = None
    flag_site: Site | None = None  # an assignment that turned a layer's `inplace` on
    clobbers: list[Save] = msgspec.field(default_factory=list)  # the saves of this storage that came before


class Backward(Record):
    """A backward pass from `roots`. An `assumed` one stands for the caller of a `forward` or a loss.

    `targets` is its `inputs=`, if it has any. It frees what it reaches except under `retains`.
    """

    time: int
    site: Site
    guard: Guard
    roots: list[Input]
    retains: Guard = NEVER
    targets: list[Input] | None = None
    api: Literal["backward", "grad"] = "backward"
    creates_graph: bool = False
    allows_unused: bool = True
    assumed: bool = False
    nested: bool = False  # run by a reentrant checkpoint, at its `site`, into what its function captured
    reached: dict[Op, Guard] | None = None  # filled on demand by `graph.reached`
    leaves: dict[History, Guard] | None = None  # likewise


class Read(Record):
    """A use of a handle after a write superseded it, or of a protected view after its base was written."""

    time: int
    site: Site
    guard: Guard
    tensor: Tensor
    op: Op | None


class FunctionCall(Record):
    """The body of a custom Function's `forward` or `backward`, which ran between two times."""

    phase: Literal["forward", "backward"]
    name: str
    start: int
    end: int
    arguments: list[Input]
    dirty: set[Storage]


GapKind: TypeAlias = Literal["fuel", "depth", "loop", "choices", "unresolved"]
# "runs" are further passes or alternatives, so each run on the tape is whole. "layers" are passes that do not train.
Skipped: TypeAlias = Literal["anything", "layers", "runs"]


class Gap(Record):
    """A place where the analysis was cut short. What it left out could have reached the storages `touched`."""

    time: int
    site: Site
    kind: GapKind
    message: str
    touched: frozenset[Storage] = frozenset()
    skipped: Skipped = "anything"


EntryKind: TypeAlias = Literal["script", "forward", "loss", "training", "function"]


class Tape(Record):
    """`doubts` are guard variables that stand for "this argument, or this unknown callee, needs a gradient".

    `resolved` holds the doubts that have an answer: true given later evidence, false while the argument is not even
    known to be a tensor. `impossible` paths raise, or fall off an exhaustive chain. `defaults` words the guards
    under which a constructor's argument has its default.
    """

    kind: EntryKind
    guards: Guards
    budget: Budget
    gaps: list[Gap] = msgspec.field(default_factory=list)
    training: Training = msgspec.field(default_factory=Training)
    guesses: Guesses = msgspec.field(default_factory=Guesses)
    ops: list[Op] = msgspec.field(default_factory=list)
    writes: list[Write] = msgspec.field(default_factory=list)
    backwards: list[Backward] = msgspec.field(default_factory=list)
    reads: list[Read] = msgspec.field(default_factory=list)
    inference_saves: list[Save] = msgspec.field(default_factory=list)
    function_calls: list[FunctionCall] = msgspec.field(default_factory=list)
    doubts: dict[Guard, str] = msgspec.field(default_factory=dict)  # with the argument's or callee's name
    resolved: dict[Guard, bool] = msgspec.field(default_factory=dict)
    impossible: list[Guard] = msgspec.field(default_factory=list)
    defaults: dict[Guard, str] = msgspec.field(default_factory=dict)
    consistent: Callable[[Guard], Guard] | None = None  # drops the paths whose tests contradict each other
    answers: dict[object, object] = msgspec.field(default_factory=dict)  # queries that several rules share
    _impossible_by_variable: dict[Guard, list[Guard]] | None = None
    _feasible: dict[Guard, Guard] = msgspec.field(default_factory=dict)
    _holding: dict[Guard, bool] = msgspec.field(default_factory=dict)
    _beyond_doubt: dict[Guard, Guard] = msgspec.field(default_factory=dict)
    _no_doubt: Guard | None = None

    def release(self) -> None:
        """Break the cycles among the events, so that reference counts free them. That costs a third of a collection."""
        for op in self.ops:
            for save in op.saves:
                save.tensor.storage.saves.clear()
            op.inputs.clear()
            op.saves.clear()
            op.args.clear()
            op.bindings = None
        for write in self.writes:
            write.tensor.storage.writes.clear()
            write.tensor.superseded = None
        for events in (self.ops, self.writes, self.backwards, self.reads, self.guesses.tests, self.guesses.picks):
            events.clear()
        self.answers.clear()
        self.guards.release()

    def feasible(self, guard: Guard) -> Guard:
        """The part of a guard that a real run can take."""
        if guard not in self._feasible:
            self._feasible[guard] = self._without_contradictions(guard)
        return self._feasible[guard]

    def can_hold(self, guard: Guard) -> bool:
        """Whether `feasible` leaves anything. One path is enough, and the first that is tried nearly always serves."""
        if guard <= ALWAYS or guard in self._feasible:
            return bool(self._feasible.get(guard, guard))
        if guard not in self._holding:
            guards = self.guards
            assumed = guards.assuming(guard, self.resolved.get)
            path = guards.path_where(assumed, [guards.negate(it) for it in self._impossible_near(assumed)])
            is_contradicted = bool(path and self.consistent and not self.consistent(path))
            self._holding[guard] = bool(self.feasible(guard)) if is_contradicted else path != NEVER
        return self._holding[guard]

    def _impossible_near(self, guard: Guard) -> list[Guard]:
        ruled_out = self._ruled_out()
        return sorted({path for variable in self.guards.variables(guard) for path in ruled_out.get(variable, ())})

    def _without_contradictions(self, guard: Guard) -> Guard:
        guards = self.guards
        if guard > ALWAYS:
            guard = guards.spelled_out(guard, MAX_RULED_OUT_NODES)
        if guards.is_larger(guard, MAX_RULED_OUT_NODES) and guards.holds_behind_stand_ins(guard) is False:
            return NEVER
        if guard > ALWAYS and self.resolved:
            guard = guards.assuming(guard, self.resolved.get)
        if guard > ALWAYS and self.impossible:
            guard = without_all(guards, guard, self._impossible_near(guard), self._is_told)
        return self.consistent(guard) if guard > ALWAYS and self.consistent else guard

    def _is_told(self, variable: Guard) -> bool:
        """Whether a finding's level or wording depends on a variable."""
        return variable in self.doubts or any(variable in self.guards.variables(it) for it in self.defaults)

    def _ruled_out(self) -> dict[Guard, list[Guard]]:
        if self._impossible_by_variable is None:
            guards = self.guards
            index = defaultdict(list)
            for path in dict.fromkeys(self.impossible):
                if not guards.is_larger(path, MAX_RULED_OUT_NODES):
                    resolved = guards.assuming(path, self.resolved.get)
                    for variable in guards.variables(resolved):
                        index[variable].append(resolved)
            self._impossible_by_variable = index
        return self._impossible_by_variable

    def beyond_doubt(self, guard: Guard) -> Guard:
        """The part of a feasible guard that holds when no argument needs a gradient."""
        if guard not in self._beyond_doubt:
            self._beyond_doubt[guard] = self._without_doubts(guard)
        return self._beyond_doubt[guard]

    def _without_doubts(self, guard: Guard) -> Guard:
        guards = self.guards
        if self._no_doubt is None:
            self._no_doubt = guards.all_of(
                *(guards.negate(doubt) for doubt in self.doubts if doubt not in self.resolved)
            )
        certain = guards.assuming(guard, lambda variable: False if variable in self.doubts else None)
        return guards.both(certain, self._no_doubt)
