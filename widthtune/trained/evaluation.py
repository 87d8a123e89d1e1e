"""`evaluate`: how good a saved model is, class by class, and where it goes wrong."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from widthtune.data.pictures import Unreadable, decode
from widthtune.data.source import Item, SkippedFile
from widthtune.files import replace_file, user_path
from widthtune.models.catalogue import ModelLike
from widthtune.progress import Progress, silent
from widthtune.records import FORMAT
from widthtune.settings import ReadOptions, takes
from widthtune.trained.examples import Examples, file_of, open_data
from widthtune.trained.predictor import Predictor
from widthtune.training import saved
from widthtune.training.metrics import Score, balanced_accuracy

MOST_IN_MATRIX = 2000  # classes; the matrix grows with their square
THUMBNAILS, THUMBNAIL_SIDE = 48, 192
Z = 1.96


@dataclass(frozen=True, slots=True)
class Outcome:
    file: str
    name: str  # within the data
    truth: str
    label: str  # the model's answer
    probability: float
    trained_on: bool | None


@dataclass(frozen=True)
class ClassScore:
    name: str
    images: int
    recall: float | None  # None if it has no image
    precision: float | None  # None if it was never the answer
    mistaken_for: str | None  # the commonest wrong answer


def scored(truths: Sequence[str], labels: Sequence[str]) -> Score:
    correct = [truth == label for truth, label in zip(truths, labels, strict=True)]
    return balanced_accuracy(np.array(correct), np.unique(truths, return_inverse=True)[1])


def _scored(outcomes: Sequence[Outcome]) -> Score:
    return scored([one.truth for one in outcomes], [one.label for one in outcomes])


def _worst_first(outcomes: Sequence[Outcome]) -> list[int]:
    wrong = (place for place, one in enumerate(outcomes) if one.label != one.truth)
    return sorted(wrong, key=lambda place: -outcomes[place].probability)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Every figure follows from `outcomes`, of which there is one for each image."""

    trained: saved.Trained
    data: str
    held_out: bool  # whether these are the model's own validation images
    outcomes: tuple[Outcome, ...]
    skipped_files: tuple[SkippedFile, ...]
    notes: tuple[str, ...]
    thumbnails: tuple[np.ndarray | None, ...] = field(compare=False)  # of the first `mistakes`

    @property
    def classes(self) -> tuple[str, ...]:
        return self.trained.classes

    @property
    def files(self) -> list[str]:
        return [one.file for one in self.outcomes]

    @cached_property
    def _score(self) -> Score:
        return _scored(self.outcomes)

    @property
    def accuracy(self) -> float:
        return sum(one.label == one.truth for one in self.outcomes) / len(self.outcomes)

    @property
    def score(self) -> float:
        """The mean recall of the classes that have images."""
        return self._score.value

    @property
    def interval(self) -> tuple[float, float]:
        """The score's, at 95%."""
        reach = Z * self._score.error
        return max(0.0, self.score - reach), min(1.0, self.score + reach)

    @cached_property
    def pairs(self) -> Counter[tuple[str, str]]:
        """How often each true class got each answer."""
        return Counter((one.truth, one.label) for one in self.outcomes)

    @property
    def confusion(self) -> list[list[int]]:
        """Rows are true classes, and columns answers."""
        return [[self.pairs[truth, label] for label in self.classes] for truth in self.classes]

    @cached_property
    def per_class(self) -> list[ClassScore]:
        images = Counter(one.truth for one in self.outcomes)
        answered = Counter(one.label for one in self.outcomes)
        usual = {truth: label for (truth, label), _ in self.confused[::-1]}

        def share(name: str, counts: Counter[str]) -> float | None:
            return self.pairs[name, name] / counts[name] if counts[name] else None

        return [
            ClassScore(
                name, images[name], share(name, images), share(name, answered), usual.get(name)
            )
            for name in self.classes
        ]

    @property
    def confused(self) -> list[tuple[tuple[str, str], int]]:
        """Each true class with a wrong answer, and how often; the commonest first."""
        return [(pair, count) for pair, count in self.pairs.most_common() if pair[0] != pair[1]]

    @property
    def mistakes(self) -> list[Outcome]:
        """Those that the model was surest of come first."""
        return [self.outcomes[place] for place in _worst_first(self.outcomes)]

    @property
    def trained_on(self) -> int | None:
        """How many of the images the model was trained on. None if its folder does not tell."""
        seen = [one.trained_on for one in self.outcomes]
        return None if None in seen else seen.count(True)

    @property
    def unseen_score(self) -> float | None:
        """On the images that were not trained on, if there are any."""
        unseen = [one for one in self.outcomes if one.trained_on is False]
        return _scored(unseen).value if unseen else None

    def to_dict(self) -> dict[str, Any]:
        trained = self.trained
        return {
            "format": FORMAT,
            "model": trained.task.model_name,
            "directory": str(trained.directory),
            "data": self.data,
            "held_out": self.held_out,
            "images": len(self.outcomes),
            "metric": trained.metric,
            "score": self.score,
            "interval": list(self.interval),
            "accuracy": self.accuracy,
            "balanced_accuracy": self.score,
            "trained_on": self.trained_on,
            "unseen_score": self.unseen_score,
            "classes": list(self.classes),
            "per_class": list(map(asdict, self.per_class)),
            "confusion": self.confusion if len(self.classes) <= MOST_IN_MATRIX else None,
            "mistakes": [asdict(one) for one in self.mistakes],
            "files": self.files,
            "skipped_files": [asdict(file) for file in self.skipped_files],
            "notes": list(self.notes),
        }

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from widthtune.report.html import evaluation_page

        replace_file(user_path(path), evaluation_page(self).encode(errors="backslashreplace"))

    def _repr_html_(self) -> str:
        from widthtune.report.html import evaluation_page, framed

        return framed(evaluation_page(self))

    def __repr__(self) -> str:
        return f"<Evaluation: {self.score:.1%} on {len(self.outcomes):,} images of {self.data}>"

    def __str__(self) -> str:
        from widthtune.report.evaluation import evaluation_report
        from widthtune.report.text import as_text

        return as_text(evaluation_report(self))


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
) -> Evaluation:
    """Score what `train` saved on the images that it held out, or on `data`.

    With `held_out`, `data` is the model's own in a new place. `model` is as for `load`.
    """
    card, held_out = saved.find_card(directory), held_out or data is None
    predictor = Predictor(card, model, device)
    source = open_data(card, data, ReadOptions.among(keywords), progress)
    examples, items, outcomes = Examples(card, source, held_out, progress), [], []
    for batch in examples.batches(predictor.batch_size):
        for one, answer in zip(batch, predictor([one.input for one in batch]), strict=True):
            items.append(item := one.item)
            outcomes.append(Outcome(file_of(item), item.name, one.label, *answer, one.trained_on))
    worst = (items[place] for place in _worst_first(outcomes)[:THUMBNAILS])
    return Evaluation(
        card,
        source.name,
        held_out,
        tuple(outcomes),
        tuple(examples.skipped),
        tuple(examples.notes),
        tuple(_thumbnail(examples, item) for item in worst),
    )


def _thumbnail(examples: Examples, item: Item) -> np.ndarray | None:
    """The whole image, as a crop may be why it was missed."""
    try:
        pixels = decode(item.load(), THUMBNAIL_SIDE, "pad", examples.value_range).pixels
    except Unreadable:  # it has gone since it was scored
        return None
    return pixels[..., [0, pixels.shape[2] // 2, -1]]
