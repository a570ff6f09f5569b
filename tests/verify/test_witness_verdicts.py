"""From a program to its verdict: torch fails on the pattern of a true finding, and not on one made wrong."""

import msgspec
import pytest
import torch
from msgspec.structs import replace
from verify_support import PROGRAMS, RECURRENT_PROGRAM, finding_of, findings_of, gru_finding, replay_here, run_here

from inplace_lint.verify.judging import accident
from inplace_lint.verify.script import build_script
from inplace_lint.witness import BACKWARD, THE_SAVE, Result, Sample, Step, Witness


@pytest.fixture(autouse=True)
def warn_always():
    before = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    yield
    torch.set_warn_always(before)


def script_of(name):
    witness = finding_of(name).witness
    return build_script(witness.pattern, replay_here(witness).plan, "cpu").text


def rewritten(witness, change):
    wrong = replace(witness, pattern=tuple(map(change, witness.pattern)))
    assert wrong != witness
    return wrong


def assert_quiet(witness):
    result = replay_here(witness)
    assert result.result == "quiet", result.detail


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_true_finding_fails_in_torch(name):
    witness = finding_of(name).witness
    assert msgspec.json.decode(msgspec.json.encode(witness), type=Witness) == witness
    result = replay_here(witness)
    assert result.result == "fails", result.detail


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
        if step.remark != THE_SAVE:
            return step
        return Step("sample", "torch.sin", keywords=(("input", Sample("computed")),), form=0)

    assert_quiet(rewritten(finding_of(name).witness, saves_nothing))


@pytest.mark.parametrize("name", SAVES_WRITES_AND_BACKWARDS)
def test_a_write_moved_after_the_backward_is_quiet(name):
    witness = finding_of(name).witness
    steps = list(witness.pattern)
    write = next(place for place, step in enumerate(steps) if step.remark == "the write")
    backward = max(place for place, step in enumerate(steps) if step.name == BACKWARD)
    steps[write], steps[backward] = steps[backward], steps[write]
    assert_quiet(replace(witness, pattern=tuple(steps)))


@pytest.mark.parametrize("name", ["IPL103 view", "IPL104 chunk", "IPL104 iteration", "IPL104 hook", "IPL104 base"])
def test_a_forbidden_write_to_a_tensor_that_needs_no_gradient_is_quiet(name):
    def constant(step):
        return replace(step, keywords=((step.keywords[0][0], Sample()),)) if step.action == "sample" else step

    assert_quiet(rewritten(finding_of(name).witness, constant))


@pytest.mark.parametrize("name", ["IPL302 skip", "IPL303 forward", "IPL303 backward", "IPL104 expand"])
def test_a_write_replaced_by_an_op_that_writes_nothing_is_quiet(name):
    def reads_only(step):
        return Step("call", "Tensor.neg", step.keywords[0][1].items) if step.remark == "the write" else step

    assert_quiet(rewritten(finding_of(name).witness, reads_only))


@pytest.mark.parametrize("name", ["IPL203 freed", "IPL204 grad"])
def test_a_first_backward_that_retains_the_graph_is_quiet(name):
    def retains(step):
        return replace(step, keywords=(("retain_graph", True),)) if step.name == BACKWARD else step

    assert_quiet(rewritten(finding_of(name).witness, retains))


@pytest.mark.parametrize(
    ("name", "fragments"),
    [
        ("IPL101 views", [".t()", "torch.sin(", ".view("]),
        ("IPL101 conv", ["torch.nn.Conv2d(", ".detach()", ".clamp_(0)"]),
        ("IPL102 dropout", ["torch.nn.Sigmoid()", "torch.nn.Dropout(0.2, True)"]),
        ("IPL104 chunk", [".chunk(2, -1)", ".mul_(0.5)"]),
        ("IPL201 adam", ["step(torch.optim.Adam,", "lr=0)", "foreach=True"]),
        ("IPL202 average", ["with torch.no_grad():", ".mul_(0.99)"]),
        ("IPL203 stepped", ["retain_graph=True", "step(torch.optim.SGD,"]),
        ("IPL301 item", [".mul_("]),
        ("IPL301 fused", ["step(torch.optim.AdamW,", "fused=True"]),
    ],
)
def test_the_script_holds_the_users_own_ops_and_arguments(name, fragments):
    script = script_of(name)
    assert [fragment for fragment in fragments if fragment not in script] == [], script


@pytest.mark.parametrize("name", ["IPL501 add", "IPL501 addcmul"])
def test_a_call_without_a_positional_number_is_quiet(name):
    def without_numbers(step):
        return replace(step, args=tuple(each for each in step.args if isinstance(each, Result)))

    assert_quiet(rewritten(finding_of(name).witness, without_numbers))


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_a_write_to_the_argument_of_a_checkpoint_is_replayed_with_one(use_reentrant):
    program = f"h = net(x)\nh += checkpoint(net, h, use_reentrant={use_reentrant})\nh.sum().backward()"
    witness = findings_of(program, "IPL101")[0].witness
    assert (replay_here(witness).result, witness.notes) == ("fails", ("`sin` stands in for the checkpointed function",))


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


def test_the_output_of_a_gru_is_marked_as_needing_a_gpu():
    gru, lstm = gru_finding().witness, findings_of(RECURRENT_PROGRAM, "IPL101")[0].witness
    assert (gru.needs_gpu, replay_here(gru).result) == (True, "quiet")
    assert (lstm.needs_gpu, replay_here(lstm).result) == (False, "fails")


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
    steps = tuple(step for step in witness.pattern if step.action != "observe")
    with StrayTensors():
        return accident(run_here(edit(build_script(steps, plan, "meta").text)), witness.expects)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.split()[1] not in ("fused", "max_norm")])
def test_every_tensor_is_made_on_the_chosen_device(name):
    """Meta has no kernels for a fused step or for `max_norm`."""
    assert on_meta(name) is None


def test_a_stray_tensor_is_noticed():
    failed = on_meta("IPL101 result", lambda script: script.replace("torch.rand_like(x)", "torch.rand(x.shape)"))
    assert "another device" in failed.error


@pytest.mark.parametrize(("bound", "result"), [("20", "fails"), ("1e30", "quiet")])
def test_a_silent_clamp_is_tried_on_values_that_it_changes(bound, result):
    program = f"h = net(x)\ny = h * h\nh.data.clamp_(-{bound}, {bound})\ny.sum().backward()"
    assert replay_here(findings_of(program, "IPL301")[0].witness).result == result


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
    assert call in build_script(witness.pattern, result.plan, "cpu").text
    (eval(limit, variables) ** (1 / 3)).sum().backward()
    assert result.result == ("quiet" if variables["h"].grad.isfinite().all() else "fails")
