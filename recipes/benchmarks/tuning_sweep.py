"""python recipes/benchmarks/tuning_sweep.py [DATA ...] [--steps 400] [--rates 1] [--cells ...]

Fine-tunes each cell on each data set, and adds a row to reports/tuning_sweep.csv as each run ends.
Run it again to resume, or several times at once. A full run is `train`'s recipe for 400 steps of
32, on at most 5,000 images, scored on at most 2,000. A rate is a multiple of 0.012 times the
weights' size or, with --derived, of the rate that `train` takes. A cell is written resnet18@64,
resnet18@64@layer3 or resnet18@64@@0.5. A run uses one thread and is charged its CPU time. The
weights are downloaded.
"""

import argparse
import csv
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout

from widthtune.allocator import keep_freed_memory
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.models.cost import count_params
from widthtune.models.variant import Variant
from widthtune.saturation.relevance import correct
from widthtune.training.hardware import seeded
from widthtune.training.recipe import SHIFT, rate_per_weight, short_recipe, weight_size
from widthtune.training.trial import GLANCE_IMAGES, Run, make_trainer, measure, run_trial

from machine import REPORTS, append_row, processor

ROWS, CPU = REPORTS / "tuning_sweep.csv", torch.device("cpu")
FULL, RUNGS, RUNG_IMAGES = 400, (15, 44, 133), 400  # a pruner sees full runs at the rungs
SWEPT = 0.012  # a rate of 1, as a share of the weights' size
DATA = {
    "trashnet": "$WIDTHTUNE_DATA/trashnet",
    "caltech101": "$WIDTHTUNE_DATA/caltech101",
    "cifar10": "cifar10",
    "fashion": "fashion-mnist",
}
SCORED = "trashnet", "caltech101", "cifar10"
# For each model: its resolutions, its cuts, and the resolutions at which the first cut is trained.
GRID = {
    "mobilenetv3_small_100": ((64, 128, 192), ("blocks.3",), (128,)),
    "efficientnet_b0": ((64, 96, 128), ("blocks.4", "blocks.2"), (48, 96)),
    "convnext_atto": ((64, 96, 128), ("stages.2", "stages.1"), (64,)),
    "resnet18": ((32, 64, 128), ("layer3", "layer2"), (64,)),
    "vit_tiny_patch16_224": ((32, 64, 96), ("blocks.8", "blocks.5"), (64,)),
}
CELLS = [
    Variant(1.0, side, cut=cut, model=model)
    for model, (sides, cuts, cut_sides) in GRID.items()
    for cut, some in ((None, sides), (cuts[0], cut_sides))
    for side in some
]


class Job(NamedTuple):
    data: str
    cell: Variant
    steps: int = FULL
    rate: float = 1.0
    seed: int = 0


@cache
def images_of(data):
    return prepare(open_source(os.path.expandvars(DATA[data])), 224, most=(5000, 2000))


@cache
def builder_of(model, classes):
    return Builder(find_family(model, True), classes, 3, True)


@cache
def stock(model):
    return builder_of(model, 2).sample(Variant(1, 224))


def derived(model):
    """The rate that `train` takes."""
    return round(rate_per_weight(stock(model)) / SWEPT, 3)


def read_rows():
    rows = {}
    for row in csv.DictReader(ROWS.read_text().splitlines() if ROWS.exists() else ()):
        size = float(row["width"]), int(row["resolution"])
        cell = Variant(*size, cut=row["cut"] or None, model=row["model"])
        rows[Job(row["data"], cell, int(row["steps"]), float(row["rate"]), int(row["seed"]))] = row
    return rows


def train(job):
    torch.set_num_threads(1)
    keep_freed_memory()
    images, cell = images_of(job.data), job.cell
    builder = builder_of(cell.model, len(images.summary.classes))
    rate = float(f"{SWEPT * weight_size(stock(cell.model)):.2g}")
    recipe = replace(short_recipe(rate * job.rate, True, 1, SHIFT, True), steps=job.steps)
    cuts = GRID[cell.model][1] if cell.model in GRID and not job.steps else ()
    probed = cuts[cuts.index(cell.cut) + 1 :] if cell.cut in cuts else cuts
    run = Run(**cell.axes(), recipe=recipe, seed=job.seed, probed=probed or None)
    curve, start = [], time.process_time()

    def look():
        """For the pruning rival. Nobody is charged for it."""
        nonlocal start
        if trainer.step in RUNGS and job.rate == 1:
            began = time.process_time()
            curve.append(correct(trainer.model, trainer.labelled(images.val, RUNG_IMAGES)).mean())
            trainer.model.train()
            start += time.process_time() - began

    if job.steps == FULL:
        with seeded(job.seed, CPU):
            trainer = make_trainer(builder, images, run, CPU)
            trainer.train(look)
            trial = measure(trainer, run, GLANCE_IMAGES)
    else:
        trial = run_trial(builder, images, run, CPU)
    seconds = time.process_time() - start
    return {
        "data": job.data,
        **cell.axes(),
        "steps": job.steps,
        "rate": job.rate,
        "seed": job.seed,
        "lr": f"{recipe.lr:.2g}",
        "params": count_params(builder.sample(cell)),
        "macs": trial.macs,
        "balanced_accuracy": round(trial.balanced_accuracy, 4),
        "error": round(trial.error, 4),
        "cpu_seconds": round(seconds, 1),
        "processor": processor(),
        "rung_accuracies": " ".join(f"{share:.3f}" for share in curve),
        "probes": " ".join(f"{p.cut}={p.score:.4f}" for p in trial.probes),
        "saturations": " ".join(f"{100 * layer.saturation:.0f}" for layer in trial.layers),
    }


def recorded(job, wait=True):
    """A job's row, trained first if it is missing. Raises Timeout if told not to wait for it."""
    words = job.data, job.cell.model, job.cell.label, *map(str, job[2:])
    with FileLock(Path(tempfile.gettempdir(), "widthtune-" + "-".join(words)), -1 if wait else 0):
        if job not in read_rows():
            append_row(ROWS, train(job))
    return read_rows()[job]


def cell(text):
    model, side, cut, width = (*text.split("@"), "", "")[:4]
    return Variant(float(width or 1), int(side), cut=cut or None, model=model)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", nargs="*", default=SCORED)
    parser.add_argument("--steps", type=int, nargs="+", default=[FULL])
    parser.add_argument("--rates", type=float, nargs="+", default=[1.0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cells", type=cell, nargs="+", default=CELLS)
    parser.add_argument("--derived", action="store_true")
    args = parser.parse_args()
    for job in product(args.data, args.cells, args.steps, args.rates, args.seeds):
        job = Job(*job)
        rate = round(job.rate * derived(job.cell.model), 3) if args.derived else job.rate
        with suppress(Timeout):
            recorded(job._replace(rate=rate), wait=False)


if __name__ == "__main__":
    main()
