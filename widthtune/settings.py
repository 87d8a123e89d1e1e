"""Each setting, declared once. Its default, check, flag, help and part in resuming follow from it.

Nothing here imports torch, so that `--help` and a mistyped value are answered at once.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import Any, Literal, Self

from widthtune import checks
from widthtune.checks import Check
from widthtune.quantities import BYTES, COUNTS, SECONDS
from widthtune.shapes import Size

Optimizer = Literal["adamw", "sgd"]
Fit = Literal["crop", "pad", "stretch"]
Keyed = bool | Literal["if set"]  # a setting that is newer than some stored searches

BUDGET, IMAGES, FULL, SCALE = "Budget", "Images", "Full training", "Scaling out"
OWN = "Your own weights"


@dataclass(frozen=True)
class About:
    help: str
    check: Check | None
    panel: str | None
    typed_as: type  # on the command line
    keyed: Keyed  # whether another value makes another search


def setting(
    default: Any,
    help: str,
    check: Check | None = None,
    panel: str | None = None,
    typed_as: type = str,
    keyed: Keyed = False,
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
        return {
            item.name: getattr(self, item.name)
            for item in fields(self)
            if (keyed := item.metadata["about"].keyed)
            and (keyed is True or getattr(self, item.name) != item.default)
        }


def takes[Function: Callable[..., Any]](*records: type[Settings]) -> Callable[[Function], Function]:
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


@dataclass(frozen=True)
class ReadOptions(Settings):
    """What the user has settled where the data can be read in more than one way."""

    label: str | None = setting(
        None,
        "The table's column of labels; a,b,c for a column for each class, tag or number; or "
        "`folder` for the folders' names.",
        panel=IMAGES,
    )
    group: str | None = setting(
        None,
        "A column, such as a patient's id, whose images stay on one side of the split; or `none`.",
        panel=IMAGES,
    )
    encoding: str | None = setting(None, "The table's encoding, such as cp1252.", panel=IMAGES)
    target: str | None = setting(
        None, "What a label is: class, tags or number. Default: as it looks.", panel=IMAGES
    )


@dataclass(frozen=True)
class Augmentation(Settings):
    fit: Fit = setting(
        "crop",
        "How images take the input's shape: crop, pad or stretch.",
        checks.one_of("crop", "pad", "stretch"),
        IMAGES,
    )
    flip: bool | None = setting(
        None,
        "Mirror images in training. Wrong for text and digits. Default: on, but off for numbers.",
        None,
        IMAGES,
        bool,
    )
    shift: float = setting(
        0.125,
        "Move images by up to this share of their short side.",
        checks.up_to(0.5, "a share of the short side"),
        IMAGES,
        float,
    )


@dataclass(frozen=True)
class Schedule(Settings):
    """The parts of the full recipe that users set; None leaves one to widthtune."""

    epochs: int | None = setting(
        None,
        "Default: 15 and at least 2,000 steps; to fine-tune, 5 and 400.",
        checks.whole_number(1, 100_000),
        FULL,
        int,
    )
    optimizer: Optimizer = setting("adamw", "adamw or sgd.", checks.one_of("adamw", "sgd"), FULL)
    lr: float | None = setting(
        None,
        "The peak learning rate. Default: to suit the model.",
        checks.amount({"": 1}, "0.003"),
        FULL,
        float,
    )
    batch_size: int | None = setting(
        None,
        "Images in a step. Default: 64, or 32 to fine-tune.",
        checks.whole_number(2, 65_536),
        FULL,
        int,
    )


@dataclass(frozen=True)
class Setup(Settings):
    """What every job that trains or measures takes."""

    val: Any = setting(None, "Validation images kept elsewhere.", panel=IMAGES)
    pretrained: bool = setting(False, "Start from pretrained weights.", typed_as=bool, keyed=True)
    seed: int = setting(
        0,
        "Repeats a run: exactly on the same CPU, and closely on a GPU.",
        checks.whole_number(0, 2**32 - 1),
        None,
        int,
        True,
    )
    device: Any = setting(None, "cpu, cuda, cuda:N or mps. Default: the best there is.")


@dataclass(frozen=True)
class Start(Settings):
    """The user's own trained weights, to start from."""

    checkpoint: Any = setting(
        None,
        "Start from a folder that `train` wrote, or a file of weights for --model.",
        None,
        OWN,
        Path,
    )
    mean: Any = setting(
        None, "The mean that such a file was trained with, as 0.5,0.5,0.5.", None, OWN
    )
    std: Any = setting(None, "Its standard deviation, likewise.", None, OWN)


@dataclass(frozen=True)
class Saving(Settings):
    out: Any = setting(None, "Where to save. Default: under ./widthtune-runs.", typed_as=Path)


@dataclass(frozen=True)
class Offer(Settings):
    """The variants to choose from, and what to choose by."""

    widths: tuple[float, ...] | None = setting(
        None, "Such as 0.25,0.5,1. Default: 1/8 to 2.", checks.widths, keyed=True
    )
    resolutions: tuple[Size, ...] | None = setting(
        None,
        "Such as 64,128, or height x width: 16x128,32x256. Default: 32 px to the model's own, in "
        "a shape that suits the images.",
        checks.resolutions,
        keyed=True,
    )
    cuts: tuple[str | None, ...] | None = setting(
        None,
        "The modules after which the network may end, such as none,layer3; none keeps it whole. "
        "Default: whole, or without its last stages.",
        checks.cuts,
        keyed=True,
    )
    max_params: float | None = setting(
        None, "The most parameters, such as 3M.", checks.amount(COUNTS, "3M"), BUDGET, keyed=True
    )
    max_macs: float | None = setting(
        None,
        "The most multiply-adds an image, such as 200M.",
        checks.amount(COUNTS, "200M"),
        BUDGET,
        keyed=True,
    )
    max_latency: float | None = setting(
        None,
        "The longest a batch may take, such as 5ms.",
        checks.amount(SECONDS, "5ms"),
        BUDGET,
        keyed=True,
    )
    latency_batch: int = setting(
        1, "Images in that batch.", checks.whole_number(1, 4096), BUDGET, int, True
    )
    latency_threads: int = setting(
        1, "CPU threads for it.", checks.whole_number(1, 1024), BUDGET, int, "if set"
    )
    runtime: str = setting(
        "torch",
        "Where latency is measured: torch or onnx.",
        checks.one_of("torch", "onnx"),
        BUDGET,
        keyed="if set",
    )
    latencies: Any = setting(
        None,
        "Or a table of latencies from another device: see `widthtune candidates`.",
        None,
        BUDGET,
        Path,
    )
    max_memory: float | None = setting(
        None,
        "The most that a training step may take, such as 8GB.",
        checks.amount(BYTES, "8GB"),
        BUDGET,
        keyed="if set",
    )
    tolerance: float = setting(
        1.0,
        "With no limit set: points to give up for a cheaper size. A point is a hundredth of "
        "accuracy, mean average precision or R².",
        checks.up_to(100, "in points, or hundredths of the score"),
        BUDGET,
        float,
        True,
    )
    steps: int | None = setting(
        None,
        "Steps in a short run. Default: 300, and 900 if that learns too little.",
        checks.steps,
        None,
        int,
        True,
    )


@dataclass(frozen=True)
class Running(Settings):
    """How a search is carried out."""

    time: float | None = setting(
        None,
        "Stop searching after this long, such as 10m.",
        checks.amount(SECONDS, "90s or 10m"),
        BUDGET,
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
        None,
        "Start a local Dask cluster of this many workers.",
        checks.whole_number(1, 256),
        SCALE,
        int,
    )
    scheduler: str | None = setting(None, "Join the Dask cluster at this address.", panel=SCALE)


UNSETTLED, NO_START = ReadOptions(), Start()
INSPECT = Setup, ReadOptions, Augmentation
TRAIN = *INSPECT, Start, Schedule, Saving
CANDIDATES = Offer, *INSPECT, Start, Saving
RECOMMEND = Offer, Running, *TRAIN
