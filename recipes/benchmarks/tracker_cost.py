"""python recipes/benchmarks/tracker_cost.py

What tracking adds to 150 training steps and one read-out, for the default tracker and the exact
one, and how far the default is from the exact figure. All times are CPU time on one thread. The
difference between two timings of a step is noisier than the cost itself, so the time inside each
tracker's hooks is timed directly, and includes reading the clock. Both trackers watch the same
training. The default one comes first, so it finds no output fetched for it. Adds a row to
reports/tracker_cost.csv for each case that has none from this processor.
"""

import time

import torch

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, make_trainer

from machine import REPORTS, append_row, processor, read_rows

CASES = [  # model, width, resolution, batch
    ("resnet18", 0.25, 64, 64),
    ("resnet18", 0.25, 128, 64),
    ("resnet50", 0.5, 64, 16),
    ("resnet50", 0.5, 128, 16),
    ("vit_tiny_patch16_224", 0.5, 64, 32),
    ("vit_tiny_patch16_224", 0.5, 128, 32),
    ("resnet26d", 1, 64, 32),
    ("regnety_004", 1, 96, 32),
]
STEPS = 150


class TimedTracker(widthtune.SaturationTracker):
    def __init__(self, model, exact):
        super().__init__(model, exact=exact)
        self.seconds = 0
        self._before, self._after, self.profile = map(
            self.timed, (self._before, self._after, self.profile)
        )

    def timed(self, function):
        def call(*args):
            start = time.thread_time()
            result = function(*args)
            self.seconds += time.thread_time() - start
            return result

        return call


def measure(images, name, width, side, batch):
    run = Run(width, side, Recipe(STEPS, 0.001, batch_size=batch), 0)
    torch.manual_seed(0)
    trainer = make_trainer(Builder(find_family(name), 10), images, run, torch.device("cpu"))
    with TimedTracker(trainer.model, False) as default, TimedTracker(trainer.model, True) as exact:
        start = time.thread_time()
        trainer.train(lambda: None)
        plain = time.thread_time() - start - default.seconds - exact.seconds
    in_steps = default.seconds
    gaps = [
        (abs(a.dimension - b.dimension), a.width)
        for a, b in zip(default.profile().layers, exact.profile().layers, strict=True)
    ]
    row = {"model": name, "width": width, "resolution": side, "batch": batch}
    row |= {"step_ms": round(1e3 * plain / STEPS)}
    row |= {"default_adds": round(default.seconds / plain, 3)}
    row |= {"of_which_read_out": round((default.seconds - in_steps) / plain, 3)}
    row |= {"exact_adds": round(exact.seconds / plain, 3)}
    row |= {"layers": len(gaps), "layers_off": sum(gap > max(1, 0.01 * size) for gap, size in gaps)}
    worst = max((gap / size for gap, size in gaps if gap > 1), default=0)
    return row | {"worst_gap_above_one_dimension": round(worst, 4), "processor": processor()}


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    rows, images = REPORTS / "tracker_cost.csv", prepare(open_source("imagenette"), 128)
    here = (row for row in read_rows(rows) if row["processor"] == processor())
    done = {(row["model"], int(row["resolution"])) for row in here}
    for name, width, side, batch in CASES:
        if (name, side) not in done:
            append_row(rows, measure(images, name, width, side, batch))
