"""A clone at a layer is safe only while no other code can hook or replace that layer."""

import pytest

import inplace_lint
from inplace_lint.fix.outsiders import MAX_ENTRIES

MODEL = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.Sigmoid()

    def forward(self, x):
        h = {}(x + 1)
        h += x
        return h
"""
TRAIN = "Net()(torch.ones(2, requires_grad=True)).sum().backward()\n"
OUTSIDERS = (
    "net.act.register_forward_hook(keep)",
    "torch.nn.modules.module.register_module_forward_hook(keep)",
    "net.act = Identity()",
    "net.act, size = Identity(), 4",
    "setattr(net, name, Identity())",
    "net._modules[name] = Identity()",
    "class Plain(model.Net): ...",
)


def is_safe(folder, **files):
    (folder / "pyproject.toml").write_text('[tool.inplace-lint]\nexclude = ["other.py"]')
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    (finding,) = inplace_lint.check(folder, verify=False, cache=False).findings
    return finding.fix.safe


@pytest.mark.parametrize("other", OUTSIDERS)
def test_an_excluded_file_counts_for_a_layer_and_not_for_a_function(tmp_path, other):
    train = f"import torch\nfrom model import Net\n{TRAIN}"
    assert not is_safe(tmp_path, model=MODEL.format("self.act"), train=train, other=other)
    assert is_safe(tmp_path, other=f"# {other}")
    assert is_safe(tmp_path, model=MODEL.format("torch.sigmoid"), other=other)


def test_an_activation_whose_input_lives_on_is_never_safe_to_clone(tmp_path):
    assert not is_safe(tmp_path, model=MODEL.format("self.act").replace("x + 1", "x") + TRAIN)


def test_a_script_is_judged_alone_until_an_import_joins_it_to_the_project(tmp_path):
    script = MODEL.format("self.act") + TRAIN
    assert is_safe(tmp_path, model=script, other=OUTSIDERS[0])
    assert not is_safe(tmp_path, other=f"from model import Net\n{OUTSIDERS[0]}")
    assert not is_safe(tmp_path, model=f"import other\n{script}", other=OUTSIDERS[0])


def test_a_hook_that_git_ignores_keeps_its_values(tmp_path):
    hook = "net = Net()\nnet.act.register_forward_hook(lambda *args: seen.append(args[2]))\nnet(torch.ones(2))\n"
    (tmp_path / ".gitignore").write_text("scratch/\n")
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch" / "features.py").write_text(f"from model import *\n{hook}")
    assert not is_safe(tmp_path, model=MODEL.format("self.act"))
    inplace_lint.check(tmp_path, fix=True, verify=False, cache=False)
    seen = []
    for model in (MODEL.format("self.act"), (tmp_path / "model.py").read_text()):
        exec(model + hook, {"seen": seen})
    assert seen[0].equal(seen[1])


@pytest.mark.parametrize("names", [["pyvenv.cfg"], [f"{n}.bin" for n in range(MAX_ENTRIES)]], ids=["venv", "data"])
def test_environments_and_data_sets_are_not_searched(tmp_path, names):
    (tmp_path / ".gitignore").write_text("large/\n")
    (tmp_path / "large" / "inner").mkdir(parents=True)
    (tmp_path / "large" / "inner" / "hooks.py").write_text(OUTSIDERS[0])
    for name in names:
        (tmp_path / "large" / name).touch()
    assert is_safe(tmp_path, model=MODEL.format("self.act"))
