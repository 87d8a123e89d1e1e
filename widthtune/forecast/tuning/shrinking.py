"""From the user's own trained model: the cheapest variant that is shown to keep its accuracy."""

from collections.abc import Sequence
from functools import cached_property
from math import log
from statistics import NormalDist

from widthtune.forecast import confidence
from widthtune.forecast.outlook import Assessment, Next, Spaces
from widthtune.forecast.reasons import points_text
from widthtune.forecast.tuning import words
from widthtune.forecast.tuning.constants import FITTED, Constants
from widthtune.forecast.tuning.model import FULL_STEPS
from widthtune.forecast.tuning.race import Race
from widthtune.models.variant import Variant
from widthtune.training.recipe import FINE_TUNING
from widthtune.training.trial import Trial

MOST_RUNS = (10, 4, 4)  # of frozen features, short, and in full
LEAST_CHANCE = 0.3  # that a variant holds, for it to be worth its next run
LEAST_SAVING = 0.8  # of the cost, likewise


class Shrinking(Race):
    """A forecast only picks what to try. The answer has held in the very run that `train` makes."""

    def __init__(
        self, spaces: Spaces, trials: Sequence[Trial], constants: Constants = FITTED
    ) -> None:
        super().__init__(spaces, trials, constants)
        steps = self.space.first_steps
        scaled = steps * FULL_STEPS // FINE_TUNING[0]
        self.rungs = 0, steps, scaled if self.space.steps else max(steps + 1, self.space.full_steps)
        for run in self.evidence.seen if self.errors else ():
            if run.steps >= min(self.rungs[-1], FULL_STEPS) and run.variant in self.errors:
                self.model.errors[run.variant] = 1 - run.accuracy  # no forecast is needed

    def least_score(self) -> float | None:
        own = self.evidence.original
        return own.accuracy - self.space.tolerance / 100 if own else None

    def cost(self, variant: Variant) -> float:
        """MACs and parameters count alike."""
        return self.macs(variant) * self.space.params(variant)

    def _lost(self, variant: Variant) -> float | None:
        """In points, if it has been run at full length."""
        run, own = self.evidence.best_run(variant), self.evidence.original
        ended = run and own and run.steps >= self.rungs[-1] and variant != own.variant
        return 100 * (own.accuracy - run.accuracy) if run and own and ended else None

    @cached_property
    def _choice(self) -> Variant:
        lost = {variant: self._lost(variant) for variant in self.trained}
        held = (
            v for v, points in lost.items() if points is not None and points <= self.space.tolerance
        )
        return min([self.original() or self.space.originals[-1], *held], key=self.cost)

    def _chance(self, variant: Variant) -> float:
        own = self.original() or variant
        enough = self.errors[own] + self.space.tolerance / 100
        return NormalDist().cdf(self.model.lead(variant, enough, own))

    def behind(self, variant: Variant) -> bool:
        return variant in self.errors and self._chance(variant) < LEAST_CHANCE / 20

    def _finals(self) -> list[Next]:
        now, pruned = self.cost(self.choice()), {t.variant for t in self.trials if t.pruned}
        cheaper = (v for v in self.fitting if self.cost(v) < LEAST_SAVING * now and v not in pruned)
        chances = {variant: self._chance(variant) for variant in cheaper}
        # Squared, as long shots come off less often than the forecast thinks.
        ranked = sorted(chances, key=lambda v: chances[v] ** 2 * log(self.cost(v) / now))
        for variant in ranked:
            # Frozen features cost little, and the forecast knows least before it has any.
            for rung, least in enumerate((LEAST_CHANCE / 4, LEAST_CHANCE / 2, LEAST_CHANCE)):
                room = self._count(rung) < MOST_RUNS[rung] + len(self.space.originals) * (not rung)
                room &= self._count(2) < MOST_RUNS[2] and chances[variant] >= least
                if room and (due := self._run([variant], rung)):
                    return due
        # The forecast alone is no ground for saying that nothing smaller holds.
        tried = self._count(1) or self._count(2)
        return [] if tried else self._run(ranked[:1], 0) or self._run(ranked[:1], 1)

    def reasons(self) -> list[str]:
        own, choice, points = self.evidence.original, self.choice(), self.space.tolerance
        if not (own and self.errors):
            return words.explain(self)
        within = f"within {points_text(points, self.space.metric)} of it (--tolerance)"
        sentences = [words.original(self)]
        if choice == own.variant:
            sentences.append(f"No smaller size was found to stay {within}. For one, raise that.")
        else:
            sentences.append(
                f"The advice is the cheapest that stayed {within}.{words.scored(self, choice)}"
            )
        for variant in sorted(self.trained - {choice}, key=self.cost, reverse=True):
            if (lost := self._lost(variant)) is not None and lost > points:
                sentences.append(f"With {variant.label}, it lost {lost:.1f} points.")
        return sentences

    def assess(self, finished: bool, budget_used: float) -> Assessment:
        if not self.errors:
            return super().assess(finished, budget_used)
        noise = confidence.noise_of(self.evidence.runs, self.space)
        mild = confidence.failures(self.trials)
        mild += [confidence.little_data(noise, self.space)] * (noise > confidence.FEW_IMAGES)
        return confidence.graded([] if finished else [confidence.unfinished(True)], mild)
