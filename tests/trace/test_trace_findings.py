"""The tracer names the marked lines, and torch agrees that there is something to name."""

import re

import pytest
import torch
from trace_programs import HARMLESS, NON_FINITE, RAISING, SILENT

from inplace_lint.trace import NonFiniteError, graph, stacks


@pytest.mark.parametrize("name", RAISING)
def test_error_is_explained_and_unchanged(trace, name):
    traced = trace(RAISING[name])
    assert isinstance(traced.error, RuntimeError)
    assert str(traced.error) == str(trace(RAISING[name], traced=False).error)
    traced.assert_as_marked()
    assert traced.findings[0].verdict.device == "cpu"
    assert not re.search(r"retain_graph|\.data\b", traced.findings[0].help)


@pytest.mark.parametrize("name", RAISING)
def test_lines_are_found_without_column_positions(trace, name, monkeypatch):
    monkeypatch.setattr(stacks, "_span_of_instruction", lambda code, offset: None)  # as on Python 3.10
    trace(RAISING[name]).assert_as_marked()


@pytest.mark.parametrize("name", ["augmented assignment", "inplace layer", "custom Function", "foreach step"])
def test_lines_are_found_when_torch_shows_no_saved_tensor(trace, name, monkeypatch):
    monkeypatch.setattr(graph, "CAN_READ_SAVED", False)
    trace(RAISING[name]).assert_as_marked()


@pytest.mark.parametrize("name", SILENT)
def test_silently_wrong_gradient(trace, name):
    traced = trace(SILENT[name])
    assert traced.error is None
    traced.assert_as_marked()
    assert torch.equal(traced.names["x"].grad, trace(SILENT[name], traced=False).names["x"].grad)
    mended = SILENT[name].replace("h += 1", "h = h + 1")
    mended = trace(mended if mended != SILENT[name] else re.sub(r".*# IPL301", "", mended))
    assert not mended.findings
    assert not torch.allclose(traced.names["x"].grad, mended.names["x"].grad)


@pytest.mark.parametrize("non_finite", [False, True])
@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_program_runs_as_without_the_tracer(trace, name, non_finite):
    plain, plain_random = trace(HARMLESS[name], traced=False), torch.get_rng_state()
    traced = trace(HARMLESS[name], non_finite=non_finite)
    assert (traced.error, traced.findings) == (None, ())
    assert torch.equal(traced.names["x"].grad, plain.names["x"].grad)
    assert torch.equal(torch.get_rng_state(), plain_random)


@pytest.mark.parametrize("name", NON_FINITE)
def test_non_finite_stops_the_program(trace, name):
    traced = trace(NON_FINITE[name], non_finite=True)
    assert isinstance(traced.error, NonFiniteError)
    traced.assert_as_marked()
    assert not trace(NON_FINITE[name]).findings


def test_non_finite_gives_the_range_of_the_input(trace):
    (finding,) = trace("(x * 100).exp()", non_finite=True).findings
    assert finding.verdict.detail == "its input is float32[2, 4] in [-100, 100]"


@pytest.mark.parametrize("bad", ["nan", "inf"])
def test_bad_data_is_called_so(trace, bad):
    program = f"import numpy\nnet(torch.from_numpy(numpy.full((1, 4), numpy.{bad}, 'float32')))"
    (finding,) = trace(program, non_finite=True).findings
    assert "came in with the data" in finding.message


def test_value_that_is_only_inspected_is_reported_at_the_end(trace):
    traced = trace("h = x.log()  # IPL454\nh.isnan().any()", non_finite=True)
    assert traced.error is None
    traced.assert_as_marked()


def test_message_quotes_the_source_and_columns_count_characters(trace):
    traced = trace("größe = x.exp()\n'é'; größe -= x + 1\ngröße.sum().backward()")
    (finding,) = traced.findings
    assert finding.message.startswith("`-=` overwrites `größe`")
    assert "`größe = größe - (x + 1)`" in finding.help
    assert traced.lines[-2][finding.location.column - 1 : finding.location.end_column - 1] == "größe -= x + 1"


def test_caught_error_is_reported_once(trace):
    traced = trace("""
        for _ in range(3):
            try:
                x.exp().add_(1).sum().backward()  # IPL101
            except RuntimeError:
                pass
    """)
    assert (traced.error, len(traced.findings)) == (None, 1)
    traced.assert_as_marked()


@pytest.mark.parametrize(
    ("program", "code"),
    [("x.log().sum().backward()", "IPL454"), ("h = x.exp(); h.data.mul_(2); h.sum().backward()", "IPL301")],
)
def test_comment_accepts_what_torch_lets_pass(trace, program, code):
    accepted = trace(f"{program}  # inplace-lint: ignore[{code[:4]}]", non_finite=True)
    assert (accepted.error, accepted.findings) == (None, ())
    (finding,) = trace(f"{program}  # inplace-lint: ignore[IPL201]", non_finite=True).findings
    assert finding.code == code


def test_comment_does_not_hide_the_cause_of_an_error(trace):
    trace("x.exp().add_(1).sum().backward()  # inplace-lint: ignore[IPL101]").assert_as_marked()


def test_write_by_untraced_code_names_the_save(trace):
    traced = trace("""
        h = x.exp()  # IPL101
        torch.autograd.graph.increment_version(h)
        h.sum().backward()  # backward
    """)
    traced.assert_as_marked()
    assert "cannot be traced" in traced.findings[0].message


def test_fused_step_is_named_where_torch_notices_it(trace, monkeypatch):
    def noticed(parameters, *args, **kwargs):
        torch.autograd.graph.increment_version(parameters)

    monkeypatch.setattr(torch, "_fused_adam_", noticed)
    trace(SILENT["fused step"].replace("IPL301", "IPL201")).assert_as_marked()


@pytest.mark.parametrize("reduction", ["x[x > 5].mean()", "x[:0].mean(0)", "F.mse_loss(x[:0], x[:0])"])
def test_an_empty_tensor_is_not_bad_data(trace, reduction):
    (finding,) = trace(reduction, non_finite=True).findings
    assert "of an empty tensor is NaN" in finding.message
    assert "which is empty" in finding.verdict.detail


@pytest.mark.parametrize(("shift", "fault"), [("-1", "turns finite inputs into NaN"), ("0", "the gradient of")])
def test_non_finite_names_the_step_the_module_and_the_op(trace, shift, fault):
    program = f"""
        class Root(nn.Module):
            def forward(self, h):
                return (h * 0 + ({shift} if step == 3 else 1)).sqrt()
        model = nn.Sequential(net, nn.Sequential(nn.Tanh(), Root()))
        optimizers = [torch.optim.SGD(layer.parameters()) for layer in (net[0], net[2])]
        for step in range(1, 5):
            for optimizer in optimizers:
                model(x).sum().backward()
                optimizer.step()
    """
    (finding,) = trace(program, non_finite=True).findings
    assert fault in finding.message
    assert finding.message.endswith("in step 3, in module `1.1` of `Sequential`")
    assert finding.verdict.notes[0].startswith("the op is `sqrt`")


@pytest.mark.parametrize("name", ["augmented assignment", "foreach step", "carried state", "freed graph", "data"])
def test_lines_are_found_in_a_program_that_keeps_every_graph(trace, name):
    leak = """
        total = 0
        for _ in range(50):
            loss = net(x).sum()
            loss.backward()
            total = total + loss  # IPL605
    """
    trace(leak + (RAISING | SILENT)[name]).assert_as_marked()


@pytest.mark.parametrize(
    ("program", "help", "old", "new"),
    [
        (
            "rows = torch.zeros(3, 4)\nfor t in (1, 2):\n    rows[t] = net(rows[t - 1])\nrows.sum().backward()",
            "give `net(rows[t - 1])` a `clone()`",
            "rows[t - 1]",
            "rows[t - 1].clone()",
        ),
        (
            "h = x.exp()\nh[0].mul_(2)\nh.sum().backward()",
            "`clone()` of the result of `x.exp()`",
            "exp()",
            "exp().clone()",
        ),
        ("h = x.exp()\nh *= 2\nh.sum().backward()", "write `h = h * 2`", "h *=", "h = h *"),
    ],
)
def test_the_help_for_a_write_cures_it(trace, program, help, old, new):
    (finding,) = trace(program).findings
    assert help in finding.help
    cured = trace(program.replace(old, new))
    assert (cured.error, cured.findings) == (None, ())
