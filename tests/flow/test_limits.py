"""Work is bounded, each cut leaves a gap, and a cut neither hides a hazard near it nor invents an error."""

import shutil
from functools import partial

import pytest
from flow_support import FIXTURES

import inplace_lint
from inplace_lint.engine import drafting, package_check

HEADER = "import torch\nfrom torch import nn\n"
ENDLESS = "    [(a, b, c) for a in range(40) for b in range(40) for c in range(40)]\n"
HAZARD = "w{0} = torch.rand(4, requires_grad=True)\ny{0} = w{0}.exp()\ny{0} += 1\ny{0}.sum().backward()\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks files under a small budget, and notes the steps that they took."""
    steps, check_file = [], drafting.check_file

    def counting(*arguments):
        result = check_file(*arguments)
        steps.append(result.steps)
        return result

    def run(budget=8_000, folder=tmp_path, **files):
        for name, text in files.items():
            (folder / f"{name}.py").write_text(HEADER + text)
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(drafting, "Effort", partial(drafting.Effort, steps=budget))
            patch.setattr(package_check, "check_file", counting)
            result = inplace_lint.check(folder, isolated=True, verify=False, cache=False, jobs=1)
        assert not result.errors
        run.steps = sum(steps)
        assert run.steps
        return result

    return run


def levels(result):
    return [(finding.code, finding.level) for finding in result.findings]


def test_hazards_before_and_after_a_cut_are_found(check):
    result = check(main=f"def log():\n{ENDLESS}{HAZARD.format(1)}log()\n{HAZARD.format(2)}")
    assert levels(result) == [("IPL101", "error")] * 2
    assert {gap.kind for gap in result.gaps} == {"loop"}
    assert not any(finding.fix.safe for finding in result.findings)


def test_a_model_keeps_its_backward_when_its_forward_is_cut(check):
    work = "".join(f"        t{n} = [str(i) for i in range(40)]\n" for n in range(200))
    model = (
        "class Net(nn.Module):\n    def __init__(self):\n        self.fc = nn.Linear(4, 4)\n    def forward(self, x):\n"
    )
    result = check(main=f"{model}        y = self.fc(x).exp()\n        y += 1\n{work}        return y\n")
    assert [finding.code for finding in result.findings] == ["IPL101"]
    assert result.gaps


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
    assert (levels(result), bool(result.gaps)) == ([], True)
    assert levels(check(main=main, blocks="def add_head(layers):\n    pass\n")) == [("IPL102", "error")]


def test_a_trainer_of_many_costly_models_follows_some_to_the_end(check):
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
    assert (levels(result), [gap.kind for gap in result.gaps]) == ([("IPL201", "error")], ["choices"])


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("depth", "".join(f"def f{n}(x):\n    return f{n + 1}(x)\n" for n in range(130)) + "f0(torch.rand(1))\n"),
        ("choices", "".join(f"if input():\n    net = nn.Linear(4, {n})\n" for n in range(40)) + "print(net)\n"),
    ],
    ids=["depth", "choices"],
)
def test_other_limits_leave_gaps(check, kind, source):
    assert kind in {gap.kind for gap in check(budget=100_000, main=source).gaps}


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


@pytest.mark.parametrize(("name", "ceiling"), [("spelling", 9_500), ("demo", 240), ("programs/safe", 11_000)])
def test_steps_stay_under_their_ceiling(check, tmp_path, name, ceiling):
    """Steps are the same on every machine, so this guards the speed. Each ceiling is a fifth above what is used."""
    shutil.copytree(FIXTURES / name, tmp_path / "copy")
    assert not check(budget=120_000, folder=tmp_path / "copy").gaps
    assert check.steps <= ceiling
