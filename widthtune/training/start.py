"""Open a job from the keywords that users give, and from their own weights if they have any."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import nn

from widthtune.errors import WidthtuneError
from widthtune.files import user_path
from widthtune.models.catalogue import Family, ModelLike, described_by
from widthtune.models.checkpoints import load_weights, per_channel, read_checkpoint
from widthtune.models.variant import Variant
from widthtune.progress import Progress
from widthtune.settings import Augmentation, ReadOptions, Setup, Start
from widthtune.shapes import Size
from widthtune.training import saved
from widthtune.training.hardware import seeded
from widthtune.training.targets import Numbers
from widthtune.training.task import Job, address


def open_job(
    model: ModelLike | None,
    data: Any,
    setup: Setup,
    keywords: Mapping[str, Any],
    progress: Progress,
) -> Job:
    """A folder that `train` wrote knows its model and its data, and how they were read."""
    start = Start.among(keywords)
    if start.checkpoint and setup.pretrained:
        raise WidthtuneError("Give --checkpoint or --pretrained, not both.")
    card = saved.card_of(user_path(start.checkpoint)) if start.checkpoint else None
    if (card or not start.checkpoint) and (start.mean, start.std) != (None, None):
        raise WidthtuneError("--mean and --std are for a --checkpoint file. Leave them out.")
    if card:
        task = card.task
        model, data = task.model if model is None else model, task.data if data is None else data
        # Mirroring that suited classes or tags may not suit the numbers of other data.
        anew = {"flip": None} if task.augmentation.flip and card.target.kind != "number" else {}
        keywords = asdict(task.augmentation) | anew | dict(keywords)
        if task.data and address(data) == task.data:
            keywords = asdict(task.options) | keywords
            setup = replace(setup, val=task.val) if setup.val is None else setup
        setup = replace(setup, pretrained=task.pretrained)
    if model is None:
        raise WidthtuneError("Name the model, as in --model resnet18.")
    if data is None:
        raise WidthtuneError("Give the images, as in --data ./photos.")
    job = Job(
        model, data, setup, ReadOptions.among(keywords), Augmentation.among(keywords), progress
    )
    if start.checkpoint:
        start = replace(start, checkpoint=str(user_path(start.checkpoint)))
        if card:
            job.trained_on, job.like = saved.trained_on(card.directory), card.preprocess
        job.start_from(_from_folder(job, card, model) if card else _from_file(job, start), start)
    return job


def _holding(family: Family, network: nn.Module, size: Variant) -> Family:
    def build(resolution: Size) -> nn.Module:
        model = copy.deepcopy(network)
        if resolution != size.resolution and hasattr(model, "set_input_size"):
            model.set_input_size(img_size=resolution)  # type: ignore[operator]
        return model

    own: dict[str, Any] = {"width": size.width, "resolution": size.resolution, "cut": size.cut}
    own |= {"fresh": False, "own_code": True, "weights": "", "any_size": False, "trained": True}
    return replace(family, build=build, takes=frozenset({"resolution"}), **own)


def _from_folder(job: Job, card: saved.Trained, model: ModelLike) -> Family:
    family = _holding(job.family, saved.network(card, model), card.variant)
    fed = card.preprocess
    if isinstance(target := card.target, Numbers) and job.source.target == "number":
        same = target.names == tuple(job.source.classes)
        family = replace(family, units=(target.mean, target.std) if same else None)
    return replace(family, normalisation=(fed.mean, fed.std), interpolation=fed.interpolation)


def _from_file(job: Job, start: Start) -> Family:
    checkpoint = read_checkpoint(user_path(start.checkpoint))
    size = Variant(1.0, checkpoint.resolution or job.family.resolution)
    with seeded(0, torch.device("cpu")):
        network = job.builder.build(size)
    load_weights(network, checkpoint)
    family = _holding(described_by(job.family, network), network, size)
    given, stated = (start.mean, start.std), (checkpoint.mean, checkpoint.std)
    mean, std = (
        usual
        if value is None and not own
        else per_channel(name, own if value is None else value, job.survey.channels)
        for name, value, own, usual in zip(
            ("mean", "std"), given, stated, family.normalisation, strict=True
        )
    )
    return replace(family, normalisation=(mean, std), known_resolution=bool(checkpoint.resolution))
