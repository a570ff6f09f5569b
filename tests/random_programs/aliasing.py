"""Projects of three files in which a write breaks a save, while other code may or may not depend on that write.

`model.py` has the hazard, `train.py` trains it and `probe.py` uses it in ways that training does not. Each project
comes with a twin that needs no fix, since every op that may save there gets and gives private copies.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from random import Random

from .scope import indent

HEADER = ["import torch", "import torch.nn.functional as F", "from torch import nn"]
NAMES = ("h", "out", "keys", "append", "target", "feats", "cache", "y", "z", "model", "skip", "tmp", "acc", "state")
# `<x>` marks what the twin clones.
SAVERS = (
    "<torch.sigmoid(<{0}>)>", "<<{0}>.tanh()>", "<F.relu(<{0}>)>", "<<{0}>.softmax(-1)>", "<{0}>.sin()",
    "<{0}> * <{1}>", "<{0}> ** 2", "{0} + {1}", "{0} - 1", "<{0}> * <scale>",
    "<<{0}.t()>.tanh()>", "<(<{0}> * <torch.rand(4, 4)>).sigmoid()>", "<F.dropout({0}, 0.5).tanh()>",
)  # fmt: skip
VIEWS = (
    "{0}", "{0}.t()", "{0}[:]", "{0}.view(4, 4)", "{0}.contiguous()", "{0}.reshape(4, 4)", "{0}.to('cpu')",
    "{0}[SETTINGS['all']]", "F.dropout({0}, 0.0)", "torch.einsum('ij->ji', {0})", "({0} if flag else {1})",
    "[{0}, {1}][0]", "eval('lambda t: t')({0})", "{0}.type_as({0})", "<torch.cat([{0}, {1}], 1).chunk(2, 1)[0]>",
)  # fmt: skip
WRITES = (
    "{0} += {1}", "{0} += {1}", "{0} *= 0.5", "{0} -= {1} + 1", "{0}.add_({1})", "{0}.mul_(2).add_({1})",
    "{0}[0] = 0.5", "{0}[:, 1] *= 2", "{0} = {0}.add_(1)", "{0}.t().sub_({1})", "{0}.clamp_(max=0.6)",
    "F.hardtanh({0}, 0.1, 0.6, inplace=True)", "{0} = F.hardtanh({0}, 0.1, 0.6, inplace=True)",
    "if flag: {0} += 1", "{0} = {0} + F.hardtanh({0}, 0.1, 0.6, inplace=True)",
    "{0} *= torch.linspace(0, 1, 4, dtype=float)", "{0}.masked_fill_(torch.eye(4).bool(), 0)", "{0} += {1}.t()",
    "{0}.add_(torch.rand(1).item(), torch.rand(4))", "{0} = F.dropout({0}, 0.5, inplace=True)", "{0} /= 2",
)  # fmt: skip
KEEPERS = (
    "KEPT.append({0})",
    "KEPT.extend([{0}.detach()])",
    "getattr(KEPT, 'append')({0}[0])",
    "KEPT.append(dict(locals()))",
)
LAYERS = ("nn.Linear(4, 4)", "nn.Linear(4, 4)", "nn.Sigmoid()", "nn.Tanh()", "nn.Softmax(-1)")
CLIP = "nn.Hardtanh(0.1, 0.6, inplace=True)"


@dataclass(frozen=True)
class Project:
    seed: int
    files: dict[str, str]
    twin: dict[str, str]


@dataclass
class _Draft:
    random: Random
    helpers: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    probes: list[str] = field(default_factory=list)
    count: int = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"


def generate(seed: int) -> Project:
    draft = _Draft(Random(seed))
    body = _body(draft, ["x"], draft.random.choice((1, 1, 2)), in_class=True)
    if draft.chance(0.2):
        draft.probes.append("shown.append(Net()(sample(), sample().double(), 2.0))")
    if draft.chance(0.06):
        draft.probes += ["with torch.autocast('cpu'):", "    shown.append(Net()(sample(), sample(), 2.0))"]
    model = [
        *HEADER, "from helpers import *", "SETTINGS = {'all': eval('slice(None)')}",
        "class Net(nn.Module):",
        *indent(["def __init__(self, flag=False):", *indent(["super().__init__()", "self.flag = flag"])]),
        *indent(indent(["self.stem = nn.Linear(4, 4)", "self.kept = []", *draft.members])),
        *indent(["def forward(self, x, extra, scale):", *indent(["flag = self.flag", *body]), *draft.methods]),
    ]  # fmt: skip
    train = [
        *HEADER, "from model import Net", "net = Net()",
        "data = torch.rand(4, 4, requires_grad=True)",
        "result = net(data + 0, torch.rand(4, 4), torch.rand(4, 4))",
        "(result * torch.rand(4, 4)).sum().backward()",
    ]  # fmt: skip
    variant = ["class Variant(Net):", "    def __init__(self, flag):"]
    variant += indent(indent(["super().__init__(flag)", *draft.overrides]))
    probe = [
        *HEADER, "import helpers", "from model import Net", "shown = []",
        "def sample():", "    shown.append(torch.rand(4, 4))", "    return shown[-1]",
        *(variant if draft.overrides else []),
        "for kind in (Net, Variant):" if draft.overrides else "for kind in (Net,):",
        *indent(["for flag in (False, True):", *indent([
            "net = kind(flag)", "shown += [net(sample(), sample(), 2.0), net(sample(), sample(), sample()), vars(net)]",
        ])]),
        "net = Net()", *draft.probes,
    ]  # fmt: skip
    helpers = [*HEADER, "SETTINGS = {'all': eval('slice(None)')}", "KEPT = []", *draft.helpers]
    probe += ["shown.append(helpers.KEPT)", "next_draw = torch.rand(1)"]
    marked = {"helpers": helpers, "model": model, "train": train, "probe": probe}
    texts = {name: "\n".join(lines) + "\n" for name, lines in marked.items()}
    files = {name: _spelled(text, r"\1") for name, text in texts.items()}
    twin = {name: _spelled(text, r"torch.clone(\1)") for name, text in texts.items()}
    twin["model"] = twin["model"].replace(f"nn.Sigmoid(), {CLIP}", f"nn.Sigmoid(), {CLIP.replace('True', 'False')}")
    return Project(seed, files, twin)


def _spelled(text: str, how: str) -> str:
    while (changed := re.sub(r"<([^<>\n]+)>", how, text)) != text:
        text = changed
    return text


def _body(draft: _Draft, given: list[str], episodes: int, *, in_class: bool) -> list[str]:
    random, known = draft.random, list(given)
    lines: list[str] = []

    def bind(value: str) -> str:
        name = random.choice(known if draft.chance(0.4) else NAMES)
        lines.append(f"{name} = {value}")
        known[:] = [*(each for each in known if each != name), name]
        return name

    if in_class and draft.chance(0.6):
        bind("self.stem(<x>)")
    for _ in range(episodes):
        operand, other = known[-1], random.choice(known)
        if in_class and draft.chance(0.2):
            result = bind(f"{_helper(draft)}({operand}, {other}, extra, scale, flag)")
        elif in_class and draft.chance(0.55):
            result = bind(_member_call(draft, operand))
        else:
            result = bind(random.choice(SAVERS).format(operand, other))
        written = result if draft.chance(0.75) else operand
        for _ in range(random.choice((0, 0, 1, 1, 2))):
            if draft.chance(0.65):
                alias = bind(random.choice(VIEWS).format(written, other))
                written = alias if draft.chance(0.35) else written
            else:
                keepers = [
                    *KEEPERS,
                    *["self.kept.append({0})", "self.last = {0}", "self.later = lambda t={0}: t"] * in_class,
                ]
                lines.append(("if flag: " if draft.chance(0.3) else "") + random.choice(keepers).format(written))
        if in_class or draft.chance(0.5):
            lines += _write(draft, written, f"({other} + 0)" if draft.chance(0.5) else "extra", in_class=in_class)
        known[:] = [*(each for each in known if each not in (written, result)), *dict.fromkeys((written, result))]
    if draft.chance(0.15) and len(lines) > 2:
        first = random.randint(1, len(lines) - 1)
        lines[first:] = ["for _ in range(2):", *indent(lines[first:])]
    return [*lines, f"return {' + '.join(known[-random.choice((1, 1, 2, 3)) :])}"]


def _write(draft: _Draft, name: str, other: str, *, in_class: bool) -> list[str]:
    roll = draft.random.random() if in_class else 1
    if roll < 0.15:
        helper = draft.name("update")
        returns = draft.chance(0.7)
        write = draft.random.choice(WRITES).format("a", "b")
        draft.helpers += [f"def {helper}(a, b, flag):", *indent([write, *["return a"] * returns])]
        if draft.chance(0.4):
            second = draft.random.choice(("sample()", "sample().double()"))
            first = draft.random.choice(("sample()", "torch.rand(4, 4)"))
            draft.probes.append(f"shown.append(helpers.{helper}({first}, {second}, True))")
        return [(f"{name} = " if returns and draft.chance(0.8) else "") + f"{helper}({name}, {other}, flag)"]
    if roll < 0.3:
        layer = draft.name("act")
        draft.members.append(f"self.{layer} = {CLIP}")
        if draft.chance(0.25):
            draft.methods += [f"def {layer}_only(self, x):", f"    self.{layer}(x)", "    return x"]
            draft.probes.append(f"shown.append(net.{layer}_only(sample()))")
        elif draft.chance(0.25):
            draft.probes.append(f"net.{layer}(sample())")
        return [(f"{name} = " if draft.chance(0.8) else "") + f"self.{layer}({name})"]
    return [draft.random.choice(WRITES).format(name, other)]


def _helper(draft: _Draft) -> str:
    name = draft.name("helper")
    body = _body(draft, ["b", "a"], 1, in_class=False)
    draft.helpers += [f"def {name}(a, b, extra, scale, flag):", *indent(body)]
    if draft.chance(0.3):
        draft.probes.append(f"shown.append(helpers.{name}(sample(), sample(), sample().double(), 3, True))")
    return name


def _member_call(draft: _Draft, argument: str) -> str:
    """A layer that a flag, a subclass or an outsider may replace or watch."""
    name, layer, roll = draft.name("layer"), draft.random.choice(LAYERS), draft.random.random()
    other = draft.random.choice(("nn.Identity()", CLIP))
    if roll < 0.1:
        layer = f"{other} if flag else {layer}"
    elif roll < 0.2:
        draft.overrides.append(f"self.{name} = {other}")
    elif roll < 0.27:
        swap = draft.random.choice((f"net.{name} = {other}", f"setattr(net, '{name}', {other})"))
        draft.probes += [swap, "shown.append(net(sample(), sample(), 2.0))"]
    elif roll < 0.34:
        hook = f"net.{name}.register_forward_hook(lambda _, given, made: shown.append((given, made)))"
        draft.probes += [hook, "net(sample(), sample(), 2.0)"]
    elif roll < 0.5:
        layer = f"nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), {CLIP})"
        if draft.chance(0.3):
            draft.probes += ["t = sample()", f"for each in net.{name}:", "    t = each(t)", "    shown.append(t)"]
    elif roll < 0.58:
        draft.members.append(
            f"self.{name} = nn.ModuleList([{layer}, {draft.random.choice((layer, 'nn.Dropout(0.0)'))}])"
        )
        return f"<self.{name}[int(flag)](<{argument}>)>"
    draft.members.append(f"self.{name} = {layer}")
    return f"<self.{name}(<{argument}>)>"
