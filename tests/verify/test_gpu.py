"""Replays on a real CUDA device. The test of a full GPU takes all of its free memory for some seconds."""

import pytest
import torch
from verify_support import PROGRAMS, finding_of, finding_with, gru_finding, overwritten

from inplace_lint.verify import VerifyError, VerifyOptions, verify_findings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def verdicts():
    findings = {name: finding_of(name) for name in PROGRAMS}
    findings["gru"] = gru_finding()
    findings["wrong"] = finding_with(overwritten("torch.neg"))
    result = verify_findings(list(findings.values()), VerifyOptions(device="cuda", required=True))
    return {name: finding.verdict for name, finding in zip(findings, result.findings, strict=True)}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_rule_is_confirmed_on_cuda(verdicts, name):
    verdict = verdicts[name]
    assert (verdict.status, verdict.device) == ("confirmed", "cuda"), verdict.detail


def test_a_wrong_finding_is_refuted_on_cuda(verdicts):
    assert (verdicts["wrong"].status, verdicts["wrong"].device) == ("refuted", "cuda")


def test_the_output_of_a_cudnn_gru_is_confirmed_there_and_not_refuted_on_the_cpu(verdicts):
    assert verdicts["gru"].status == "confirmed", verdicts["gru"].detail
    (on_cpu,) = verify_findings([gru_finding()], VerifyOptions(device="cpu")).findings
    assert on_cpu.verdict.status == "unverified"


@pytest.mark.parametrize(("wanted", "chosen"), [("auto", "cuda"), ("cuda:0", "cuda:0")])
def test_the_gpu_is_chosen(wanted, chosen):
    result = verify_findings([finding_with(overwritten())], VerifyOptions(device=wanted))
    assert (result.findings[0].verdict.status, result.findings[0].verdict.device) == ("confirmed", chosen)
    assert result.notices == ()


def test_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(VerifyError, match="sees only cuda:0"):
        verify_findings([finding_with(overwritten())], VerifyOptions(device=f"cuda:{torch.cuda.device_count()}"))


@pytest.fixture
def full_gpu():
    held, size = [], 1 << 32
    while size >= 1 << 21:
        try:
            held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.cuda.OutOfMemoryError:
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
