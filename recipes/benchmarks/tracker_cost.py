"""python recipes/benchmarks/tracker_cost.py      (needs: pip install --no-deps delve==0.1.50)

What tracking adds to 150 training steps and one read-out, for the default tracker, the exact one
and delve; and how far the default is from the exact figure. The difference between two timings of
a step is noisier than the cost itself, so the time inside each tool's hooks is timed directly. Each
tool has its own repeat of the same training, so that none evicts another's caches. Writes
reports/tracker_cost.csv.
"""

import logging
import sys
import tempfile
import time

import torch
from delve import SaturationTracker as Delve

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, make_trainer

from machine import REPORTS, append_row, processor

MODELS = [("resnet18", 0.25, 64), ("resnet50", 0.5, 16), ("vit_tiny_patch16_224", 0.5, 32)]
STEPS = 150


class Clock:
    """One training run, and the time that a tool takes of it."""

    def __init__(self, name, width, batch, side):
        images = prepare(open_source("imagenette"), 128)
        run = Run(width, side, Recipe(STEPS, 0.001, batch_size=batch), 0)
        torch.manual_seed(0)
        self.trainer = make_trainer(
            Builder(find_family(name), 10), images, run, torch.device("cpu")
        )
        self.model, self.tool, self.plain = self.trainer.model, 0, 0

    def timed(self, function):
        def call(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            self.tool += time.perf_counter() - start
            return result

        return call

    def train(self):
        start = time.perf_counter()
        self.trainer.train(lambda: None)
        self.plain = time.perf_counter() - start - self.tool


def with_tracker(clock, exact):
    tracker = widthtune.SaturationTracker(clock.model, exact=exact)
    tracker._before, tracker._after = clock.timed(tracker._before), clock.timed(tracker._after)
    with tracker:
        clock.train()
    return clock.timed(tracker.profile)()


def with_delve(clock):
    with tempfile.TemporaryDirectory() as folder:
        delve = Delve(f"{folder}/log", "csv", clock.model, stats=["lsat"], device="cpu")
        for module in clock.model.modules():
            for key, hook in module._forward_hooks.items():
                module._forward_hooks[key] = clock.timed(hook)
        clock.train()
        clock.timed(delve.add_saturations)()


def measure(name, width, batch, side):
    clocks = {key: Clock(name, width, batch, side) for key in ("default", "exact", "delve")}
    sampled, exact = with_tracker(clocks["default"], False), with_tracker(clocks["exact"], True)
    with_delve(clocks["delve"])
    weights = (clocks[key].model.parameters() for key in ("default", "exact"))
    assert all(map(torch.equal, *weights)), "the two trackers saw different runs"
    plain = clocks["default"].plain
    gaps = [
        (abs(a.dimension - b.dimension), a.width)
        for a, b in zip(sampled.layers, exact.layers, strict=True)
    ]
    row = {"model": name, "width": width, "resolution": side, "batch": batch}
    row |= {"step_ms": round(1e3 * plain / STEPS)}
    row |= {f"{key}_adds": round(clock.tool / plain, 3) for key, clock in clocks.items()}
    row |= {"layers": len(gaps), "layers_off": sum(gap > max(1, 0.01 * size) for gap, size in gaps)}
    worst = max((gap / size for gap, size in gaps if gap > 1), default=0)
    return row | {"worst_gap_above_one_dimension": round(worst, 4), "processor": processor()}


if __name__ == "__main__":
    keep_freed_memory()
    logging.disable(logging.INFO)
    (rows := REPORTS / "tracker_cost.csv").unlink(missing_ok=True)
    for case in MODELS:
        for side in map(int, sys.argv[1:] or (64, 128)):
            append_row(rows, measure(*case, side))
