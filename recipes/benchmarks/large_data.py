"""python recipes/benchmarks/large_data.py

1. `recommend` from a cold cache on Imagenette, and on a folder with ten times its images (each
   file ten times, with the JPEG's own tables changed so that no two decode alike). The ranges are
   narrow, so that reading the data weighs more than it does by default.
2. Getting 12-megapixel JPEGs ready for 224 px, against one pass of ImageFolder and DataLoader.

Writes reports/large_data.csv.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from widthtune.data.images import prepare
from widthtune.data.named import data_home
from widthtune.data.opening import open_source

from machine import REPORTS, append_row, processor, recommend, write_copies

SOURCE = data_home() / "imagenette2-160"
FLAGS = ["--model", "resnet18", "--widths", "0.125", "--resolutions", "64,128"]


def write_photos(root):
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 4, (3000, 4000, 1)).astype(np.int16)  # so that files are of real size
    for number, path in enumerate(sorted(SOURCE.glob("val/*/*.JPEG"))[::40]):
        (folder := root / str(number % 2)).mkdir(parents=True, exist_ok=True)
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path.name, quality=90)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    (rows := REPORTS / "large_data.csv").unlink(missing_ok=True)

    def record(what, baseline, ours):
        row = {"what": what, "baseline": round(baseline, 2), "measured": round(ours, 2)}
        append_row(rows, row | {"ratio": round(ours / baseline, 3), "processor": processor()})

    with tempfile.TemporaryDirectory() as folder:
        write_copies(SOURCE, tenfold := Path(folder, "tenfold"), 10)
        usual, large = (recommend(*FLAGS, "--data", data) for data in (SOURCE, tenfold))
        record("seconds at ten times the images", usual.seconds, large.seconds)
        record("peak GB at ten times the images", usual.peak_gb, large.peak_gb)
        write_photos(photos := Path(folder, "photos"))
        os.environ["WIDTHTUNE_CACHE"] = f"{folder}/cache"
        ours = timed(lambda: prepare(open_source(photos), 224))
        dataset = ImageFolder(photos, T.Compose([T.Resize(224), T.CenterCrop(224), T.ToTensor()]))
        theirs = timed(lambda: list(DataLoader(dataset, 5, num_workers=os.cpu_count())))
        record(f"seconds to read {len(dataset)} photos of 12 megapixels", theirs, ours)


if __name__ == "__main__":
    main()
