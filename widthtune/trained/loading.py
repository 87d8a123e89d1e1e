"""The model that `inspect` looks at, with the images that it may be scored on."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from widthtune.data.batches import Batches
from widthtune.data.images import Images
from widthtune.data.preprocess import Preprocess
from widthtune.errors import WidthtuneError
from widthtune.models.builder import Builder
from widthtune.models.catalogue import ModelLike, described_by
from widthtune.models.checkpoints import Checkpoint, load_weights, per_channel, some
from widthtune.models.receptive_field import ReceptiveField, receptive_fields
from widthtune.models.variant import Variant
from widthtune.records import SETTINGS, read_json
from widthtune.shapes import Size
from widthtune.trained.diagnosis import State
from widthtune.trained.feeding import (
    Classes,
    Feeding,
    Origin,
    class_order,
    natural_order,
    renumbered,
    settle,
)
from widthtune.training import saved
from widthtune.training.loop import Trainer
from widthtune.training.recipe import (
    SAMPLE,
    Recipe,
    full_convolutions,
    peak_rate,
    sample_sizes,
    short_recipe,
)
from widthtune.training.task import Job
from widthtune.training.trial import Run, make_trainer

_NO_TRAINING = Recipe(0, 0)
_ASPECTS = ("resolution", "normalisation", "classes")


@dataclass(frozen=True)
class Given:
    """What the user says of the weights; None where they say nothing."""

    width: float | None
    resolution: Size | None
    mean: Any
    std: Any
    classes: Classes | None

    def variant(self, resolution: Size) -> Variant:
        return Variant(
            1.0 if self.width is None else self.width,
            resolution if self.resolution is None else self.resolution,
        )

    def refuse_feeding(self, reason: str) -> None:
        if any(value is not None for value in (self.mean, self.std, self.classes)):
            raise WidthtuneError(f"{reason}. Leave out --mean, --std and --classes.")


@dataclass(frozen=True)
class Subject:
    variant: Variant
    state: State
    trainer: Trainer
    fields: dict[str, ReceptiveField]
    full_convolutions: bool
    feeding: Feeding | None = None  # None after a short run, which is fed as it was trained
    foreign: bool = False  # its weights were trained elsewhere, so it may be fed wrongly
    unscored: str | None = None  # why it gets no accuracy
    notes: tuple[str, ...] = ()


def to_train_briefly(job: Job, given: Given, steps: int | None, seed: int) -> Subject:
    given.refuse_feeding("Without --checkpoint or --pretrained, widthtune trains the model itself")
    variant = given.variant(given.resolution or job.default_resolution())
    sample = job.builder.sample(variant)
    recipe = short_recipe(
        peak_rate(sample, False, False),
        False,
        steps,
        job.task.augmentation.shift,
        job.task.augmentation.flip,
    )
    images = job.decode(variant.resolution, sample_sizes(recipe))
    run = Run(**variant.axes(), recipe=recipe, seed=seed)
    fields = receptive_fields(sample, job.builder.example(variant.resolution))
    trainer = make_trainer(job.builder, images, run, job.device)
    return Subject(variant, "short run", trainer, fields, full_convolutions(sample))


def from_folder(job: Job, given: Given, card: saved.Trained, model: ModelLike) -> Subject:
    """What `train` saved says its own size, preprocessing, classes and training images."""
    folder, preprocess = card.directory, card.preprocess
    given.refuse_feeding(f"{folder} holds its own normalisation and classes")
    if given.width not in (None, card.width) or given.resolution not in (None, card.resolution):
        raise WidthtuneError(f"{folder} has {card.label}. Leave the size out.")
    network, trained_on = saved.network(card, model), saved.trained_on(folder)
    unscored, notes = None, []
    if trained_on is not None:
        images = job.decode(card.resolution, SAMPLE, like=preprocess, trained_on=trained_on)
    else:
        images = job.decode(card.resolution, like=preprocess, format_1=True)
        settings = read_json(folder / SETTINGS) if (folder / SETTINGS).exists() else {}
        if images.digest != settings.get("data"):
            unknown = (
                "This is not the data that it was trained on, or it has changed since, and a "
                "folder of format 1 does not list its training images."
            )
            if job.source.val:
                notes.append(f"{unknown} The validation images are taken to be new to it.")
            else:
                unscored = f"{unknown} For an accuracy and a verdict, give unseen ones with --val."
    if (kind := images.summary.target) != card.target.kind or (
        kind != "class" and images.summary.classes != card.classes
    ):
        raise WidthtuneError(
            f"The data's labels ({some(images.summary.classes)}) are not those that the model "
            f"predicts ({some(card.classes)}). Give its own --data, read with the same --label."
        )
    if kind == "class":
        images = renumbered(images, card.classes, "Give its own --data")
    origins: dict[str, Origin] = dict.fromkeys(_ASPECTS, "saved")
    feeding = Feeding(card.resolution, preprocess.mean, preprocess.std, card.classes, origins)
    subject = _ready(job, card.variant, network, images, preprocess, feeding)
    if kind != "class":
        subject.trainer.target = card.target
    return replace(subject, unscored=unscored, notes=tuple(notes))


def from_weights(job: Job, given: Given, checkpoint: Checkpoint | None) -> Subject:
    """From a checkpoint, or else the pretrained weights that the model comes with."""
    if job.source.target != "class":
        raise WidthtuneError(
            "Weights from elsewhere don't say which tag or number each output is, or in what "
            "units. Fit them with `widthtune train`, with the same --checkpoint or --pretrained, "
            "and inspect its folder."
        )
    variant = given.variant((checkpoint and checkpoint.resolution) or job.family.resolution)
    job.builder.sample(variant)  # a size that can't be built is refused before decoding
    images = job.decode(variant.resolution, SAMPLE)
    classes, origin = _classes(given, checkpoint, images.summary.classes)
    job.builder.set_classes(len(classes))
    network = job.builder.build(variant)
    notes, unscored = [], None
    if checkpoint and (outside := load_weights(network, checkpoint)):
        notes.append(f"Not loaded, as they lie outside the model: {some(outside)}.")
    if not checkpoint and job.family.fresh and given.classes is None:
        unscored = (
            "Pretrained weights know other classes. For an accuracy, run `widthtune train "
            "--pretrained` and give its folder as --checkpoint."
        )
    elif not checkpoint and (outputs := _stock_outputs(job, variant)) != len(classes):
        unscored = (
            f"It has {outputs:,} outputs for {len(classes):,} classes, so there is no accuracy. "
            "Name them all with --classes."
        )
    elif not job.source.val:
        notes.append(
            "If the weights were trained on the images that are held out here, the accuracy is "
            "flattered. Give unseen ones with --val."
        )
    mean, std, source = _normalisation(given, checkpoint, job, network, images)
    stated = settle(given.resolution, checkpoint and checkpoint.resolution, 0)[1]
    origins = dict(zip(_ASPECTS, (stated, source, origin), strict=True))
    feeding = Feeding(variant.resolution, mean, std, classes, origins)
    images = renumbered(images, classes, "Name the model's classes in order with --classes")
    preprocess = images.preprocess(variant.resolution, mean, std, job.builder.channels)
    return replace(
        _ready(job, variant, network, images, preprocess, feeding),
        state="trained" if checkpoint else "pretrained",
        foreign=True,
        unscored=unscored,
        notes=tuple(notes),
    )


def _stock_outputs(job: Job, variant: Variant) -> int:
    stock = Builder(job.family, None, job.builder.channels, pretrained=True)
    return stock.outputs(stock.sample(variant), variant.resolution)


def _classes(
    given: Given, checkpoint: Checkpoint | None, present: tuple[str, ...]
) -> tuple[tuple[str, ...], Origin]:
    own = checkpoint.classes if checkpoint else None
    # Names such as "plane" for the folder "airplane" are no reason to refuse.
    own = own if own and set(present) <= set(own) else None
    usual = natural_order(present) if checkpoint and checkpoint.from_timm else present
    return settle(
        None if given.classes is None else class_order(given.classes, present), own, usual
    )


def _normalisation(
    given: Given, checkpoint: Checkpoint | None, job: Job, network: nn.Module, images: Images
) -> tuple[tuple[float, ...], tuple[float, ...], Origin]:
    channels = len(images.mean)
    usual = described_by(job.family, network).normalisation
    usual = usual if channels == len(usual[0]) else (images.mean, images.std)
    (mean, of_mean), (std, of_std) = (
        settle(given.mean, checkpoint and checkpoint.mean, usual[0]),
        settle(given.std, checkpoint and checkpoint.std, usual[1]),
    )
    origin = of_std if of_mean == "assumed" else of_mean
    return per_channel("mean", mean, channels), per_channel("std", std, channels), origin


def _ready(
    job: Job,
    variant: Variant,
    network: nn.Module,
    images: Images,
    preprocess: Preprocess,
    feeding: Feeding,
) -> Subject:
    fields = receptive_fields(network, torch.randn(2, preprocess.channels, *variant.input))
    trainer = Trainer(network, Batches(images, preprocess, job.device), _NO_TRAINING, 0)
    return Subject(variant, "trained", trainer, fields, full_convolutions(network), feeding)
