"""python recipes/benchmarks/sweep.py [PAIR ...] [--seeds 0] [--recipe full] [--cells 0.25@64 ...]

Trains each cell of each grid and adds a row to reports/sweep.csv as each run ends. Run it again to
resume, or several times at once to use more cores. Cheap cells come first; a cut one is written
0.25@64@layer3. A run uses one thread and is charged its CPU time, so that other work does not
distort it. Sets with no split of their own keep the hold-out that the first rows were scored on.
"""

import argparse
import csv
import os
import tempfile
import time
from contextlib import suppress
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
from widthtune.settings import Schedule
from widthtune.training.hardware import seeded
from widthtune.training.recipe import SAMPLE, SHORT_STEPS, Recipe, full_steps, peak_rate
from widthtune.training.trial import Run, make_trainer, measure

from machine import REPORTS, append_row, processor
from pairs import PAIRS

ROWS = REPORTS / "sweep.csv"
RUNGS = (33, 100)  # the steps of a short run at which a pruner sees its accuracy
RUNG_IMAGES = 1000
# `probed` is a short run with a probe at each cut, and `long` is the same with more steps.
SHORT = {"short": SHORT_STEPS, "probed": SHORT_STEPS, "long": 3 * SHORT_STEPS}


class Job(NamedTuple):
    pair: str
    recipe: str  # full, sgd, or one of SHORT
    cell: Variant
    seed: int


@cache
def setting(name):
    pair = PAIRS[name]
    source = open_source(os.path.expandvars(pair.data))
    most = max(SAMPLE[0], pair.images), SAMPLE[1]
    images = prepare(source, max(pair.resolutions), most=most, format_1=True)
    return Builder(find_family(pair.model), len(images.summary.classes)), images


def read_rows():
    rows = {}
    for row in csv.DictReader(ROWS.read_text().splitlines()):
        cell = Variant(float(row["width"]), int(row["resolution"]), cut=row["cut"] or None)
        rows[Job(row["pair"], row["recipe"], cell, int(row["seed"]))] = row
    return rows


def train(job):
    pair, (builder, images) = PAIRS[job.pair], setting(job.pair)
    model, device = builder.build(job.cell), torch.device("cpu")
    full, optimizer = job.recipe not in SHORT, "sgd" if job.recipe == "sgd" else "adamw"
    steps = SHORT.get(job.recipe) or full_steps(
        Schedule(pair.epochs), len(images.train.rows), False
    )
    recipe = Recipe(steps, peak_rate(model, False, full, optimizer), optimizer)
    probed = None if full or job.cell.cut or job.recipe == "short" else pair.cuts
    curve, start = [], time.process_time()

    def look():
        """For the pruning rival. Nobody is charged for it."""
        nonlocal start
        if steps == SHORT_STEPS and trainer.step in RUNGS:
            began = time.process_time()
            curve.append(correct(trainer.model, trainer.labelled(images.val, RUNG_IMAGES)).mean())
            trainer.model.train()
            start += time.process_time() - began

    torch.set_num_threads(1)
    keep_freed_memory()
    with seeded(job.seed, device):
        run = Run(**job.cell.axes(), recipe=recipe, seed=job.seed, probed=probed)
        trainer = make_trainer(builder, images, run, device)
        trainer.train(look)
        trial = measure(trainer, run)
    return {
        "pair": job.pair,
        "recipe": job.recipe,
        **{axis: getattr(job.cell, axis) for axis in ("width", "resolution", "cut")},
        "seed": job.seed,
        "steps": steps,
        "params": count_params(model),
        "macs": trial.macs,
        "balanced_accuracy": round(trial.balanced_accuracy, 4),
        "error": round(trial.error, 4),
        "mean_saturation": round(trial.profile.mean, 3),
        "cpu_seconds": round(time.process_time() - start, 1),
        "processor": processor(),
        "rung_accuracies": " ".join(f"{share:.3f}" for share in curve),
        "probes": " ".join(f"{p.cut or ''}={p.score:.4f}" for p in trial.probes),
        "layers": " ".join(f"{x.name}={x.dimension}/{x.width}" for x in trial.layers),
    }


def recorded(job, wait=True):
    """A job's row, trained first if it is missing. Raises Timeout if told not to wait for it."""
    words = job.pair, job.recipe, job.cell.label, str(job.seed)
    claim = Path(tempfile.gettempdir(), "-".join(("widthtune", *words)).replace("/", "-"))
    with FileLock(claim, timeout=-1 if wait else 0):
        if job not in read_rows():
            append_row(ROWS, train(job))
    return read_rows()[job]


def cell(text):
    width, resolution, *cut = text.split("@")
    return Variant(float(width), int(resolution), cut=cut[0] if cut else None)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pairs", nargs="*", default=list(PAIRS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--recipe", choices=["full", "sgd", *SHORT], default="full")
    parser.add_argument("--cells", type=cell, nargs="+")
    args = parser.parse_args()
    jobs = [
        Job(name, args.recipe, cell, seed)
        for name, seed in product(args.pairs, args.seeds)
        for cell in args.cells or PAIRS[name].cells
    ]
    for job in sorted(jobs, key=lambda job: (job.seed, job.cell.width * job.cell.resolution)):
        with suppress(Timeout):
            recorded(job, wait=False)


if __name__ == "__main__":
    main()
