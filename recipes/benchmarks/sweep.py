"""python recipes/benchmarks/sweep.py [PAIR ...] [--seeds 0] [--only short] [--most-macs 5e7]

Trains each cell of each grid, short and in full, and adds a row to reports/sweep.csv as each run
ends. Run it again to resume, or several times at once to use more cores. Cheap cells come first.
A run uses one thread and is charged its CPU time, so that other work does not distort it.
"""

import argparse
import csv
import os
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.models.cost import count_macs, count_params
from widthtune.training.recipe import BATCH_SIZE, SAMPLE, SHORT_STEPS, Recipe, peak_rate
from widthtune.training.trial import Run, run_trial

from machine import REPORTS, append_row, processor

ROWS = REPORTS / "sweep.csv"


@dataclass(frozen=True)
class Pair:
    model: str
    data: str
    classes: int
    side: int
    widths: tuple[float, ...]
    resolutions: tuple[int, ...] = (32, 64, 128)


PAIRS = {
    "resnet18/imagenette": Pair("resnet18", "imagenette", 10, 160, (0.125, 0.25, 0.5, 1)),
    "resnet18/cifar10": Pair("resnet18", "cifar10", 10, 32, (0.125, 0.25, 0.5, 1)),
    "resnet18/trashnet": Pair(
        "resnet18", "$WIDTHTUNE_DATA/trashnet", 6, 384, (0.125, 0.25, 0.5, 1)
    ),
    "mobilenetv3/fashion": Pair(
        "mobilenetv3_small_100", "fashion-mnist", 10, 28, (0.25, 0.5, 1, 2)
    ),
    "vgg11/fashion": Pair(
        "vgg11_bn", "fashion-mnist", 10, 28, (0.0625, 0.125, 0.25, 0.5), (32, 48, 64)
    ),
}


@cache
def setting(name):
    pair = PAIRS[name]
    source = open_source(os.path.expandvars(pair.data))
    images = prepare(source, max(pair.resolutions), most=SAMPLE)
    return Builder(find_family(pair.model), len(images.summary.classes)), images


def read_rows():
    return list(csv.DictReader(ROWS.read_text().splitlines())) if ROWS.exists() else []


def train(name, kind, width, resolution, seed):
    builder, images = setting(name)
    model = builder.build(width, resolution)
    full_steps = max(2000, -(-15 * len(images.train.rows) // BATCH_SIZE))
    steps = full_steps if kind == "full" else SHORT_STEPS
    run = Run(width, resolution, Recipe(steps, peak_rate(model, False, kind == "full")), seed)
    start = time.process_time()
    trial = run_trial(builder, images, run, torch.device("cpu"))
    return {
        "pair": name,
        "recipe": kind,
        "width": width,
        "resolution": resolution,
        "seed": seed,
        "steps": steps,
        "params": count_params(model),
        "macs": count_macs(model, builder.example(resolution)),
        "balanced_accuracy": round(trial.balanced_accuracy, 4),
        "error": round(trial.error, 4),
        "mean_saturation": round(trial.mean_saturation, 3),
        "cpu_seconds": round(time.process_time() - start, 1),
        "processor": processor(),
        "layers": " ".join(f"{x.name}={x.dimension}/{x.width}" for x in trial.layers),
    }


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("pairs", nargs="*", default=list(PAIRS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", choices=["short", "full"])
    parser.add_argument("--most-macs", type=float, default=float("inf"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    jobs = []
    for name in args.pairs:
        builder, pair = setting(name)[0], PAIRS[name]
        for resolution, width in product(pair.resolutions, pair.widths):
            macs = count_macs(builder.build(width, resolution), builder.example(resolution))
            for kind, seed in product([args.only] if args.only else ["short", "full"], args.seeds):
                if macs <= args.most_macs:
                    order = (seed, macs * (7 if kind == "full" else 1))
                    jobs.append((order, (name, kind, width, resolution, seed)))
    for _, job in sorted(jobs):
        claim = Path(
            tempfile.gettempdir(), "widthtune-" + "-".join(map(str, job)).replace("/", "-")
        )
        try:
            with FileLock(claim, timeout=0):
                done = {
                    (
                        r["pair"],
                        r["recipe"],
                        float(r["width"]),
                        int(r["resolution"]),
                        int(r["seed"]),
                    )
                    for r in read_rows()
                }
                if job not in done:
                    append_row(ROWS, train(*job))
        except Timeout:
            continue  # another process has it


if __name__ == "__main__":
    main()
