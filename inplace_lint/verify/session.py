"""Replay with one interpreter's torch, on the chosen device or else on the CPU."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from inplace_lint.engine.cache import Cache
from inplace_lint.verify.devices import CPU, DEVICE_FAILURE, Device, choose_device, fallback_notice
from inplace_lint.verify.judging import Replay
from inplace_lint.verify.literals import Unreplayable
from inplace_lint.verify.options import VerifyOptions
from inplace_lint.verify.search import replay, search
from inplace_lint.verify.worker import Trial, Worker, WorkerError
from inplace_lint.witness import Expectation, Steps


class _ReplayFailure(Exception):
    """The process or the device failed during one replay. That says nothing about the steps, so it is not cached."""


class Session:
    """Raises `WorkerError` if the interpreter has no torch that works."""

    def __init__(self, worker: Worker, options: VerifyOptions) -> None:
        self.notices: list[str] = []
        self.may_use_cpu = options.device in ("auto", "cpu")
        self._worker = worker
        if options.device == "cpu":
            worker.hide_gpus()
        torch = worker.locate()
        self.torch_version = torch.version
        self.device = choose_device(options.device, worker, torch, self.notices)
        self._cache = Cache(options.cache_dir)  # of results and plans, never of code
        self._known: dict[str, Replay] = {}

    def replay(self, steps: Steps, expects: Expectation) -> tuple[Replay, Device]:
        device = self.device
        if device == CPU:
            return self.replay_on_cpu(steps, expects), CPU
        try:
            result = self._replay_on(device, steps, expects)
        except _ReplayFailure as failure:
            if not self.may_use_cpu:
                return Replay("inconclusive", str(failure)), device
            self.notices.append(fallback_notice(device.name, str(failure)))
            self._worker.hide_gpus()
            self.device = CPU
            return self.replay_on_cpu(steps, expects), CPU
        if result.result != "fails" and self.may_use_cpu:
            # Kernels differ in what they save, and nobody said that the program will run on this device.
            on_cpu = self.replay_on_cpu(steps, expects)
            if on_cpu.result not in ("inconclusive", result.result):
                return replace(on_cpu, notes=(f"replayed on the CPU, because on {device.name} {result.detail}",)), CPU
        return result, device

    def replay_on_cpu(self, steps: Steps, expects: Expectation) -> Replay:
        try:
            return self._replay_on(CPU, steps, expects)
        except _ReplayFailure as failure:
            return Replay("inconclusive", str(failure))

    def _replay_on(self, device: Device, steps: Steps, expects: Expectation) -> Replay:
        name = msgspec.json.encode((self.torch_version, device, steps, expects)).decode()
        result = self._known.get(name) or self._cache.read("verdicts", name, b"", Replay)
        if result is None:
            self._worker.load()
            try:
                if device == CPU:
                    result = search(steps, expects, self._run)
                else:
                    result = replay(steps, expects, self._replay_on(CPU, steps, expects).plan, device.name, self._run)
            except Unreplayable as reason:
                return Replay("inconclusive", str(reason))
            self._cache.write("verdicts", name, b"", result)
        self._known[name] = result
        return result

    def _run(self, script: str) -> Trial:
        try:
            trial = self._worker.run(script)
        except WorkerError as error:
            self._worker.close()
            raise _ReplayFailure(str(error)) from None
        for outcome in (trial.control, trial.hazard):
            if DEVICE_FAILURE.search(outcome.error):
                self._worker.close()
                raise _ReplayFailure(outcome.error.split(". ")[0])
        return trial
