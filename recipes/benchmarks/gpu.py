"""python recipes/benchmarks/gpu.py [steps] [search DATA]

On a CUDA GPU, against release 0.1.0, each in a process of its own.

`steps`: the wall time of a step of 64 images in `train`, over the last 120 of some 160 on the
demo's images, with the step replayed as a CUDA graph and without. `search`: the default command on
DATA from a cold cache. Rows go to reports/gpu.csv.
"""

import json
import sys
import tempfile
import time

import torch

from machine import REPORTS, append_row, first_release, python

CASES = [
    ("resnet18", 0.25, 64),
    ("resnet18", 1, 128),
    ("mobilenetv3_small_100", 1, 128),
    ("efficientnet_b0", 1, 224),
    ("vit_tiny_patch16_224", 1, 224),
    ("resnet50", 1, 224),
]
STEPS = """
import json, math, sys, time, torch, widthtune
from widthtune.data.demo import read_demo
from widthtune.training import loop
if sys.argv[2] == "ordinary":
    loop.replayable = lambda model: False
epochs, found = math.ceil(161 * 64 / len(read_demo().train)), []
for model, width, side in json.loads(sys.argv[1]):
    ticks = []
    def tick(label, done, _):
        if label.startswith("Training") and done in (40, 160):
            torch.cuda.synchronize()
            ticks.append(time.perf_counter())
    widthtune.train(model, "demo", width, side, epochs=epochs, progress=tick)
    found.append((ticks[1] - ticks[0]) / 120)
print(json.dumps(found))
"""


def note(what, old, new, ordinary=None):
    row = {"what": what, "old_seconds": round(old, 4), "new_seconds": round(new, 4)}
    row |= {"without_replay": ordinary and round(ordinary, 4), "times_as_fast": round(old / new, 2)}
    row |= {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    append_row(REPORTS / "gpu.csv", row)


def steps(old):
    ways = (old, ""), (REPORTS.parent, ""), (REPORTS.parent, "ordinary")
    found = [json.loads(python(code, "-c", STEPS, json.dumps(CASES), way)) for code, way in ways]
    for (model, width, side), *seconds in zip(CASES, *found, strict=True):
        note(f"a step of {model} at width {width} and {side} px", *seconds)


def search(old, data):
    def seconds(code):
        start = time.perf_counter()
        report = python(code, "-m", "widthtune", "recommend", "--model", "resnet18", "--data", data)
        print(report.decode())
        return time.perf_counter() - start

    note(f"the default search on {data.split('/')[-1]}", seconds(old), seconds(REPORTS.parent))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if "steps" in sys.argv:
            steps(first_release(scratch))
        if "search" in sys.argv:
            search(first_release(scratch), sys.argv[-1])
