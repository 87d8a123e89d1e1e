"""Spend little on many variants and much on few: frozen features, a short run, a longer one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import log
from statistics import NormalDist

from widthtune.forecast.decision import slack
from widthtune.forecast.outlook import Assessment, Difference, Next, Outlook, Spaces
from widthtune.forecast.plan import LONGER, MOST_FAILURES
from widthtune.forecast.tuning import words
from widthtune.forecast.tuning.constants import FITTED, Constants
from widthtune.forecast.tuning.evidence import LOWER, Evidence
from widthtune.forecast.tuning.model import USUAL_SIDE, Model
from widthtune.models.variant import Variant
from widthtune.training.trial import Trial

# For frozen features, a short run and a longer one: the points that a rival must be expected to
# win, over all that may come of it, to be worth that run. And how many such runs there may be.
WORTH = (0.05, 0.15, 0.25)
MOST_RUNS = (12, 5, 2)
BEHIND, SAFELY = 3.0, 0.5  # standard deviations: beyond the tolerance, and within it
_NORMAL = NormalDist()


class Race(Outlook):
    def __init__(
        self, spaces: Spaces, trials: Sequence[Trial], constants: Constants = FITTED
    ) -> None:
        super().__init__(spaces, trials)
        self.evidence = evidence = Evidence(spaces, trials)
        self.trained, self.errors = {*evidence.trained, *filter(None, [self.original()])}, {}
        self.rungs = 0, self.space.first_steps, LONGER * self.space.first_steps
        known = {seen.variant.model for seen in evidence.seen}
        self.fitting = [variant for variant in evidence.variants if variant.model in known]
        if evidence.learned and self.fitting:
            beyond = (v for name in spaces if name in known for v in spaces[name].beyond)
            variants = dict.fromkeys([*self.fitting, *beyond, *filter(None, [self.original()])])
            self.model = Model(spaces, [*variants], evidence.seen, constants)
            self.errors = self.model.errors

    @cached_property
    def best(self) -> Variant:
        return min(self.fitting, key=self.errors.__getitem__)

    def _cheapest_good(self, variants: list[Variant]) -> Variant:
        best, space = min(variants, key=self.errors.__getitem__), self.space
        if space.budgeted:
            good = [v for v in variants if self.errors[v] <= self.errors[best] + slack(space)]
        else:
            limit = self.errors[best] + space.tolerance / 100
            good = [v for v in variants if self.model.lead(v, limit, best) >= SAFELY]
        return min([best, *good], key=self.macs)

    @cached_property
    def _choice(self) -> Variant:
        if not self.errors:
            variants = self.evidence.variants or self.space.variants
            return max(variants, key=lambda v: (v.cut is None, v.width, v.side))
        spent = self._count(1) >= MOST_RUNS[1]
        run = [variant for variant in self.fitting if variant in self.trained]
        return self._cheapest_good(run if spent and run else self.fitting)

    def original(self) -> Variant | None:
        return self.evidence.original.variant if self.evidence.original else None

    def choice(self) -> Variant:
        return self._choice

    def difference(self, variant: Variant, other: Variant) -> Difference:
        return self.model.difference(variant, other)

    def behind(self, variant: Variant) -> bool:
        if variant not in self.errors:
            return False
        enough = self.errors[self.best] + slack(self.space)
        return self.model.lead(variant, enough, self.best) < -BEHIND

    def lr(self, model: str) -> float | None:
        rate = self.evidence.rates[model]
        return None if rate == self.spaces[model].lr else rate

    def _count(self, rung: int) -> int:
        return sum(trial.steps == self.rungs[rung] for trial in self.trials)

    def _promise(self, rival: Variant) -> float:
        """The points that knowing the truth about it should win, beyond the tolerance."""
        choice = self.choice()
        lead = self.model.lead(rival, self.errors[choice] - slack(self.space), choice)
        spread = 100 * self.errors[choice] * self.model.spread(rival, choice)
        return spread * (lead * _NORMAL.cdf(lead) + _NORMAL.pdf(lead))

    def _whole(self, variant: Variant) -> Variant:
        """Frozen, the deepest that fits shows every cut at once."""
        alike = (v for v in self.evidence.variants if replace(v, cut=variant.cut) == variant)
        return min(alike, key=lambda v: self.spaces[v.model].dropped(v.cut), default=variant)

    def _scout(self, name: str, side: float = USUAL_SIDE) -> list[Variant]:
        """A model's likeliest variant, but not much above this resolution."""
        own = [variant for variant in self.evidence.variants if variant.model == name]

        def loss(variant: Variant) -> float:
            narrower, dropped = -log(variant.width), self.spaces[name].dropped(variant.cut)
            return abs(log(variant.side / side)) + 1.5 * narrower + 2 * dropped

        return [min(own, key=loss)] if own else []

    def _rivals(self, least: float) -> list[Variant]:
        """Of each model at each width, the variant that promises most. The choice's own higher
        and lower resolutions are no rivals under a budget unless they are expected to win."""
        choice, pruned = self.choice(), {trial.variant for trial in self.trials if trial.pruned}
        promise = {v: self._promise(v) for v in self.fitting if v != choice and v not in pruned}
        kinds: dict[tuple[str, float, bool], Variant] = {}
        for variant in sorted(promise, key=self.errors.__getitem__):
            kinds.setdefault((variant.model, variant.width, variant.cut is None), variant)
        if self.space.budgeted:
            kinds.pop((choice.model, choice.width, choice.cut is None), None)
        worthy = (variant for variant in kinds.values() if promise[variant] > least)
        return sorted(worthy, key=promise.__getitem__, reverse=True)

    def _run(self, variants: Sequence[Variant], rung: int) -> list[Next]:
        steps, longest = self.rungs[rung], self.evidence.longest
        due = dict.fromkeys(v if rung else self._whole(v) for v in variants if longest(v) < steps)
        return [Next(v, steps, self.lr(v.model)) for v in due if longest(v) < steps]

    def upcoming(self) -> list[Next]:
        evidence = self.evidence
        if not evidence.scored and len(self.trials) >= MOST_FAILURES + len(self.spaces):
            return []
        if own := [v for v in self.space.originals if all(t.variant != v for t in self.trials)]:
            return [Next(variant, 0) for variant in own]
        tried = {trial.model for trial in evidence.scored}
        if first := self._run(
            [v for n in self.spaces if n not in tried for v in self._scout(n)], 0
        ):
            return first
        if not self.errors:  # frozen features learned nothing, but fine-tuning may
            return [] if evidence.trained else self._run([self.choice()], 1)
        if spoiled := list(filter(None, map(evidence.spoiled, self.spaces))):
            return [Next(run.variant, run.steps, evidence.lr(run) / LOWER) for run in spoiled]
        return self._finals()

    def _finals(self) -> list[Next]:
        choice = self.choice()
        for rung, least in enumerate(WORTH):
            rivals, room = self._rivals(least), MOST_RUNS[rung] - self._count(rung)
            room += len(self.spaces) * (rung == 0)
            if rung == 0 and len({seen.variant.side for seen in self.evidence.seen}) == 1:
                rivals += self._scout(choice.model, choice.side / 2)  # what resolution is worth
            if (rivals or rung < 2) and (due := self._run([choice, *rivals], rung)[:room]):
                return due
        return []

    def beside(self) -> tuple[Variant | None, Variant | None, Variant | None]:
        choice, front = self.choice(), self.front()
        if not front:
            return None, None, None
        place, whole = front.index(choice), [v for v in self.fitting if v.cut is None]
        smaller, larger = front[:place][-1:], [v for v in front[place + 1 :] if v in self.fitting]
        uncut = self._cheapest_good(whole) if choice.cut and whole else None
        return next(iter(smaller), None), next(iter(larger), None), uncut

    def front(self) -> list[Variant]:
        return self._front_of(self.errors) if self.errors else []

    def leaders(self) -> list[Variant]:
        """Each model's best variant within the budget, the best of them first."""
        ranked = sorted(self.fitting, key=self.errors.__getitem__)
        return sorted({v.model: v for v in reversed(ranked)}.values(), key=ranked.index)

    def reasons(self) -> list[str]:
        return words.explain(self)

    def assess(self, finished: bool, budget_used: float) -> Assessment:
        return words.assess(self, finished, budget_used)

    def mean_saturation(self) -> float | None:
        runs = (run for run in reversed(self.evidence.runs) if run.variant == self.choice())
        return next((run.mean_saturation for run in runs if run.layers), None)
