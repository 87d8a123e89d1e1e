"""python recipes/benchmarks/tracker_cost.py      (needs: pip install --no-deps delve==0.1.50)

What tracking adds to 150 training steps and one read-out, for the default tracker, the exact one
and delve; and how far the default is from the exact figure. The difference between two timings of
a step is noisier than the cost itself, so the time inside each tool's hooks is timed directly, on
the same real activations in the same run. Writes reports/tracker_cost.csv.
"""

import logging
import sys
import tempfile
import time
from collections import Counter

import torch
from delve import SaturationTracker as Delve

import widthtune
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.training.hardware import reused_memory
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, make_trainer

from machine import REPORTS, append_row, processor

MODELS = [("resnet18", 0.25, 64), ("resnet50", 0.5, 16), ("vit_tiny_patch16_224", 0.5, 32)]
STEPS = 150


def measure(name, width, batch, side):
    spent = Counter()

    def clocked(key, function):
        def call(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            spent[key] += time.perf_counter() - start
            return result

        return call

    images = prepare(open_source("imagenette"), 128)
    run = Run(width, side, Recipe(STEPS, 0.001, batch_size=batch), 0)
    trainer = make_trainer(Builder(find_family(name), 10), images, run, torch.device("cpu"))
    model, trackers = trainer.model, {}
    for key in ("default", "exact"):
        tracker = trackers[key] = widthtune.SaturationTracker(model, exact=key == "exact")
        tracker._before, tracker._after = (
            clocked(key, tracker._before),
            clocked(key, tracker._after),
        )
    with tempfile.TemporaryDirectory() as folder:
        delve = Delve(f"{folder}/log", "csv", model, stats=["lsat"], device="cpu")
        for module in model.modules():
            for key, hook in module._forward_hooks.items():
                module._forward_hooks[key] = clocked("delve", hook)
        with trackers["default"], trackers["exact"], reused_memory():
            clocked("all", trainer.train)(lambda: None)
        plain = spent["all"] - spent["default"] - spent["exact"] - spent["delve"]
        clocked("delve", delve.add_saturations)()
    sampled, exact = (clocked(key, tracker.profile)() for key, tracker in trackers.items())
    gaps = [
        (abs(a.dimension - b.dimension), a.width)
        for a, b in zip(sampled.layers, exact.layers, strict=True)
    ]
    row = {"model": name, "width": width, "resolution": side, "batch": batch}
    row |= {"step_ms": round(1e3 * plain / STEPS)}
    row |= {f"{key}_adds": round(spent[key] / plain, 3) for key in ("default", "exact", "delve")}
    row |= {"layers": len(gaps), "layers_off": sum(gap > max(1, 0.01 * size) for gap, size in gaps)}
    worst = max((gap / size for gap, size in gaps if gap > 1), default=0)
    return row | {"worst_gap_above_one_dimension": round(worst, 4), "processor": processor()}


if __name__ == "__main__":
    logging.disable(logging.INFO)
    (rows := REPORTS / "tracker_cost.csv").unlink(missing_ok=True)
    for case in MODELS:
        for side in map(int, sys.argv[1:] or (64, 128)):
            append_row(rows, measure(*case, side))
