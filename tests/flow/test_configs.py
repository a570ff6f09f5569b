"""A config file that puts classes together is an entry point."""

import pytest

import inplace_lint

PARTS = """\
import importlib
from mmengine.registry import MODELS
from torch import nn

def build(part):
    if isinstance(part, nn.Module):
        return part
    if "type" in part:
        return MODELS.build(part)
    module, name = part["target"].rsplit(".", 1)
    return getattr(importlib.import_module(module), name)(**part.get("params", {}))

@MODELS.register_module()
class Body(nn.Module):
    def __init__(self, width=4):
        self.fc = nn.Linear(width, width)

    def forward(self, x):
        return self.fc(x).relu()

@MODELS.register_module()
class Head(nn.Module):
    def forward(self, x):
        return x.add_(1)

class Net(nn.Module):
    def __init__(self, first, second):
        self.first, self.second = build(first), build(second)

    def forward(self, x):
        return self.second(self.first(x))
"""
HYDRA = "_target_: parts.Net\nfirst: {_target_: parts.Body, width: '${w}'}\nsecond: {_target_: parts.Head}"
CONFIGS = {
    "conf/model/net.yaml": HYDRA,
    "fit.yml": "class_path: parts.Net\ninit_args: {first: {class_path: parts.Body}, second: {class_path: parts.Head}}",
    "configs/ldm.yaml": "target: parts.Net\nparams:\n first: {target: parts.Body}\n second: {target: parts.Head}",
    "configs/mm.py": "top = dict(type='Head')\nmodel = dict(type='Net', first=dict(type='Body', width=8), second=top)",
}


def check(folder, name, text, *, cache=False):
    (folder / "pyproject.toml").touch()
    (folder / "parts.py").write_text(PARTS)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    result = inplace_lint.check(folder, verify=False, cache=cache)
    assert not result.errors
    return result.findings


@pytest.mark.parametrize("name", CONFIGS)
def test_a_hazard_between_two_parts_names_the_config(tmp_path, name):
    (finding,) = check(tmp_path, name, CONFIGS[name])
    assert (finding.code, finding.location.line) == ("IPL101", 24)
    assert name in finding.message


def test_an_edit_of_a_config_renews_the_cached_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert check(tmp_path, "conf/net.yaml", HYDRA, cache=True)
    assert not check(tmp_path, "conf/net.yaml", HYDRA.replace("Head", "Body"), cache=True)


@pytest.mark.parametrize(
    "rest",
    [
        "second: {_target_: parts.Head",
        "second: &loop [*loop]",
        "second: !!int wide",
        "second: !!python/object/apply:os.mkdir [made]",
        "second: {_target_: 'a..b', 1: 2, _args_: 3}",
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
    ],
    ids=["unclosed", "cycle", "wrong tag", "code", "odd keys", "huge"],
)
def test_a_strange_config_does_no_harm(tmp_path, monkeypatch, rest):
    monkeypatch.chdir(tmp_path)
    assert not check(tmp_path, "conf/net.yaml", HYDRA.rpartition("second")[0] + rest)
    assert not (tmp_path / "made").exists()
