"""Compare the cost of a training step: plain, under anomaly mode, and under the tracer.

    python tools/trace_benchmark.py [--rounds N] [--memory-steps N] [--device cuda]

The modes take turns, in a shuffled order, within each round, so that a busy machine affects all of them alike.
Each turn is as long as the check-up, whose judgement it includes.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import platform
import random
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch
from torch import nn

from inplace_lint.trace import watch
from inplace_lint.trace.checkup import WATCHED_STEPS


@contextlib.contextmanager
def past_the_checkup(*, non_finite: bool) -> Iterator[None]:
    with watch(non_finite=non_finite, quiet=True):
        optimizer = torch.optim.SGD([torch.ones(1)])
        for _ in range(WATCHED_STEPS):
            optimizer.step()
        yield


MODES: dict[str, Callable[[], contextlib.AbstractContextManager[object]]] = {
    "plain": contextlib.nullcontext,
    "anomaly mode": lambda: torch.autograd.set_detect_anomaly(True),
    "during the check-up": lambda: watch(quiet=True),
    "after it": lambda: past_the_checkup(non_finite=False),
    "--non-finite": lambda: past_the_checkup(non_finite=True),
}


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(inplace=True),
            nn.Conv2d(after, after, 3, 1, 1, bias=False),
            nn.BatchNorm2d(after),
        )
        projection = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))
        self.skip = nn.Identity() if stride == 1 else projection

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.body(x)
        out += self.skip(x)
        return out.relu_()


def resnet18() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True)]
    layers.append(nn.MaxPool2d(3, 2, 1))
    for before, after in ((64, 64), (64, 128), (128, 256), (256, 512)):
        layers += [Block(before, after, 1 if before == after else 2), Block(after, after, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))


def transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 4), nn.Flatten(), nn.Linear(32 * 128, 10))


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def training_step(
    model: nn.Module, shape: tuple[int, ...], optimizer_name: str, device: str
) -> Callable[[], torch.Tensor]:
    model.to(device)
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), lr=1e-4)
    inputs = torch.randn(shape, device=device)
    labels = torch.randint(10, shape[:1], device=device)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss

    return step


def seconds(device: str) -> float:
    """CPU time ignores other processes, but does not count waiting for a GPU."""
    if device == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def compare(title: str, step: Callable[[], object], rounds: int, device: str) -> None:
    times: dict[str, list[float]] = {name: [] for name in MODES}
    order = random.Random(0)
    step()
    for _ in range(rounds):
        for name in order.sample(list(MODES), len(MODES)):
            with MODES[name]():
                start = seconds(device)
                for _ in range(WATCHED_STEPS):
                    step()
                times[name].append((seconds(device) - start) / WATCHED_STEPS)
    plain, *others = (statistics.median(each) for each in times.values())
    print(f"| {title} | {plain * 1000:.2f} ms | " + " | ".join(f"{each / plain:.2f}x" for each in others) + " |")


def measure_memory(steps: int, device: str, *, keeps_graphs: bool) -> None:
    print("with `total = total + loss`:" if keeps_graphs else "with no graph kept:")
    total = torch.zeros((), device=device)
    step = training_step(mlp(), (32, 32), "Adam", device)
    with watch(quiet=True):
        for done in range(1, steps + 1):
            loss = step()
            total = total + loss if keeps_graphs else total
            if done in (steps // 10, steps):
                gc.collect()
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
                    1 << (20 if sys.platform == "darwin" else 10)
                )
                print(f"after {done} steps: {sys.getallocatedblocks()} Python blocks, peak resident {peak:.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory-steps", type=int, default=10_000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"Python {platform.python_version()}, torch {torch.__version__}, {platform.machine()}, {options.device}")
    for keeps_graphs in (False, True):
        measure_memory(options.memory_steps, options.device, keeps_graphs=keeps_graphs)
    print("| model | " + " | ".join(MODES) + " |\n" + "| --- " * (len(MODES) + 1) + "|")
    for title, model, shape, optimizer in (
        ("MLP, Adam", mlp, (32, 32), "Adam"),
        ("4-layer transformer, AdamW", transformer, (8, 32, 128), "AdamW"),
        ("ResNet-18, SGD", resnet18, (8, 3, 64, 64), "SGD"),
    ):
        compare(title, training_step(model(), shape, optimizer, options.device), options.rounds, options.device)


if __name__ == "__main__":
    main()
