"""python recipes/benchmarks/scaling_time.py

The seconds that `create_model` takes beyond timm's building of the stock model: the median of three
calls, after one to load libraries. Writes reports/scaling_time.csv.
"""

from statistics import median
from timeit import repeat

import timm

import widthtune

from machine import REPORTS, append_row, processor


def seconds(build, *arguments):
    return round(median(repeat(lambda: build(*arguments), number=1, repeat=3)), 2)


if __name__ == "__main__":
    (rows := REPORTS / "scaling_time.csv").unlink(missing_ok=True)
    widthtune.create_model("test_resnet", 0.5)
    for name in ("resnet50", "vit_small_patch16_224"):
        stock = seconds(timm.create_model, name)
        for width in (0.125, 0.5, 2, 4):
            beyond = round(seconds(widthtune.create_model, name, width) - stock, 2)
            row = {"model": name, "width": width, "stock_seconds": stock, "beyond_seconds": beyond}
            append_row(rows, row | {"processor": processor()})
