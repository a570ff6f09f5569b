"""The replay process: answers the requests of `worker.py`.

It runs under the user's interpreter, where inplace-lint may not be installed, so it uses only the standard
library and torch, and syntax that Python 3.8 accepts. Its arguments are the file of a worker's main loop, and the
checked folders.
"""

from __future__ import annotations

import sys

if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]  # our sibling modules must not shadow anything that torch imports

import contextlib
import importlib.util
import os
import re
import runpy
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

SCRIPT_NAME = "<replay>"
SHOWN_ELEMENTS = 3
SPARE_BYTES = 2**30


def is_checked_code(entry: str, checked: list[str]) -> bool:
    """Whether importing from this entry of `sys.path` could reach the checked files."""
    if not os.path.isabs(entry):
        return True
    entry = os.path.realpath(entry)
    if {"site-packages", "dist-packages"} & set(entry.split(os.sep)):
        return False
    entry = os.path.join(entry, "")
    folders = [os.path.join(os.path.realpath(folder), "") for folder in checked]
    return any(entry.startswith(folder) or folder.startswith(entry) for folder in folders)


def hide_checked_code(checked: list[str]) -> None:
    """An editable install puts the checked project on `sys.path`, even when PYTHONPATH is clean."""
    library = os.path.dirname(os.__file__)
    standard = (library, os.path.join(sys.base_prefix, "DLLs"))
    sys.path[:] = [entry for entry in sys.path if entry.startswith(standard) or not is_checked_code(entry, checked)]


def locate() -> dict[str, Any]:
    """Read torch's version without importing it, so that cached verdicts cost no import."""
    spec = importlib.util.find_spec("torch")
    if spec is None or not spec.origin or not spec.submodule_search_locations:
        return {"error": "torch is not installed"}
    with open(os.path.join(os.path.dirname(spec.origin), "version.py"), encoding="utf-8") as file:
        text = file.read()
    version = re.search(r"^__version__\b.*?=\s*['\"](.+?)['\"]", text, re.MULTILINE)
    if version is None:
        return {"error": "torch does not state its version"}
    has_gpu_runtime = re.search(r"^(cuda|hip)\b.*=\s*['\"]", text, re.MULTILINE) is not None
    return {"version": version.group(1), "accelerated": has_gpu_runtime or sys.platform == "darwin"}


def load() -> dict[str, Any]:
    """Import torch and list its devices."""
    import torch

    torch.set_num_threads(1)
    torch.set_warn_always(True)  # a deprecation is otherwise shown to the first replay only
    return {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": hasattr(torch.backends, "mps") and torch.backends.mps.is_available(),
    }


def try_device(device: str) -> dict[str, Any]:
    """A full GPU is listed like any other, and fails only when it is used."""
    import torch

    weight = torch.ones(2, 2, device=device, requires_grad=True)
    loss: Any = (weight @ weight).sum()
    loss.backward()
    loss.item()
    return {"model": torch.cuda.get_device_name(device) if device.startswith("cuda") else ""}


def describe(error: BaseException) -> str:
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0]}"


def run_once(replay: Any, control: bool) -> tuple[dict[str, Any], list[float]]:
    import torch

    outcome: dict[str, Any] = {}
    numbers: list[float] = []
    with warnings.catch_warnings(record=True) as caught, torch.enable_grad():
        warnings.simplefilter("always")
        try:
            for tensor in replay(control) or ():
                if tensor is not None:
                    numbers += tensor.detach().cpu().double().flatten().tolist()
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == SCRIPT_NAME]
            outcome.update(error=describe(error), line=frames[-1].lineno if frames else 0)
    outcome["warnings"] = [f"{w.category.__name__}: {' '.join(str(w.message).split())}" for w in caught]
    outcome["finite"] = all(number - number == 0 for number in numbers)
    return outcome, numbers


def differ(a: float, b: float, scale: float) -> bool:
    """Beyond the rounding that a GPU's unordered sums cause in numbers up to `scale`."""
    if a - a != 0 or b - b != 0:
        return repr(a) != repr(b)
    return abs(a - b) > 2e-6 * scale


@contextlib.contextmanager
def memory_limit(is_wanted: bool) -> Iterator[None]:
    """Small tensors can broadcast to huge ones. Where the system lets us, those fail instead of filling the memory."""
    if sys.platform != "linux" or not is_wanted or not os.path.exists("/proc/self/statm"):
        yield
        return
    import resource

    with open("/proc/self/statm", encoding="ascii") as file:
        wanted = int(file.read().split()[5]) * resource.getpagesize() + SPARE_BYTES
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (wanted if soft == resource.RLIM_INFINITY else min(wanted, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def run(script: str) -> dict[str, Any]:
    """Run a script's control and then its hazard, and show the first numbers in which they differ."""
    namespace: dict[str, Any] = {"__name__": "replay"}
    exec(compile(script, SCRIPT_NAME, "exec"), namespace)
    with memory_limit(namespace["device"].type == "cpu"):
        control, expected = run_once(namespace["replay"], True)
        hazard, actual = run_once(namespace["replay"], False)
    shared = range(min(len(expected), len(actual)))
    scale = max((abs(number) for number in expected if number - number == 0), default=0.0)
    differing = [index for index in shared if differ(expected[index], actual[index], scale)]
    differing.sort(key=lambda index: actual[index] - actual[index] == 0)  # non-finite ones first
    for outcome, numbers in ((control, expected), (hazard, actual)):
        outcome["shown"] = ", ".join(f"{numbers[index]:.5g}" for index in (differing or shared)[:SHOWN_ELEMENTS])
    return {"control": control, "hazard": hazard, "differ": bool(differing)}


def answer(request: tuple[str, ...]) -> object:
    """Only plain data goes back, since one of torch's exceptions would make the parent import torch."""
    handlers: dict[str, Any] = {"locate": locate, "load": load, "try_device": try_device, "run": run}
    try:
        return handlers[request[0]](*request[1:])
    except Exception as error:
        return {"error": describe(error)}


if __name__ == "__main__":
    hide_checked_code(sys.argv[2:])
    runpy.run_path(sys.argv[1])["serve"](answer)
