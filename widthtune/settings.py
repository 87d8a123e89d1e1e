"""Each setting, declared once. Its default, check, flag, help and part in resuming follow from it.

Nothing here imports torch, so that `--help` and a mistyped value are answered at once.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial, wraps
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from widthtune.errors import WidthtuneError
from widthtune.quantities import COUNTS, SECONDS, numbers, quantity, whole

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[[str, Any], Any]
Optimizer = Literal["adamw", "sgd"]
Fit = Literal["crop", "pad", "stretch"]

BUDGET, IMAGES, FULL, SCALE = "Budget", "Images", "Full training", "Scaling out"
WHOLE = "none"  # among --cuts
MOST_LISTED = 32


@dataclass(frozen=True)
class About:
    help: str
    check: Check | None  # raises, or returns the value in its plain form
    panel: str | None
    typed_as: type  # on the command line
    keyed: bool  # whether another value makes another search


def setting(
    default: Any,
    help: str,
    check: Check | None = None,
    panel: str | None = None,
    typed_as: type = str,
    keyed: bool = False,
) -> Any:
    return field(default=default, metadata={"about": About(help, check, panel, typed_as, keyed)})


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for item in fields(self):
            value, check = getattr(self, item.name), item.metadata["about"].check
            if check and (value is not None or item.default is not None):
                object.__setattr__(self, item.name, check(item.name, value))

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        return cls(**{f.name: keywords[f.name] for f in fields(cls) if f.name in keywords})

    def key(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.metadata["about"].keyed}


def takes(*records: type[Settings]) -> Callable[[Function], Function]:
    """Spell out a function's `**keywords` as the records' fields, and refuse any other."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        keywords = [
            inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default)
            for record in records
            for f in fields(record)
        ]
        signature = signature.replace(parameters=[*signature.parameters.values()][:-1] + keywords)

        @wraps(function)
        def checked(*arguments: Any, **given: Any) -> Any:
            signature.bind(*arguments, **given)
            return function(*arguments, **given)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        return checked

    return decorate


def _whole(least: int, most: int) -> Check:
    return partial(whole, least=least, most=most)


check_steps = _whole(1, 1_000_000)


def _amount(units: Mapping[str, float], example: str) -> Check:
    return partial(quantity, units=units, example=example)


def _up_to(most: float, meaning: str) -> Check:
    def check(name: str, value: Any) -> float:
        if not isinstance(value, Real) or not 0 <= float(value) <= most:
            raise WidthtuneError(f"{name} is {meaning}, from 0 to {most:g}, not {value!r}.")
        return float(value)

    return check


def _one_of(*words: str) -> Check:
    def check(name: str, value: Any) -> str:
        if value not in words:
            choices = f"{', '.join(words[:-1])} or {words[-1]}"
            raise WidthtuneError(f"{name} must be {choices}, not {value!r}.")
        return value

    return check


def _few(name: str, values: list[Any]) -> tuple[Any, ...]:
    if not 0 < len(values) <= MOST_LISTED:
        raise WidthtuneError(f"Give from 1 to {MOST_LISTED} {name}, not {len(values)}.")
    return tuple(values)


def _widths(name: str, value: Any) -> tuple[float, ...]:
    return _few(name, numbers(name, value, "0.25,0.5,1"))


def _sides(name: str, value: Any) -> tuple[int, ...]:
    return _few(name, [int(n) if n.is_integer() else n for n in numbers(name, value, "64,128")])


def cut_name(value: Any) -> str | None:
    """None for the whole network, however that is written."""
    if value is not None and not isinstance(value, str):
        raise WidthtuneError(f"A cut is a module's name, such as layer3, or none; not {value!r}.")
    return None if value is None or value.strip().lower() in (WHOLE, "") else value.strip()


def _cuts(name: str, value: Any) -> tuple[str | None, ...]:
    listed = value if isinstance(value, Iterable) else [value]
    items = re.findall(r"[^,;\s]+", value) if isinstance(value, str) else listed
    return _few(name, sorted(set(map(cut_name, items)), key=lambda cut: cut or ""))


@dataclass(frozen=True)
class ReadOptions(Settings):
    """What the user has settled where the data can be read in more than one way."""

    label: str | None = setting(
        None,
        "The table's column of labels, a,b,c for a column per class, or `folder` for the "
        "folders' names.",
        panel=IMAGES,
    )
    group: str | None = setting(
        None,
        "A column, such as a patient's id, whose images stay on one side of the split; or `none`.",
        panel=IMAGES,
    )
    encoding: str | None = setting(None, "The table's encoding, such as cp1252.", panel=IMAGES)
    target: str | None = setting(None, "What a label is: class, tags or number.", panel=IMAGES)


@dataclass(frozen=True)
class Augmentation(Settings):
    fit: Fit = setting(
        "crop",
        "How images become square: crop, pad or stretch.",
        _one_of("crop", "pad", "stretch"),
        IMAGES,
    )
    flip: bool = setting(
        True, "Mirror images in training. Wrong for text and digits.", None, IMAGES, bool
    )
    shift: float = setting(
        0.125,
        "Move images by up to this share of their side.",
        _up_to(0.5, "a share of the side"),
        IMAGES,
        float,
    )


@dataclass(frozen=True)
class Schedule(Settings):
    """The parts of the full recipe that users set; None leaves one to widthtune."""

    epochs: int | None = setting(
        None, "Default: 15, and at least 2,000 steps.", _whole(1, 100_000), FULL, int
    )
    optimizer: Optimizer = setting("adamw", "adamw or sgd.", _one_of("adamw", "sgd"), FULL)
    lr: float | None = setting(
        None,
        "The peak learning rate. Default: to suit the model.",
        _amount({"": 1}, "0.003"),
        FULL,
        float,
    )
    batch_size: int = setting(64, "Images in a step.", _whole(2, 65_536), FULL, int)


@dataclass(frozen=True)
class Setup(Settings):
    """What every job that trains or measures takes."""

    val: Any = setting(None, "Validation images kept elsewhere.", panel=IMAGES)
    pretrained: bool = setting(
        False, "Start from pretrained weights, at width 1.", typed_as=bool, keyed=True
    )
    seed: int = setting(
        0,
        "Repeats a run: exactly on the same CPU, and closely on a GPU.",
        _whole(0, 2**32 - 1),
        None,
        int,
        True,
    )
    device: Any = setting(None, "cpu, cuda, cuda:N or mps. Default: the best there is.")


@dataclass(frozen=True)
class Saving(Settings):
    out: Any = setting(None, "Where to save. Default: under ./widthtune-runs.", typed_as=Path)


@dataclass(frozen=True)
class Offer(Settings):
    """The variants to choose from, and what to choose by."""

    widths: tuple[float, ...] | None = setting(
        None, "Such as 0.25,0.5,1. Default: 1/8 to 2.", _widths, keyed=True
    )
    resolutions: tuple[int, ...] | None = setting(
        None, "Such as 64,128. Default: 32 px to the model's own.", _sides, keyed=True
    )
    cuts: tuple[str | None, ...] | None = setting(
        None,
        "The modules after which the network may end, such as none,layer3; none keeps it whole. "
        "Default: whole, or without its last stages.",
        _cuts,
        keyed=True,
    )
    max_params: float | None = setting(
        None, "The most parameters, such as 3M.", _amount(COUNTS, "3M"), BUDGET, keyed=True
    )
    max_macs: float | None = setting(
        None,
        "The most multiply-adds an image, such as 200M.",
        _amount(COUNTS, "200M"),
        BUDGET,
        keyed=True,
    )
    max_latency: float | None = setting(
        None,
        "The longest a batch may take here, such as 5ms.",
        _amount(SECONDS, "5ms"),
        BUDGET,
        keyed=True,
    )
    latency_batch: int = setting(1, "Images in that batch.", _whole(1, 4096), BUDGET, int, True)
    tolerance: float = setting(
        1.0,
        "With no limit set: points to give up for a cheaper size.",
        _up_to(100, "in points of accuracy"),
        BUDGET,
        float,
        True,
    )
    steps: int | None = setting(
        None,
        "Steps in a short run. Default: 300, and 900 if that learns too little.",
        check_steps,
        None,
        int,
        True,
    )


@dataclass(frozen=True)
class Running(Settings):
    """How a search is carried out."""

    time: float | None = setting(
        None, "Stop searching after this long, such as 10m.", _amount(SECONDS, "90s or 10m"), BUDGET
    )
    verify: bool = setting(
        False, "Also train the advice and the stock size in full.", None, FULL, bool
    )
    storage: str | None = setting(
        None, "An Optuna storage URL. Default: a file in --out.", panel=SCALE
    )
    sweep: bool = setting(
        False, "Run every size, not the few that the search picks.", None, SCALE, bool, True
    )
    workers: int | None = setting(
        None, "Start a local Dask cluster of this many workers.", _whole(1, 256), SCALE, int
    )
    scheduler: str | None = setting(None, "Join the Dask cluster at this address.", panel=SCALE)


UNSETTLED = ReadOptions()
INSPECT = Setup, ReadOptions, Augmentation
TRAIN = *INSPECT, Schedule, Saving
RECOMMEND = Offer, Running, *TRAIN
