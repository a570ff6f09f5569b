"""Code that cannot be run here: TensorFlow, functions without a caller, and callers in another file."""

import pytest
import torch

import inplace_lint

OPTIONS = {"select": ["IPL4"], "ignore": ["IPL455"], "verify": False, "isolated": True}
GAN_LOSS = """
import {module} as lib
EPS = 1e-12

def critic_loss(real, fake):
    real, fake = lib.sigmoid(real), lib.sigmoid(fake)
    return lib.log(real + EPS) + lib.log(1 - fake + EPS)
"""


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def codes(source, **options):
    return [finding.code for finding in inplace_lint.check_source(source, **{**OPTIONS, **options}).findings]


@pytest.mark.parametrize("module", ["tensorflow", "tensorflow.math", "tensorflow.compat.v1", "keras.backend"])
def test_tensorflow_folds_the_epsilon_away(module):
    assert codes("import tensorflow\n" + GAN_LOSS.format(module=module)) == ["IPL405"]


def test_eager_torch_keeps_the_epsilon():
    assert codes(GAN_LOSS.format(module="torch")) == []


def test_verdict_on_tensorflow_code_says_that_torch_replayed_it():
    options = {**OPTIONS, "verify": True}
    (finding,) = inplace_lint.check_source(GAN_LOSS.format(module="tensorflow"), **options).findings
    assert finding.verdict.status == "confirmed"
    assert finding.verdict.notes == ("this is TensorFlow code; its arithmetic was replayed in torch",)
    assert finding.fix is None


@pytest.mark.parametrize(
    ("library", "body", "expected"),
    [
        ("tensorflow", "lib.sqrt(lib.reduce_sum(lib.square(x), axis=1))", ["IPL401"]),
        ("tensorflow", "lib.sqrt(lib.reduce_sum(lib.square(lib.stop_gradient(x))))", []),
        ("tensorflow", "lib.where(x > 0, lib.sqrt(x), 0.0)", ["IPL404"]),
        ("tensorflow", "lib.math.log(lib.clip_by_value(lib.nn.softmax(x), 1e-7, 1.0))", []),
        ("numpy", "lib.sqrt(lib.sum(x**2))", []),
        ("numpy", "lib.arctanh(lib.clip(x, -1, 1))", ["IPL403"]),
        ("numpy", "lib.arctanh(lib.clip(x, -1 + 1e-12, 1 - 1e-12))", []),
        ("numpy", "lib.log10(x)", ["IPL454"]),
        ("math", "(x**2 + 4 * x**2) ** 0.5", []),
    ],
)
def test_other_libraries(library, body, expected):
    assert codes(f"import numpy, {library} as lib\ndef measure(x):\n    return {body}\n") == expected


def test_numpy_result_repaired_after_a_cast():
    source = (
        "import numpy as np\ndef table(x):\n    y = np.log10(x).astype('f')\n    y[~np.isfinite(y)] = 0\n    return y"
    )
    assert codes(source) == []


def test_tensorflow_code_has_no_in_place_findings():
    source = "import tensorflow as tf\ndef loss(x):\n    y = tf.sigmoid(x)\n    z = y * y\n    y += 1\n    return y + z"
    assert codes(source, select=["ALL"]) == []


def test_check_for_nan_is_no_repair():
    source = "import torch\ndef loss(x):\n    y = x.sigmoid().log()\n    assert torch.isfinite(y).all()\n    return y"
    assert codes(source) == ["IPL402"]


def test_threshold_is_no_input():
    source = "import torch\ndef loss(x, beta):\n    return torch.where(x.abs() < beta, x * x / beta, x.abs())"
    assert codes(source) == []


def test_unknown_epsilon_is_a_guard():
    source = "import torch\ndef loss(x, config):\n    return torch.sqrt((x * x).sum() + config.delta)"
    assert codes(source) == []


@pytest.mark.parametrize(("argument", "expected"), [("net(x)", ["IPL401"]), ("net(x).detach()", [])])
def test_caller_in_another_file_decides_whether_a_gradient_flows(tmp_path, argument, expected):
    (tmp_path / "lengths.py").write_text("import torch\ndef length(v):\n    return torch.sqrt((v * v).sum())\n")
    (tmp_path / "train.py").write_text(
        "import torch\nfrom lengths import length\nnet, x = torch.nn.Linear(2, 2), torch.ones(2)\n"
        f"(net(x).sum() * length({argument})).backward()\n"
    )
    assert [finding.code for finding in inplace_lint.check(tmp_path, cache=False, **OPTIONS).findings] == expected


def test_learned_epsilon_is_not_zero():
    source = (
        "import torch\ndef loss(x):\n    floor = torch.nn.Parameter(torch.zeros(1))\n"
        "    torch.nn.init.constant_(floor, 1e-6)\n    return torch.sqrt((x * x).sum() + floor.abs())"
    )
    assert codes(source, select=["IPL40"]) == []


@pytest.mark.parametrize(
    ("name", "body", "by_default"),
    [
        ("loss", "torch.sqrt(((x - target) ** 2).sum(-1))", True),
        ("loss", "torch.sqrt(((x - target) ** 2).mean())", False),
        ("loss", "torch.sqrt((x * x).mean()) + 1e-8", True),
        ("loss", "torch.nn.Linear(4, 4)(x).square().sum(-1).sqrt()", False),
        ("loss", "x.square().sum(-1).sqrt()", False),
        ("loss", "(x * (y > 0)).square().sum(-1).sqrt()", True),
        ("loss", "(x / (x * (y > 0)).sum(1)).masked_fill(y <= 0, 1)", False),
        ("loss", "x * torch.nn.Parameter(torch.rand(4)).softmax(0).log()", False),
        ("measure", "torch.sqrt(((x - target) ** 2).sum(-1))", False),
        ("loss", "torch.where(x.sum(1) > 0, 1 / x.sum(1), 0.0)", True),
        ("measure", "torch.where(x.sum(1) > 0, 1 / x.sum(1), 0.0)", False),
        ("loss", "x.sum() / (y.square().sum(-1).sqrt() + 1e-8)", False),
        ("measure", "x.softmax(1).log()", True),
        ("measure", "x.softmax(1).log().sum().item()", False),
    ],
)
def test_remote_cases_keep_their_code_and_need_ipl454(name, body, by_default):
    source = f"import torch\ndef {name}(x: torch.Tensor, y: torch.Tensor, target):\n    return {body}\n"
    (code,) = codes(source)
    assert code < "IPL45"
    assert codes(source, select=["IPL40"]) == [code] * by_default


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("torch.log1p(-(x.sigmoid() * mask).clamp(max=1 - 1e-6))", ["IPL455"]),
        ("torch.log1p(-x.float().sigmoid().clamp(max=1 - 1e-6))", []),
        ("x / (x.amax(1) - x.amin(1) + 1e-8)", ["IPL455"]),
        ("x / (x.norm(dim=1) + 1e-8)", []),
    ],
)
def test_epsilon_that_autocast_would_undo(body, expected):
    source = f"import torch\ndef loss(x: torch.Tensor, mask):\n    return {body}\n"
    assert codes(source, select=["IPL405", "IPL455"], ignore=[]) == expected


def test_repair_is_seen_at_any_distance():
    source = "import torch\ndef loss(x):\n    y = x.sigmoid().log()\n" + "    x = x + 1\n" * 150
    assert codes(source + "    return y.nan_to_num() + x") == []


@pytest.mark.parametrize(("depth", "expected", "gaps"), [(1000, ["IPL402"], set()), (20, [], {"depth"})])
def test_long_arithmetic_is_followed_or_leaves_a_gap(monkeypatch, depth, expected, gaps):
    monkeypatch.setattr("inplace_lint.numerics.lifting.MAX_DEPTH", depth)
    source = "import torch\ndef loss(x):\n    x = x.sigmoid()\n" + "    x = x * 2\n" * 60 + "    return x.log()"
    result = inplace_lint.check_source(source, **{**OPTIONS, "select": ["IPL402"]})
    assert ([finding.code for finding in result.findings], {gap.kind for gap in result.gaps}) == (expected, gaps)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ("-x.masked_fill(mask, float('inf'))", ["IPL453"]),
        ("(y := x.masked_fill(mask, float('-inf'))) - y.amax(-1, keepdim=True)", ["IPL453"]),
        ("-x.masked_fill(mask, 1e4)", []),
    ],
)
def test_a_masked_row_is_followed_to_the_softmax(scores, expected):
    source = f"import torch\ndef forward(x: torch.Tensor, mask):\n    return ({scores}).softmax(-1)\n"
    scope = {}
    exec(source, scope)
    assert scope["forward"](torch.ones(2), torch.ones(2, dtype=torch.bool)).isnan().any() == bool(expected)
    assert codes(source) == expected


def test_exp_of_a_saved_input_in_a_custom_backward():
    source = """
import torch
class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sigmoid()
    @staticmethod
    def backward(ctx, slope):
        (x,) = ctx.saved_tensors
        power = torch.exp(x)
        return slope * power / (1 + power) ** 2
"""
    scope, x = {}, torch.tensor(100.0, requires_grad=True)
    exec(source, scope)
    scope["Squash"].apply(x).backward()
    assert x.grad.isnan()
    assert codes(source) == ["IPL452"]


def test_the_slope_of_a_flat_critic_is_zero_throughout():
    source = """
import torch
critic, x = torch.nn.Linear(4, 1), torch.rand(2, 4, requires_grad=True)
critic.weight.data.zero_()
(slope,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
(slope.square().sum(1).sqrt() - 1).square().mean().backward()
"""
    scope = {}
    exec(source, scope)
    assert scope["critic"].weight.grad.isnan().all()
    assert codes(source, select=["IPL40"]) == ["IPL401"]


def by_default(source):
    return inplace_lint.check_source(source, verify=False, isolated=True).findings


def test_the_two_logs_of_a_cross_entropy_are_one_finding_with_one_fix():
    source = "import torch\ndef loss(x, y):\n    p = torch.sigmoid(x)\n"
    (finding,) = by_default(source + "    return -y * torch.log(p) - (1 - y) * torch.log(1 - p)\n")
    assert "17 or more" in finding.message
    assert sum("logsigmoid" in edit.text for edit in finding.fix.edits) == 2


@pytest.mark.parametrize(("other", "expected"), [("torch.log(-torch.expm1(x))", []), ("x", ["IPL404"])])
def test_where_hides_nothing_at_an_input_for_which_both_branches_fail(other, expected):
    source = f"import torch\ndef loss(x):\n    return torch.where(x < -0.7, torch.log1p(-torch.exp(x)), {other})\n"
    assert [each.code for each in by_default(source) if "89" in each.message] == expected


@pytest.mark.parametrize(("frame", "expected"), [("frame", []), ("self.layer(frame)", ["IPL401"])])
def test_a_model_that_scales_its_input_needs_no_gradient_there(frame, expected):
    source = f"""
import torch
def logged(method):
    def wrapper(*args, **kwargs):
        return method(*args, **kwargs)
    return wrapper
class Codec(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
    @logged
    def forward(self, audio):
        out = self.layer(audio)
        frame = audio[0]
        return out + self.layer(audio / (({frame}).pow(2).mean(-1).sqrt() + 1e-8))
"""
    assert [each.code for each in by_default(source)] == expected


@pytest.mark.parametrize(("trained", "expected"), [("model", []), ("scaler", ["IPL401"])])
def test_a_target_that_passes_through_unknown_code_is_not_trained(trained, expected):
    source = f"""
import torch
from somewhere import loader, make_scaler
model, scaler = torch.nn.Linear(4, 4), make_scaler()
optimizer = torch.optim.SGD({trained}.parameters())
for x, y in loader:
    optimizer.zero_grad()
    y = scaler(y)
    ((model(x) - y).abs().sum(-1) / ((y ** 2).sum(-1).sqrt() + 1e-8)).mean().backward()
    optimizer.step()
"""
    assert [each.code for each in by_default(source) if each.code.startswith("IPL4")] == expected
