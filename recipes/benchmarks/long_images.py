"""python recipes/benchmarks/long_images.py

Long images, by default and as squares. Each is a strip of eight Fashion-MNIST items, 28 × 224 px:
seven shoes and, at a random place, one item of the other seven classes, which is the label. There
are 6,000 for training, and 2,000 from the test set to validate.

ResNet18 is searched under a budget with the default shape, and the advice is trained. The same
width and cut is then trained on the next square of a multiple of 8 px that has as many pixels, with
each way of fitting. One seed. Rows go to reports/long_images.csv, and a run resumes. The last
rows give the default input for CamVid and TrashNet, which are 4:3.
"""

import tempfile
from math import ceil

import numpy as np
import torch

import widthtune
from widthtune import checks
from widthtune.data.images import survey
from widthtune.data.named import data_home
from widthtune.data.opening import open_source
from widthtune.data.survey import survey_items
from widthtune.shapes import shaped, side_of, size_text
from widthtune.trained.examples import unlabelled

from machine import REPORTS, append_row, read_rows

ROWS = REPORTS / "long_images.csv"
SHOES, ITEMS, BUDGET = ("Sandal", "Sneaker", "Ankle boot"), 8, "3M"
COLUMNS = "data", "input", "fit", "width", "cut", "macs", "balanced_accuracy"


def strips(count, train):
    fashion, rng = open_source("fashion-mnist"), np.random.default_rng(0)
    items = fashion.train if train else fashion.val
    pixels, labels = np.stack([item.load() for item in items]), np.array([i.label for i in items])
    rows = rng.choice(np.flatnonzero(np.isin(labels, SHOES)), (count, ITEMS))
    chosen = rng.choice(np.flatnonzero(~np.isin(labels, SHOES)), count, replace=False)
    rows[np.arange(count), rng.integers(ITEMS, size=count)] = chosen
    return np.concatenate([*pixels[rows.T]], axis=2), labels[chosen]


def record(*values):
    append_row(ROWS, dict.fromkeys(COLUMNS, "") | dict(zip(COLUMNS, values, strict=False)))


def record_trained(trained):
    size = size_text(trained.resolution), trained.preprocess.fit, trained.width, trained.cut
    record("strips", *size, trained.macs, round(trained.score, 4))


def main():
    torch.set_num_threads(1)
    data = {"data": strips(6000, True), "val": strips(2000, False)}
    with tempfile.TemporaryDirectory() as folder:
        if not read_rows(ROWS):
            result = widthtune.recommend("resnet18", **data, max_macs=BUDGET, out=folder)
            print(result)
            record_trained(result.train(**data))
        first, *others = read_rows(ROWS)
        side = 8 * ceil(side_of(checks.resolution(first["input"])) / 8)
        for fit in ("stretch", "pad", "crop")[len(others) :]:
            size = {"width": first["width"], "resolution": side, "cut": first["cut"], "fit": fit}
            record_trained(widthtune.train("resnet18", **data, **size, out=f"{folder}/{fit}"))
    surveys = {
        "camvid": survey_items(unlabelled(data_home() / "camvid/train/images").train),
        "trashnet": survey(open_source(data_home() / "trashnet")),
    }
    for name in sorted(surveys.keys() - {row["data"] for row in read_rows(ROWS)}):
        record(name, size_text(shaped(224, surveys[name].aspect)))


if __name__ == "__main__":
    main()
