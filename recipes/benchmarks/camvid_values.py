"""python recipes/benchmarks/camvid_values.py [tags] [number] [--seeds 0 1]

The advice for tags and for a number, against a sweep of ResNet18 from scratch. CamVid's masks give
both: the classes that are present, and the share of the frame that cars fill. Its splits are pooled
and cut into stretches of 20 seconds of video, and every fourth stretch validates.

Each search and each full training adds a row to reports/camvid_values.csv, and a run resumes. The
advised sizes and the best one are trained with each seed. Times are the CPU time of one thread.
"""

import argparse
import csv
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image

import widthtune
from widthtune.data.named import data_home

from machine import REPORTS, append_row, processor, read_rows

ROWS = REPORTS / "camvid_values.csv"
WIDTHS, RESOLUTIONS = (0.0625, 0.125, 0.25), {"tags": (16, 32, 64), "number": (16, 32)}
CLASSES = "sky building pole road pavement tree sign fence car pedestrian bicyclist".split()  # noqa: SIM905
COLUMNS = {"tags": "tags", "number": "car_percent"}
STRETCH = 600  # frames


def write_table(folder):
    files = sorted((data_home() / "camvid").glob("*/images/*"), key=lambda file: file.name)
    named = (file.stem.split("_") for file in files)
    stretches = [(video, int(frame.lstrip("f")) // STRETCH) for video, frame in named]
    held = set(sorted(set(stretches))[1::4])
    with (folder / "labels.csv").open("w", newline="") as table:
        writer = csv.writer(table)
        writer.writerow(["image", "split", *COLUMNS.values()])
        for file, stretch in zip(files, stretches, strict=True):
            (folder / file.name).symlink_to(file)
            mask = np.array(Image.open(file.parent.parent / "masks" / f"{file.stem}.png"))
            tags = "|".join(name for at, name in enumerate(CLASSES) if (mask == at).any())
            cars = 100 * (mask == CLASSES.index("car")).mean()
            writer.writerow([file.name, "val" if stretch in held else "train", tags, f"{cars:.2f}"])
    return folder / "labels.csv"


def rows_of(target, job):
    return [row for row in read_rows(ROWS) if (row["target"], row["job"]) == (target, job)]


def cell(row):
    return float(row["width"]), int(row["resolution"])


def run(table, target, seed, size=None):
    """A search or, with a size, a full training."""
    job = "full" if size else "search"
    if any(int(r["seed"]) == seed and size in (None, cell(r)) for r in rows_of(target, job)):
        return
    with tempfile.TemporaryDirectory() as out:
        options = {"label": COLUMNS[target], "target": target, "seed": seed, "out": out}
        start = time.process_time()
        if size:
            found = widthtune.train("resnet18", table, *size, **options)
        else:
            offer = {"widths": WIDTHS, "resolutions": RESOLUTIONS[target], "cuts": "none"}
            found = widthtune.recommend("resnet18", table, **offer, **options)
        seconds = time.process_time() - start
    trials = (
        f"{t.width:g}@{t.resolution}/{t.steps}={t.score:.3f}({t.mean_saturation:.2f})"
        for t in getattr(found, "trials", ())
    )
    row = {"target": target, "job": job, "seed": seed, "width": found.width}
    row |= {"resolution": found.resolution, "macs": found.macs}
    row |= {"score": round(found.score, 4) if size else ""}
    row |= {"mean_saturation": round(found.profile.mean if size else found.mean_saturation, 3)}
    row |= {"confidence": "" if size else found.confidence, "cpu_seconds": round(seconds, 1)}
    append_row(ROWS, row | {"processor": processor(), "trials": " ".join(trials)})


def scores(target):
    full = rows_of(target, "full")
    return {cell(r): fmean(float(o["score"]) for o in full if cell(o) == cell(r)) for r in full}


def main():
    torch.set_num_threads(1)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="*", default=list(COLUMNS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    args = parser.parse_args()
    targets = args.targets
    with tempfile.TemporaryDirectory() as folder:
        table = write_table(Path(folder))
        for target in targets:
            for size in product(WIDTHS, RESOLUTIONS[target]):
                run(table, target, 0, size)
        for seed, target in product(args.seeds, targets):
            run(table, target, seed)
            best = max(rows_of(target, "full"), key=lambda r: (r["seed"] == "0", float(r["score"])))
            for size in sorted({cell(row) for row in (best, *rows_of(target, "search"))}):
                run(table, target, seed, size)
    for target in targets:
        truth = scores(target)
        sweep = sum(float(r["cpu_seconds"]) for r in rows_of(target, "full") if r["seed"] == "0")
        for row in rows_of(target, "search"):
            lost = 100 * (max(truth.values()) - truth[cell(row)])
            share = float(row["cpu_seconds"]) / sweep
            print(f"{target}: {cell(row)} loses {lost:.1f} points, in {share:.0%} of the time")


if __name__ == "__main__":
    main()
