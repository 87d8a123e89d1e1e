"""python recipes/benchmarks/command.py

Times the default command on Imagenette and the demo, each from a cold cache, against one 15-epoch
training of the stock ResNet18 at 224 px in widthtune's own loop, extrapolated from timed steps.
Also times the README's fine-tuning command on TrashNet, with the weights already downloaded.
Writes reports/command.csv, the reports as text, and the README's picture.
"""

import io
import re
import time

import torch

from widthtune.allocator import keep_freed_memory
from widthtune.data.images import prepare
from widthtune.data.named import data_home
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.report.text import console, literal
from widthtune.settings import Schedule
from widthtune.training.recipe import Recipe, full_steps
from widthtune.training.trial import Run, make_trainer

from machine import REPORTS, append_row, processor, recommend

FINE_TUNING = "--pretrained", "--max-macs", "50M"
NAMES = {
    "demo": "resnet18-demo",
    "imagenette": "resnet18-imagenette",
    "trashnet": "pretrained-trashnet",
}


def stock_training_seconds():
    images, ticks = prepare(open_source("imagenette"), 224), []
    run = Run(1, 224, Recipe(7, 0.003), 0)
    keep_freed_memory()
    trainer = make_trainer(Builder(find_family("resnet18"), 10), images, run, torch.device("cpu"))
    trainer.train(lambda: ticks.append(time.perf_counter()))
    return (
        (ticks[-1] - ticks[1])
        / (len(ticks) - 2)
        * full_steps(Schedule(), len(images.train.rows), False)
    )


def main():
    (rows := REPORTS / "command.csv").unlink(missing_ok=True)
    runs = {
        data: recommend("--model", "resnet18", "--data", data) for data in ("demo", "imagenette")
    }
    runs["trashnet"] = recommend("--data", data_home() / "trashnet", *FINE_TUNING)
    stock = stock_training_seconds()
    for data, run in runs.items():
        (REPORTS / f"{NAMES[data]}.txt").write_text(run.report)
        against = (
            (round(stock), round(run.seconds / stock, 3)) if data == "imagenette" else ("", "")
        )
        row = {"data": data, "seconds": round(run.seconds), "peak_gb": round(run.peak_gb, 2)}
        row |= {"stock_training_seconds": against[0], "share": against[1], "processor": processor()}
        append_row(rows, row)
    draw(runs["trashnet"].report)


def draw(report):
    """The top of the report."""
    screen = console(record=True, file=io.StringIO(), width=80, force_terminal=True)
    screen.print(literal(report.partition("\n\nWhy")[0]))
    picture = screen.export_svg(
        title=f"widthtune recommend --data trashnet {' '.join(FINE_TUNING)}"
    )
    picture = re.sub(r"@font-face {.*?}", "", picture, flags=re.S)  # links to a web font
    (REPORTS / "pretrained-trashnet.svg").write_text(picture)


if __name__ == "__main__":
    main()
