"""python recipes/benchmarks/data_time.py BASELINE [ROWS]

CPU seconds of `widthtune data`, from a cold cache, on a table of 200,000 rows and on a tenth of
it. BASELINE is a folder that holds an earlier release's `widthtune` package. The images are
CIFAR-10's, each a patchwork of two, so that they are small, natural and no copies. Small images
are the hard case: decoding them is quick, and hides little else.

Writes reports/data_time.csv.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from widthtune.data.opening import open_source
from widthtune.data.pictures import decode

from machine import REPORTS, processor, write_rows


def write_table(root, rows, photos):
    rng, lines = np.random.default_rng(0), ["file,label"]
    (root / "images").mkdir(parents=True)
    for row, (first, second) in enumerate(
        photos[rng.integers(len(photos), size=2)] for _ in range(rows)
    ):
        pixels = np.hstack([first[:, 8:24], second[:, 8:24]])
        Image.fromarray(pixels).save(root / f"images/{row}.jpg", quality=90)
        lines.append(f"images/{row}.jpg,class {row % 10}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


def cost(code, data):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"WIDTHTUNE_CACHE": folder, "PYTHONPATH": str(code)}
        command = [sys.executable, "-m", "widthtune", "data", str(data)]
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.DEVNULL
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime


def main(baseline, rows=200_000):
    source, rows = open_source("cifar10"), int(rows)
    photos = np.stack(
        [decode(item.load(), 32, "crop").pixels for item in source.train[: rows // 2]]
    )
    with tempfile.TemporaryDirectory() as folder:
        large, small = (write_table(Path(folder, str(n)), n, photos) for n in (rows, rows // 10))
        before = cost(Path(baseline).resolve(), large)
        now, tenth = cost(REPORTS.parent, large), cost(REPORTS.parent, small)
    comparisons = {
        f"{rows} rows, against the baseline": (before, 1.5),
        f"{rows} rows, against {rows // 10}": (tenth, 12),
    }
    table = [
        {
            "what": what,
            "other_seconds": round(other, 1),
            "seconds": round(now, 1),
            "ratio": round(now / other, 2),
            "target": target,
            "processor": processor(),
        }
        for what, (other, target) in comparisons.items()
    ]
    write_rows(REPORTS / "data_time.csv", table)
    print(*table, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
