"""`predict`: a saved model's answer for each of any number of images."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from widthtune.data.listing import list_files
from widthtune.data.pictures import Unreadable
from widthtune.errors import WidthtuneError
from widthtune.files import user_path
from widthtune.models.catalogue import ModelLike
from widthtune.progress import Progress, silent
from widthtune.trained.inputs import read_input
from widthtune.trained.predictor import LIKELY, Predictor, in_batches, likeliest
from widthtune.training import saved
from widthtune.training.targets import Target

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor


@dataclass(frozen=True, slots=True)
class Prediction:
    """An image that can't be read has only an `error`.

    For tags and numbers, `label` is the answer as text, and `values` has each tag's probability,
    or each number in the user's units.
    """

    file: str | None  # None for an image in memory
    label: str | None = None
    probability: float | None = None
    error: str | None = None
    tags: tuple[str, ...] | None = None  # those that are likelier than not
    values: dict[str, float] | None = None


def _prediction(file: str | None, row: np.ndarray, target: Target) -> Prediction:
    if target.kind == "class":
        return Prediction(file, *likeliest(row, target.names))
    values = {name: float(str(value)) for name, value in zip(target.names, row, strict=True)}
    if target.kind == "number":
        return Prediction(file, "|".join(f"{value:g}" for value in values.values()), values=values)
    tags = tuple(name for name, probability in values.items() if probability > LIKELY)
    return Prediction(file, "|".join(tags), tags=tags, values=values)


def predict(
    directory: str | os.PathLike[str],
    images: ImageLike | Iterable[ImageLike],
    *,
    model: ModelLike | None = None,
    device: Any = None,
    progress: Progress = silent,
) -> list[Prediction]:
    """One answer for each image, in order. A folder stands for all the images below it.

    Images are files, Pillow images or arrays. `model` is as for `load`.
    """
    return list(predict_each(directory, images, model=model, device=device, progress=progress))


def predict_each(
    directory: str | os.PathLike[str],
    images: ImageLike | Iterable[ImageLike],
    *,
    model: ModelLike | None = None,
    device: Any = None,
    progress: Progress = silent,
) -> Iterator[Prediction]:
    """As `predict`, but each answer is handed on when it is known, and not kept."""
    card = saved.find_card(directory)
    stacked = isinstance(images, np.ndarray | Tensor) and images.ndim == 4
    single = isinstance(images, str | os.PathLike | Image.Image | np.ndarray | Tensor)
    given: Any = [images] if single and not stacked else images
    listed: Iterable[ImageLike] = (image for one in given for image in _expanded(one))
    total = 0
    if not isinstance(given, Iterator):  # a generator may hold a whole image at each step
        total = len(listed := list(listed))
    predictor, done = Predictor(card, model, device), 0

    def read(image: ImageLike) -> tuple[str | None, Tensor | str]:
        file = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        try:
            if file is None:
                return file, card.preprocess(image)
            return file, read_input(card.preprocess, os.path.expanduser(file))  # noqa: PTH111
        except Unreadable as error:
            return file, str(error)
        except WidthtuneError as error:
            return file, str(error.__cause__ or error).rstrip(".")

    for batch in in_batches(read, listed, predictor.batch_size):
        answers = iter(predictor([given for _, given in batch if isinstance(given, Tensor)]))
        for file, given in batch:
            yield (
                Prediction(file, error=given)
                if isinstance(given, str)
                else _prediction(file, next(answers), card.target)
            )
        progress("Predicting", done := done + len(batch), total)


def _expanded(image: ImageLike) -> Iterable[ImageLike]:
    if not isinstance(image, str | os.PathLike) or not os.path.isdir(user_path(image)):  # noqa: PTH112
        return [image]
    if not (names := list_files(user_path(image)).images):
        raise WidthtuneError(f"There are no images in {image}. Give a folder that has some.")
    return (os.path.join(image, *name.split("/")) for name in names)  # noqa: PTH118
