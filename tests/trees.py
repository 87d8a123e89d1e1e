"""Data sets of which only the names matter."""

import io
import re
from collections import Counter

import numpy as np
from PIL import Image

from widthtune.data.opening import open_source
from widthtune.settings import ReadOptions


def _png(pixels):
    Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


PHOTO = _png(np.random.default_rng(0).integers(0, 256, (16, 16, 3)))
MASK = _png(np.tri(16) * 255)


def expand(pattern):
    """As a shell does with `{cat,dog}/{0..3}.jpg`."""
    if not (found := re.search(r"\{(.*?)\}", pattern)):
        return [pattern]
    first, dots, last = found[1].partition("..")
    choices = range(int(first), int(last) + 1) if dots else found[1].split(",")
    start, end = pattern[: found.start()], pattern[found.end() :]
    return [f"{start}{choice}{rest}" for choice in choices for rest in expand(end)]


def lay(root, patterns, masks=""):
    """Write the files of each pattern; patterns are set apart by spaces."""
    for content, text in ((PHOTO, patterns), (MASK, masks)):
        for name in (name for pattern in text.split() for name in expand(pattern)):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
    return root


def sheet(path, header, rows, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *rows]).strip("\n") + "\n", encoding)
    return path


def read(data, val=None, **options):
    return open_source(data, val, options=ReadOptions(**options))


def sides(source):
    """How many images of each class train, and how many validate."""
    return tuple(dict(Counter(item.label for item in part)) for part in (source.train, source.val))


def said(source):
    return " ".join(source.notes)
