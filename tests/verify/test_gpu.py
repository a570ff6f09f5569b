"""Replays on a real CUDA device. The test of a full GPU takes all of its free memory for some seconds."""

import subprocess
import sys

import pytest
import torch
from test_evidence import ONLY_ON_CUDA
from verify_support import PRELUDE, PROGRAMS, finding_of, finding_with, findings_of, gru_finding, overwritten

from inplace_lint.verify import VerifyError, VerifyOptions, verify_findings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_cudnn = pytest.mark.skipif(not torch.backends.cudnn.is_available(), reason="needs cuDNN")

# CUDA has kernels of its own for these, and the table's account of what they save was probed on the CPU.
OWN_KERNELS = {
    "batch norm": "y = nn.BatchNorm2d(1)(h)",
    "layer norm": "y = nn.LayerNorm(4)(h)",
    "max pool": "y = F.max_pool2d(h, 2)",
    "attention": "y = F.scaled_dot_product_attention(h, h, h)",
    "LSTM": "y, _ = nn.LSTM(4, 4)(h[0])",
    "GRU cell": "y = nn.GRUCell(4, 4)(h[0, 0])",
    "cross entropy": "y = F.cross_entropy(net(x), h[0, 0])",
}
NON_FINITE = {
    "IPL401": "y = ((net(x) - x) ** 2).sum(-1).sqrt()",
    "IPL402": "y = net(x).softmax(-1).log()",
    "IPL403": "y = net(x).clamp(-1, 1).acos()",
    "IPL404": "h = net(x)\ny = torch.where(h > 0, h.sqrt(), 0)",
    "IPL405": "y = net(x).clamp(-1 + 1e-8, 1 - 1e-8).atanh()",
    "IPL452": "y = net(x).exp()",
}


@pytest.fixture(scope="module")
def verdicts():
    findings = {name: finding_of(name) for name in PROGRAMS}
    for name, line in OWN_KERNELS.items():
        program = f"h = net(x).view(1, 1, 4, 4)\n{line}\nh.add_(1)\ny.sum().backward()"
        findings[name] = findings_of(program, "IPL101")[0]
    for code, lines in NON_FINITE.items():
        findings[code] = findings_of(f"{lines}\ny.sum().backward()", code)[0]
    findings["gru"] = gru_finding()
    findings["wrong"] = finding_with(overwritten("torch.neg"))
    result = verify_findings(list(findings.values()), VerifyOptions(device="cuda", required=True))
    return {name: finding.verdict for name, finding in zip(findings, result.findings, strict=True)}


@pytest.mark.parametrize("name", [*PROGRAMS, *OWN_KERNELS, *NON_FINITE])
def test_every_rule_is_confirmed_on_cuda(verdicts, name):
    verdict = verdicts[name]
    assert (verdict.status, verdict.device) == ("confirmed", "cuda"), verdict.detail


@needs_cudnn
@pytest.mark.parametrize("name", ONLY_ON_CUDA)
def test_a_save_that_only_cuda_makes_raises_there(name):
    program = f"{PRELUDE}h = net(x)\n{ONLY_ON_CUDA[name]}\ny.sum().backward()"
    with torch.device("cuda"), pytest.raises(RuntimeError, match="modified by an inplace operation"):
        exec(program, {})


def test_a_wrong_finding_is_not_confirmed_on_cuda(verdicts):
    assert (verdicts["wrong"].status, verdicts["wrong"].device) == ("unverified", "cuda")


@needs_cudnn
def test_the_output_of_a_cudnn_gru_is_confirmed_there_and_not_refuted_on_the_cpu(verdicts):
    assert verdicts["gru"].status == "confirmed", verdicts["gru"].detail
    (on_cpu,) = verify_findings([gru_finding()], VerifyOptions(device="cpu")).findings
    assert on_cpu.verdict.status == "unverified"


@pytest.mark.parametrize(("wanted", "chosen"), [("auto", "cuda"), ("cuda:0", "cuda:0")])
def test_the_gpu_is_chosen(wanted, chosen):
    result = verify_findings([finding_with(overwritten())], VerifyOptions(device=wanted))
    assert (result.findings[0].verdict.status, result.findings[0].verdict.device) == ("confirmed", chosen)
    assert result.notices == ()


def test_a_hidden_gpu_is_not_chosen(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (finding,) = verify_findings([finding_with(overwritten())], VerifyOptions()).findings
    assert (finding.verdict.status, finding.verdict.device) == ("confirmed", "cpu")


def test_a_kept_script_runs_on_the_gpu(tmp_path):
    verify_findings([finding_of("IPL101 conv")], VerifyOptions(device="cuda", repro_dir=str(tmp_path)))
    (script,) = tmp_path.iterdir()
    heading, control, hazard = subprocess.check_output([sys.executable, script], text=True).splitlines()[:3]
    assert (heading, control) == (f"torch {torch.__version__} on cuda", "control: no error")
    assert "modified by an inplace operation" in hazard


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(VerifyError, match="sees only cuda:0"):
        verify_findings([finding_with(overwritten())], VerifyOptions(device=f"cuda:{torch.cuda.device_count()}"))


@pytest.fixture
def full_gpu():
    held, size = [], 1 << 32
    while size >= 1 << 21:
        try:
            held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except RuntimeError:  # the allocator's OutOfMemoryError, or the driver's own
            size //= 2
    yield
    held.clear()
    torch.cuda.empty_cache()


def test_a_full_gpu_falls_back_to_the_cpu_unless_it_was_asked_for(full_gpu):
    findings = [finding_with(overwritten())]
    result = verify_findings(findings, VerifyOptions())
    assert (result.findings[0].verdict.status, result.findings[0].verdict.device) == ("confirmed", "cpu")
    assert "fall back to the CPU" in result.notices[0]
    with pytest.raises(VerifyError, match="cannot be used"):
        verify_findings(findings, VerifyOptions(device="cuda"))
