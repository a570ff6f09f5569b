"""Choose the device that replays run on."""

from __future__ import annotations

import re

from msgspec import Struct

from inplace_lint.verify.options import VerifyError
from inplace_lint.verify.worker import Hardware, Installation, Worker, WorkerError

# Errors that are about the device and not about the op. A CUDA error also spoils every later call.
DEVICE_FAILURE = re.compile(
    r"out of memory|OutOfMemory|AcceleratorError|(CUDA|HIP)( driver)? error|CUBLAS_STATUS|CUDNN_STATUS_(?!NOT_SUPP)"
)


class Device(Struct, frozen=True):
    name: str
    model: str = ""


CPU = Device("cpu")


def check_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9][0-9]{0,3}))?", name):
        raise VerifyError(f"--device {name}: expected auto, cpu, cuda, cuda:N or mps")


def choose_device(wanted: str, worker: Worker, torch: Installation, notices: list[str]) -> Device:
    """Torch is imported only if there is a choice to make. A failed import is a `WorkerError`."""
    if wanted == "cpu":
        return CPU
    hardware = worker.load() if torch.accelerated else Hardware()
    if wanted != "auto":
        _check_present(wanted, hardware, f"torch {torch.version} at {worker.python}")
    name = wanted if wanted != "auto" else "cuda" if hardware.cuda else "mps" if hardware.mps else "cpu"
    if name == "cpu":
        return CPU
    try:
        facts = worker.try_device(name)
    except WorkerError as error:
        if wanted != "auto":
            raise VerifyError(f"--device {wanted}: the device cannot be used: {error}") from None
        worker.hide_gpus()
        notices.append(fallback_notice(name, str(error)))
        return CPU
    return Device(name, facts.model)


def fallback_notice(device: str, cause: str) -> str:
    return f"{device} failed, so replays fall back to the CPU ({cause.split('. ')[0]})"


def _check_present(wanted: str, hardware: Hardware, torch: str) -> None:
    if wanted == "mps":
        if not hardware.mps:
            raise VerifyError(f"--device mps: {torch} has no MPS device")
    elif not hardware.cuda:
        raise VerifyError(f"--device {wanted}: {torch} sees no CUDA device")
    elif int(wanted.partition(":")[2] or 0) >= hardware.cuda:
        present = ", ".join(f"cuda:{index}" for index in range(hardware.cuda))
        raise VerifyError(f"--device {wanted}: {torch} sees only {present}")
