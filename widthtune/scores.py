"""The metrics that models are scored by, and how each is written. In all, 1 is perfect."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """A point is a hundredth of it."""

    name: str
    word: str  # within a sentence, or over a column
    in_percent: bool = True

    @property
    def heading(self) -> str:
        return self.word.capitalize() if self.word.islower() else self.word

    def text(self, score: float | None, digits: int = 1) -> str:
        if score is None:
            return "-"
        return f"{score:.{digits}%}" if self.in_percent else f"{score:.{digits + 2}f}"


ACCURACY = Metric("balanced accuracy", "accuracy")
PRECISION = Metric("mean average precision", "mAP")
R_SQUARED = Metric("R²", "R²", in_percent=False)
OWN = Metric("your objective's score", "score", in_percent=False)
METRICS = {"class": ACCURACY, "tags": PRECISION, "number": R_SQUARED}  # by the kind of target
