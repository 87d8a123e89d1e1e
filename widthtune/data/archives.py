"""Unpack zip and tar files so that a half-finished job is never taken for a whole one."""

import hashlib
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from widthtune.data import cache
from widthtune.errors import WidthtuneError, first_line
from widthtune.files import writing
from widthtune.progress import Progress

EXTENSIONS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MOST_BYTES = 200e9
MOST_FILES = 5_000_000
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)


def unpack(archive: Path, target: Path, progress: Progress) -> None:
    """Fill the folder `target`, which appears only once it is complete."""
    partial = target.with_name(f".{target.name}.partial")
    with writing(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            if target.exists():
                return
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                _extract(archive, partial, _meter(archive, partial, progress))
                inner = partial / target.name
                (inner if inner.is_dir() else partial).rename(target)
            except _DAMAGE as error:
                raise WidthtuneError(
                    f"{archive} can't be unpacked: {first_line(error)}. Fetch it again, or unpack "
                    "it yourself and give the folder."
                ) from error
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    progress(f"Unpacking {archive.name}", 1, 1)


def _meter(archive: Path, folder: Path, progress: Progress) -> Callable[[int, int], None]:
    room, size, count = min(MOST_BYTES, shutil.disk_usage(folder).free), 0, 0

    def admit(files: int, length: int) -> None:
        nonlocal size, count
        size, count = size + length, count + files
        if size > room or count > MOST_FILES:
            raise WidthtuneError(
                f"{archive} holds more than {room / 1e9:.0f} GB or {MOST_FILES:,} files, the most "
                f"that is unpacked into {folder.parent}. Unpack it yourself and give the folder."
            )
        progress(f"Unpacking {archive.name}", count, 0)

    return admit


def _extract(archive: Path, folder: Path, admit: Callable[[int, int], None]) -> None:
    def checked(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        admit(1, member.size)
        return tarfile.data_filter(member, path)  # refuses paths and links that lead outside

    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            admit(len(zipped.infolist()), sum(member.file_size for member in zipped.infolist()))
            zipped.extractall(folder)  # drops `..` and leading slashes from names
    else:
        with tarfile.open(archive) as tarred:
            tarred.extractall(folder, filter=checked)


def unpacked(archive: Path, progress: Progress) -> Path:
    """The user's archive as a folder in the cache; a changed archive gets a new one."""
    status = archive.stat()
    stamp = archive, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    key = hashlib.sha256(repr(stamp).encode()).hexdigest()
    target = cache.home() / cache.UNPACKED / key[:32]
    unpack(archive, target, progress)
    os.utime(target)  # marks it as in use
    return target
