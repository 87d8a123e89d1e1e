"""python recipes/benchmarks/segmentation_sweep.py

The advice for the U-Net of recipes/segmentation.py on CamVid, through `objective` with runs of 150
steps, against a sweep of the same six sizes for seven times as long. One thread and one seed; times
are CPU seconds. Rows go to reports/segmentation.csv, and a second call resumes.
"""

import csv
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import torch

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.data.named import data_home
from widthtune.models.variant import Variant

from machine import REPORTS, append_row, processor

sys.path.append(str(Path(__file__).parents[1]))
from segmentation import UNet, objective_for

ROWS, STEPS = REPORTS / "segmentation.csv", 150
WIDTHS, SIZES = (0.25, 0.5, 1), ((24, 32), (48, 64))


def note(kind, variant, score, saturation, seconds):
    row = {"kind": kind, "size": variant.label, "mean_iou": score and round(score, 4)}
    row |= {"mean_saturation": saturation and round(saturation, 2), "cpu_seconds": round(seconds)}
    append_row(ROWS, row | {"processor": processor()})


def main():
    keep_freed_memory()
    torch.set_num_threads(1)
    objective = objective_for(data_home() / "camvid")
    rows = csv.DictReader(ROWS.read_text().splitlines() if ROWS.exists() else ())
    done = {(row["kind"], row["size"]) for row in rows}
    for width, size in product(WIDTHS, SIZES):
        if ("full", Variant(width, size).label) not in done:
            torch.manual_seed(0)
            model, start = widthtune.create_model(UNet, width, size), time.process_time()
            score = objective(model, (3, *size), 7 * STEPS, 0)
            note("full", Variant(width, size), score, None, time.process_time() - start)
    if not any(kind == "advice" for kind, _ in done):
        start, sizes = time.process_time(), {"widths": WIDTHS, "resolutions": SIZES}
        with tempfile.TemporaryDirectory() as out:
            result = widthtune.recommend(UNet, objective=objective, steps=STEPS, out=out, **sizes)
        for trial in result.trials:
            note("short", trial.variant, trial.score, trial.mean_saturation, 0)
        seconds = time.process_time() - start
        note("advice", result.choice, None, result.mean_saturation, seconds)


if __name__ == "__main__":
    main()
