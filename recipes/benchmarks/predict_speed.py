"""python recipes/benchmarks/predict_speed.py

`widthtune predict --csv` against a loop over `preprocess` and the model without gradients. Each is
a process of its own on one thread, run once; its CPU seconds include starting Python and loading
the model, which the runs on one file show. The photographs are Imagenette's (160 px on the short
side) and TrashNet's (512 × 384), linked again under other names where there are too few. The
models are trained for an epoch, as their weights do not bear on the time. `same` is the number of
labels that equal the loop's. Adds the rows that reports/predict_speed.csv lacks.
"""

import csv
import os
import resource
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from widthtune.data.named import data_home

from export_match import fifth_of_trashnet
from machine import REPORTS, append_row, processor, read_rows

MODELS = {
    "resnet18": ["--width", "0.5", "--cut", "layer3", "--resolution", "128"],
    "mobilenetv3_small_100": ["--resolution", "96"],
}
BOTH, ALONE = ("loop", "predict"), ("predict",)
CASES = [
    ("resnet18", "imagenette2-160", 1, BOTH),
    ("resnet18", "imagenette2-160", 1_000, ALONE),
    ("resnet18", "imagenette2-160", 10_000, BOTH),
    ("mobilenetv3_small_100", "imagenette2-160", 10_000, BOTH),
    ("mobilenetv3_small_100", "trashnet", 10_000, BOTH),
    ("mobilenetv3_small_100", "imagenette2-160", 100_000, ALONE),
]
LOOP = """
import pathlib, sys, torch, widthtune
model, preprocess, classes = widthtune.load(sys.argv[1])
print("label")
with torch.no_grad():
    for file in sorted(pathlib.Path(sys.argv[2]).iterdir()):
        print(classes[model(preprocess(file)[None]).argmax()])
"""
ROWS = REPORTS / "predict_speed.csv"


def python(*arguments):
    """What it printed, and what it used."""
    command, environment = [sys.executable, *arguments], os.environ | {"OMP_NUM_THREADS": "1"}
    inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # a child's peak starts there
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        lines = child.stdout.readlines()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0 and usage.ru_maxrss > inherited, command
    return lines, usage


def measure(model, photographs, count, ways, scratch):
    trained, files = scratch / model, Path(tempfile.mkdtemp(dir=scratch))
    if not trained.exists():
        flags = "--model", model, "--data", scratch / "trashnet", "--epochs", "1", "--out", trained
        python("-m", "widthtune", "train", *flags, *MODELS[model])
    found = sorted((data_home() / photographs).rglob("*.[jJ][pP]*[gG]"))
    for number, file in enumerate(islice(cycle(found), count)):
        (files / f"{number:06}.jpg").symlink_to(file)
    commands = {"loop": ("-c", LOOP), "predict": ("-m", "widthtune", "predict", "--csv")}
    row, labels = dict.fromkeys(f"{way}_{unit}" for way in BOTH for unit in ("seconds", "mb")), []
    for way in ways:
        lines, usage = python(*commands[way], trained, files)
        labels.append([line["label"] for line in csv.DictReader(lines)])
        row[f"{way}_seconds"] = round(usage.ru_utime + usage.ru_stime, 1)
        row[f"{way}_mb"] = round(usage.ru_maxrss * 1024 / 1e6)
    return row | {"same": sum(map(str.__eq__, *labels, strict=True)) if ways == BOTH else None}


if __name__ == "__main__":
    done = {(row["model"], row["photographs"], int(row["files"])) for row in read_rows(ROWS)}
    with tempfile.TemporaryDirectory() as scratch:
        fifth_of_trashnet(Path(scratch, "trashnet"))
        for case in CASES:
            if case[:3] not in done:
                row = dict(zip(("model", "photographs", "files"), case, strict=False))
                append_row(ROWS, row | measure(*case, Path(scratch)) | {"processor": processor()})
