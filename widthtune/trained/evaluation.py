"""`evaluate`: how good a saved model is, output by output, and where it goes wrong."""

import os
from dataclasses import replace
from math import isnan
from typing import Any

import numpy as np

from widthtune.data.pictures import Unreadable, decode
from widthtune.data.source import Item
from widthtune.models.catalogue import ModelLike
from widthtune.progress import Progress, silent
from widthtune.settings import ReadOptions, takes
from widthtune.trained.by_class import Evaluation, Outcome
from widthtune.trained.by_output import ValuesEvaluation, ValuesOutcome
from widthtune.trained.examples import Example, Examples, file_of, open_data
from widthtune.trained.predictor import Predictor, likeliest
from widthtune.training import saved

THUMBNAILS, THUMBNAIL_SIDE = 48, 192


@takes(ReadOptions)
def evaluate(
    directory: str | os.PathLike[str],
    data: Any = None,
    *,
    held_out: bool = False,
    model: ModelLike | None = None,
    device: Any = None,
    progress: Progress = silent,
    **keywords: Any,
) -> Evaluation | ValuesEvaluation:
    """Score what `train` saved on the images that it held out, or on `data`.

    With `held_out`, `data` is the model's own in a new place. `model` is as for `load`.
    """
    card, held_out = saved.find_card(directory), held_out or data is None
    predictor = Predictor(card, model, device)
    source = open_data(card, data, ReadOptions.among(keywords), progress)
    examples, items, outcomes = Examples(card, source, held_out, progress), [], []
    for batch in examples.batches(predictor.batch_size):
        items += [one.item for one in batch]
        rows = predictor([one.input for one in batch])
        outcomes += [outcome(card, *pair) for pair in zip(batch, rows, strict=True)]
    result = summed_up(examples, outcomes)
    worst = (items[place] for place in result.worst_first()[:THUMBNAILS])
    return replace(result, thumbnails=tuple(_thumbnail(examples, item) for item in worst))


def outcome(card: saved.Trained, one: Example, row: np.ndarray) -> Outcome | ValuesOutcome:
    names = file_of(one.item), one.item.name
    if card.target.kind == "class":
        return Outcome(*names, one.label, *likeliest(row, card.classes), one.trained_on)
    truth = tuple(None if isnan(value) else value for value in one.label.tolist())
    return ValuesOutcome(*names, truth, tuple(row.tolist()), one.trained_on)


def summed_up(examples: Examples, outcomes: list[Any]) -> Evaluation | ValuesEvaluation:
    """Once all of `examples` have been read."""
    card, found = examples.card, (tuple(outcomes), tuple(examples.skipped), tuple(examples.notes))
    kind = Evaluation if card.target.kind == "class" else ValuesEvaluation
    result = kind(card, examples.source.name, examples.held is not None, *found, ())
    result.scored(outcomes)  # images that can't be scored are refused here, and not in a report
    return result


def _thumbnail(examples: Examples, item: Item) -> np.ndarray | None:
    """The whole image, as a crop may be why it was missed."""
    try:
        pixels = decode(item.load(), THUMBNAIL_SIDE, "pad", examples.value_range).pixels
    except Unreadable:  # it has gone since it was scored
        return None
    return pixels[..., [0, pixels.shape[2] // 2, -1]]
