"""Run the trials that the study asks for, until its plan is content or time is up."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from widthtune.forecast.outlook import Next, Outlook
from widthtune.forecast.worth import TIME_PER_MACS
from widthtune.models.variant import Variant
from widthtune.progress import Progress
from widthtune.search.lineup import Lineup
from widthtune.search.study import History
from widthtune.search.workers import Runner
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, Trial

_STEPS_TO_SCORE = 25  # what a run's passes without training are worth


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Search:
    history: History
    lineup: Lineup
    recipe: Recipe  # each run sets its own steps and rate
    seed: int
    deadline: float
    progress: Progress
    on_trial: Callable[[Trial], None] | None

    def outlook(self) -> Outlook:
        return self.history.sampler.outlook(self.history.study)

    def dropped_any(self, variants: Iterable[Variant]) -> bool:
        """Sizing builds few variants, and takes it that a smaller one runs and costs less. Those
        that turn out not to are dropped from the search."""
        sampler, lineup = self.history.sampler, self.lineup
        spaces, wrong = sampler.spaces, set()
        for variant in variants:
            candidates, inside = lineup.candidates(variant), spaces[variant.model].variants
            if not candidates.possible(variant) or (
                variant in inside and candidates.costs.share(variant) > 1
            ):
                wrong.add(variant)
        if wrong:
            left = {name: space.without(wrong) for name, space in spaces.items()}
            sampler.spaces = {name: space for name, space in left.items() if space.variants}
            if not sampler.spaces:
                raise lineup.candidates(wrong.pop()).nothing_fits()
        return bool(wrong)

    def run(self, runner: Runner) -> bool:
        """Whether the search came to its own end."""
        try:
            while upcoming := self.history.sampler.upcoming(self.history.study):
                if not self.dropped_any(item.variant for item in upcoming):
                    self._round(runner, upcoming)
        except _OutOfTime:
            return False
        return True

    def _run(self, item: Next) -> Run:
        variant, space = item.variant, self.history.sampler.spaces[item.variant.model]
        recipe = replace(self.recipe, steps=item.steps, lr=space.rate(variant, item.lr or space.lr))
        probed = () if space.pretrained and item.steps else space.cuts_before(variant.cut)
        return Run(**variant.axes(), recipe=recipe, seed=self.seed, probed=probed or None)

    def _round(self, runner: Runner, waiting: list[Next]) -> None:
        history, outlook = self.history, self.outlook()

        def work(item: Next) -> float:
            return (item.steps + _STEPS_TO_SCORE) * outlook.macs(item.variant) ** TIME_PER_MACS

        number = len(outlook.trials) + 1
        done = sum(work(Next(trial.variant, trial.steps)) for trial in outlook.trials)
        # The time left counts the runs in sight: those planned, and the likeliest answer.
        ahead = set(waiting)
        if outlook.errors and (choice := outlook.choice()) not in outlook.trained:
            ahead.add(Next(choice, waiting[0].steps or outlook.space.first_steps))
        total = done + sum(map(work, ahead))

        def tick(share: float) -> None:
            variant = waiting[0].variant
            name = f"{variant.model} with " * self.lineup.several + variant.label
            self.progress(
                f"Searching: trial {number}, {name}", done + share * work(waiting[0]), total
            )
            if time.monotonic() > self.deadline:
                raise _OutOfTime

        tick(0)
        asked = [history.ask() for _ in waiting]
        runs = [self._run(history.sampler.proposal(history.study, t.number)) for t in asked]
        for trial in runner(runs, tick):
            trial = history.tell(asked.pop(0), trial)
            done, number = done + work(waiting.pop(0)), number + 1
            if self.on_trial:
                self.on_trial(trial)
