"""Which trials can be compared with each other, and what each of them measured."""

from collections import Counter
from collections.abc import Sequence
from math import hypot, log
from statistics import fmean

from widthtune.forecast.signs import DeepTail, best_by_guessing, deep_tail
from widthtune.forecast.space import Space
from widthtune.models.variant import Variant
from widthtune.training.trial import OUT_OF_MEMORY, Trial

SEED_NOISE = 0.02  # of the error rate, between two seeds of a short run
SIGNIFICANT = 1.5  # standard errors
ERROR_FLOOR = 0.02  # added before the logarithm, as a few images decide scores near 100%


def accuracy(trial: Trial) -> float:
    """Its score, by whichever metric."""
    return trial.score or 0


def log_error(share_right: float) -> float:
    """An R² below 0 says only that nothing was learned, however far below."""
    return log(1 - max(0, share_right) + ERROR_FLOOR)


def standard_error(trial: Trial) -> float:
    """Of its accuracy, from the validation set's size and from the seed."""
    return hypot(trial.error or 0, SEED_NOISE * (1 - accuracy(trial)))


def differ(a: Trial, b: Trial) -> bool:
    """Whether their accuracies are further apart than chance explains."""
    noise = hypot(standard_error(a), standard_error(b))
    return abs(accuracy(a) - accuracy(b)) > SIGNIFICANT * noise


def bars(failed: Trial, variant: Variant, space: Space, trained: set[Variant]) -> bool:
    """Running out of memory rules out all larger variants, unless one of those has run."""

    def larger(other: Variant) -> bool:
        return (
            other.model == failed.model == variant.model
            and space.depth(other.cut) >= space.depth(failed.cut)
            and other.width >= failed.width
            and other.side >= failed.variant.side
        )

    if failed.failure == OUT_OF_MEMORY and not any(map(larger, trained)):
        return larger(variant)
    return variant == failed.variant


class Evidence:
    """`runs` share one recipe. Shorter trials are left out, and so are those that had to be
    retried at a lower rate or batch, unless no trial did without."""

    def __init__(self, space: Space, trials: Sequence[Trial]) -> None:
        self.space, self.trials = space, trials
        scored = [trial for trial in trials if not trial.failure]
        self.steps = max((t.steps for t in scored), default=space.first_steps)
        scored = [trial for trial in scored if trial.steps == self.steps]
        self.runs = [trial for trial in scored if not trial.retried]
        if scored and not self.runs:
            commonest = Counter(trial.recipe for trial in scored).most_common(1)[0][0]
            self.runs = [trial for trial in scored if trial.recipe == commonest]
        self.trained = {trial.variant for trial in scored}
        failed = [t for t in trials if t.failure and t.variant not in self.trained]
        self.variants = [
            v for v in space.variants if not any(bars(t, v, space, self.trained) for t in failed)
        ]
        self.learned = [
            run
            for run in self.runs
            if accuracy(run) > best_by_guessing(space.guessing, standard_error(run))
        ]
        # The band belongs to the usual short run.
        usual = self.steps == space.usual_steps and not any(run.retried for run in self.runs)
        self.band_applies = space.tails_apply and space.full_convolutions and usual

    def run_of(self, variant: Variant) -> Trial | None:
        return next((run for run in self.runs if run.variant == variant), None)

    def fullest_run(self, side: float) -> Trial:
        """Of the runs at the nearest resolution, the deepest, and of those the first."""
        return min(
            self.runs,
            key=lambda run: (abs(log(run.side / side)), -self.space.depth(run.cut)),
        )

    def deep_tail(self, run: Trial) -> DeepTail | None:
        applies = self.space.tails_apply
        return deep_tail(run.profile, self.space.fields, run.resolution) if applies else None

    def around(self, run: Trial, cut: str | None) -> tuple[float | None, float | None]:
        """A run's mean saturation before a cut, and after it."""
        kept = [not cut or layer.name in self.space.cuts[cut] for layer in run.layers]
        before, after = (
            [
                layer.saturation
                for layer, keeps in zip(run.layers, kept, strict=True)
                if keeps == side
            ]
            for side in (True, False)
        )
        return fmean(before) if before else None, fmean(after) if after else None
