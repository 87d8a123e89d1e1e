"""python recipes/benchmarks/commands.py [SCALE ...]

The wall time and peak memory of everything that a user calls, each in a new process: as a command,
and in Python with the imports done. At scale 1 the data is TrashNet and the bare network is
RegNetX-1.6GF. At scale 10 there are ten copies of each file, which decode differently, and the
network is RegNetX-32GF, with twelve times the weights. The calls run in order, from an empty cache,
with the weights already downloaded. Adds rows to reports/commands.csv.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from widthtune.data.named import data_home

from machine import REPORTS, append_row, processor, write_copies

NETWORKS = {1: "regnetx_016", 10: "regnetx_320"}
MODEL = "mobilenetv4_conv_small"
SEARCH = (
    f"recommend --model {MODEL} --data ../photos --pretrained --widths 1 --max-macs 50M --out s",
    f"recommend('{MODEL}', '../photos', pretrained=True, widths=1, max_macs='50M', out='s')",
)
SIZING = """recommend({network}, 'demo', max_macs='500M', progress=until_the_first_run)"""
CALLS = {
    "data": ("data ../photos", None),
    "recommend": SEARCH,
    "recommend, finished": SEARCH,
    "report": (
        "report s --html report.html",
        "Recommendation.load('s').save_html('report.html')",
    ),
    "train, one epoch": (
        "train s --epochs 1 --out model",
        "Recommendation.load('s').train(epochs=1, out='model')",
    ),
    "inspect": (
        f"inspect --model {MODEL} --data ../photos --checkpoint model",
        f"inspect('{MODEL}', '../photos', checkpoint='model')",
    ),
    "evaluate": ("evaluate model --html page.html", "evaluate('model').save_html('page.html')"),
    "predict": ("predict model ../photos --csv", "predict('model', '../photos')"),
    "export": ("export model --onnx model.onnx", "export('model', 'again.onnx')"),
    "load": (None, "load('model')"),
    "create_model": (None, "create_model({network}, 0.5)"),
    "narrow": (None, "narrow(create_model({network}), 0.5, torch.randn(384, 3, 96, 96))"),
    "sizing": (None, SIZING),
    "sizing ResNet50": (None, SIZING.replace("{network}", "'resnet50'")),
}
AT_THE_USUAL_SIZE = "recommend", "train, one epoch", "sizing ResNet50"  # only, in Python
PYTHON = """
import contextlib, sys, time, torch
from widthtune import *
def until_the_first_run(label, *_):
    if label.startswith("Searching"):
        raise SystemExit
start = time.perf_counter()
with contextlib.suppress(SystemExit):
    eval(sys.argv[1])
print(time.perf_counter() - start)
"""


def run(folder, *arguments):
    """Its output, seconds and peak gigabytes."""
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"WIDTHTUNE_CACHE": str(folder / "cache")}
    start, command = time.perf_counter(), [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main(scale):
    with tempfile.TemporaryDirectory() as scratch:
        write_copies(data_home() / "trashnet", Path(scratch, "photos"), scale)
        for what, (command, call) in CALLS.items():
            row = {"what": what, "scale": scale, "command_seconds": "", "python_seconds": ""}
            peaks = []
            if command:
                _, seconds, peak = run(Path(scratch, "a"), "-m", "widthtune", *shlex.split(command))
                row["command_seconds"], peaks = round(seconds, 1), [peak]
            if call and (scale == 1 or what not in AT_THE_USUAL_SIZE):
                call = call.format(network=repr(NETWORKS[scale]))
                output, _, peak = run(Path(scratch, "b" if scale == 1 else "a"), "-c", PYTHON, call)
                row["python_seconds"], peaks = round(float(output), 1), [*peaks, peak]
            if peaks:
                row |= {"peak_gb": round(max(peaks), 2), "processor": processor()}
                append_row(REPORTS / "commands.csv", row)


if __name__ == "__main__":
    for scale in map(int, sys.argv[1:] or NETWORKS):
        main(scale)
