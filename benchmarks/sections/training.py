"""A step of examples/mnist.py beside the same step in eager PyTorch, on random pixels."""

import runpy
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import contenders
import numpy as np
import report
import timing
from agreement import DisagreementError
from options import Options

import pkport as pk

TITLE = "An MNIST training step beside eager PyTorch"
CONTENDERS = ("pkport",)

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "mnist.py"
# Images in a step, and hidden units. The first are the example's own, and bear the target.
SIZES = (64, 128), (256, 512)
RATE, COMPARED_STEPS = 0.01, 5


def with_pytorch(weights: list[np.ndarray], images: Any, labels: Any) -> Callable[[], float]:
    """With its fused layers and loss, and an update by hand, which is quicker than `optim.SGD`."""
    import torch
    from torch.nn.functional import cross_entropy

    torch.set_num_threads(pk.get_num_threads())
    w1, b1, w2, b2 = own = [torch.tensor(each, requires_grad=True) for each in weights]
    x, y = torch.tensor(images), torch.tensor(labels)

    def step() -> float:
        loss = cross_entropy(torch.addmm(b2, torch.addmm(b1, x, w1).relu_(), w2), y)
        loss.backward()
        with torch.no_grad():
            for each in own:
                each.add_(each.grad, alpha=-RATE)
                each.grad = None
        return loss.item()

    return step


def steps(batch: int, hidden: int) -> dict[str, Callable[[], float]]:
    example, random = runpy.run_path(str(EXAMPLE)), np.random.default_rng(0)
    weights, train_step = example["new_weights"](hidden, random), example["train_step"]
    images, labels = random.random((batch, 784), np.float32), random.integers(10, size=batch)
    x, y = pk.Tensor(images), pk.Tensor(labels[:, None])
    return {
        "pkport": lambda: train_step(weights, x, y, RATE),
        "pytorch": with_pytorch([each.to_numpy() for each in weights], images, labels),
    }


def run(names: list[str], options: Options) -> dict[str, Any]:
    contenders.load("pkport")
    speedups = {}
    report.row("batch, hidden", ["pkport, µs", "PyTorch, µs", "speed-up"])
    for batch, hidden in SIZES[: 1 if options.quick else None]:
        try:
            calls = steps(batch, hidden)
        except ModuleNotFoundError as error:
            report.note(f"Skipped: {error}.")
            return {}
        losses = ([step() for _ in range(COMPARED_STEPS)] for step in calls.values())
        if not np.allclose(*losses, rtol=1e-4, atol=0):
            raise DisagreementError("training: the losses")
        seconds = timing.alternate(calls, options.rounds, options.quick)
        ours, theirs = map(statistics.median, seconds.values())
        speedups[label := f"{batch}, {hidden}"] = theirs / ours
        cells = (timing.summary(each, 1e6, 0) for each in seconds.values())
        report.row(label, [*cells, f"{speedups[label]:.2f}"])
    report.note("All answers agree.")
    first = next(iter(speedups.values()))
    return {
        "speedups": speedups,
        "targets": [report.target("Speed-up of the example's step", first, "at least", 1)],
    }
