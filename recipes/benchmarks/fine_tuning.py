"""python recipes/benchmarks/fine_tuning.py

`train --pretrained` on TrashNet for five models, each at a resolution and a rate that suit it: 400
steps or so, of 32 images, with every fourth image of each class held out. A row goes to
reports/fine_tuning.csv as each run ends; run it again to resume. The weights are downloaded.
"""

import csv
import tempfile
import time
from pathlib import Path

import torch

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.data.named import data_home

from machine import REPORTS, append_row, processor

ROWS = REPORTS / "fine_tuning.csv"
CELLS = [
    ("mobilenetv3_small_100", 128, 0.0005),
    ("resnet18", 64, 0.002),
    ("convnext_atto", 64, 0.0005),
    ("efficientnet_b0", 64, 0.002),
    ("vit_tiny_patch16_224", 64, 0.0005),
]
EPOCHS = 7


def split(root):
    """As links, so that the data stays as it is."""
    for number, path in enumerate(sorted((data_home() / "trashnet").rglob("*.jpg"))):
        folder = root / ("train" if number % 4 else "val") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / path.name).symlink_to(path)
    return root


def main():
    keep_freed_memory()
    torch.set_num_threads(1)
    rows = csv.DictReader(ROWS.read_text().splitlines()) if ROWS.exists() else []
    done = {(row["model"], int(row["resolution"]), float(row["lr"])) for row in rows}
    with tempfile.TemporaryDirectory() as folder:
        data = split(Path(folder, "data"))
        for model, side, rate in (cell for cell in CELLS if cell not in done):
            start = time.process_time()
            recipe = {"lr": rate, "epochs": EPOCHS, "batch_size": 32, "pretrained": True}
            trained = widthtune.train(model, data, 1, side, **recipe, under=Path(folder))
            row = {"model": model, "resolution": side, "lr": rate, "steps": trained.recipe.steps}
            row |= {"macs": trained.macs, "accuracy": round(trained.accuracy, 4)}
            row |= {"balanced_accuracy": round(trained.balanced_accuracy, 4)}
            seconds = round(time.process_time() - start)
            append_row(ROWS, row | {"cpu_seconds": seconds, "processor": processor()})


if __name__ == "__main__":
    main()
