"""What a name is, how a result is wrapped and where a definition stands do not decide whether a hazard is found."""

import textwrap

import pytest

from inplace_lint.workflow.options import Options
from inplace_lint.workflow.pipeline import Check

OPTIONS = Options(isolated=True, verify=False, cache=False, jobs=1, read_packages=False)

BUILDER = """
class Solver:
    def {name}(self):
        self.net = nn.Linear(4, 4)
        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)

    def update(self, x):
        hidden = torch.relu(self.net(x))
        hidden += 1
        hidden.sum().backward()
"""
FLAG = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x, {name}=False):
        hidden = torch.relu(self.fc(x))
        if {name}:
            hidden *= 2
        return hidden
"""
CALLABLE = """
class {name}:
    def __call__(self, prediction, target):
        return torch.sqrt(((prediction - target) ** 2).sum(-1)).mean()
"""
WRAPPED = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        hidden = torch.relu(self.fc(x))
        hidden += 1
        return {name}
"""
LONG = """
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def block(self, x):
{block}
        return x

    def forward(self, x):
{calls}
        x = torch.relu(x)
        x {operator} 1
        return x
"""


def codes_found(tmp_path, source):
    path = tmp_path / "model.py"
    path.write_text("import torch\nfrom torch import nn\n" + source)
    result = Check([str(path)], OPTIONS).run()
    assert not result.errors
    return [finding.code for finding in result.findings]


@pytest.mark.parametrize(
    ("template", "name", "code"),
    [
        *((BUILDER, name, "IPL101") for name in ("build_nets", "load_nets", "go")),
        *((FLAG, name, "IPL101") for name in ("use_boost", "use_cache")),
        *((CALLABLE, name, "IPL401") for name in ("EdgeLoss", "EdgeTerm")),
        *((WRAPPED, "[" * depth + "hidden" + "]" * depth, "IPL101") for depth in (3, 4, 12)),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_renamed_or_wrapped_hazard_is_found(tmp_path, template, name, code):
    assert codes_found(tmp_path, template.format(name=name)) == [code]


@pytest.mark.parametrize("place", [0, 3])
def test_costly_neighbours_do_not_take_a_models_turn(tmp_path, place):
    def model(name, calls, operator):
        block = textwrap.indent("x = self.fc(x).tanh() * 2\n" * 40, " " * 8)
        calls = textwrap.indent("x = self.block(x)\n" * calls, " " * 8)
        return LONG.format(name=name, block=block, calls=calls, operator=operator)

    models = [model(f"Costly{index}", 200, "= x +").replace("x = torch.relu(x)", "x += 1") for index in range(3)]
    models.insert(place, model("Long", 30, "+="))
    assert codes_found(tmp_path, "".join(models)) == ["IPL101"]


DECODER = """
class Net(nn.Module):
    def __init__(self, store):
        super().__init__()
        self.fc, self.store = nn.Linear(4, 4), store

    def forward(self, x):
        return advance(self.fc(x), self.store)


def advance(hidden, {name}):
    state = {name}.lookup()
    if state is not None:
        hidden = torch.relu(hidden)
        hidden += state
    return hidden
"""


@pytest.mark.parametrize(("name", "level"), [("offsets", "error"), ("cache", "warning")])
def test_a_name_that_suggests_decoding_changes_only_the_level(tmp_path, name, level):
    path = tmp_path / "model.py"
    path.write_text("import torch\nfrom torch import nn\n" + DECODER.format(name=name))
    assert [(it.code, it.level) for it in Check([str(path)], OPTIONS).run().findings] == [("IPL101", level)]
