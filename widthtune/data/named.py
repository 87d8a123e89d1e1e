"""Public data sets by name, downloaded once."""

import gzip
import hashlib
import http.client
import os
import urllib.request
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from widthtune.data import cache
from widthtune.data.archives import unpack
from widthtune.data.arrays import array_items
from widthtune.data.folders import read_folders
from widthtune.data.listing import list_files
from widthtune.data.reading import assemble
from widthtune.data.source import Source
from widthtune.errors import WidthtuneError, first_line
from widthtune.files import user_path, writing
from widthtune.progress import Progress

TIMEOUT = 30
_WOOF = "https://s3.amazonaws.com/fast-ai-imageclas/imagewoof2-160.tgz"


@dataclass(frozen=True)
class Remote:
    url: str
    md5: str | None = None  # without one, the archive's own checksum has to do


@dataclass(frozen=True)
class Named:
    folder: str
    files: tuple[Remote, ...]
    images: int


def _torchvision(name: str) -> Any:
    """It takes as long to import as torch, and a folder of images does not need it."""
    return getattr(import_module("torchvision.datasets"), name)


def _imagenette(side: int) -> Named:
    remote = Remote(*_torchvision("Imagenette")._ARCHIVES[f"{side}px"])
    return Named(f"imagenette2-{side}", (remote,), 13_394)


def _cifar(name: str) -> Named:
    kind = _torchvision(name)
    return Named(kind.base_folder, (Remote(kind.url, kind.tgz_md5),), 60_000)


def _fashion() -> Named:
    kind = _torchvision("FashionMNIST")
    files = tuple(Remote(kind.mirrors[0] + file, md5) for file, md5 in kind.resources)
    return Named("fashion-mnist", files, 70_000)


NAMED: dict[str, Callable[[], Named]] = {
    "imagenette": lambda: _imagenette(160),
    "imagenette-320": lambda: _imagenette(320),
    "imagewoof": lambda: Named("imagewoof2-160", (Remote(_WOOF),), 12_954),
    "cifar10": lambda: _cifar("CIFAR10"),
    "cifar100": lambda: _cifar("CIFAR100"),
    "fashion-mnist": _fashion,
}


def data_home() -> Path:
    return user_path(os.environ.get("WIDTHTUNE_DATA") or cache.home() / "data")


def read_named(name: str, progress: Progress) -> Source:
    named, home = NAMED[name](), data_home()
    folder = home / named.folder
    if name == "fashion-mnist":
        folder = theirs if (theirs := home / "FashionMNIST" / "raw").is_dir() else folder
        return _read_idx(name, [_fetch(remote, folder, progress) for remote in named.files])
    if not folder.exists() and (home / name).is_dir():
        folder = home / name
    elif not folder.exists():
        unpack(_fetch(named.files[0], home, progress), folder, progress)
    try:
        source = (
            _read_cifar(name, home)
            if folder.name.startswith("cifar-")
            else assemble(name, read_folders(list_files(folder), set(), name, as_they_are=False))
        )
        whole = (
            {item.label for item in source.train} == {item.label for item in source.val} != set()
        )
    except RuntimeError, WidthtuneError:
        whole = False
    if not whole:
        raise WidthtuneError(f"{folder} is not a whole copy of {name}. Remove it, and run again.")
    if (count := len(source.train) + len(source.val)) != named.images:
        note = f"This copy has {count:,} of {named.images:,} images; remove {folder} to renew it."
        source = replace(source, notes=(*source.notes, note))
    return source


def _fetch(remote: Remote, folder: Path, progress: Progress) -> Path:
    # torchvision's download has no timeout, retries without TLS and keeps a half-written file.
    path = folder / remote.url.rpartition("/")[2]
    if path.exists():
        return path
    partial, digest = path.with_name(f".{path.name}.partial"), hashlib.md5(usedforsecurity=False)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire()
    with lock:
        if path.exists():
            return path
        try:
            with (
                urllib.request.urlopen(remote.url, timeout=TIMEOUT) as reply,
                partial.open("wb") as file,
            ):
                total = reply.length or 0
                while block := reply.read(1 << 18):
                    with writing(folder):
                        file.write(block)
                    digest.update(block)
                    progress(f"Downloading {path.name}", file.tell(), total)
                if reply.length or remote.md5 not in (None, digest.hexdigest()):
                    raise OSError("it arrived cut short or damaged")
            return partial.replace(path)
        except (OSError, http.client.HTTPException) as error:
            raise WidthtuneError(
                f"Can't download {remote.url}: {first_line(error)}. Try again, or fetch it another "
                f"way and put it at {path}."
            ) from error
        finally:
            partial.unlink(missing_ok=True)


def _read_cifar(name: str, home: Path) -> Source:
    kind = _torchvision(name.upper())
    parts = [kind(home, train=train) for train in (True, False)]
    classes = parts[0].classes
    train, val = (array_items(part.data, [classes[t] for t in part.targets]) for part in parts)
    return Source(name, train, val, classes=classes)


def _read_idx(name: str, paths: list[Path]) -> Source:
    def read(path: Path, header: int) -> np.ndarray:
        try:
            return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise WidthtuneError(f"{path} is damaged. Remove it, and run again.") from error

    classes = _torchvision("FashionMNIST").classes
    train, val = (
        array_items(read(images, 16).reshape(-1, 28, 28, 1), [classes[n] for n in read(labels, 8)])
        for images, labels in (paths[:2], paths[2:])
    )
    return Source(name, train, val, classes=classes)
