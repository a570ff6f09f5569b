"""Devices, the fallback and the cache, with a worker that runs here and only pretends to have a GPU."""

import re

import pytest
from verify_support import corrupt, finding_with, findings_of, overwritten, run_here

from inplace_lint.torchmodel import aliasing
from inplace_lint.verify import VerifyError, VerifyOptions, running, verify_findings
from inplace_lint.verify.worker import DeviceFacts, Hardware, Installation, Outcome, Trial, WorkerError
from inplace_lint.witness import Step, Witness

OUT_OF_MEMORY = "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 MiB"


class PretendWorker:
    python, has_torch = "python", True

    def __init__(self):
        self.installation = Installation("2.9.0", accelerated=True)
        self.hardware = Hardware()
        self.is_full = False
        self.gpu_errors = []  # one for each coming replay on the GPU
        self.gpu_hazard = None  # the outcome of every hazard on the GPU, if it is not the CPU's
        self.loaded = False
        self.is_hidden = False
        self.runs = 0

    def locate(self):
        return self.installation

    def load(self):
        self.loaded = True
        return self.hardware

    def try_device(self, device):
        if self.is_full:
            raise WorkerError(OUT_OF_MEMORY)
        return DeviceFacts("a model")

    def run(self, script):
        self.runs += 1
        on_cpu = re.sub(r"torch\.device\(.*\)", "torch.device('cpu')", script)
        if on_cpu != script and self.gpu_hazard is not None:
            return Trial(Outcome(), self.gpu_hazard)
        error = self.gpu_errors.pop(0) if on_cpu != script and self.gpu_errors else None
        if isinstance(error, WorkerError):
            raise error
        return Trial(Outcome(error), Outcome(error)) if error else run_here(on_cpu)

    def hide_gpus(self):
        self.is_hidden = True

    def close(self):
        pass


@pytest.fixture
def worker(monkeypatch):
    pretend = PretendWorker()
    monkeypatch.setattr(running, "Worker", lambda python, checked: pretend)
    return pretend


def verify(*witnesses, **options):
    result = verify_findings([finding_with(each) for each in witnesses or [overwritten()]], VerifyOptions(**options))
    return [finding.verdict for finding in result.findings], result.notices


def three():
    return [overwritten(amount=amount) for amount in (1, 2, 3)]


@pytest.mark.parametrize(
    ("hardware", "wanted", "chosen"),
    [
        (Hardware(cuda=2, mps=True), "auto", "cuda"),
        (Hardware(mps=True), "auto", "mps"),
        (Hardware(), "auto", "cpu"),
        (Hardware(cuda=2), "cpu", "cpu"),
        (Hardware(cuda=2), "cuda:1", "cuda:1"),
        (Hardware(cuda=2, mps=True), "mps", "mps"),
    ],
)
def test_the_verdict_names_the_chosen_device_and_the_torch(worker, hardware, wanted, chosen):
    worker.hardware = hardware
    (verdict,), notices = verify(device=wanted)
    assert (verdict.status, verdict.device, verdict.torch_version, notices) == ("confirmed", chosen, "2.9.0", ())
    assert worker.is_hidden == (wanted == "cpu")


@pytest.mark.parametrize(
    ("hardware", "wanted", "message"),
    [
        (Hardware(), "cuda", "sees no CUDA device"),
        (Hardware(cuda=2), "cuda:2", "sees only cuda:0, cuda:1"),
        (Hardware(cuda=1), "mps", "has no MPS device"),
        (Hardware(cuda=1), "gpu", "expected auto, cpu, cuda, cuda:N or mps"),
    ],
)
def test_a_missing_device_is_an_error(worker, hardware, wanted, message):
    worker.hardware = hardware
    with pytest.raises(VerifyError, match=f"--device {wanted}: .*{message}"):
        verify(device=wanted)


def test_a_full_gpu_falls_back_unless_it_was_asked_for(worker):
    worker.hardware, worker.is_full = Hardware(cuda=1), True
    (verdict,), (notice,) = verify()
    assert (verdict.status, verdict.device) == ("confirmed", "cpu")
    assert worker.is_hidden
    assert "fall back to the CPU" in notice
    assert "out of memory" in notice
    with pytest.raises(VerifyError, match="out of memory"):
        verify(device="cuda")


@pytest.mark.parametrize("failure", [OUT_OF_MEMORY, WorkerError("the replay process ended with status -11")])
def test_a_gpu_that_fails_midway_hands_the_rest_to_the_cpu(worker, failure):
    worker.hardware, worker.gpu_errors = Hardware(cuda=1), [None, failure]
    verdicts, notices = verify(*three())
    assert [(v.status, v.device) for v in verdicts] == [("confirmed", "cuda"), *[("confirmed", "cpu")] * 2]
    assert (len(notices), worker.is_hidden) == (1, True)


def test_on_a_named_gpu_a_failure_costs_one_verdict_and_is_not_cached(worker, tmp_path):
    worker.hardware, worker.gpu_errors = Hardware(cuda=1), [None, OUT_OF_MEMORY]
    verdicts, _ = verify(*three(), device="cuda", cache_dir=str(tmp_path))
    assert [verdict.status for verdict in verdicts] == ["confirmed", "unverified", "confirmed"]
    assert "out of memory" in verdicts[1].detail
    verdicts, _ = verify(*three(), device="cuda", cache_dir=str(tmp_path))
    assert {verdict.status for verdict in verdicts} == {"confirmed"}


def test_an_op_that_the_device_lacks_is_replayed_on_the_cpu(worker):
    worker.hardware, worker.gpu_errors = Hardware(mps=True), ["NotImplementedError: not implemented for MPS"]
    verdicts, _ = verify(*three())
    assert [verdict.device for verdict in verdicts] == ["cpu", "mps", "mps"]
    assert "not implemented for MPS" in verdicts[0].notes[-1]


def test_a_gpu_that_nobody_asked_for_does_not_refute_what_the_cpu_confirms(worker):
    worker.hardware, worker.gpu_hazard = Hardware(cuda=1), Outcome()
    (verdict,), _ = verify()
    assert (verdict.status, verdict.device) == ("confirmed", "cpu")
    assert "on cuda the replay runs without an error" in verdict.notes[-1]
    (asked,), _ = verify(device="cuda")
    (wrong,), _ = verify(overwritten("torch.neg"))
    assert [(each.status, each.device) for each in (asked, wrong)] == [("unverified", "cuda")] * 2


def test_a_quiet_run_on_the_cpu_does_not_overrule_a_failure_on_the_gpu(worker):
    with corrupt(aliasing, "copies", lambda *_: False):
        program = "y = net(x).exp()\ny.t().contiguous().add_(1)\ny.sum().backward()"
        witness = findings_of.__wrapped__(program, "IPL101")[0].witness
    worker.hardware = Hardware(cuda=1)
    assert verify(witness)[0][0].status == "refuted"
    worker.gpu_hazard = Outcome("RuntimeError: one of the variables has been modified by an inplace operation")
    (verdict,), _ = verify(witness)
    assert (verdict.status, verdict.device) == ("confirmed", "cuda")


def test_an_op_without_a_recipe_is_unverified_with_the_reason(worker):
    unknown = Witness((Step("call", "torch.no_such_op"),))
    verdicts, _ = verify(unknown, Witness(obstacle="too tangled"), None, overwritten())
    assert [verdict.status for verdict in verdicts] == [*["unverified"] * 3, "confirmed"]
    assert [verdict.detail for verdict in verdicts[:2]] == ["there is no recipe for torch.no_such_op", "too tangled"]


def test_equal_witnesses_share_one_replay(worker):
    verify(overwritten(), overwritten())
    assert worker.runs == 1


def test_the_cache_is_keyed_by_witness_torch_version_and_device(worker, tmp_path):
    def replays(witness, **options):
        before = worker.runs
        assert verify(witness, cache_dir=str(tmp_path), **options)[0][0].status == "confirmed"
        return worker.runs > before

    assert replays(overwritten())
    assert not replays(overwritten())
    assert replays(overwritten(amount=2))
    worker.installation = Installation("2.10.0", accelerated=True)
    assert replays(overwritten())
    worker.hardware = Hardware(cuda=1)
    assert replays(overwritten())
    assert not replays(overwritten(), device="cpu")
    for entry in (tmp_path / "verdicts").iterdir():
        entry.write_bytes(b'{"status": "\xff')
    assert replays(overwritten())


def test_cached_verdicts_need_no_import_of_a_torch_without_gpu_support(worker, tmp_path):
    worker.installation = Installation("2.9.0+cpu", accelerated=False)
    first = verify(cache_dir=str(tmp_path))
    worker.loaded = False
    assert verify(cache_dir=str(tmp_path)) == first
    assert not worker.loaded


def test_a_cache_that_cannot_be_written_loses_nothing(worker, tmp_path):
    (tmp_path / "file").touch()
    assert verify(cache_dir=str(tmp_path / "file"))[0][0].status == "confirmed"
