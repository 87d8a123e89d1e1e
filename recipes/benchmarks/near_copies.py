"""python recipes/benchmarks/near_copies.py SHEETS

How well near copies are found and kept on one side. It needs `trashnet`, `caltech101` and
`cifar10` as class folders, `camvid/*/images`, Imagenette and Fashion-MNIST in $WIDTHTUNE_DATA.

1. How many images of each set are grouped. A contact sheet of a sample of them, each beside
   another of its group, goes to the folder SHEETS, to count the wrong ones by eye.
2. How many edited copies are found among the images of Imagenette.
3. How many of CamVid's neighbouring frames straddle the hold-out.
4. What a small network scores on arbitrary labels, given to sets of near copies.

The last two are set beside the hold-out of format 1, which drew images at random.
Writes reports/near_copies.csv.
"""

import io
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import widthtune
from widthtune.data.images import prepare
from widthtune.data.named import data_home
from widthtune.data.opening import open_source
from widthtune.data.source import Item, Source

from machine import REPORTS, append_row

SETS = ("trashnet", "imagenette", "cifar10", "caltech101", "fashion-mnist")
SAMPLE, TILE = 60, 80
ROWS = REPORTS / "near_copies.csv"
rng = np.random.default_rng(0)


def record(check, case, count, total):
    share = round(count / total, 4)
    append_row(ROWS, {"check": check, "case": case, "count": count, "of": total, "share": share})


def opened(item):
    raw = item.load()
    return (
        Image.fromarray(raw.squeeze()) if isinstance(raw, np.ndarray) else Image.open(raw)
    ).convert("RGB")


def cropped(image, share):
    x, y = rng.uniform(0, share, 2).tolist()
    box = (x, y, x + 1 - share, y + 1 - share)
    return image.crop([round(edge * side) for edge, side in zip(box, image.size * 2, strict=True)])


def encoded(image, quality=75):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


EDITS = {
    "JPEG quality 30": partial(encoded, quality=30),
    "half the size": lambda image: image.reduce(2),
    "5% cropped": partial(cropped, share=0.05),
    "10% cropped": partial(cropped, share=0.1),
    "20% cropped": partial(cropped, share=0.2),
    "25% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "mirrored and 5% cropped": lambda image: ImageOps.mirror(cropped(image, 0.05)),
    "turned by 90 degrees": lambda image: image.rotate(90, expand=True),
    "turned by 5 degrees": lambda image: image.rotate(5, Image.BILINEAR),
}


def grouped(name, sheets):
    source = open_source(data_home() / name if name in ("trashnet", "caltech101") else name)
    items = [item._replace(name=str(n)) for n, item in enumerate([*source.train, *source.val])]
    sets = prepare(replace(source, train=items, val=()), 32).summary.near_copy_files
    members = [(member, names) for names in sets for member in names]
    record("grouped", name, len(members), len(items))
    record("largest group", name, max(map(len, sets), default=1), len(items))
    sheet = Image.new("RGB", (10 * (2 * TILE + 10), SAMPLE // 10 * (TILE + 6)), "red")
    for place, chosen in enumerate(rng.permutation(len(members))[:SAMPLE].tolist()):
        member, names = members[chosen]
        for side, shown in enumerate((member, rng.choice([n for n in names if n != member]))):
            corner = place % 10 * (2 * TILE + 10) + side * TILE, place // 10 * (TILE + 6)
            sheet.paste(opened(items[int(shown)]).resize((TILE, TILE)), corner)
    sheet.save(Path(sheets, f"{name}.png"))


def recall(photos, each=100):
    items, originals = list(photos), iter(rng.permutation(len(photos)))
    for edit, change in EDITS.items():
        for _ in range(each):
            original = photos[next(originals)]
            copy = encoded(change(opened(original)))
            items.append(Item(f"{edit}/{original.name}", original.label, copy.copy, int))
    summary = prepare(Source("edits", items, cache=False), 32).summary
    sets = [*summary.near_copy_files, *summary.duplicate_files]
    found = [name for names in sets for name in names if name.partition("/")[2] in names]
    for edit in EDITS:
        record("copies found", edit, sum(name.startswith(f"{edit}/") for name in found), each)


def frames():
    paths = sorted(data_home().glob("camvid/*/images/*"), key=lambda path: path.name)
    films = np.array([path.name.split("_")[0] for path in paths])
    numbers = np.array([int(path.stem.split("_")[1].lstrip("f")) for path in paths])
    items = [
        Item(path.name, str(film), partial(str, path), partial(str, path))
        for path, film in zip(paths, films, strict=True)
    ]
    source, steps = Source("camvid", items), np.where(films[1:] == films[:-1], np.diff(numbers), 0)
    ours = prepare(source, 32)
    for split, images in (("now", ours), ("format 1", prepare(source, 32, format_1=True))):
        val = np.isin(ours.fingerprints, images.fingerprints[images.val.rows])
        for gap, near in (("1/15 s", (steps > 0) & (steps <= 2)), ("1 s", steps == 30)):
            straddling = int((val[1:] != val[:-1])[near].sum())
            record("frames that straddle", f"{gap} apart, {split}", straddling, int(near.sum()))


def chance(photos, count=300, copies=6):
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
    originals = [opened(photo) for photo in photos[:: len(photos) // count][:count]]
    pixels = np.stack(
        [
            encoded(cropped(image, 0.05)).resize((32, 32))
            for image in originals
            for _ in range(copies)
        ]
    )
    labels = rng.permutation(np.arange(count) % 2).repeat(copies)
    ours, old = (prepare(open_source((pixels, labels)), 32, format_1=f) for f in (False, True))
    leaked = np.isin(ours.val.rows // copies, ours.train.rows // copies)
    record("validation images with a copy in training", "now", int(leaked.sum()), len(leaked))
    drawn = [(old.read(split.rows), split.labels) for split in (old.train, old.val)]
    for split, (data, val) in (("now", ((pixels, labels), None)), ("format 1", drawn)):
        with tempfile.TemporaryDirectory() as out:
            trained = widthtune.train(
                "resnet18", data, 0.125, 32, val=val, epochs=20, flip=False, shift=0, out=out
            )
        scored = trained.data.val
        record("right on arbitrary labels", split, round(trained.accuracy * scored), scored)


def main(sheets):
    ROWS.unlink(missing_ok=True)
    Path(sheets).mkdir(parents=True, exist_ok=True)
    for name in SETS:
        grouped(name, sheets)
    photos = open_source("imagenette").train
    recall(photos)
    frames()
    chance(photos)


if __name__ == "__main__":
    main(*sys.argv[1:])
