"""Write files whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from widthtune.errors import WidthtuneError


@contextmanager
def writing(where: Path) -> Iterator[None]:
    """Turn a full disk or a closed folder into a message."""
    try:
        yield
    except OSError as error:
        remedy = (
            "Free some space and run the same command; it takes up where it stopped."
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            else "Choose a folder that you can write to."
        )
        raise WidthtuneError(f"Can't write to {where}: {error.strerror}. {remedy}") from error


def replace_file(path: Path, content: bytes) -> None:
    """A kill or a full disk leaves the old file. The caller keeps other writers out."""
    partial = path.with_name(path.name + ".partial")
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
