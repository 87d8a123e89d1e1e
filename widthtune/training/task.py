"""A model and a data set, checked and brought together, for a search or a full training."""

import copy
import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from widthtune.data import cache
from widthtune.data.images import Images, prepare, survey
from widthtune.data.opening import local_path, open_source
from widthtune.data.preprocess import Preprocess
from widthtune.data.tables import EXTENSIONS as TABLES
from widthtune.errors import WidthtuneError
from widthtune.files import user_path
from widthtune.models.builder import Builder, WrongResolution
from widthtune.models.catalogue import Family, ModelLike, find_family
from widthtune.models.variant import Variant
from widthtune.progress import Progress
from widthtune.settings import NO_START, UNSETTLED, Augmentation, ReadOptions, Setup, Start
from widthtune.shapes import Size, compact, same_shape, shaped, side_of
from widthtune.training.hardware import pick_device
from widthtune.training.listing import listing_digest
from widthtune.training.recipe import peak_rate

RUNS = "widthtune-runs"


@dataclass(frozen=True)
class Task:
    """What a later command needs to find the same inputs. Python objects have no address."""

    model_name: str
    model: str | None
    data: str | None
    val: str | None
    pretrained: bool
    augmentation: Augmentation
    options: ReadOptions = UNSETTLED
    listing: str | None = None  # a digest of the data as it was; format 1 has none
    start: Start = NO_START

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained or bool(self.start.checkpoint)


def address(data: Any) -> str | None:
    return (
        str(local_path(data) or str(data).lower()) if isinstance(data, str | os.PathLike) else None
    )


class Job:
    """Opens the inputs, cheapest check first. Nothing is decoded until `decode`."""

    # Of the model that it starts from: the images that must not validate, and how it was fed.
    trained_on: np.ndarray | None = None
    like: Preprocess | None = None

    def __init__(
        self,
        model: ModelLike,
        data: Any,
        setup: Setup,
        options: ReadOptions,
        augmentation: Augmentation,
        progress: Progress,
    ) -> None:
        val, pretrained, self.progress = setup.val, setup.pretrained, progress
        self.family, self.device = find_family(model, pretrained), pick_device(setup.device)
        self.source = open_source(data, val, progress, options)
        self.data_name = self.source.name
        self.survey, kind = survey(self.source), self.source.target
        labels = {item.label for item in self.source.train}
        outputs = len(labels if kind == "class" else self.source.classes)
        self.builder = Builder(self.family, outputs, self.survey.channels, pretrained)
        if augmentation.flip is None:  # a mirror image has another angle or position
            augmentation = replace(augmentation, flip=kind != "number")
        name = self.family.name
        named = name if self.family.by_name else None
        where, listing = (address(data), address(val)), listing_digest(self.source)
        self.task = Task(name, named, *where, pretrained, augmentation, options, listing)
        self._own = [path for part in (data, val) if (path := local_path(part))]

    @staticmethod
    def _family(model: ModelLike, pretrained: bool) -> Family:
        return find_family(model, pretrained)

    def for_model(self, model: ModelLike, name: str | None = None) -> Job:
        """Another model on the same data."""
        job, family = copy.copy(self), self._family(model, self.task.pretrained)
        job.family = family = replace(family, name=name or family.name)
        classes, pretrained = self.builder.num_classes, self.builder.pretrained
        job.builder = Builder(family, classes, self.survey.channels, pretrained)
        named = family.name if family.by_name else None
        job.task = replace(self.task, model_name=family.name, model=named)
        return job

    def start_from(self, family: Family, start: Start) -> None:
        """`family` holds the user's trained weights."""
        self.family, self.task = family, replace(self.task, start=start)
        self.builder = Builder(family, self.builder.num_classes, self.survey.channels, True)

    def weights_or_sample(self, variant: Variant) -> nn.Module:
        """The model that rates are derived from: with weights, all of them."""
        if not self.builder.pretrained:
            return self.builder.sample(variant)
        if self.family.weights:
            self.progress(f"Fetching {self.family.weights}", 0, 0)
        return self.builder.sample(Variant(self.family.width, variant.resolution))

    def short_rate(self, variant: Variant) -> float:
        return peak_rate(self.weights_or_sample(variant), self.builder.pretrained, full=False)

    def default_resolution(self) -> Size:
        """The model's own, in the shape that suits the images if the model takes that."""
        own, aspect = self.family.resolution, self.survey.aspect
        if aspect == 1 or self.family.trained or isinstance(own, tuple):
            return own
        for size in (shaped(own, aspect), compact(self.survey.shape)):
            with suppress(WrongResolution):
                self.builder.for_sizing().sample(Variant(self.family.width, size))
                return size
        return own

    def decode(self, resolution: Size, most: tuple[int, int] | None = None, **how: Any) -> Images:
        own = self.family.resolution
        within = same_shape(resolution, own) and side_of(resolution) <= side_of(own)
        like = self.like if within else None
        how = {"trained_on": self.trained_on, "like": like} | how
        images = prepare(
            self.source, resolution, self.task.augmentation.fit, most, self.progress, **how
        )
        self.builder.set_classes(len(images.summary.classes))  # one may have had no readable image
        return images

    def model_digest(self, model: nn.Module, weights: bool) -> str:
        """Changes with the model's code or layers, and with its `weights`."""
        digest = hashlib.sha256(self.family.code.encode())
        digest.update(re.sub(r"0x[0-9a-f]+", "", repr(model)).encode())
        for name, tensor in model.state_dict().items():
            digest.update(repr((name, tuple(tensor.shape))).encode())
            if weights:
                digest.update(tensor.flatten()[:1024].double().numpy().tobytes())
        return digest.hexdigest()

    def check_out(self, out: str | os.PathLike[str] | None) -> Path | None:
        folder = None if out is None else user_path(out)
        if folder and any(folder.is_relative_to(path) for path in self._own):
            raise WidthtuneError(f"{folder} is inside the data. Choose an --out that is elsewhere.")
        return folder

    def default_out(self, name: str) -> Path:
        """Under the working folder, unless that is where the user's images lie."""
        tables = (path.parent for path in self._own if path.name.lower().endswith(TABLES))
        runs = Path(RUNS).resolve()
        inside = any(runs.is_relative_to(path) for path in (*self._own, *tables))
        return (cache.home() / RUNS if inside else runs) / name
