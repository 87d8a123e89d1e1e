"""python recipes/benchmarks/first_release.py [steps] [command]

Today's code against release 0.1.0, taken from git, each in a process of its own. That release needs
`pip install charset-normalizer`.

`steps`: fine-tunes two depthwise networks on TrashNet for 415 steps of 32, with every fourth image
held out. The old release gets the rate that suits each model. Both run at once on one core, so that
whatever else slows the processor slows both. A step's time is the median, in CPU seconds, while
both are training. `command`: the default search on Imagenette from a cold cache, by the wall clock,
so keep the machine quiet. Today's runs before and after the old one, and counts at its mean. Rows
go to reports/first_release.csv.
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from widthtune.data.named import data_home

from machine import REPORTS, append_row, first_release, processor, python

MODELS = [("mobilenetv3_small_100", 128, 0.0005), ("efficientnet_b0", 64, 0.002)]
FINE_TUNE = """
import json, os, sys, time, widthtune
os.sched_setaffinity(0, [0])
model, side, rate, data = json.loads(sys.argv[1])
ticks = []
def tick(label, *_):
    ticks.extend([(time.time(), time.process_time())] * label.startswith("Training"))
options = {"pretrained": True, "epochs": 7, "batch_size": 32, "lr": rate, "progress": tick}
trained = widthtune.train(model, data, 1, side, **options)
print(json.dumps([ticks, trained.accuracy]))
"""
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str((1 << 31) - 1)}


def note(what, old, new):
    row = {"what": what, "old_seconds": round(old[0], 4), "new_seconds": round(new[0], 4)}
    row |= {"times_as_fast": round(old[0] / new[0], 2)}
    row |= {
        "old_accuracy": old[1] and round(old[1], 4),
        "new_accuracy": new[1] and round(new[1], 4),
    }
    append_row(REPORTS / "first_release.csv", row | {"processor": processor()})


def steps(old):
    for number, path in enumerate(sorted((data_home() / "trashnet").rglob("*.jpg"))):
        folder = old / "data" / ("train" if number % 4 else "val") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / path.name).symlink_to(path)

    def fine_tune(code, *case):
        given = json.dumps([*case, str(old / "data")])
        return json.loads(python(code, "-c", FINE_TUNE, given, OMP_NUM_THREADS="1", **ALLOCATOR))

    for model, side, rate in MODELS:
        with ThreadPoolExecutor(2) as pool:
            cases = (old, model, side, rate), (REPORTS.parent, model, side, None)
            runs = list(pool.map(lambda case: fine_tune(*case), cases))
        begin, end = max(ticks[0][0] for ticks, _ in runs), min(ticks[-1][0] for ticks, _ in runs)
        figures = (
            (np.median(np.diff([cpu for now, cpu in ticks if begin <= now <= end])), accuracy)
            for ticks, accuracy in runs
        )
        note(f"a step of {model} at {side} px", *figures)


def command(old):
    def seconds(code):
        start = time.perf_counter()
        python(code, "-m", "widthtune", "recommend", "--model", "resnet18", "--data", "imagenette")
        return time.perf_counter() - start

    before, theirs, after = map(seconds, (REPORTS.parent, old, REPORTS.parent))
    print(before, theirs, after)
    note("the default search on Imagenette", (theirs, None), ((before + after) / 2, None))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ("steps", "command"):
            {"steps": steps, "command": command}[part](first_release(scratch))
