"""The search's plan as an Optuna sampler and a pruner."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from widthtune.checks import WHOLE
from widthtune.errors import WidthtuneError
from widthtune.forecast.from_scratch import FromScratch
from widthtune.forecast.outlook import Next, Outlook, Spaces
from widthtune.forecast.plan import sweep_plan
from widthtune.forecast.space import Space
from widthtune.forecast.tuning.race import Race
from widthtune.forecast.tuning.shrinking import Shrinking
from widthtune.models.variant import Variant
from widthtune.training.trial import Trial

SIDES = "input_height", "input_width"  # a study of rectangles has these for `resolution`


def parameters(item: Next) -> dict[str, Any]:
    sides = dict(zip(SIDES, item.variant.input, strict=True))
    return item.variant.axes() | sides | {"cut": item.variant.cut or WHOLE, "steps": item.steps}


def recorded(trials: Sequence[FrozenTrial], only_model: str = "") -> list[Trial]:
    records = (trial.user_attrs.get("record") for trial in trials)
    return [Trial.from_dict(record, only_model) for record in records if record]


def outlook_for(spaces: Spaces, trials: Sequence[Trial]) -> Outlook:
    space = next(iter(spaces.values()))
    if not space.pretrained:
        return FromScratch(spaces, trials)
    return (Shrinking if space.originals and not space.budgeted else Race)(spaces, trials)


class PlanPruner(optuna.pruners.BasePruner):
    """Prunes a variant that the forecast puts far behind. Optuna's own pruners compare scores
    as they are, and early scores rank models wrongly."""

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        assert isinstance(study.sampler, PlanSampler)
        return study.sampler.outlook(study).behind(recorded([trial])[0].variant)


class PlanSampler(optuna.samplers.BaseSampler):
    """Proposes `model`, `width`, `resolution`, `cut` and `steps`, and leaves the rest to `others`.

    Once the plan is content, it proposes the advice. For rectangles, `input_height` and
    `input_width` take the place of `resolution`.
    """

    def __init__(
        self, spaces: Spaces, others: optuna.samplers.BaseSampler | None = None, sweep: bool = False
    ) -> None:
        self.spaces, self.sweep = spaces, sweep
        self.others = others or optuna.samplers.RandomSampler(0)
        self._proposed: dict[int, Next] = {}
        self._last: Outlook | None = None

    @property
    def space(self) -> Space:
        return next(iter(self.spaces.values()))

    @property
    def rectangles(self) -> bool:
        variants = (variant for space in self.spaces.values() for variant in space.variants)
        return any(isinstance(variant.resolution, tuple) for variant in variants)

    def finished(self, study: optuna.Study) -> list[Trial]:
        trials = recorded(study.get_trials(deepcopy=False), next(iter(self.spaces)))
        return [trial for trial in trials if trial.model in self.spaces]

    def outlook(self, study: optuna.Study) -> Outlook:
        trials, last = self.finished(study), self._last
        if not last or last.spaces is not self.spaces or last.trials != trials:
            last = self._last = outlook_for(self.spaces, trials)
        return last

    def upcoming(self, study: optuna.Study) -> list[Next]:
        """What the plan asks for, less what is running."""
        running = study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        taken = {self._proposed.get(trial.number) for trial in running}
        if self.sweep:
            trials = self.finished(study)
            planned = [item for space in self.spaces.values() for item in sweep_plan(space, trials)]
        # From a checkpoint, a sweep of short runs does not yet show that any size holds.
        if not self.sweep or (self.space.originals and not planned):
            planned = self.outlook(study).upcoming()
        return [item for item in planned if item not in taken]

    def advice(self, study: optuna.Study) -> Variant:
        return self.outlook(study).choice()

    def proposal(self, study: optuna.Study, number: int) -> Next:
        if number not in self._proposed:
            steps = self.space.first_steps
            self._proposed[number] = next(iter(self.upcoming(study)), None) or Next(
                self.advice(study), steps
            )
        return self._proposed[number]

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        ours = parameters(self.proposal(study, trial.number))
        if param_name == "resolution" and self.rectangles:
            raise WidthtuneError(
                f'The inputs are rectangles. Ask for "{SIDES[0]}" and "{SIDES[1]}" in place of '
                '"resolution", or offer square resolutions.'
            )
        if param_name in ours:
            return ours[param_name]
        return self.others.sample_independent(study, trial, param_name, param_distribution)
