"""Read paths as users type them, and write files whole or not at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from widthtune.errors import WidthtuneError


def user_path(path: str | os.PathLike[str]) -> Path:
    """Absolute, with `~` as a shell reads it: `~results` is a name unless it is a user's."""
    # Path's own methods raise on an unknown user and on a loop of links.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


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
    with writing(path.parent):
        if path.is_dir():
            raise WidthtuneError(f"{path} is a folder. Add a file's name to it.")
        partial = path.with_name(path.name + ".partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
