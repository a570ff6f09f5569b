"""Code that is unknown, or in another file, must neither hide a hazard nor invent one."""

import pytest

import inplace_lint

HEADER = "import torch\nfrom torch import nn\n\n"


def codes(tmp_path, source, **others):
    for name, text in others.items():
        (tmp_path / f"{name}.py").write_text(HEADER + text)
    (tmp_path / "main.py").write_text(HEADER + source)
    result = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False)
    assert not result.errors
    return [finding.code for finding in result.findings]


def test_a_step_made_by_a_helper_in_another_file_counts_as_training(tmp_path):
    source = """
from updates import update_params

class Agent:
    def __init__(self):
        self.cell = nn.GRUCell(4, 4)
        self.optimizer = torch.optim.SGD(self.cell.parameters())
        self.state = torch.zeros(1, 4)

    def observe(self, x):
        self.state = self.cell(x, self.state)
        update_params(self.optimizer, self.state.sum())
"""
    updates = (
        "def update_params(optimizer, loss):\n    optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()\n"
    )
    assert codes(tmp_path, source, updates=updates) == ["IPL203"]


def test_an_unknown_module_may_be_frozen_unless_it_is_trained(tmp_path):
    source = """
from elsewhere import build

model = build()
{optimizer}
for weight in model.parameters():
    weight.mul_(0.99)
"""
    assert codes(tmp_path, source.format(optimizer="")) == []
    assert codes(tmp_path, source.format(optimizer="torch.optim.SGD(model.parameters())")) == ["IPL103"]


def test_a_head_that_gives_a_tuple_or_a_tensor_is_unpacked_as_the_tuple(tmp_path):
    source = """
from spread import widen

class Forecaster(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.fc = config, nn.Linear(4, 4)

    def forward(self, x):
        out = (self.fc(x), self.fc(x)) if self.config.loss == "nll" else self.fc(x)
        return widen(out) if self.config.distribution else out
"""
    spread = "def widen(parts):\n    mean, scale = parts\n    scale += 1\n    return mean, scale\n"
    assert codes(tmp_path, source, spread=spread) == []
    assert codes(tmp_path, source.replace("(self.fc(x), self.fc(x))", "self.fc(x)"), spread=spread) == ["IPL104"]


def test_layers_built_from_mmcv_configs(tmp_path):
    source = """
from mmcv.cnn import ConvModule

class Neck(nn.Module):
    def __init__(self):
        super().__init__()
        self.lateral = ConvModule(4, 4, 1, act_cfg={act})

    def forward(self, x):
        out = self.lateral(x)
        out += x
        return out
"""
    assert codes(tmp_path, source.format(act="dict(type='ReLU')")) == ["IPL101"]
    assert codes(tmp_path, source.format(act="None")) == []


def test_a_module_in_a_folder_without_an_init_file_is_followed(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "gates.py").write_text("def gate(x):\n    return x.sigmoid()\n")
    source = "from parts import gates\ngates.gate(torch.rand(2, requires_grad=True)).add_(1).sum().backward()\n"
    assert codes(tmp_path, source) == ["IPL101"]


FALLBACK = "h = torch.rand(2, requires_grad=True).exp()\nif fused is None:\n    h += 1\nh.sum().backward()\n"


@pytest.mark.parametrize(
    "attempt",
    [
        "import contextlib\nwith contextlib.suppress(ImportError):\n    from kernels import fused\n",
        "try:\n    from kernels import fused\nexcept ImportError:\n    pass\n",
    ],
)
def test_a_default_stays_when_its_import_fails(tmp_path, attempt):
    assert codes(tmp_path, f"fused = None\n{attempt}{FALLBACK}") == ["IPL101"]
    assert codes(tmp_path, f"from compat import fused\n{FALLBACK}", compat=f"fused = None\n{attempt}") == ["IPL101"]


def test_an_imported_module_binds_names_through_its_globals(tmp_path):
    table = "for name, f in [('bump', lambda t: t.add_(1))]:\n    globals()[name] = f\n"
    source = "import table\ntable.bump(torch.rand(2, requires_grad=True).sigmoid()).sum().backward()\n"
    assert codes(tmp_path, source, table=table) == ["IPL101"]


def test_a_function_with_an_inplace_layer_has_its_flags_varied(tmp_path):
    source = "def attention_forward(scores, rate=0.0):\n"
    source += "    return nn.functional.dropout(scores.softmax(-1), p=rate, inplace=True)\n"
    assert codes(tmp_path, source) == ["IPL106"]


def test_a_model_runs_for_a_helper_that_it_calls_as_a_value(tmp_path):
    source = """
def plain(scores):
    weights = scores.softmax(-1)
    weights *= 0.5
    return weights

class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 4)

    def forward(self, x, kernels, kind):
        attend = kernels.get(kind, plain)
        return attend(self.score(x))
"""
    assert codes(tmp_path, source) == ["IPL101"]


def test_an_opt_in_rule_sees_into_a_costly_helper(tmp_path):
    work = "".join(f"    t{n} = [str(i) for i in range(20)]\n" for n in range(8))
    (tmp_path / "scales.py").write_text(f"{HEADER}def spread(x):\n{work}    return torch.exp(x)\n")
    (tmp_path / "main.py").write_text(
        f"{HEADER}from scales import spread\nclass Net(nn.Module):\n    def __init__(self):\n"
        "        super().__init__()\n        self.fc = nn.Linear(4, 4)\n"
        "    def forward(self, x):\n        return spread(self.fc(x))\n"
    )
    result = inplace_lint.check(tmp_path, select=["IPL452"], isolated=True, verify=False, cache=False)
    assert [finding.code for finding in result.findings] == ["IPL452"]


NEURON = """
class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self._memories = {"v": 0.0}

    def __getattr__(self, name):
        if name in self.__dict__.get("_memories", ()):
            return self.__dict__["_memories"][name]
        return super().__getattr__(name)

    def __setattr__(self, name, value):
        if name in self.__dict__.get("_memories", ()):
            self._memories[name] = value
        else:
            super().__setattr__(name, value)

    def reset(self):
        for key in self._memories:
            self._memories[key] = 0.0

    def forward(self, x):
        self.v = (self.v + x).tanh()
        return self.v

import weakref
net = nn.Sequential(nn.Linear(4, 4), Remembering())
resettable = weakref.WeakKeyDictionary({net: [weakref.ref(net[1])]})
for x in torch.rand(3, 2, 4):
    net(x).sum().backward()
"""


@pytest.mark.parametrize(
    ("ending", "expected"), [("", ["IPL203"]), ("    for layer in resettable[net]:\n        layer().reset()\n", [])]
)
def test_a_module_keeps_its_attributes_in_a_dict_of_its_own(tmp_path, ending, expected):
    assert codes(tmp_path, NEURON + ending) == expected


@pytest.mark.parametrize(("letters", "expected"), [("mode", ["IPL101"]), ("mode[:-1]", []), ("mode[0] + 'C'", [])])
def test_letters_that_choose_layers_follow_their_default(tmp_path, letters, expected):
    source = f"""
class Block(nn.Module):
    def __init__(self, mode="CR"):
        super().__init__()
        layers = []
        for letter in {letters}:
            if letter == "C":
                layers.append(nn.Conv2d(4, 4, 1))
            elif letter == "R":
                layers.append(nn.ReLU())
        self.body = nn.Sequential(*layers)

    def forward(self, x):
        return self.body(x).mul_(0.2)
"""
    assert codes(tmp_path, source) == expected


def test_a_bare_step_of_a_scheduler_is_not_that_of_an_optimizer(tmp_path):
    source = """
from unseen import prepare

model = nn.Linear(4, 4)
scheduler = prepare()
for x in torch.rand(3, 2, 4):
    model(x).sum().backward()
    scheduler.step()  # a hook on the weights steps and clears
"""
    assert codes(tmp_path, source) == []


@pytest.mark.parametrize(("critic_loss", "expected"), [("0", ["IPL603"]), ("(value - reward).square().sum()", [])])
def test_a_summary_does_not_hide_a_head_that_never_trains(tmp_path, critic_loss, expected):
    source = f"""
class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.actor, self.critic = nn.Linear(4, 8), nn.Linear(8, 2), nn.Linear(8, 1)

    def forward(self, x):
        x = nn.functional.relu(self.trunk(x))
        return nn.functional.log_softmax(self.actor(x), -1), self.critic(x)

policy = Policy()
optimizer = torch.optim.Adam(policy.parameters())
for reward in torch.rand(5):
    log_probs, value = policy(torch.rand(4))
    optimizer.zero_grad()
    (-log_probs[0] * (reward - value.item()) + {critic_loss}).backward()
    optimizer.step()
"""
    assert codes(tmp_path, source) == expected


def test_a_key_with_a_known_start_is_no_other_key(tmp_path):
    source = """
def train(net, batches, which):
    for x in batches:
        parts = {"noise0": x, "noise1": x, "made": net(x).exp()}
        parts["made"].sum().backward()
        net(parts[f"{START}{which}"]).sum().backward()
"""
    assert codes(tmp_path, source.replace("{START}", "noise")) == []
    assert codes(tmp_path, source.replace("{START}", "ma")) == ["IPL204"]


def test_a_loss_that_leaves_out_its_network_is_not_blamed_on_the_optimizers_alone(tmp_path):
    (tmp_path / "main.py").write_text(f"""{HEADER}
maker, judge = nn.Linear(4, 4), nn.Linear(4, 1)
for_maker, for_judge = torch.optim.SGD(maker.parameters()), torch.optim.SGD(judge.parameters())
for real, noise in torch.rand(3, 2, 8, 4):
    for_judge.zero_grad()
    (judge(maker(noise)) - judge(real)).mean().backward()
    for_judge.step()
    for_maker.zero_grad()
    judge(noise).mean().backward()
    for_maker.step()
""")
    (finding,) = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False).findings
    assert "swapped" not in finding.message
    assert "exchange" in finding.help
    assert "compute each loss with its own optimizer's weights" in finding.help


def test_what_every_option_of_a_choice_gives_also_holds_where_the_choice_raised(tmp_path):
    source = """
def build(kind):
    if kind == "wide":
        return nn.Linear(4, 4)
    if kind == "deep":
        return nn.Sequential(nn.Linear(4, 4))
    raise ValueError(kind)

def train(kind, x):
    if {}.get(build(kind)) is {TEST}:
        return
    loss = nn.Linear(4, 4)(x).sum()
    loss.backward()
    loss.backward()
"""
    assert codes(tmp_path, source.replace("{TEST}", "not None")) == ["IPL204"]
    assert codes(tmp_path, source.replace("{TEST}", "None")) == []


@pytest.mark.parametrize(("part", "expected"), [("embeddings", ["IPL204"]), ("lookup", [])])
def test_a_layer_that_a_model_takes_from_an_unknown_one_has_weights(tmp_path, part, expected):
    source = f"""
import zoo

class Corrector(nn.Module):
    def __init__(self, pretrained):
        super().__init__()
        self.first = pretrained.{part}
        self.blank = self.first(torch.tensor([3]))
        self.gate = nn.Linear(4, 4)

    def forward(self, x):
        return self.gate(x) * self.blank

net = Corrector(zoo.fetch())
for x in torch.rand(3, 4):
    net(x).sum().backward()
"""
    assert codes(tmp_path, source) == expected


def test_the_backward_of_an_object_with_a_forward_is_its_own_method(tmp_path):
    source = """
import zoo

def train():
    system = zoo.wrap(nn.Linear(4, 4)(torch.rand(4)))
    for _ in range(3):
        {FIRST}
        system.backward()
"""
    assert codes(tmp_path, source.replace("{FIRST}", "system.forward()")) == []
    assert codes(tmp_path, source.replace("{FIRST}", "print(system)")) == ["IPL204"]


def test_help_names_what_the_innermost_constructor_computes(tmp_path):
    (tmp_path / "main.py").write_text(f"""{HEADER}
class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(4))
        self.scale = self.log_scale.exp()

    def forward(self, x):
        return x * self.scale

class Trainer:
    def __init__(self):
        self.model = Scaled()

trainer = Trainer()
for x in torch.rand(3, 4):
    trainer.model(x).sum().backward()
""")
    (finding,) = inplace_lint.check(tmp_path, isolated=True, verify=False, cache=False).findings
    assert finding.help.startswith("compute `self.scale` in `forward`")


@pytest.mark.parametrize("maker", ["batch.__class__", "type(batch)"])
@pytest.mark.parametrize(("part", "expected"), [("it.detach()", []), ("it * 2", ["IPL204"])])
def test_a_named_tuple_is_rebuilt_by_its_own_class(tmp_path, maker, part, expected):
    source = f"""
from collections import namedtuple

net = nn.Linear(4, 4)
batch = namedtuple("Batch", "old mask")(net(torch.ones(4)), torch.ones(4))
batch = {maker}(*({part} for it in batch))
for _ in range(2):
    (net(batch.mask) * batch.old).sum().backward()
"""
    assert codes(tmp_path, source) == expected


def test_a_list_that_is_filled_under_an_unknown_name_is_not_empty(tmp_path):
    source = """
class Storage:
    def __init__(self):
        self.value = []

    def feed(self, data):
        for key, item in data.items():
            getattr(self, key).append(item)

def step(network, state):
    storage = Storage()
    prediction = network(state)
    storage.feed(prediction)
    if len(storage.value) == 0:
        storage.value = [torch.zeros(1)]
    (prediction["value"].detach() - torch.cat(storage.value)).sum().backward()
"""
    assert codes(tmp_path, source) == []


@pytest.mark.parametrize(("second", "expected"), [("own", []), ("adversarial", ["IPL204"])])
def test_an_unknown_engine_backpropagates_its_argument(tmp_path, second, expected):
    source = f"""
def step(state, engine, batch):
    losses = {{"adversarial": state.critic_model(batch), "own": state.generator_model(batch)}}
    engine.backward(losses["adversarial"])
    engine.backward(losses["{second}"])
"""
    assert codes(tmp_path, source) == expected


@pytest.mark.parametrize(("between", "count"), [("", 1), ("with torch.inference_mode():\n    x = embed()\n", 2)])
def test_each_inference_mode_is_a_cause_of_its_own(tmp_path, between, count):
    source = f"""
def embed():
    return torch.ones(4)

with torch.inference_mode():
    x = embed()
nn.Linear(4, 4)(x)
{between}nn.Linear(4, 4)(x)
"""
    assert codes(tmp_path, source) == ["IPL105"] * count


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ("BertModel(config)", ["IPL101"]),
        ("AutoModel.from_pretrained(config)", ["IPL101"]),
        ("BertTokenizer(config)", []),
    ],
)
def test_a_model_of_transformers_has_weights_whatever_it_is_given(tmp_path, made, expected):
    source = f"""
from transformers import AutoModel, BertModel, BertTokenizer

class Matcher(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.body = {made}

    def forward(self, input_ids):
        hidden = torch.relu(self.body(input_ids=input_ids).pooler_output)
        hidden += 1
        return hidden * torch.ones(1, requires_grad=True)

model = Matcher(None)
for batch in torch.utils.data.DataLoader(torch.load("data")):
    model(**batch).sum().backward()
"""
    assert codes(tmp_path, source) == expected


def test_a_method_that_runs_its_models_layers_one_by_one_is_checked(tmp_path):
    source = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))

    def forward(self, x):
        return self.layers(x)

    def activations(self, x):
        x = x.clone()
        found = []
        for layer in self.layers:
            x = layer(x)
            found.append(x)
        return found
"""
    assert codes(tmp_path, source) == ["IPL302"]


def test_a_star_import_puts_a_files_namesake_in_place_of_the_file(tmp_path):
    (tmp_path / "utils").mkdir()
    (tmp_path / "utils/__init__.py").write_text("from utils.torch import *\n")
    (tmp_path / "utils/torch.py").write_text("import torch\n")
    source = """
from utils import *

net = nn.Linear(4, 4)
with torch.no_grad():
    old = net(torch.ones(4)).exp()
for _ in range(2):
    (net(torch.ones(4)) * old).sum().backward()
"""
    (tmp_path / "train.py").write_text("from torch import nn\n" + source)
    assert codes(tmp_path, "") == []


@pytest.mark.parametrize(("assigned", "level"), [("state", "warning"), ("size", "error")])
def test_a_trainer_out_of_sight_may_start_a_state_afresh(tmp_path, assigned, level):
    source = f"""
class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.state = nn.Linear(4, 4), torch.zeros(4)

    def begin(self):
        self.{assigned} = torch.zeros(4)

    def forward(self, x):
        self.state = torch.tanh(self.fc(x) + self.state)
        return self.state
"""
    findings = inplace_lint.check_source(HEADER + source, isolated=True, verify=False).findings
    assert [(finding.code, finding.level) for finding in findings] == [("IPL203", level)]


WRAPPED = """
import library

net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
wrapper = library.wrap(torch.optim.SGD(net.parameters()))
wrapper.load_state_dict(library.saved)
for batch in library.batches:
    loss = net(batch).sum()
    {}
"""


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ("wrapper.zero_grad(); loss.backward(); wrapper.step()", []),
        ("wrapper.zero_grad(); loss.backward(retain_graph=True); wrapper.step(); loss.backward()", ["IPL201"]),
        ("loss.backward(); wrapper.zero_grad(); wrapper.step()", ["IPL604"]),
    ],
)
def test_an_unknown_wrapper_that_clears_gradients_stands_for_its_optimizer(tmp_path, update, expected):
    assert codes(tmp_path, WRAPPED.format(update)) == expected


def test_what_another_choice_of_optimizer_does_hides_no_late_clearing(tmp_path):
    source = """
import library

net = nn.Linear(4, 4)
chosen = library.other(net) if library.flag else torch.optim.SGD(net.parameters())
for batch in library.batches:
    net(batch).sum().backward()
    chosen.zero_grad()
    chosen.step()
"""
    assert codes(tmp_path, source) == ["IPL604"]


def test_a_test_without_gradients_does_not_overrule_a_loss(tmp_path):
    losses = """
class SoftLoss(nn.Module):
    def forward(self, prediction):
        log_probability = prediction.log_softmax(1)
        log_probability *= 0.5
        return log_probability.mean()
"""
    source = "from losses import SoftLoss\n@torch.inference_mode()\ndef check():\n    SoftLoss()(torch.rand(2, 2))\n"
    assert codes(tmp_path, source, losses=losses) == ["IPL106"]


def test_a_repeated_backward_is_found_where_no_caller_in_sight_comes_to_it(tmp_path):
    source = """
class Agent:
    def __init__(self):
        self.net, self.is_on = nn.Linear(2, 2), False

    def learn(self, x):
        if self.is_on:
            loss = self.net(x).mean()
            loss.backward()
            loss.backward()
"""
    assert codes(tmp_path, source) == ["IPL204"]
