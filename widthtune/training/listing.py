"""A digest of a whole data set that needs no decoding, and does not depend on where it lies."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from widthtune.data.source import Source

READ_IN_FULL = 64


def listing_digest(source: Source) -> str:
    """Of every label, every file's name and size, and the content of a few images."""
    items = [*source.train, *source.val]
    digest = hashlib.sha256(repr((len(source.train), [item.label for item in items])).encode())
    in_files = False
    # Where the source can't vouch for its pixels, they may be drawn anew at each reading.
    for item in items[:: 1 + len(items) // READ_IN_FULL] if source.cache else ():
        with suppress(Exception):  # what can't be read is reported when it is decoded
            in_files = isinstance(raw := item.load(), str | os.PathLike)
            digest.update(Path(raw).read_bytes() if in_files else np.asarray(raw).tobytes())
    for item in items if in_files else ():
        with suppress(Exception):
            path = Path(item.load())
            digest.update(repr((path.name, path.stat().st_size)).encode())
    return digest.hexdigest()
