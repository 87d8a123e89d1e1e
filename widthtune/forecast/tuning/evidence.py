"""What the runs of a fine-tuning search have shown, and at which rate each model should train."""

from collections.abc import Sequence
from dataclasses import replace

from widthtune.forecast.evidence import accuracy, bars, differ, log_error
from widthtune.forecast.outlook import Spaces
from widthtune.forecast.signs import best_by_guessing
from widthtune.forecast.tuning.model import FULL_STEPS, Seen
from widthtune.models.variant import Variant
from widthtune.training.trial import Trial

LOWER = 4  # the second rate is this much lower than the derived one
SPOILED = 0.3  # a rise in the log of the error rate, over frozen features, that calls for it


class Evidence:
    """`runs` are those at each model's rate, and frozen ones."""

    def __init__(self, spaces: Spaces, trials: Sequence[Trial]) -> None:
        self.spaces, self.trials = spaces, trials
        self.scored = [trial for trial in trials if not trial.failure]
        self.rates = {name: self._rate(name) for name in spaces}
        self.runs = [t for t in self.scored if not t.steps or self.lr(t) == self.rates[t.model]]
        self.trained = {trial.variant for trial in self.scored if trial.steps}
        self.seen = [seen for run in self.runs for seen in self._shown_by(run)]
        own = [
            s for s in self.seen if not s.steps and s.variant in spaces[s.variant.model].originals
        ]
        self.original = max(own, key=lambda seen: seen.accuracy, default=None)
        if self.original:  # it has had its full training, and its score is the mark to meet
            mark = self.original._replace(steps=FULL_STEPS, error=0)
            self.seen[self.seen.index(self.original)] = mark
        self.learned = any(
            accuracy(run) > best_by_guessing(spaces[run.model].guessing, run.error or 0)
            for run in self.runs
        )
        failed = [t for t in trials if t.failure and t.variant not in self.trained]
        self.variants = [
            variant
            for space in spaces.values()
            for variant in space.variants
            if not any(bars(trial, variant, space, self.trained) for trial in failed)
        ]

    def _shown_by(self, run: Trial) -> list[Seen]:
        shown = {probe.cut: probe.score for probe in run.probes if not run.steps}
        return [
            Seen(replace(run.variant, cut=cut), run.steps, share, run.error or 0)
            for cut, share in (shown | {run.cut: accuracy(run)}).items()
        ]

    def lr(self, run: Trial) -> float:
        """Its rate, as it would be had the weights not been narrowed."""
        return float(f"{run.recipe.lr / self.spaces[run.model].rate(run.variant, 1):.6g}")

    def _tuned(self, name: str) -> list[Trial]:
        return [trial for trial in self.scored if trial.model == name and trial.steps]

    def _rate(self, name: str) -> float:
        """A lower one, if the derived rate diverged or the same run did clearly better there."""
        runs, rates = self._tuned(name), [self.spaces[name].lr]
        rates += [self.lr(run) for run in runs if run.recipe.lr < run.run.recipe.lr]
        rates += [
            self.lr(low)
            for low in runs
            for high in runs
            if (low.variant, low.steps) == (high.variant, high.steps)
            and self.lr(low) < self.lr(high)
            and accuracy(low) > accuracy(high)
            and differ(low, high)
        ]
        return min(rates)

    def spoiled(self, name: str) -> Trial | None:
        """A run that did so much worse than frozen features that a lower rate is worth a try."""
        runs, derived = self._tuned(name), self.spaces[name].lr
        if any(t.model == name and self.lr(t) < derived for t in self.trials):
            return None
        frozen = {seen.variant: seen.accuracy for seen in self.seen if not seen.steps}
        return next(
            (
                run
                for run in runs
                if log_error(accuracy(run)) > log_error(frozen.get(run.variant, 0)) + SPOILED
            ),
            None,
        )

    def longest(self, variant: Variant) -> int:
        """The most steps that it has been given; -1 if not even its frozen features are known."""
        tried = [trial.steps for trial in self.trials if trial.variant == variant]
        return max([*tried, *(s.steps for s in self.seen if s.variant == variant)], default=-1)

    def best_run(self, variant: Variant) -> Seen | None:
        """Its longest."""
        return max(
            (s for s in self.seen if s.variant == variant), key=lambda s: s.steps, default=None
        )
