"""On CUDA the backward runs on another thread, and other kernels save other tensors."""

import pytest
import torch
from trace_programs import HARMLESS, NON_FINITE, RAISING, SILENT

from inplace_lint.trace import NonFiniteError, watch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", RAISING)
def test_error_is_explained(trace, name):
    traced = trace(RAISING[name], device="cuda")
    assert str(traced.error) == str(trace(RAISING[name], traced=False, device="cuda").error)
    traced.assert_as_marked()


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


@pytest.mark.parametrize("name", NON_FINITE)
def test_non_finite(trace, name):
    traced = trace(NON_FINITE[name], non_finite=True, device="cuda")
    assert isinstance(traced.error, NonFiniteError)
    traced.assert_as_marked()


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
