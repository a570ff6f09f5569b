"""The check-up: each fault is named, its help cures it, and what is normal gives no finding."""

import pytest
import torch
from checkup_programs import FAULTS, GAN, LONG, MODEL, NORMAL, PLAIN, SGD, WAITING, loop, training
from torch import nn

from inplace_lint.report import Report
from inplace_lint.report.training import Training, WeightState, tree
from inplace_lint.trace import measures, watch


def states(traced):
    return {weight.state for weight in traced.training.weights} - {"training"}


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_its_help_cures_it(trace, name):
    fault = FAULTS[name]
    traced = trace(fault.program)
    traced.assert_as_marked()
    (finding,) = traced.findings
    assert (traced.error, finding.level) == (None, "warning")
    assert states(traced) - {"unused", "frozen", "updated-elsewhere"} == {fault.state} - {None}
    assert fault.help in finding.help
    cured = trace(fault.program.replace(fault.old, fault.new))
    assert (cured.error, cured.findings) == (None, ())
    assert {"training", "updated-elsewhere"} & {weight.state for weight in cured.training.weights}


@pytest.mark.parametrize("name", NORMAL)
def test_what_is_normal_has_no_finding_and_trains_as_without_the_tracer(trace, name):
    program, expected = NORMAL[name]
    traced, plain = trace(program), trace(program, traced=False)
    assert (traced.error, traced.findings, states(traced)) == (None, (), expected)
    for one, other in zip(traced.names["model"].parameters(), plain.names["model"].parameters(), strict=True):
        assert torch.equal(one, other)


@pytest.mark.parametrize("name", WAITING)
def test_what_waits_for_a_later_epoch_has_no_finding(trace, name):
    program, expected = WAITING[name]
    traced = trace(program, steps=10)
    assert (traced.findings, states(traced)) == ((), expected)


@pytest.mark.parametrize("name", LONG)
def test_steps_ends_a_long_program(trace, name):
    program, last, codes = LONG[name]
    traced = trace(program, steps=3)
    assert (traced.names["step"], [each.code for each in traced.findings]) == (last, codes)


def test_steps_after_the_window_do_not_change_its_verdict(trace):
    critic = "model.zero_grad(); model.head(model.body(data).detach()).sum().backward(); for_head.step()"
    traced = trace(loop(critic, f"if step > 20: {PLAIN}; for_body.step()", before=GAN, steps=25))
    assert {each.reason for each in traced.training.untrained} == {"no gradient has arrived yet"}


def test_clearing_by_hand_is_not_called_zero_grad(trace):
    (finding,) = trace(training(PLAIN, "for p in model.parameters(): p.grad = None")).findings
    assert finding.message.startswith("this clears the gradients of `model`")


def test_an_optimizer_from_before_the_watch_that_never_steps():
    layer = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(layer.parameters())
    with watch(quiet=True) as watched:
        for _ in range(3):
            optimizer.zero_grad()
            layer(torch.ones(1)).backward()
    assert [each.code for each in watched.findings] == ["IPL603"]
    assert {each.state for each in watched.training.weights} == {"never-stepped"}


def test_the_message_names_the_weights_and_the_cut(trace):
    (finding,) = trace(training(PLAIN).replace("self.body(x)", "self.body(x).detach()")).findings
    assert finding.message.startswith("`self.body(x).detach()` cuts the loss off from the weights of `model.body`")


def test_a_loss_with_no_graph_is_an_error(trace):
    traced = trace(training("loss = model(x).sum().data  # IPL601", "loss.backward()  # backward"))
    traced.assert_as_marked()
    assert traced.findings[0].level == "error"


def test_a_computed_tensor_that_the_optimizer_refuses(trace):
    program = "w = nn.Parameter(x).double()  # IPL603\ntry: torch.optim.SGD([w])  # defined\nexcept ValueError: pass"
    trace(program).assert_as_marked()


@pytest.mark.filterwarnings("ignore")
def test_an_update_that_rebinds_its_weight(trace):
    trace("x.sum().backward()\nx = x - x.grad  # IPL603\nx.sum().backward()\nx.grad  # read").assert_as_marked()


def test_a_program_that_fails_while_accumulating_is_not_told_to_step():
    weight = nn.Linear(1, 1)
    with pytest.raises(ZeroDivisionError), watch(quiet=True) as watched:
        optimizer = torch.optim.SGD(weight.parameters())
        for left in (3, 2, 1, 0):
            (weight(torch.ones(1)) * (1 / left)).backward()
        optimizer.step()
    assert (watched.findings, {each.state for each in watched.training.weights}) == ((), {"never-stepped"})


def test_an_optimizer_that_is_made_for_each_step_counts_as_one(trace):
    record = trace(loop(SGD, "optimizer.zero_grad()", PLAIN, "optimizer.step()", before="")).training
    assert (record.steps, record.optimizers) == (4, 1)


def test_a_comment_accepts_a_finding(trace):
    traced = trace(FAULTS["left out"].program.replace("IPL603", "inplace-lint: ignore[IPL603]"))
    assert (traced.findings, states(traced)) == ((), {"no-optimizer"})


def test_nothing_is_measured_after_the_window(trace, monkeypatch):
    fetches = []
    fetched = measures.fetched
    monkeypatch.setattr(measures, "fetched", lambda scalars: fetches.append(bool(scalars)) or fetched(scalars))
    record = trace(training(PLAIN, steps=30)).training
    assert (record.steps, record.watched_steps, sum(fetches)) == (30, 20, 20)


@pytest.mark.parametrize("first", range(4, 12))
def test_one_of_many_weights_that_trained_is_seen_to_turn_to_nan(trace, first):
    many = "many = nn.ParameterList(x[0].detach().clone() for _ in range(12))\n"
    backward = f"sum(w.sum() * (torch.nan if w is many[5] and step >= {first} else 1) for w in many).backward()"
    traced = trace(training(backward, before=many + "optimizer = torch.optim.SGD(many.parameters())", steps=20))
    assert sorted(each.state for each in traced.training.weights) == ["non-finite-gradient", *["training"] * 11]


def test_weights_can_still_be_swapped(trace):
    assert (
        trace(
            training(PLAIN, "model.zero_grad(); torch.utils.swap_tensors(model.head.bias, nn.Parameter(x[0, :1]))")
        ).error
        is None
    )


def test_watch_offers_the_record(capsys):
    names = {"nn": nn, "x": torch.ones(2, 4)}
    exec(MODEL, names)
    model = names["model"]
    model.body.bias.requires_grad_(False)
    optimizer = torch.optim.SGD([model.body.weight, model.head.weight], lr=0.1)
    with watch() as watched:
        model(names["data"]).sum().backward()
        optimizer.step()
    assert {each.name for each in watched.training.weights} == dict(model.named_parameters()).keys()
    assert [(each.name, each.state) for each in watched.training.untrained] == [("head.bias", "no-optimizer")]
    assert "1 step, 1 optimizer; 2 of 4 weights are training" in capsys.readouterr().err


def test_the_tree_merges_parts_that_are_alike():
    def weight(name, state):
        return WeightState(name=name, model="model", state=state, reason=state)

    weights = [weight(f"embed.{name}", "frozen") for name in ("weight", "bias")]
    for layer in (0, 1, 2, 3, 5):
        weights += [weight(f"layers.{layer}.base.weight", "frozen"), weight(f"layers.{layer}.lora.weight", "training")]
    record = Training(steps=30, watched_steps=20, optimizers=1, weights=tuple(weights))
    assert tree(Report(training=record)).splitlines() == [
        "inplace-lint: the first 20 of 30 steps, 1 optimizer; 5 of 12 weights are training",
        "  embed                 2 weights   frozen",
        "  layers.{0-3,5}.base   5 weights   frozen",
        "  layers.{0-3,5}.lora   5 weights   training",
    ]
