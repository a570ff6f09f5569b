"""Ask torch about a program, by running it in this process."""

from __future__ import annotations

import itertools
import os
import traceback
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal
from unittest import mock

import torch

from .programs import Program

FILE_NAME = "<program>"

# Torch's errors for the hazards that the linter reports.
HAZARDS = (
    "has been modified by an inplace operation",
    "backward through the graph a second time",
    "leaf Variable that requires grad",
    "leaf variable has been moved into the graph interior",
    "is a view and",
    "view was created in no_grad mode",
    "more than one element of the written-to tensor",
    "Inference tensors cannot be saved",
)

# The linter also answers for each model by itself: built with any option, and with its result backpropagated.
EACH_MODEL_ALONE = """
import torch
for model in [each for each in globals().values() if isinstance(each, type) and issubclass(each, torch.nn.Module)]:
    for option in (False, True):
        result = model(option)(torch.rand(4, 4))
        if result.requires_grad:
            torch.autograd.backward(result.sum())
"""


@dataclass(frozen=True)
class Backward:
    """One call of `backward`: the loss, and the gradients of the global networks after it."""

    loss: torch.Tensor
    gradients: dict[str, torch.Tensor]


@dataclass(frozen=True)
class Outcome:
    """A `broken` program failed for a reason that is no hazard, which is the generator's fault."""

    kind: Literal["clean", "hazard", "broken"]
    error: str = ""
    line: int = 0
    environment: Mapping[str, str] = field(default_factory=dict)
    backwards: tuple[Backward, ...] = ()


def environments(program: Program) -> Iterator[dict[str, str]]:
    for values in itertools.product("01", repeat=len(program.flags)):
        yield dict(zip(program.flags, values, strict=True))


def judge(program: Program) -> Outcome:
    """The worst outcome over every setting of the program's flags, for its trainer and then each model alone."""
    outcomes = [run(program.source + EACH_MODEL_ALONE, environment) for environment in environments(program)]
    return max(outcomes, key=lambda outcome: ("clean", "hazard", "broken").index(outcome.kind))


def run(source: str, environment: Mapping[str, str]) -> Outcome:
    """Run `source` as a script. Programs seed torch, so two runs give the same losses and gradients."""
    namespace: dict[str, object] = {"__name__": "__main__"}
    backwards: list[Backward] = []
    real_backward = torch.Tensor.backward

    def recording_backward(loss: torch.Tensor, **options: object) -> None:
        real_backward(loss, **options)
        backwards.append(Backward(loss.detach().clone(), _gradients(namespace)))

    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(torch.Tensor, "backward", recording_backward),
        warnings.catch_warnings(),
        torch.random.fork_rng(devices=()),
    ):
        warnings.simplefilter("ignore")
        try:
            exec(compile(source, FILE_NAME, "exec"), namespace)
        except Exception as error:
            is_hazard = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in HAZARDS)
            lines = [
                line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILE_NAME
            ]
            summary = f"{type(error).__name__}: {error}".splitlines()[0]
            return Outcome("hazard" if is_hazard else "broken", summary, (0, *lines)[-1], environment, tuple(backwards))
    return Outcome("clean", environment=environment, backwards=tuple(backwards))


def _gradients(namespace: Mapping[str, object]) -> dict[str, torch.Tensor]:
    return {
        name: weight.grad.detach().clone()
        for prefix, network in namespace.items()
        if isinstance(network, torch.nn.Module)
        for name, weight in network.named_parameters(prefix)
        if weight.grad is not None
    }
