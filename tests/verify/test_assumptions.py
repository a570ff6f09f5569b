"""A finding lists the guesses that it rests on, and a weak one makes it a warning."""

import gc
import json
import sys
from contextlib import nullcontext

import pytest
import torch
from msgspec.structs import replace
from verify_support import PRELUDE, finding_with, findings_of, overwritten

from inplace_lint.findings import Note
from inplace_lint.report import json_format, sarif
from inplace_lint.report.report import Report, footnotes
from inplace_lint.verify.environment import package_folders
from inplace_lint.verify.versions import under_installed_torch

SAVE, BACKWARD = "y = net(x).exp()\n", "y.sum().backward()\n"
CACHE = """
class Cache:
    table = None
    def reset(self):
        self.table = None
cache = Cache()
{}
for _ in range(3):
    if cache.table is None:
        cache.table = net(x).exp()
    cache.table.sum().backward()
"""
MODULE = """
import lib
class Net(nn.Module):
    def __init__(self):
        self.first = lib.{}()
    def forward(self, x):
        return self.first(x.float()).exp().add_(1)
"""
WRAPPED = """
class Net(nn.Module):
    def __init__(self):
        self.fc = nn.Linear(4, 4)
    def forward(self, x):
        {}
model = Net()
if input():
    model = nn.parallel.DistributedDataParallel(model)
model(x)
"""
SAMPLER = """
class Sampler(nn.Linear):
    def fit(self, optimizer):
        self.weight.sum().backward()
        optimizer.step()
    def forward(self):
        return self.weight.exp().add_(1)
"""
TRAINED = ("trained", "`forward` is trained")
# The rule, the level, and the kind of each guess with some of its words.
GUESSES = {
    f"{SAVE}y += 1\n{BACKWARD}": ("IPL101", "error"),
    f"if input():\n    {SAVE}    y += 1\n    {BACKWARD}": ("IPL101", "error"),
    f"{SAVE}if input():\n    y += 1\n{BACKWARD}": ("IPL101", "error", ("tests", "`input()` can be true")),
    f"{SAVE}for _ in input():\n    y += 1\n{BACKWARD}": ("IPL101", "error", ("tests", "at least one pass")),
    f"{SAVE}for _ in range(2):\n    y += 1\n{BACKWARD}": ("IPL101", "error"),
    f"for _ in input():\n    {SAVE}    y += 1\n    {BACKWARD}": ("IPL101", "error"),
    f"from lib import a, b\n{SAVE}if isinstance(a, list):\n    y += 1\nif isinstance(b, list):\n    {BACKWARD}": (
        "IPL101", "error", ("tests", "`isinstance(a, list)`"), ("tests", "in the same run"),
    ),
    f"from lib import n\n{SAVE}if n.big():\n    y += 1\nif n.small():\n    {BACKWARD}": (
        "IPL101", "warning", ("tests", "`n.big()`"), ("tests", "although `n.big()` is true"),
    ),
    f"import lib\n{SAVE}z = lib.pack(y)\ny += 1\n(z + net(x)).sum().backward()": (
        "IPL101", "warning", ("unknown code", "pass through `lib.pack`"),
    ),
    "import lib\nmodel = lib.load()\nmodel.train()\na, b = model(x)\na.backward()\nb.backward()": (
        "IPL204", "warning", ("unknown code", "share a graph"), ("unknown code", "saves tensors"),
    ),
    f"import lib\n{SAVE}z = lib.pack(y) + y\ny += 1\nz.sum().backward()": ("IPL101", "error"),
    CACHE.format("import lib\nlib.every_step(cache.reset)"): ("IPL203", "warning", ("unknown code", "reset `table`")),
    CACHE.format(""): ("IPL203", "error"),
    f"from einops import rearrange\nimport lib\ny = net(lib.load()).exp()\n"
    f"rearrange(y, 'b n (h d) -> (b h) n d', h=2).add_(1)\n{BACKWARD}": ("IPL101", "warning", ("layout", "`b` is 1")),
    f"import lib\n{SAVE}nn.Dropout(lib.rate(), inplace=True)(y)\n{BACKWARD}": ("IPL102", "error", ("flag", "rate")),
    MODULE.format("Spectrum"): (
        "IPL101", "warning", TRAINED, ("unknown code", "has weights"), ("unknown code", "pass through"),
    ),
    MODULE.format("Encoder"): ("IPL101", "error", TRAINED, ("unknown code", "pass through")),
    SAMPLER: ("IPL101", "warning", TRAINED),
    "def reset():\n    net[0].weight.zero_()": ("IPL103", "error", ("trained", "gradients on")),
    f"mode = input()\nif mode == 'a':\n    pass\n{SAVE}if mode == 'a':\n    y += 1\n{BACKWARD}": (
        "IPL101", "error", ("tests", "`mode == 'a'` can be true"),
    ),
    WRAPPED.format("y = self.fc(x).exp(); y += 1; y.sum().backward()"): ("IPL101", "error"),
    WRAPPED.format("self.fc.weight.zero_(); self.fc(x).sum().backward()"): ("IPL103", "error"),
    WRAPPED.format("y = self.fc(x).sum(); y.backward(); y.backward()"): ("IPL204", "error"),
    f"{SAVE}z = y.clone()\nif input():\n    z = y\nz += 1\n{BACKWARD}": ("IPL101", "error", ("tests", "`input()`")),
    f"{SAVE}y.data += 1\ny.data.copy_(x)\n{BACKWARD}": ("IPL301", "warning", ("values", "does not put back")),
}  # fmt: skip


@pytest.mark.parametrize("program", GUESSES, ids=range(len(GUESSES)))
def test_a_finding_names_its_guesses(program):
    code, level, *guesses = GUESSES[program]
    finding = findings_of(program, code)[0]
    assert (finding.level, [note.kind for note in finding.assumptions]) == (level, [kind for kind, _ in guesses])
    assert all(words in note.message for note, (_, words) in zip(finding.assumptions, guesses, strict=True))


def test_a_save_that_autocast_removes_is_doubtful_if_the_model_is_trained_under_it():
    program = """
class Net(nn.Module):
    def __init__(self):
        self.embed, self.fc = nn.Embedding(4, 4), nn.Linear(4, 4)
    def forward(self, tokens):
        h = self.embed(tokens)
        h += self.fc(h)
        return h
with torch.autocast("cpu", enabled={}):
    Net()(torch.arange(2)).sum().backward()
"""
    (doubtful,), (certain,) = (findings_of(program.format(enabled), "IPL101") for enabled in (True, False))
    assert (doubtful.level, [note.kind for note in doubtful.assumptions]) == ("warning", ["trained", "caller"])
    assert (certain.level, certain.assumptions) == ("error", ())


@pytest.mark.parametrize(("use", "levels"), [("pass", ["error"]), ("Net(export=True)(x)", [])])
def test_a_trainer_that_sets_a_flag_only_for_inference_settles_it(use, levels):
    program = f"""
class Net(nn.Module):
    def __init__(self, export=False):
        super().__init__()
        self.export, self.fc = export, nn.Linear(4, 4)
    def forward(self, x):
        box = self.fc(x).sigmoid()
        if self.export:
            box *= 2
        return box
Net()(x).sum().backward()
with torch.no_grad():
    {use}
"""
    exec(PRELUDE + program, {})
    assert [it.level for it in findings_of(program, "IPL101")] == levels


def test_a_trainer_says_nothing_of_a_write_that_no_flag_guards():
    program = """
def prepare(x):
    x *= 0.5
    return x, net(torch.ones(4))
class Net(nn.Module):
    def __init__(self, twice=False):
        super().__init__()
        self.twice, self.fc = twice, nn.Linear(4, 4)
    def forward(self, x):
        h = x + self.fc.bias
        y = self.fc(prepare(h)[0])
        return y + self.fc(prepare(h)[0]) if self.twice else y
prepare(1.0)[1].sum().backward()
with torch.no_grad():
    prepare(x)
"""
    with pytest.raises(RuntimeError, match="inplace operation"):
        exec(PRELUDE + program + "Net(twice=True)(x).sum().backward()", {})
    assert [it.level for it in findings_of(program, "IPL101")] == ["error"]


TEACHER = """
class Teacher(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.ReLU(True))
    def forward(self, x):
        return self.layers(x)
"""
DISTILLER = """
class Distiller(nn.Module):
    def __init__(self):
        super().__init__()
        self.teacher, self.student = Teacher(), nn.Linear(4, 4)
    def forward(self, x):
        with torch.no_grad():
            target = self.teacher(x)
        return F.mse_loss(self.student(x), target)
"""


@pytest.mark.parametrize(
    ("use", "level"),
    [
        ("with torch.no_grad():\n    target = Teacher()(x)\nF.mse_loss(net(x), target).backward()", "warning"),
        ("F.mse_loss(net(x), Teacher().requires_grad_(False)(x)).backward()", "warning"),
        ("F.mse_loss(net(x), Teacher()(x).detach()).backward()", "warning"),
        (DISTILLER, "warning"),
        ("with torch.no_grad():\n    Teacher()(x)", "error"),  # a smoke test says nothing about training
        ("", "error"),
    ],
)
def test_a_model_that_a_trainer_uses_only_as_a_teacher_is_doubtful(use, level):
    exec(PRELUDE + TEACHER + use, {})
    (finding,) = findings_of(TEACHER + use, "IPL102")
    assert (finding.level, [note.kind for note in finding.assumptions]) == (level, ["trained"])


@pytest.mark.parametrize(("use", "levels"), [("", ["warning"]), ("Net(4, 4)(x).sum().backward()", [])])
def test_a_flag_that_turns_eval_mode_on_may_be_for_inference(use, levels):
    program = f"""
class Net(nn.Linear):
    def forward(self, x, exporting=False):
        if exporting:
            self.eval()
        return F.dropout(super().forward(x).relu(), 0.5, self.training).add_(1)
{use}
"""
    exec(PRELUDE + program, {})
    assert [it.level for it in findings_of(program, "IPL101")] == levels


def test_a_test_of_a_tensor_may_never_give_both_answers():
    program = """
table = torch.arange(4.0).cos()
def apply():
    global table
    if table[0] == 0:
        table = torch.arange(4.0).cos()
    return net(x) * table + net(x) * table
with torch.inference_mode():
    apply()
apply().sum().backward()
"""
    exec(PRELUDE + program, {})
    assert {it.level for it in findings_of(program, "IPL105")} == {"warning"}


@pytest.mark.parametrize(("sizes", "levels"), [("count, 3, 4", ["warning"]), ("2, 3, 4", [])])
def test_a_batch_of_one_makes_a_view_of_what_is_otherwise_copied(sizes, levels):
    program = f"""
h = net(torch.rand({sizes})) * 2
h += net(h.permute(1, 0, 2)).permute(1, 0, 2)
h.sum().backward()
"""
    exec(PRELUDE + program, {"count": 2})
    with pytest.raises(RuntimeError, match="inplace operation") if levels else nullcontext():
        exec(PRELUDE + program, {"count": 1})
    assert [it.level for it in findings_of(program, "IPL101")] == levels


@pytest.mark.parametrize(("factor", "levels"), [("self.mask", []), ("0.5", ["error"])])
def test_a_buffer_that_scales_weights_twice_is_taken_for_a_mask(factor, levels):
    program = f"""
class Masked(nn.Linear):
    def forward(self, x):
        self.weight.data *= {factor}
        return super().forward(x)
layer = Masked(4, 4)
layer.register_buffer("mask", torch.ones(4, 4).tril())
layer(layer(net(x))).sum().backward()
"""
    assert [it.level for it in findings_of(program, "IPL301")] == levels


@pytest.mark.parametrize(("reset", "levels"), [("zero_().detach_()", []), ("zero_()", ["error"])])
def test_users_may_call_a_method_that_detaches_the_state(reset, levels):
    program = f"""
class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = nn.Parameter(torch.ones(4))
        self.register_buffer("level", torch.zeros(4))
    def rest(self):
        self.level.{reset}
    def forward(self, x):
        self.level = self.decay * self.level + x
        return self.level
"""
    findings = findings_of(program, "IPL203")
    assert [finding.level for finding in findings] == levels
    assert all("without `detach_()`" in finding.related[-1].message for finding in findings)


@pytest.mark.parametrize(("reset", "levels"), [("detach_()", []), ("zero_()", ["error"])])
def test_users_may_call_such_a_method_of_a_layer(reset, levels):
    program = f"""
class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.memories = dict(level=torch.zeros(4))
    def rest(self):
        self.memories["level"].{reset}
    def forward(self, x):
        self.memories["level"] = self.memories["level"] + x
        return self.memories["level"]

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.memory = Remembering()
    def forward(self, x):
        return self.memory(self.linear(x).relu_())
"""
    assert [finding.level for finding in findings_of(program, "IPL203")] == levels


def test_every_format_shows_the_guesses():
    plain = finding_with(overwritten())
    guessed = replace(plain, assumptions=(Note("tests", "`a` can be true", plain.location),))
    assert list(footnotes(plain)) == []
    assert [text for heading, text in footnotes(guessed) if heading == "assumes"] == ["`a` can be true (model.py:3)"]
    report = Report([guessed], base="/project")
    assert json.loads(json_format.render(report))["findings"][0]["assumptions"][0]["kind"] == "tests"
    assert json.loads(sarif.render(report))["runs"][0]["results"][0]["properties"]["assumptions"][0]["kind"] == "tests"


@pytest.mark.parametrize(("installed", "assumed"), [("2.13.1", [0]), ("2.14.0+cpu", []), (None, [1])])
def test_a_finding_that_needs_an_old_torch_follows_the_installed_one(tmp_path, installed, assumed):
    if installed:
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch" / "version.py").write_text(f"__version__ = '{installed}'")
    finding = finding_with(None)
    finding = replace(finding, before_torch=(2, 14), assumptions=(Note("version", "", finding.location),))
    kept = under_installed_torch([finding], (str(tmp_path),))
    assert [len(each.assumptions) for each in kept] == assumed


TWO_FORWARDS = """
from torch.nn.parallel import DistributedDataParallel
normed = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
spread = DistributedDataParallel({})
(spread(torch.rand(4, 4)) + spread(torch.rand(4, 4))).sum().backward()
"""


@pytest.fixture(scope="module")
def process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    # A wrapper that outlives the group joins gloo's threads while it holds the GIL, which they may be waiting for.
    gc.collect()
    torch.distributed.destroy_process_group()


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("arguments", ["normed", "normed, broadcast_buffers=False", "nn.Linear(4, 4)"])
def test_the_broadcast_of_buffers_is_reported_on_the_versions_where_it_raises(arguments):
    program = TWO_FORWARDS.format(arguments)
    findings = findings_of(program, "IPL202")
    assert [note.kind for each in findings for note in each.assumptions] == ["version"] * (arguments == "normed")
    raises = pytest.raises(RuntimeError, match="modified by an inplace operation")
    with raises if under_installed_torch(findings, package_folders(sys.executable)) else nullcontext():
        exec(program, {"torch": torch, "nn": torch.nn})


def test_synchronised_layers_are_not_broken_by_the_broadcast():
    assert not findings_of(TWO_FORWARDS.format("nn.SyncBatchNorm.convert_sync_batchnorm(normed)"), "IPL202")


@pytest.mark.parametrize(("write", "levels"), [("state.copy_(y)", []), ("state *= 2", ["warning"])])
def test_filling_a_cache_is_taken_for_decoding(write, levels):
    program = f"""
class Net(nn.Linear):
    def forward(self, x, use_cache=False):
        state = torch.zeros(4)
        y = super().forward(x) * state
        if use_cache:
            {write}
        return y
"""
    with pytest.raises(RuntimeError, match="inplace operation"):
        exec(PRELUDE + program + "Net(4, 4)(x[0], True).sum().backward()", {})
    assert [it.level for it in findings_of(program, "IPL101")] == levels


def test_a_cache_that_stands_in_for_an_argument_lasts_for_one_call():
    program = """
class Cache:
    keys = 0
class Net(nn.Linear):
    def forward(self, x, cache: Cache | None = None):
        self.last = y = super().forward(x).relu_()
        if cache is not None:
            cache.keys = y = y + cache.keys
        return y
"""
    assert not findings_of(program, "IPL203")
