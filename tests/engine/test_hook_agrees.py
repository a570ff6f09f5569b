"""After each of some random edits, a cached run on one file gives what a cold run on the whole project has for it."""

import random

import pytest

PARTS = ("first", "second", "third")
OPS = ("x.sin()", "x.exp()", "x.relu()", "x.add_(1)", "x.mul_(2)", "helper(x)", "helper(x.exp())")
FIXED = {
    "zoo/table.py": """
        TABLE = {}
        def register(cls):
            TABLE[cls.__name__] = cls
            return cls
    """,
    "net.py": """
        from torch import nn
        class Net(nn.Module):
            def __init__(self, body, head):
                super().__init__()
                self.fc, self.body, self.head = nn.Linear(4, 4), body, head
            def forward(self, x):
                return self.head(self.body(self.fc(x)))
    """,
    "relay.py": "import zoo\n" + "".join(f"def get_{name}(): return zoo.Public{name.title()}()\n" for name in PARTS),
    "zoo/__init__.py": "\n".join(f"from .{name} import {name.title()} as Public{name.title()}" for name in PARTS),
}


def part(chance, name):
    base = chance.choice(["nn.Module", "Base"])
    forward = f"def forward(self, x):\n        return {chance.choice(OPS)}"
    return (
        "from torch import nn\nfrom zoo.table import register\nfrom zoo.helpers import helper\n"
        f"from .base import Base\n@register\nclass {name.title()}({base}):\n"
        f"    {forward if base != 'Base' or chance.randrange(2) else 'pass'}\n"
        f"def make_{name}():\n    return {name.title()}()\n"
    )


def script(chance):
    imports, layers = [], []
    for name in chance.sample(PARTS, 2):
        cls = name.title()
        statement, layer = chance.choice(
            [
                (f"from zoo.{name} import {cls}", f"{cls}()"),
                (f"from zoo import Public{cls}", f"Public{cls}()"),
                (f"from zoo import {name}", f"{name}.make_{name}()"),
                ("import zoo", f"zoo.{name}.make_{name}()"),
                (f"from relay import get_{name}", f"get_{name}()"),
                ("import zoo\nfrom zoo.table import TABLE", f"TABLE['{cls}']()"),
                ("from importlib import import_module", f"import_module('zoo.{name}').{cls}()"),
            ]
        )
        imports.append(statement)
        layers.append(layer)
    call = f"Net({', '.join(layers)})(torch.ones(4))"
    last = chance.choice([f"{call}.sum().backward()", f"with torch.no_grad():\n    {call}", ""])
    return "\n".join(["import torch", "from net import Net", *imports, last])


def config(chance):
    targets = [
        chance.choice([f"zoo.{name}.{name.title()}", f"zoo.Public{name.title()}", f"zoo.{name}.make_{name}"])
        for name in chance.sample(PARTS, 2)
    ]
    head = chance.choice([f"head: {{_target_: {targets[1]}}}", "defaults: [head: usual]"])
    return f"_target_: net.Net\nbody: {{_target_: {targets[0]}}}\n{head}"


WRITERS = {
    **{f"zoo/{name}.py": lambda chance, name=name: part(chance, name) for name in PARTS},
    "zoo/helpers.py": lambda chance: f"def helper(x):\n    return {chance.choice(OPS[:5])}",
    "zoo/base.py": lambda chance: (
        "from torch import nn\nclass Base(nn.Module):\n"
        f"    def forward(self, x):\n        return {chance.choice(OPS[:5])}"
    ),
    "train.py": script,
    "scripts/other.py": script,
    "conf/net.yaml": config,
    "conf/head/usual.yaml": lambda chance: "_target_: zoo.{0}.make_{0}".format(chance.choice(PARTS)),
}


@pytest.mark.parametrize("seed", range(5))
def test_a_hook_run_agrees_with_a_whole_run(workspace, seed):
    chance = random.Random(seed)
    for name, text in FIXED.items():
        workspace.write(name, text)
    for name, writer in WRITERS.items():
        workspace.write(name, writer(chance))
    code = [name for name in (*FIXED, *WRITERS) if name.endswith(".py")]
    compared = 0
    for _ in range(8):
        edited = chance.choice(list(WRITERS))
        workspace.write(edited, WRITERS[edited](chance))
        whole = workspace.check().findings
        for name in code:
            path = workspace.path(name)
            own = [it for it in whole if path in {place.location.path for place in (it, *it.related)}]
            if own or name == edited:
                assert list(workspace.check(name, cached=True).findings) == own, (edited, name)
                compared += len(own)
    assert compared
