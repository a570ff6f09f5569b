"""On CUDA the backward runs on another thread, and other kernels save other tensors."""

import os
import subprocess
import sys
import warnings

import pytest
import torch
from checkup_programs import FAULTS, NORMAL
from torch import nn
from trace_programs import HARMLESS, NON_FINITE, RAISING, SILENT

from inplace_lint.trace import NonFiniteError, graph, watch
from inplace_lint.trace.checkup import WATCHED_STEPS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_cudnn = pytest.mark.skipif(not torch.backends.cudnn.is_available(), reason="needs cuDNN")

TRAINING = """
    model = nn.Sequential(
        nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(0.1),
        nn.TransformerEncoderLayer(4, 1, 8, batch_first=True), nn.GRU(4, 4, batch_first=True),
    ).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), fused=FUSED)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=16.0)
    losses = []
    for batch in torch.utils.data.DataLoader(torch.randn(6, 2, 4), 2, pin_memory=True):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            loss = model(batch.to(DEVICE, non_blocking=True))[0].float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
"""


@pytest.mark.parametrize("name", RAISING)
def test_error_is_explained(trace, name):
    traced = trace(RAISING[name], device="cuda")
    assert str(traced.error) == str(trace(RAISING[name], traced=False, device="cuda").error)
    traced.assert_as_marked()
    assert traced.findings[0].verdict.device == "cuda"


@needs_cudnn
@pytest.mark.parametrize("layer", ["GRU", "RNN", "LSTM"])
def test_cudnn_saves_the_output_of_a_recurrent_layer(trace, layer):
    program = f"""
        output, _ = nn.{layer}(4, 4).to(DEVICE)(x[:, None])  # saved
        output += 1  # IPL101
        output.sum().backward()  # backward
    """
    traced = trace(program, device="cuda")
    traced.assert_as_marked()
    assert traced.findings[0].verdict.device == "cuda"


@pytest.mark.skipif(not graph.CAN_READ_SAVED, reason="this torch shows no saved tensor")
@pytest.mark.parametrize("name", SILENT)
def test_write_is_reported_whether_or_not_torch_notices(trace, name):
    traced = trace(SILENT[name], device="cuda")
    ((_, line),) = traced.marked("IPL301")
    (finding,) = traced.findings
    assert finding.location.line == line
    assert (finding.code == "IPL301") == (traced.error is None)


@pytest.mark.parametrize("non_finite", [False, True])
@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_program(trace, name, non_finite):
    traced = trace(HARMLESS[name], non_finite=non_finite, device="cuda")
    assert (traced.error, traced.findings) == (None, ())
    assert torch.equal(traced.names["x"].grad, trace(HARMLESS[name], traced=False, device="cuda").names["x"].grad)


@pytest.mark.parametrize("non_finite", [False, True])
@pytest.mark.parametrize("fused", [None, True])
def test_mixed_precision_training_is_unchanged(trace, fused, non_finite):
    program = TRAINING.replace("FUSED", str(fused))
    plain, plain_random = trace(program, traced=False, device="cuda"), torch.cuda.get_rng_state()
    traced = trace(program, non_finite=non_finite, device="cuda")
    assert (plain.error, traced.error, traced.findings) == (None, None, ())
    assert traced.names["losses"] == pytest.approx(plain.names["losses"], rel=1e-2)  # atomic sums have no fixed order
    assert torch.equal(torch.cuda.get_rng_state(), plain_random)


@pytest.mark.parametrize("name", NON_FINITE)
def test_non_finite(trace, name):
    traced = trace(NON_FINITE[name], non_finite=True, device="cuda")
    assert isinstance(traced.error, NonFiniteError)
    traced.assert_as_marked()


def trace_on_cuda(trace, program, **options):
    with torch.device("cuda"):
        return trace(program.replace("'cpu'", "'cuda'").replace(".numpy()", ".cpu().numpy()"), device="cuda", **options)


def states(traced):
    return {weight.state for weight in traced.training.weights} - {"training"}


@pytest.mark.parametrize("name", FAULTS)
def test_the_checkup_names_a_fault(trace, name):
    fault = FAULTS[name]
    traced = trace_on_cuda(trace, fault.program)
    assert traced.error is None
    traced.assert_as_marked()
    assert states(traced) - {"unused", "frozen"} == {fault.state} - {None}


@pytest.mark.parametrize("name", NORMAL)
def test_the_checkup_passes_what_is_normal_and_changes_no_weight(trace, name):
    program, expected = NORMAL[name]
    traced = trace_on_cuda(trace, program)
    plain = trace_on_cuda(trace, program, traced=False)
    assert (traced.error, traced.findings, states(traced)) == (None, (), expected)
    assert all(map(torch.equal, traced.names["model"].parameters(), plain.names["model"].parameters()))


def test_peak_memory_is_unchanged():
    def peak():
        torch.cuda.reset_peak_memory_stats()
        x = torch.ones(1 << 20, device="cuda", requires_grad=True)
        for _ in range(5):
            (x * 2).relu_().exp().sum().backward()
        return torch.cuda.max_memory_allocated()

    plain = peak()
    with watch():
        assert peak() <= plain


@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_checkup_waits_for_the_gpu_once_a_step_and_then_never(dtype, fused):
    def waits():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(8, 256), nn.TransformerEncoderLayer(256, 2, 16), nn.Linear(256, 1)).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler(init_scale=16.0, enabled=dtype == torch.float16)
        tokens = torch.arange(8, device="cuda")[:, None]
        counts = []
        for _ in range(WATCHED_STEPS + 5):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn")
                try:
                    optimizer.zero_grad()
                    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
                        out = model(tokens).float()
                    scaler.scale(out.square().mean() + 0.1 * out.detach().abs().mean() * out.mean()).backward()
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                    scaler.step(optimizer)
                    scaler.update()
                finally:
                    torch.cuda.set_sync_debug_mode("default")
            counts.append(sum("called a synchronizing" in str(each.message) for each in caught))
        return torch.tensor(counts)

    plain = waits()
    with watch(quiet=True):
        assert (waits() - plain).tolist() == [1] * WATCHED_STEPS + [0] * 5


@pytest.mark.parametrize("non_finite", [False, True])
def test_a_cuda_graph_can_be_captured(non_finite):
    given, captured = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    (given * 2).relu_()  # loads the kernels
    with watch(non_finite=non_finite), torch.cuda.graph(captured):
        result = (given * 2).relu_()
    given.fill_(3)
    captured.replay()
    assert result.tolist() == [6] * 4


def test_the_command_leaves_cuda_for_the_program_to_start(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch\nprint(torch.cuda.is_initialized())\n"
        "h = torch.ones(2, device='cuda', requires_grad=True).exp()\nh += 1\nh.sum().backward()\n"
    )
    command = [sys.executable, "-m", "inplace_lint", "run", "main.py"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert "--> main.py:4:1" in done.stderr
    assert " on cuda: " in done.stderr
