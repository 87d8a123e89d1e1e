"""Evidence that weights are fed otherwise than they were trained, and the flags that mend it.

Other usual ways are tried on training images. The best must prove itself on validation images.
"""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from torch import Tensor, nn

from widthtune.data.images import Split
from widthtune.data.preprocess import Preprocess
from widthtune.errors import for_shell
from widthtune.flow import logits_of
from widthtune.models.catalogue import IMAGENET
from widthtune.shapes import aspect_of, shaped, side_of, size_text
from widthtune.trained.feeding import NATURAL, Feeding, natural_order
from widthtune.training.loop import PROFILE_IMAGES, Trainer

RESOLUTIONS = (32, 48, 64, 96, 128, 160, 224, 299, 384)
NORMALISATIONS = (
    IMAGENET,
    ((0.5,), (0.5,)),
    ((0.0,), (1.0,)),  # ToTensor alone
    ((0.0,), (0.003922,)),  # bytes as they are
    (IMAGENET[0], (0.003922,)),  # Caffe's
)
# The accuracy that another way must gain. Networks often do a few points better somewhat above
# the resolution that they were trained at, so what was stated is doubted only for more.
GAIN_OVER_ASSUMED, GAIN_OVER_STATED = 0.05, 0.12
FAR_FROM_STATISTICS = 0.3  # as for an input 1.7 times too large or too small
_IMAGES, _CLASSES, _BATCH = 192, 16, 32


def misfeeding(trainer: Trainer, feeding: Feeding) -> str | None:
    """What speaks against `feeding`, with a remedy; None if nothing does."""
    images, current = trainer.batches.images, trainer.batches.preprocess
    train = images.train.shuffled()
    # Few classes, so that each has enough images to show which output is its own.
    few = np.isin(train.labels, list(dict.fromkeys(train.labels.tolist()))[:_CLASSES])
    sample = Split(train.rows[few][:_IMAGES], train.labels[few][:_IMAGES])
    start = current
    if feeding.origins["normalisation"] == "assumed":
        start = _nearest_to_statistics(trainer, sample)
    best = _most_accurate(trainer, start, sample, feeding)
    sample = images.train.shuffled(
        np.clip(16 * len(images.summary.classes), _IMAGES, PROFILE_IMAGES)
    )
    order = _class_order(_guesses(trainer, best, sample), sample.labels, feeding.classes)
    if (best, order) == (current, feeding.classes):
        return None

    val = images.val.shuffled(PROFILE_IMAGES // 2)
    # A few images can prove nothing, so they are made up with the training images least used above.
    more = np.arange(len(train.rows))[::-1][: max(0, _IMAGES - len(val.rows))]
    val = Split(np.r_[val.rows, train.rows[more]], np.r_[val.labels, train.labels[more]])
    truth, guesses = np.array(feeding.classes)[val.labels], _guesses(trainer, best, val)
    before = np.array(feeding.classes)[_guesses(trainer, current, val)] == truth
    after, reordered = (np.array(names)[guesses] == truth for names in (feeding.classes, order))
    if _clearly_better(reordered, after):
        after = reordered
    else:
        order = feeding.classes
    if _clearly_better(after, before):
        evidence = f"another way scores {after.mean():.0%}, against {before.mean():.0%}"
    elif start != current and not _clearly_better(before, after):
        evidence = "its first BatchNorm has the statistics of another normalisation"
    else:
        return None
    return (
        f"It seems to be fed otherwise than it was trained: {evidence}. Give the values that it "
        f"was trained with, or try: {_flags(best, order, feeding)}"
    )


def _clearly_better(right: np.ndarray, rival: np.ndarray) -> bool:
    """McNemar's test, at three standard errors."""
    won, lost = (right & ~rival).sum(), (rival & ~right).sum()
    return bool(won - lost > 3 * np.sqrt(won + lost))


@torch.no_grad()
def _guesses(trainer: Trainer, preprocess: Preprocess, split: Split) -> np.ndarray:
    guesses, logits = (
        [],
        logits_of(trainer.model.eval(), len(trainer.batches.images.summary.classes)),
    )
    for start in range(0, len(split.rows), _BATCH):
        pixels = preprocess.resize(trainer.batches.images.read(split.rows[start : start + _BATCH]))
        batch = preprocess.normalise(pixels.to(trainer.device))
        guesses.append(logits(batch.contiguous(memory_format=trainer.layout)).argmax(1))
    return torch.cat(guesses).cpu().numpy()


def _normalisations(trainer: Trainer, preprocess: Preprocess) -> list[Preprocess]:
    images = trainer.batches.images
    channels = len(images.mean)
    return [
        replace(preprocess, mean=mean * (channels // len(mean)), std=std * (channels // len(std)))
        for mean, std in (*NORMALISATIONS, (images.mean, images.std))
        if len(mean) in (1, channels)
    ]


def _nearest_to_statistics(trainer: Trainer, sample: Split) -> Preprocess:
    """The current normalisation, unless the first BatchNorm remembers another one."""
    current = trainer.batches.preprocess
    norm = next(
        (part for part in trainer.model.modules() if isinstance(part, nn.BatchNorm2d)), None
    )
    if norm is None or norm.running_mean is None or norm.running_var is None:
        return current
    kept_mean, kept_std = norm.running_mean, norm.running_var.sqrt()
    distances: list[float] = []

    def measure(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        std, mean = torch.std_mean(inputs[0], (0, 2, 3))
        gap = (mean - kept_mean).square() + (std - kept_std).square()
        distances.append((gap.sum() / (std * kept_std).sum()).item())

    def distance(preprocess: Preprocess) -> float:
        distances.clear()
        with norm.register_forward_pre_hook(measure):
            _guesses(trainer, preprocess, sample.shuffled(_BATCH))
        return distances[0] if distances else 0

    if not (far := distance(current)) > FAR_FROM_STATISTICS:
        return current
    nearest = min(_normalisations(trainer, current), key=distance)
    return nearest if distance(nearest) < far / 3 else current


def _most_accurate(
    trainer: Trainer, best: Preprocess, sample: Split, feeding: Feeding
) -> Preprocess:
    """Changes one thing at a time, and judges whatever the order of the classes."""
    scores: dict[Preprocess, float] = {}

    def score(preprocess: Preprocess) -> float:
        if preprocess not in scores:
            try:
                guesses = _guesses(trainer, preprocess, sample)
            except Exception:  # a model may refuse another size in any way
                return 0
            counts = _confusion(guesses, sample.labels, len(feeding.classes))
            scores[preprocess] = counts[linear_sum_assignment(counts, True)].sum() / len(guesses)
        return scores[preprocess]

    def better(candidates: Iterable[Preprocess], what: str) -> Preprocess:
        assumed = feeding.origins[what] == "assumed"
        needed = score(best) + (GAIN_OVER_ASSUMED if assumed else GAIN_OVER_STATED)
        if needed > 1:
            return best
        return top if score(top := max(candidates, key=score)) >= needed else best

    usual = trainer.batches.images.summary.short_sides[1]
    most, aspect = max(2 * side_of(best.resolution), 224), aspect_of(best.resolution)
    sides = [shaped(side, aspect) for side in (usual, *RESOLUTIONS) if side <= most]
    for _ in range(2):
        best = better((replace(best, resolution=side) for side in sides), "resolution")
        best = better(_normalisations(trainer, best), "normalisation")
    return best


def _confusion(guesses: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """A row for each label that occurs, in order, and a column for each output."""
    present, rows = np.unique(labels, return_inverse=True)
    return coo_array((np.ones(len(rows)), (rows, guesses)), (len(present), classes)).toarray()


def _class_order(guesses: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> tuple[str, ...]:
    """The order of names that fits the guesses best. A usual one wins if it is nearly as good."""
    present, counts = np.unique(labels), _confusion(guesses, labels, len(names))
    counts[np.arange(len(present)), present] += 0.5  # ties leave a class where it is
    placed = dict(zip(linear_sum_assignment(counts, True)[1], present, strict=True))
    rest = iter(np.setdiff1d(np.arange(len(names)), present))
    fitted = tuple(names[placed[n] if n in placed else next(rest)] for n in range(len(names)))
    truth = np.array(names)[labels]

    def right(order: tuple[str, ...]) -> np.ndarray:
        return np.array(order)[guesses] == truth

    usual = max((tuple(names), natural_order(names)), key=lambda order: right(order).sum())
    return fitted if _clearly_better(right(fitted), right(usual)) else usual


def _flags(best: Preprocess, order: tuple[str, ...], feeding: Feeding) -> str:
    flags = []
    if best.resolution != feeding.resolution:
        flags += ["--resolution", size_text(best.resolution)]
    if (best.mean, best.std) != (feeding.mean, feeding.std):
        for flag, values in (("--mean", best.mean), ("--std", best.std)):
            flags += [flag, ",".join(f"{value:g}" for value in values)]
    if order != feeding.classes:
        csv.writer(line := io.StringIO(), lineterminator="").writerow(order)
        flags += ["--classes", NATURAL if order == natural_order(order) else line.getvalue()]
    return for_shell(*flags)
