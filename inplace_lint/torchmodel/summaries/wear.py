"""A helper such as `odeint` can use up a run's steps on showing the same again, so its later calls are left."""

from __future__ import annotations

from inplace_lint.interp.values import Args, Function, Instance, Value
from inplace_lint.tape.events import Tensor
from inplace_lint.torchmodel import left_calls, reach
from inplace_lint.torchmodel.state import TorchMachine
from inplace_lint.torchmodel.summaries import forwards
from inplace_lint.torchmodel.summaries.omissions import WORN
from inplace_lint.torchmodel.summaries.records import OTHER, Ran

_GAP = "`{}` is costly, and its later calls were not followed"


def note_idle_call(m: TorchMachine, function: Function, result: Value) -> None:
    """The call was costly, and came to no statement that the run had not reached before."""
    scope = function.scope
    if function.owner or scope.is_model or scope.path == m.home or function.node in m.active or not m.memo.allows(WORN):
        return
    builds = m.memo.constructing or any(type(it) is Instance and it.cls.managed for it in reach.everything([result]))
    if not (builds or left_calls.leads_to_training(m, function)):
        m.memo.worn.add(function.node)


def skipped_call(m: TorchMachine, function: Function, args: Args) -> Value:
    """It is taken to save all that it can reach, so a write to that, or to its result, leads to a run without it."""
    omissions = m.memo.omissions
    omissions.worn_since = omissions.worn_since or m.tick()
    m.leave_gap("fuel", _GAP.format(function.node.name), args.values, skipped="runs")
    weights = [it for it in reach.everything(args.values) if type(it) is Tensor and it.storage.role == "parameter"]
    return forwards.apply(m, WORN, Ran(OTHER, saves_inputs=True, aliases_inputs=False), args, weights)
