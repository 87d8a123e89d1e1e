"""The search's Optuna study."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from widthtune.checks import WHOLE
from widthtune.models.scaling import NARROWEST, WIDEST
from widthtune.saturation.profile import Profile
from widthtune.search.sampler import SIDES, PlanPruner, PlanSampler
from widthtune.search.storage import Storage, quietly
from widthtune.shapes import LARGEST, SMALLEST
from widthtune.training.trial import OUT_OF_MEMORY, Trial, profile_figures


def distributions(
    names: Mapping[str, Iterable[str]], frozen: bool, rectangles: bool = False
) -> dict[str, BaseDistribution]:
    """`names` has each model's cuts. A run of `frozen` features has no steps."""
    cuts = dict.fromkeys(cut for own in names.values() for cut in own)
    models = {"model": CategoricalDistribution([*names])} if len(names) > 1 else {}
    sides = SIDES if rectangles else ("resolution",)
    return models | {
        "width": FloatDistribution(NARROWEST, WIDEST, log=True),
        **dict.fromkeys(sides, IntDistribution(SMALLEST, LARGEST, log=True)),
        "cut": CategoricalDistribution([WHOLE, *cuts]),
        "steps": IntDistribution(int(not frozen), 3_000_000, log=not frozen),
    }


def _worth_keeping(trial: FrozenTrial) -> bool:
    """Memory may have been short only for a while, so a later run tries again."""
    return "record" in trial.user_attrs and trial.user_attrs["record"]["failure"] != OUT_OF_MEMORY


class History:
    """Trials are asked of a study in memory. Each goes to the storage once it has ended, in one
    write, so a kill leaves none half done."""

    def __init__(
        self,
        folder: Path,
        name: str,
        storage: str | None,
        sampler: PlanSampler,
        choices: dict[str, BaseDistribution],
    ) -> None:
        self._choices = choices
        self.storage, self.sampler = Storage(folder, storage), sampler
        self._stored = self.storage.study(name, sampler)
        with quietly(), self.storage.errors():
            self.study = optuna.create_study(
                sampler=sampler, pruner=PlanPruner(), direction="maximize"
            )
            self.study.add_trials(filter(_worth_keeping, self._stored.trials))

    def trials(self) -> list[Trial]:
        return self.sampler.finished(self.study)

    def ask(self) -> optuna.Trial:
        return self.study.ask(self._choices)

    def tell(self, asked: optuna.Trial, trial: Trial) -> Trial:
        attributes = {"seed": trial.run.seed, "record": trial.to_dict()}
        for key, value in (profile_attributes(trial.profile) | attributes).items():
            asked.set_user_attr(key, value)
        value, state = trial.score, TrialState.FAIL
        if value is not None:
            asked.report(value, trial.steps)
            state = TrialState.COMPLETE
            if asked.should_prune():
                trial, value, state = replace(trial, pruned=True), None, TrialState.PRUNED
                asked.set_user_attr("record", trial.to_dict())
        with quietly(), self.storage.errors():
            self._stored.add_trial(self.study.tell(asked, value, state))
        return trial


def profile_attributes(profile: Profile) -> dict[str, Any]:
    """Saturation as trial attributes that optuna-dashboard can show."""
    figures = profile_figures(profile)
    layers = {layer["name"]: round(layer["saturation"], 4) for layer in figures.pop("layers")}
    return figures | {"saturation": layers}
