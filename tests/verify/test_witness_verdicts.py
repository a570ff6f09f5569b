"""From a program to its verdict: true findings are confirmed, and a witness that is made wrong is refuted."""

import msgspec
import pytest
import torch
from msgspec.structs import replace
from verify_support import PROGRAMS, RECURRENT_PROGRAM, finding_of, findings_of, gru_finding, replay_here, run_here

from inplace_lint.verify.judging import accident
from inplace_lint.verify.script import build_script
from inplace_lint.witness import Backward, Call, Checkpoint, Function, Observe, Source, Update, Witness


@pytest.fixture(autouse=True)
def warn_always():
    before = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(before)


def script_of(name):
    witness = finding_of(name).witness
    return build_script(witness, replay_here(witness).plan, "cpu").text


def is_write(step):
    return isinstance(step, Call | Update) and step.remark == "the write"


# These witnesses have a stand-in, or leave out an op that could be the hazard.
UNFAITHFUL = {"IPL201 unknown", "IPL203 freed", "IPL204 grad", "IPL301 checkpoint", "IPL303 forward", "IPL303 backward"}


def assert_quiet(name, witness):
    """A quiet replay refutes a finding only if it is faithful."""
    result = replay_here(witness)
    expected = ("unverified", True) if name in UNFAITHFUL else ("refuted", False)
    assert (result.status, "not faithful" in result.detail) == expected, result.detail


def rewritten(witness, change):
    def walk(steps):
        nested = (replace(s, body=walk(s.body)) if isinstance(s, Checkpoint | Function) else s for s in steps)
        return tuple(map(change, nested))

    return replace(witness, steps=walk(witness.steps))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_true_finding_is_confirmed(name):
    witness = finding_of(name).witness
    assert msgspec.json.decode(msgspec.json.encode(witness), type=Witness) == witness
    result = replay_here(witness)
    assert result.status == "confirmed", result.detail


SAVES_WRITES_AND_BACKWARDS = [
    *("IPL101 result", "IPL101 views", "IPL101 conv", "IPL102 dropout", "IPL106 argument", "IPL151 argument"),
    *("IPL201 adam", "IPL201 unknown", "IPL202 average", "IPL202 load", "IPL202 max_norm", "IPL203 stepped"),
    *("IPL301 data", "IPL301 fused", "IPL301 hooks"),
    *("IPL101 detached, and given a gradient", "IPL101 detached, and written into a graph", "IPL201 bare leaf"),
]


@pytest.mark.parametrize(
    "name", [*SAVES_WRITES_AND_BACKWARDS, "IPL105 saved", "IPL203 freed", "IPL204 grad", "IPL301 checkpoint"]
)
def test_a_saving_op_replaced_by_one_that_saves_nothing_is_quiet(name):
    def saves_nothing(step):
        if not isinstance(step, Call) or not step.remark.startswith(("the save", "the first", "the next", "stands in")):
            return step
        tensors = [tensor for _, tensor in step.inputs]
        inputs = (("input", tensors[0]), ("other", tensors[1] if tensors[1:] else tensors[0]))
        return Call("torch.add", inputs, step.results, mode=step.mode)

    witness = finding_of(name).witness
    wrong = rewritten(witness, saves_nothing)
    assert wrong != witness
    assert_quiet(name, wrong)


@pytest.mark.parametrize("name", SAVES_WRITES_AND_BACKWARDS)
def test_a_write_moved_after_the_backward_is_quiet(name):
    witness = finding_of(name).witness
    (write,) = filter(is_write, witness.steps)
    steps = [step for step in witness.steps if step is not write]
    steps.insert(max(index for index, step in enumerate(steps) if isinstance(step, Backward)) + 1, write)
    assert_quiet(name, replace(witness, steps=tuple(steps)))


@pytest.mark.parametrize("name", ["IPL103 view", "IPL104 chunk", "IPL104 iteration", "IPL104 hook", "IPL104 base"])
def test_a_forbidden_write_to_a_tensor_that_needs_no_gradient_is_refuted(name):
    wrong = rewritten(finding_of(name).witness, lambda s: replace(s, kind="constant") if isinstance(s, Source) else s)
    assert replay_here(wrong).status == "refuted"


@pytest.mark.parametrize("name", ["IPL302 skip", "IPL303 forward", "IPL303 backward", "IPL104 expand"])
def test_a_write_replaced_by_an_op_that_writes_nothing_is_quiet(name):
    def reads_only(step):
        return (
            Call("Tensor.neg", (("self", step.inputs[0][1]),), step.results, copied="self") if is_write(step) else step
        )

    assert_quiet(name, rewritten(finding_of(name).witness, reads_only))


@pytest.mark.parametrize("name", ["IPL203 freed", "IPL204 grad"])
def test_a_first_backward_that_retains_the_graph_is_quiet(name):
    wrong = rewritten(finding_of(name).witness, lambda s: replace(s, retain=True) if isinstance(s, Backward) else s)
    assert_quiet(name, wrong)


@pytest.mark.parametrize(
    ("name", "fragments"),
    [
        ("IPL101 views", [".t()", "torch.sin(", ".view((-1,))"]),
        ("IPL101 conv", ["torch.nn.Conv2d(", ".detach()", ".clamp_(0)"]),
        ("IPL102 dropout", ["torch.nn.Sigmoid()", "torch.nn.Dropout(0.2, inplace=True)"]),
        ("IPL104 chunk", [".chunk(2, dim=-1)", ".mul_(0.5)"]),
        ("IPL201 adam", ["torch.optim.Adam(", "lr=0,", "foreach=True"]),
        ("IPL202 average", ["with torch.no_grad():", ".mul_(0.99)"]),
        ("IPL203 stepped", ["# the next pass", "retain_graph=True", ".detach() if control"]),
        ("IPL204 grad", ["torch.autograd.grad("]),
        ("IPL301 item", [".mul_("]),
        ("IPL101 route", ["torch.nn.Softplus(", ".mse_loss(", ".requires_grad and "]),
        ("IPL301 fused", ["torch.optim.AdamW(", "fused=True"]),
    ],
)
def test_the_script_holds_the_users_own_ops_and_arguments(name, fragments):
    script = script_of(name)
    assert [fragment for fragment in fragments if fragment not in script] == [], script


@pytest.mark.parametrize("name", ["IPL501 add", "IPL501 addcmul"])
def test_a_call_without_a_positional_number_is_refuted(name):
    wrong = rewritten(finding_of(name).witness, lambda step: replace(step, positional=step.positional - 1))
    assert replay_here(wrong).status == "refuted"


def test_the_users_sizes_stay_out_of_the_script():
    assert "512" not in script_of("IPL101 conv")


def test_a_stand_in_is_declared():
    assert any("stands in" in note for note in finding_of("IPL201 unknown").witness.notes)
    assert finding_of("IPL201 adam").witness.notes == ()


@pytest.mark.parametrize(("name", "subject"), [("IPL301 data", "gradient"), ("IPL302 skip", "value")])
def test_a_silent_hazard_shows_both_results(name, subject):
    result = replay_here(finding_of(name).witness)
    hazard, control = result.numbers.split(" where the control has ")
    assert subject in result.detail
    assert hazard != control


def test_the_output_of_a_gru_is_marked_as_depending_on_cudnn():
    gru, lstm = gru_finding().witness, findings_of(RECURRENT_PROGRAM, "IPL101")[0].witness
    assert (gru.needs_gpu, replay_here(gru).status) == (True, "refuted")
    assert (lstm.needs_gpu, replay_here(lstm).status) == (False, "confirmed")


def test_a_needless_retain_graph_says_why_it_is_not_replayed():
    (finding,) = findings_of("net(x).sum().backward(retain_graph=True)", "IPL502")
    assert "cannot show" in finding.witness.obstacle


class StrayTensors(torch.overrides.TorchFunctionMode):
    """The meta device stands for a GPU, but unlike a GPU it lets some ops mix it with the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = [each for each in (*args, *(kwargs or {}).values()) if isinstance(each, torch.Tensor) and each.dim()]
        is_move = "_has_compatible_shallow_copy_type" in str(function)
        assert is_move or len({each.device for each in given}) < 2, "a tensor is on another device"
        return function(*args, **kwargs or {})


def on_meta(name, edit=str):
    witness = finding_of(name).witness
    plan = replay_here(witness).plan
    witness = replace(witness, steps=tuple(step for step in witness.steps if not isinstance(step, Observe)))
    with StrayTensors():
        return accident(witness, run_here(edit(build_script(witness, plan, "meta").text)))


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.split()[1] not in ("fused", "max_norm")])
def test_every_tensor_is_made_on_the_chosen_device(name):
    """Meta has no kernels for a fused step or for `max_norm`."""
    assert on_meta(name) is None


def test_a_stray_tensor_is_noticed():
    failed = on_meta("IPL101 result", lambda script: script.replace("torch.rand_like(y)", "torch.rand(y.shape)"))
    assert "another device" in failed.error


def test_a_silent_write_of_made_up_values_is_not_refuted():
    """Scaling ReLU's result by a positive number changes no gradient, but the program's factor is negative."""
    program = "y = torch.relu(net(x))\ny.data.mul_(-x)\ny.sum().backward()"
    assert replay_here(findings_of(program, "IPL301")[0].witness).status == "unverified"


@pytest.mark.parametrize(
    ("limit", "call"),
    [
        ("torch.max(h, torch.zeros_like(h))", "torch.maximum("),
        ("torch.maximum(torch.zeros_like(h), h)", "torch.maximum("),
        ("torch.fmax(h, torch.zeros_like(h))", "torch.fmax("),
        ("h.clamp(min=0)", "torch.clamp("),
    ],
)
def test_a_limit_is_replayed_as_it_is_written(limit, call):
    program = f"h = net(x)\n({limit} ** (1 / 3)).sum().backward()"
    witness = findings_of(program, "IPL401")[0].witness
    result, variables = replay_here(witness), {"torch": torch, "h": torch.zeros(2, requires_grad=True)}
    assert call in build_script(witness, result.plan, "cpu").text
    (eval(limit, variables) ** (1 / 3)).sum().backward()
    assert result.status == ("refuted" if variables["h"].grad.isfinite().all() else "confirmed")
