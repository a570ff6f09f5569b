"""Whole programs: model classes, and a trainer that runs them."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

from .scope import Draft, Scope, Variable, indent
from .statements import body, condition

IMPORTS = [
    "import functools", "import operator", "import os", "", "import torch", "import torch.nn.functional as F",
    "from torch import nn", "from torch.utils.checkpoint import checkpoint",
]  # fmt: skip
OPTIMIZERS = ("torch.optim.SGD({}, lr=0.01)", "torch.optim.Adam({})", "torch.optim.RMSprop({})")


@dataclass(frozen=True)
class Program:
    """`flags` are the environment variables that it reads, and `rows` the ops that it drew from the table."""

    seed: int
    source: str
    flags: tuple[str, ...]
    rows: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _Network:
    name: str
    optimizer: str
    is_lazy: bool  # some weights may not exist yet, so they cannot be written


def generate(seed: int) -> Program:
    """The same program for the same seed. Its networks are global variables, whatever else is in functions."""
    draft = Draft(Random(seed))
    setup = ["torch.manual_seed(0)", "anchor = torch.zeros(1, requires_grad=True)"]
    networks = [_network(draft, setup) for _ in range(draft.random.choice((1, 1, 2)))]
    trainer = _trainer(draft, setup, networks)
    flags = tuple(sorted(draft.flags))
    constants = [f"{flag} = os.environ.get('{flag}') == '1'" for flag in flags]
    sections = [IMPORTS, constants, *draft.definitions, setup, trainer]
    source = "\n\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"
    return Program(seed, source, flags, frozenset(draft.rows))


def _model_class(draft: Draft, *, nested: bool = False) -> str:
    name, base = draft.name("Net"), "nn.Module"
    setup = ["super().__init__()", "self.option = option"]
    forward = Scope(draft, [], setup, "self.", ("self.option", "not self.option", "self.training"))
    forward.declare("x")
    if not nested and forward.chance(0.1):
        base = _model_class(draft, nested=True)
        forward.bind("super().forward(x)", forward.square())
    else:
        forward.bind(f"{forward.member('stem', draft.random.choice(('nn.Linear(4, 4)', 'nn.Conv1d(4, 4, 1)')))}(x)")
    if not nested and forward.chance(0.15):
        source = forward.square()
        forward.bind(f"{forward.member('block', f'{_model_class(draft, nested=True)}()')}({source.name})", source)
    body(forward, draft.random.randint(1, 2) if nested else draft.random.randint(2, 5))
    # A weight is not returned bare: the trainer takes results for activations.
    results = [each.name for each in forward.variables if each.is_square and each.name.isidentifier()]
    forward.emit(f"return {results[-1]}" + (f" + {draft.random.choice(results)}" if forward.chance(0.3) else ""))
    methods = ["def __init__(self, option=False):", *indent(setup), "", "def forward(self, x):", *indent(forward.lines)]
    draft.definitions.append([f"class {name}({base}):", *indent(methods)])
    return name


def _network(draft: Draft, setup: list[str]) -> _Network:
    random = draft.random
    name, optimizer = draft.name("net"), draft.name("optimizer")
    setup.append(f"{name} = {_model_class(draft)}({random.choice(('', 'option=True'))})")
    setup.append(f"{optimizer} = {random.choice(OPTIMIZERS).format(f'{name}.parameters()')}")
    is_lazy = any("Lazy" in row for row in draft.rows)
    if random.random() < 0.1:
        setup.append(f"{name}.eval()")
    if random.random() < 0.1 and not is_lazy:
        setup.append(f"{name}.requires_grad_(False)")
    return _Network(name, optimizer, is_lazy)


def _trainer(draft: Draft, setup: list[str], networks: list[_Network]) -> list[str]:
    outer = Scope(draft, [], setup)
    if outer.chance(0.25):
        _step(outer, networks, None)
    else:
        carried = outer.bind("torch.zeros(4, 4)") if outer.chance(0.3) else None
        with outer.block(f"for step in range({draft.random.randint(2, 3)}):") as each_pass:
            each_pass.conditions = ("step == 0", "step > 0")
            _step(each_pass, networks, carried)
    if outer.chance(0.5):
        return outer.lines
    weights = [f"global {line.partition(' ')[0]}" for line in setup if line.startswith("weight")]
    return ["def train():", *indent([*weights, *outer.lines]), "", "", "if __name__ == '__main__':", "    train()"]


def _step(scope: Scope, networks: list[_Network], carried: Variable | None) -> None:
    """Every network runs on every pass. The linter would take one that never ran for library code."""
    random = scope.random
    value = scope.bind("torch.rand(4, 4)" + (f" + {carried.name}" if carried else ""))
    if carried:
        scope.variables.remove(carried)
    for network in networks:
        argument = value.name + (".detach()" if scope.chance(0.15) else "")
        value = scope.bind(f"{network.name}({argument})", *scope.variables)
        body(scope, random.choice((0, 0, 1, 2)))
    backwards = random.choice((1, 1, 2))
    losses = [_loss(scope) for _ in range(backwards)]
    if scope.chance(0.12):
        _change_weights(scope, random.choice(networks))
    for loss in losses:
        is_last = loss == losses[-1]
        retains = scope.chance(0.15 if is_last else 0.8)
        scope.emit(f"{loss}.backward({'retain_graph=True' if retains else ''})")
        if not is_last and scope.chance(0.6):
            _change_weights(scope, random.choice(networks))
    for network in networks:
        scope.emit(f"{network.optimizer}.step()")
        if scope.chance(0.8):
            scope.emit(f"{network.optimizer}.zero_grad()")
    if carried:
        scope.emit(f"{carried.name} = {value.name}{random.choice(('.detach()', '.detach()', '.data', '', '.clone()'))}")


def _loss(scope: Scope) -> str:
    """`anchor` makes the loss need a gradient even when all else is frozen or detached."""
    name, value = scope.draft.name("loss"), scope.square().name
    terms = (f"{value}.mean()", f"{value}.sum()", f"F.mse_loss({value}, torch.ones(4, 4))", f"({value} ** 2).mean()")
    extra = f" + {scope.any().mean()}" if scope.chance(0.4) else ""
    scope.emit(f"{name} = {scope.random.choice(terms)}{extra} + anchor.sum()")
    return name


def _change_weights(scope: Scope, network: _Network) -> None:
    weights = f"for weight in {network.name}.parameters():"
    choices = [[f"{network.optimizer}.step()"], [f"{network.optimizer}.zero_grad()", f"{network.optimizer}.step()"]]
    choices += choices[:1] * 2
    if not network.is_lazy:
        choices += [
            ["with torch.no_grad():", f"    {weights}", "        weight.mul_(0.99)"],
            [weights, "    weight.detach().clamp_(-1, 1)"],
            [weights, "    weight.data.clamp_(-1, 1)"],
            [f"{network.name}.load_state_dict({network.name}.state_dict())"],
        ]
    lines = scope.random.choice(choices)
    scope.lines += [f"if {condition(scope)}:", *indent(lines)] if scope.chance(0.25) else lines
