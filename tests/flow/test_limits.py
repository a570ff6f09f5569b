"""Work is bounded. A cut neither hides a hazard near it nor invents an error, and what it leaves unjudged is a gap."""

from functools import partial

import pytest
from msgspec.structs import replace

import inplace_lint
from inplace_lint.engine import entry_check
from inplace_lint.limits import Limits

HEADER = "import torch\nfrom torch import nn\n"
ENDLESS = "    [(a, b, c) for a in range(40) for b in range(40) for c in range(40)]\n"
HAZARD = "w{0} = torch.rand(4, requires_grad=True)\ny{0} = w{0}.exp()\ny{0} += 1\ny{0}.sum().backward()\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks files under a small budget, and notes the steps that they took."""

    def run(budget=8_000, folder=tmp_path, **files):
        for name, text in files.items():
            (folder / f"{name}.py").write_text(HEADER + text)
        limits = Limits(program_steps=budget, model_steps=budget // 4, function_steps=budget // 4)
        limits = replace(limits, repeated_steps=10**9)  # so that a loop can use them up
        with monkeypatch.context() as patch:
            patch.setattr(entry_check, "Effort", partial(entry_check.Effort, limits=limits))
            result = inplace_lint.check(folder, isolated=True, verify=False, cache=False, jobs=1)
        assert not result.errors
        run.steps = result.statistics.steps
        assert run.steps
        return result

    return run


def levels(result):
    return [(finding.code, finding.level) for finding in result.findings]


def test_hazards_before_and_after_a_cut_are_found(check):
    result = check(main=f"def log():\n{ENDLESS}{HAZARD.format(1)}log()\n{HAZARD.format(2)}")
    assert levels(result) == [("IPL101", "error")] * 2
    assert result.statistics.exhausted and not result.gaps


def test_a_model_keeps_its_backward_when_its_forward_is_cut(check):
    work = "".join(f"        t{n} = [str(i) for i in range(40)]\n" for n in range(200))
    model = (
        "class Net(nn.Module):\n    def __init__(self):\n        self.fc = nn.Linear(4, 4)\n    def forward(self, x):\n"
    )
    result = check(main=f"{model}        y = self.fc(x).exp()\n        y += 1\n{work}        return y\n")
    assert [finding.code for finding in result.findings] == ["IPL101"]
    assert result.statistics.exhausted


def test_a_suspect_that_no_run_comes_to_is_a_gap(check):
    work = "".join(f"    t{n} = [str(i) for i in range(4)]\n" for n in range(2000))
    result = check(main=f"def loss(x):\n{work}    x = x.exp()\n    x += 1\n    return x\n")
    assert (levels(result), [gap.location.line for gap in result.gaps]) == ([], [2005])


def test_a_suspect_behind_a_cut_gets_its_own_turn(check):
    work = "".join(f"    t{n} = [str(i) for i in range(4)]\n" for n in range(2000))
    step = "def step(net, x):\n    loss = net(x).exp().sum()\n    loss.backward()\n    loss.backward()\n"
    result = check(main=f"{step}def main():\n{work}    step(nn.Linear(4, 4), torch.rand(4))\nmain()\n")
    assert (levels(result), result.gaps) == ([("IPL204", "error")], ())


@pytest.mark.parametrize("last_line", ["layer.weight.requires_grad_(False)", "pass"])
def test_a_hazard_that_a_cut_touches_is_no_error(check, last_line):
    work = "".join(f"    t{n} = [str(i) for i in range(40)]\n" for n in range(200))
    result = check(
        main=f"def freeze(layer):\n{work}    {last_line}\nfc = nn.Linear(4, 4)\nfreeze(fc)\nfc.weight.zero_()\n"
    )
    assert levels(result) == [("IPL103", "warning")]
    assert [note.kind for note in result.findings[0].assumptions] == ["gap"]


def test_layers_around_a_helper_that_was_given_up_are_not_neighbours(check):
    main = """from blocks import add_head
layers = [nn.Linear(4, 4), nn.Tanh()]
add_head(layers)
nn.Sequential(*layers, nn.ReLU(inplace=True))(torch.rand(4)).sum().backward()
"""
    work = "".join(f"    t{n} = [str(i) for i in range(40)]\n" for n in range(200))
    result = check(main=main, blocks=f"def add_head(layers):\n{work}    layers.append(nn.Linear(4, 4))\n")
    assert (levels(result), result.statistics.left_calls) == ([], 1)
    assert levels(check(main=main, blocks="def add_head(layers):\n    pass\n")) == [("IPL102", "error")]


def test_a_trainer_of_many_costly_models_is_judged_to_its_end(check):
    layers = "".join("        x = self.fc(x).relu() + x\n" for _ in range(40))
    net = "class Net{}(nn.Module):\n    def __init__(self):\n        self.fc = nn.Linear(4, 4)\n"
    net += f"    def forward(self, x):\n{layers}        return x\n"
    main = "".join(map(net.format, range(20))) + (
        f"net = {{{', '.join(f'{str(n)!r}: Net{n}' for n in range(20))}}}[input()]()\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=1)\n"
        "first, second, third = (net(torch.rand(4)).sum() for _ in range(3))\n"
        "first.backward()\noptimizer.step()\nthird.backward()\n"
    )
    result = check(budget=20_000, main=main)
    assert (levels(result), result.gaps) == ([("IPL201", "error")], ())


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("depth", "".join(f"def f{n}(x):\n    return f{n + 1}(x)\n" for n in range(130)) + "f0(torch.rand(1))\n"),
        ("choices", "".join(f"if input():\n    net = nn.Linear(4, {n})\n" for n in range(40)) + "print(net)\n"),
    ],
    ids=["depth", "choices"],
)
def test_other_limits_are_counted(check, kind, source):
    assert check(budget=100_000, main=source).statistics.exhausted, kind


@pytest.mark.parametrize(
    "part",
    [HAZARD, "x = torch.rand(4) + {0}\nprint(x)\n", "if input():\n    print(torch.rand(4) * {0})\n"],
    ids=["findings", "statements", "branches"],
)
def test_steps_grow_in_proportion(check, part):
    check(budget=100_000, main="".join(map(part.format, range(10))))
    few = check.steps
    assert not check(budget=100_000, main="".join(map(part.format, range(100)))).gaps
    assert check.steps <= 12 * few


def test_the_constructors_of_the_entered_class_are_never_left(check):
    questions = "".join(f"        self.a{n} = 1 if config.a{n} else 2\n" for n in range(300))
    source = f"""
class Base:
    def __init__(self, config):
{questions}        self.fc = nn.Linear(4, 4)

class Agent(Base):
    def __init__(self, config):
        super().__init__(config)

    def train(self, x):
        y = self.fc(x).exp()
        y += 1
        y.sum().backward()
"""
    result = check(budget=56_000, main=source)
    assert levels(result) == [("IPL101", "error")]
    assert not result.statistics.left_calls


def test_a_model_whose_run_is_cut_does_not_overrule_its_layers(check):
    source = """
class Scaled(nn.Module):
    def forward(self, x):
        return x.relu().mul_(2)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), Scaled()

    def features(self, x):
        self.act(self.fc(x))
        [self.fc(x) for a in range(40) for b in range(40) for c in range(40)]

    def forward(self, x):
        self.features(x)
        return self.fc(x)
"""
    assert levels(check(main=source)) == [("IPL106", "warning")]


def test_a_script_that_tries_its_own_model_gets_a_model_s_budget(tmp_path):
    (tmp_path / "net.py").write_text(
        f"{HEADER}class Net(nn.Module):\n    def __init__(self, layers):\n        super().__init__()\n"
        "        self.layers = nn.ModuleList()\n        for kind, width in layers:\n"
        "            self.layers.append(kind(width, width))\n"
        + "".join(f"            t{n} = self.layers[0].weight.sum() * {n}\n" for n in range(60))
        + "        self.layers[-1].bias.view(2, -1)[0] += 1\n    def forward(self, x):\n        return x\n"
        f"Net([{', '.join(f'(nn.Linear, {2 * n})' for n in range(1, 30))}])\n"
    )
    result = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False, jobs=1)
    assert result.statistics.steps > Limits().function_steps
    assert levels(result) == [("IPL103", "error")]


def test_a_call_that_turns_out_to_build_a_model_is_not_left_as_idle(check):
    work = "".join(f"        t{n} = [str(i) for i in range(20)]\n" for n in range(15))
    result = check(
        main=f"class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n{work}"
        "        self.fc = nn.Linear(4, 4)\n    def forward(self, x):\n        return self.fc(x).exp()\n"
        f"class Agent:\n    def setup(self):\n{work}        self.net = self.kind()\n"
        "agent = Agent()\nagent.kind = Net\nagent.setup()\ny = agent.net(torch.rand(4))\ny += 1\ny.sum().backward()\n",
        budget=40_000,
    )
    assert levels(result) == [("IPL101", "error")]
