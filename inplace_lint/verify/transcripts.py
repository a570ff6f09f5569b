"""Replay a transcript, as a second opinion on what a witness's steps showed."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from keyword import iskeyword
from typing import Literal

from inplace_lint.ops.optimizers import OPTIMIZERS
from inplace_lint.ops.table import row
from inplace_lint.transcript import CONSTANTS, Argument, Constant, Group, Instruction, Keywords, Result, Transcript
from inplace_lint.verify.calls import PROPERTIES, member
from inplace_lint.verify.judging import judge
from inplace_lint.verify.program import MODES, Unreplayable, literal
from inplace_lint.verify.script import MAIN, preamble
from inplace_lint.verify.search import Replay, Run
from inplace_lint.witness import Witness

Basis = Literal["steps", "transcript", "disputed"]  # which replay a verdict comes from

_SUBJECT = "a replay of the program's own ops and sizes"
# Besides the rows of the op table, a script may call these.
_FUNCTIONS = re.compile(r"torch\.nn\.Parameter|torch\.distributions\.[A-Z]\w*|einops\.[a-z]\w*", re.ASCII)
_METHODS = frozenset(("__call__", "eval", "requires_grad_", "entropy", "log_prob", "rsample", "sample", "size"))
_NAME = re.compile(r"[a-z]\w*(\.\w+)*", re.ASCII)
_TEXT = re.compile(r"[A-Za-z0-9_ ,.()*>-]{0,120}")  # an option, or a pattern of einsum or einops


def replay_transcript(witness: Witness, run: Run) -> Replay:
    """Always on the CPU, since a program that moves its tensors has no transcript."""
    assert witness.transcript is not None
    status, detail, _ = judge(witness, run(transcript_script(witness.transcript)))
    return Replay(status, detail.replace("the replay", _SUBJECT, 1))


def transcript_script(transcript: Transcript, heading: Sequence[str] = ()) -> str:
    control = "retains its graphs and steps copies" if transcript.control_retains else "writes to a copy"
    uses_einops = any(line.name.startswith("einops.") for line in transcript.instructions)
    lines = preamble([*heading, f"The control {control}."], {"import einops"} if uses_einops else set(), "cpu")
    for number, instruction in enumerate(transcript.instructions):
        lines += [f"    # {instruction.remark}"] * bool(_TEXT.fullmatch(instruction.remark) and instruction.remark)
        modes = [MODES["no_grad"]] * instruction.no_grad
        if instruction.autocast:
            modes.append(f'torch.autocast("cpu", dtype={_text(Constant(instruction.autocast))})')
        lines += [f"    with {', '.join(modes)}:"] * bool(modes)
        lines += ("    " * (1 + bool(modes)) + code for code in _code(instruction, f"t{number}", transcript))
    return "\n".join(lines) + "\n" + MAIN


def _code(line: Instruction, result: str, transcript: Transcript) -> Iterator[str]:
    name, args = line.name, [_text(argument) for argument in line.args]
    if line.action == "call" and (row(name) or _FUNCTIONS.fullmatch(name)):
        yield f"{result} = {name}({_listed(args, line.keywords)})"
    elif line.action == "method" and (f"Tensor.{name}" in PROPERTIES or (name == "probs" and len(args) == 1)):
        yield f"{result} = {args[0]}.{name}"
    elif line.action == "method" and name == "__getitem__":
        yield f"{result} = {args[0]}[{args[1]}]"
    elif line.action == "method" and (name in _METHODS or row(f"Tensor.{name}")):
        yield f"{result} = {args[0]}{f'.{name}' * (name != '__call__')}({_listed(args[1:], line.keywords)})"
    elif line.action == "get" and _NAME.fullmatch(name):
        yield f"{result} = {member(args[0], name)}"
    elif line.action == "set" and _NAME.fullmatch(name):
        yield f"{member(args[0], name)} = {args[1]}"
    elif line.action == "same":
        yield f"assert {args[0]} is {args[1]}"
    elif line.action == "backward":
        options = dict(line.keywords)
        retains = "True" if options.pop("retain_graph") else "control" if transcript.control_retains else "False"
        loss = " + ".join(f"{root}.sum()" for root in args)
        yield f"({loss}).backward({_listed([f'retain_graph={retains}'], tuple(options.items()))})"
    elif line.action == "step" and name in OPTIMIZERS:
        yield f"stepped = [{', '.join(arg.replace('.clone()', '.detach().clone()') for arg in args)}]"
        yield "for weight in stepped:"
        yield "    weight.grad = torch.ones_like(weight)"
        yield f"torch.optim.{name}({_listed(['stepped'], tuple({'lr': 1e-3, **dict(line.keywords)}.items()))}).step()"
    else:
        raise Unreplayable(f"there is no recipe for {name}")


def _listed(args: list[str], keywords: Keywords) -> str:
    if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not iskeyword(name) for name, _ in keywords):
        raise Unreplayable("an argument is not a plain literal")
    return ", ".join([*args, *(f"{name}={_text(value)}" for name, value in keywords)])


def _text(argument: Argument) -> str:
    match argument:
        case Result(number=number, copied=copied):
            return f"(t{number:d}.clone() if control else t{number:d})" if copied else f"t{number:d}"
        case Constant(name=name) if name in CONSTANTS:
            return f"torch.{name}"
        case Constant(name=name) if name in ("...", "inf", "-inf", "nan"):
            return name if name == "..." else literal(name)
        case Constant():
            raise Unreplayable("an argument is not a plain literal")
        case Group(kind="slice", items=items):
            return f"slice({', '.join(map(_text, items))})"
        case Group(items=items):
            return f"({', '.join(map(_text, items))}{',' * (len(items) == 1)})"
        case str():
            if not _TEXT.fullmatch(argument) or re.match("cuda|mps|xpu|npu|meta|pin_memory|torch", argument):
                raise Unreplayable("an argument is not a plain literal")
            return f'"{argument}"'
    return literal(argument)
