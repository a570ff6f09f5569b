"""Config files as people write them. OmegaConf and Hydra are the oracles."""

import random
from glob import glob

import pytest
import yaml
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import inplace_lint
from inplace_lint.engine import config_files
from inplace_lint.engine.configurations import Configurations
from inplace_lint.sources.config_data import documents_in

CODE = {
    "pyproject.toml": "",
    "model.py": """
        import torch
        from torch import nn
        class Net(nn.Module):
            def __init__(self, body, head):
                super().__init__()
                self.body, self.head = body, head
            def forward(self, x):
                return self.head(self.body(x))
        class Body(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(4, 4)
            def forward(self, x):
                return torch.relu(self.fc(x))
    """,
    "heads.py": """
        from torch import nn
        class Shift(nn.Module):
            def __init__(self, eps=1.0):
                super().__init__()
                self.eps = eps
            def forward(self, x):
                if isinstance(self.eps, float):
                    x += self.eps
                return x
        class Plain(nn.Module):
            def forward(self, x):
                return x + 1
    """,
}
NET = "_target_: model.Net\nbody: {_target_: model.Body}\n"
WHOLE = NET + "head:\n  _target_: heads.Shift\n"
HEADS = {"conf/model/head/shift.yaml": "_target_: heads.Shift", "conf/model/head/plain.yaml": "_target_: heads.Plain"}
HARMLESS = {
    **HEADS,
    "conf/main.yaml": "defaults:\n  - model: net\n  - experiment: null",
    "conf/model/net.yaml": "defaults:\n  - head: plain\n" + NET,
}
EXPERIMENT = "# @package _global_\ndefaults:\n  - override /model/head: shift"


def check(workspace, files, target="", **options):
    for name, text in {**CODE, **files}.items():
        workspace.write(name, text)
    return inplace_lint.check(workspace.root / target, **{"verify": False, "cache": False, **options})


@pytest.mark.parametrize(
    "files",
    [
        {"conf/a.yaml": WHOLE + "---\n"},
        {"any/where/a.yaml": "seed: 1\n---\n" + WHOLE},
        {"conf/a.yaml": WHOLE + "  eps: 1e-8"},
        {"conf/a.yaml": "model:\n  " + WHOLE.replace("\n", "\n  ") + "\nnames:\n" + "- a_long_name\n" * 21_841},
        {**HEADS, "conf/model/net.yaml": "defaults:\n- head: shift\n" + NET},
        {**HEADS, "conf/model/net.yaml": NET, "conf/main.yaml": "defaults: [model: net, model/head: shift]"},
        {**HEADS, "conf/a.yaml": "defaults: [model/head@h: shift]\nnet:\n  head: ${h}\n  " + NET.replace("\n", "\n  ")},
        {**HARMLESS, "conf/experiment/x.yaml": EXPERIMENT},
        {**HARMLESS, "conf/added/x.yaml": EXPERIMENT},
        {"conf/a.yaml": "_target_: model.Net\n_args_: [{_target_: model.Body}, {_target_: heads.Shift}]"},
        {**HEADS, "conf/model/shift.yaml": NET, "conf/main.yaml": "defaults:\n- model: shift\n- model/head: ${model}"},
    ],
    ids=[
        *("end mark", "second", "exponent", "long", "own defaults", "main defaults", "reference", "override", "added"),
        *("positional", "option of another group"),
    ],
)
def test_the_hazard_is_found_by_a_whole_run_and_by_the_hook(workspace, files):
    for target in ("", "heads.py"):
        result = check(workspace, files, target)
        assert workspace.places(result) == [("IPL101", "heads.py", 8)]
        assert not result.notices


def test_an_option_that_no_file_picks_is_not_assumed(workspace):
    assert not check(workspace, HARMLESS).findings


@pytest.mark.parametrize("head", ["{_target_: heads.Plain}", "null"])
def test_an_option_is_judged_as_the_config_that_picks_it_leaves_it(workspace, head):
    main = "defaults: [model: net, _self_]\nmodel:\n  "
    assert check(workspace, {"conf/model/net.yaml": WHOLE, "conf/main.yaml": main + "body: {}"}).findings
    assert not check(workspace, {"conf/main.yaml": f"{main}head: {head}"}).findings


def test_an_edit_of_an_included_file_renews_the_cached_result(workspace):
    assert not check(workspace, HARMLESS, cache=True).findings
    assert check(workspace, {"conf/model/head/plain.yaml": "_target_: heads.Shift"}, cache=True).findings


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(workspace, encoding):
    check(workspace, HARMLESS)
    (workspace.root / "conf/model/x.yaml").write_text("defaults:\n- head: shift\n" + NET, encoding, newline="\r\n")
    assert check(workspace, {}).findings


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (WHOLE.replace("  ", "\t"), "4: this config is not followed: invalid YAML: found character"),
        (WHOLE + "x: \0", "invalid YAML"),
        (WHOLE + 'prompt: "{{ question }}"\nx: [1,', "invalid YAML"),
        (WHOLE + "x: " + "[" * 100_000, "nest"),
        (WHOLE + "x: &x [*x]", "an alias contains itself"),
        (WHOLE + "0: &0 {a: 1}\n" + "".join(f"{n + 1}: &{n + 1} {{<<: [*{n}, *{n}]}}\n" for n in range(50)), "expand"),
        (WHOLE + "#" * 2**21, "larger than the limit of 2 MB"),
        (WHOLE + "defaults: [b]", "include themselves"),
    ],
    ids=["tab", "binary", "quoted braces", "deep", "cycle", "merges", "large", "circular defaults"],
)
def test_a_config_that_cannot_be_read_is_named_on_every_run(workspace, text, reason):
    for _ in range(2):
        result = check(workspace, {"conf/a.yaml": text, "conf/b.yaml": "defaults: [a]"}, cache=True)
        assert result.notices[0].startswith("conf/a.yaml:")
        assert reason in result.notices[0]
        assert (result.exit_status, {gap.kind for gap in result.gaps}) == (0, {"config"})


@pytest.mark.parametrize(("limit", "unread"), [("MAX_FILES", "a/1.yaml"), ("MAX_STRAY_CHARACTERS", "a/2.yaml")])
def test_too_much_yaml_is_reported_until_it_is_excluded(workspace, monkeypatch, limit, unread):
    monkeypatch.setattr(config_files, limit, 1)
    result = check(workspace, {"conf/a.yaml": WHOLE, "a/1.yaml": "label: 1", "a/2.yaml": "label: 2"})
    assert (len(result.findings), result.notices[0].partition(",")[0]) == (1, f"{unread}: too much YAML")
    assert not check(workspace, {"pyproject.toml": "[tool.inplace-lint]\nexclude = ['a']"}).notices


def test_templates_and_other_yaml_get_no_warning(workspace):
    files = {
        "conf/template.yaml": "{% if wide %}\n" + WHOLE,
        "conf/chart.yaml": "name: [",
        "ci.yml": "name: tests\njobs:\n\ttype: unit",
    }
    result = check(workspace, files)
    assert not (result.notices or result.gaps)


@pytest.mark.parametrize(
    "scalar",
    ["1e-8", "1E8", "-1.e3", "1.0e8", "1_0e2", ".5e3", ".5e-3", "1e", "e5", "'1e-8'", "010", "on", "2020-13-45"],
)
def test_a_scalar_is_what_omegaconf_makes_of_it(scalar):
    text = f"value: {scalar}"
    assert repr(documents_in("a.yaml", text)) == repr([OmegaConf.to_container(OmegaConf.create(text))])


def random_tree(chance):
    """Groups that include later ones, in every spelling of an entry, and an experiment that overrides some."""

    def body(name):
        return {"_target_": f"lib.{name}", chance.choice("xyz"): chance.randrange(9), "sub": {name: 1, "last": name}}

    def listed(entries):
        entries += ["_self_"] * chance.randrange(2)
        chance.shuffle(entries)
        return {"defaults": entries}

    def place():
        return chance.choice(["", "", "@sub", "@_here_", "@_global_.top", "@p.q"])

    def pick():
        return chance.choice(["one", "two", "two.yaml"])

    files = {}
    for option in ("one", "two"):
        inner = [{f"b{place()}": pick()}, {f"/c@in_{option}": pick()}, f"base{place()}", {"optional none": "one"}]
        files[f"a/{option}"] = {**listed(chance.sample(inner, chance.randrange(1, 5))), **body(f"A{option}")}
        files[f"a/b/{option}"] = body(f"B{option}")
        files[f"c/{option}"] = body(f"C{option}")
    files["a/base"] = body("Base")
    files["a/b/one"] = chance.choice([files["a/b/one"], None])
    groups = {f"a{place()}": pick(), f"c{place()}": chance.choice([pick(), ["one", "two"], None])}
    files["main"] = {**listed([{key: value} for key, value in groups.items()]), **body("Main")}
    if chance.randrange(2):
        files["main"]["defaults"].append({"experiment": None})
    overrides = [{f"override /{key}": pick()} for key in groups if chance.randrange(2) and "_here_" not in key]
    files["experiment/x"] = {"defaults": overrides, "a": {"x": 10}}
    headers = {"experiment/x": "_global_", "a/b/two": chance.choice(["moved.here", "_global_.c"])}
    return {
        f"conf/{name}.yaml": (f"# @package {headers[name]}\n" if name in headers else "")
        + (yaml.safe_dump(data) if data else "")
        for name, data in files.items()
    }


@pytest.mark.filterwarnings("ignore:.*missing `_self_`")
@pytest.mark.parametrize("seed", range(8))
def test_a_config_is_put_together_as_hydra_does_it(workspace, seed):
    files = random_tree(random.Random(seed))
    for name, text in files.items():
        workspace.write(name, text)
    root = str(workspace.root)
    ours = {it.path: {"_target_": f"lib.{it.classes[0]}", **it.arguments} for it in reversed(everything(root))}
    choice = "experiment=x" if "experiment" in files["conf/main.yaml"] else "+experiment=x"
    with initialize_config_dir(f"{root}/conf", version_base="1.3"):
        assert ours["conf/main.yaml"] == OmegaConf.to_container(compose("main"))
        assert ours["conf/experiment/x.yaml"] == OmegaConf.to_container(compose("main", [choice]))


def everything(root):
    names = ("Main", "Base", *(group + option for group in "ABC" for option in ("one", "two")))
    return Configurations(glob(f"{root}/**/*.yaml", recursive=True), root, {}).of(names)
