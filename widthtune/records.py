"""Frozen dataclasses to JSON and back, and the folder that one job keeps its files in."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import AliasChoices, Field, TypeAdapter, ValidationError

from widthtune.errors import WidthtuneError, first_line
from widthtune.files import replace_file, writing

FORMAT = 2
SETTINGS = "settings.json"
_RESULTS = (".json", ".safetensors")
_PROGRESS = (".journal", ".pt")
# What a `score` is called in files from when there were only classes.
ONCE_BALANCED_ACCURACY = Field(validation_alias=AliasChoices("score", "balanced_accuracy"))

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def plain(value: Any) -> Any:
    return _adapter(type(value)).dump_python(value, mode="json")


def typed[T](kind: type[T], value: Any) -> T:
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise WidthtuneError(
            f"A saved record is damaged at {place}: {fault['msg']}. Restore it from a copy."
        ) from error


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    replace_file(path, json.dumps({"format": FORMAT, **record}, indent=1).encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise WidthtuneError(
            f"{path} can't be read: {first_line(error)}. Name a folder that widthtune wrote."
        ) from error
    if newer:
        raise WidthtuneError(
            f"{path} has format {record['format']}, and this release reads up to {FORMAT}. "
            "Upgrade widthtune."
        )
    return record


def folder_name(settings: Mapping[str, Any], *words: object) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
    stems = (re.split(r"[/\\:]", str(word))[-1][:40] for word in words)
    return re.sub(r"[^\w.]+", "-", "-".join((*stems, digest)))


def check_claim(
    folder: Path,
    settings: Mapping[str, Any],
    worthless: Callable[[Path], bool],
    follows: Mapping[str, Sequence[str]],
) -> bool:
    """Whether `folder` belongs to these settings. Raises if it holds work that belongs to others.

    `worthless` tells which of the job's own files record nothing but failure. A setting is not
    named as changed if one that it `follows` is.
    """
    files = sorted(path for path in folder.glob("*") if path.name != SETTINGS)
    if not (folder / SETTINGS).exists():
        if theirs := [path.name for path in files if path.suffix in _RESULTS]:
            raise WidthtuneError(f"{folder} holds {theirs[0]} already. Choose another --out.")
        return False
    saved, ours = read_json(folder / SETTINGS), json.loads(json.dumps(settings))
    changed = [key for key in saved | ours if key != "format" and saved.get(key) != ours.get(key)]
    if changed and any(p.suffix in _RESULTS + _PROGRESS and not worthless(p) for p in files):
        causes = [key for key in changed if not set(follows.get(key, ())) & set(changed)]
        raise WidthtuneError(
            f"{folder} holds a run with other settings ({', '.join(causes)}), and is left as it "
            "is. Choose another --out, or leave it out."
        )
    return not changed


@contextmanager
def claim(
    folder: Path,
    settings: Mapping[str, Any],
    worthless: Callable[[Path], bool] = lambda path: False,
    follows: Mapping[str, Sequence[str]] | None = None,
) -> Iterator[None]:
    """Hold `folder` for one job. Once it holds work, only the same settings may take it again."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / ".lock", timeout=0).acquire()
        except Timeout:
            raise WidthtuneError(
                f"Another run is using {folder}. Wait for it, or choose another --out."
            ) from None
    with lock:
        if not check_claim(folder, settings, worthless, follows or {}):
            write_json(folder / SETTINGS, settings)
        yield
