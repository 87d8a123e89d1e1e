"""python recipes/benchmarks/sweep.py [PAIR ...] [--seeds 0] [--recipe full] [--cells 0.25@64 ...]

Trains each cell of each grid and adds a row to reports/sweep.csv as each run ends. Run it again to
resume, or several times at once to use more cores. Cheap cells come first. A run uses one thread
and is charged its CPU time, so that other work does not distort it.
"""

import argparse
import csv
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout

from widthtune.allocator import keep_freed_memory
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.forecast.space import Size
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.models.cost import count_params
from widthtune.saturation.relevance import correct
from widthtune.training.full import Schedule
from widthtune.training.hardware import seeded
from widthtune.training.recipe import SAMPLE, SHORT_STEPS, Recipe, peak_rate
from widthtune.training.trial import Run, make_trainer

from machine import REPORTS, append_row, processor

ROWS = REPORTS / "sweep.csv"
RUNGS = (33, 100)  # the steps of a short run at which a pruner sees its accuracy
RUNG_IMAGES = 1000


@dataclass(frozen=True)
class Pair:
    model: str
    data: str
    classes: int
    side: int
    widths: tuple[float, ...] = (0.0625, 0.125, 0.25, 0.5)
    resolutions: tuple[int, ...] = (32, 64, 128)
    held_out: bool = False

    @property
    def sizes(self):
        return [Size(*cell) for cell in product(self.widths, self.resolutions)]


PAIRS = {
    "resnet18/imagenette": Pair("resnet18", "imagenette", 10, 160, (0.125, 0.25, 0.5, 1)),
    "resnet18/cifar10": Pair("resnet18", "cifar10", 10, 32),
    "darknet17/fashion": Pair(
        "darknet17", "fashion-mnist", 10, 28, (0.0625, 0.125, 0.25, 0.375), (32, 48, 64)
    ),
    "resnet18/trashnet": Pair(
        "resnet18", "$WIDTHTUNE_DATA/trashnet", 6, 384, resolutions=(32, 64, 96), held_out=True
    ),
    "mobilenetv1/fashion": Pair(
        "mobilenetv1_100", "fashion-mnist", 10, 28, resolutions=(32, 64, 96), held_out=True
    ),
}


class Job(NamedTuple):
    pair: str
    recipe: str  # short, full or sgd
    width: float
    resolution: int
    seed: int


@cache
def setting(name):
    pair = PAIRS[name]
    source = open_source(os.path.expandvars(pair.data))
    images = prepare(source, max(pair.resolutions), most=SAMPLE)
    return Builder(find_family(pair.model), len(images.summary.classes)), images


def read_rows():
    rows = csv.DictReader(ROWS.read_text().splitlines())
    return {
        Job(r["pair"], r["recipe"], float(r["width"]), int(r["resolution"]), int(r["seed"])): r
        for r in rows
    }


def train(job):
    builder, images = setting(job.pair)
    model, device = builder.build(job.width, job.resolution), torch.device("cpu")
    full, optimizer = job.recipe != "short", "sgd" if job.recipe == "sgd" else "adamw"
    steps = Schedule().steps(len(images.train.rows), False) if full else SHORT_STEPS
    recipe = Recipe(steps, peak_rate(model, False, full, optimizer), optimizer)
    curve, start = [], time.process_time()

    def look():
        """For the pruning rival. Nobody is charged for it."""
        nonlocal start
        if not full and trainer.step in RUNGS:
            began = time.process_time()
            curve.append(correct(trainer.model, trainer.labelled(images.val, RUNG_IMAGES)).mean())
            trainer.model.train()
            start += time.process_time() - began

    torch.set_num_threads(1)
    keep_freed_memory()
    with seeded(job.seed, device):
        run = Run(job.width, job.resolution, recipe, job.seed)
        trainer = make_trainer(builder, images, run, device)
        trainer.train(look)
        score, profile, macs = trainer.score(), trainer.profile(), trainer.macs()
    return job._asdict() | {
        "steps": steps,
        "params": count_params(model),
        "macs": macs,
        "balanced_accuracy": round(score.balanced_accuracy, 4),
        "error": round(score.error, 4),
        "mean_saturation": round(profile.mean, 3),
        "cpu_seconds": round(time.process_time() - start, 1),
        "processor": processor(),
        "rung_accuracies": " ".join(f"{share:.3f}" for share in curve),
        "layers": " ".join(f"{x.name}={x.dimension}/{x.width}" for x in profile.layers),
    }


def recorded(job, wait=True):
    """A job's row, trained first if it is missing. Raises Timeout if told not to wait for it."""
    claim = Path(tempfile.gettempdir(), "widthtune-" + "-".join(map(str, job)).replace("/", "-"))
    with FileLock(claim, timeout=-1 if wait else 0):
        if job not in read_rows():
            append_row(ROWS, train(job))
    return read_rows()[job]


def cell(text):
    width, resolution = text.split("@")
    return Size(float(width), int(resolution))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pairs", nargs="*", default=list(PAIRS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--recipe", choices=["short", "full", "sgd"], default="full")
    parser.add_argument("--cells", type=cell, nargs="+")
    args = parser.parse_args()
    jobs = [
        Job(name, args.recipe, float(size.width), size.resolution, seed)
        for name, seed in product(args.pairs, args.seeds)
        for size in args.cells or PAIRS[name].sizes
    ]
    for job in sorted(jobs, key=lambda job: (job.seed, job.width * job.resolution)):
        with suppress(Timeout):
            recorded(job, wait=False)


if __name__ == "__main__":
    main()
