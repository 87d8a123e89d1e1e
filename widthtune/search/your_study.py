"""For an Optuna study and a training loop of your own."""

from dataclasses import replace
from math import isfinite, sqrt
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from widthtune.checks import WHOLE, cut_name
from widthtune.data.survey import Survey
from widthtune.errors import WidthtuneError
from widthtune.models.builder import Builder
from widthtune.models.catalogue import ModelLike, find_family
from widthtune.quantities import whole
from widthtune.records import plain, typed
from widthtune.saturation.profile import BAND, Profile
from widthtune.search.candidates import Candidates
from widthtune.search.result import Recommendation
from widthtune.search.sampler import SIDES, PlanSampler
from widthtune.search.study import profile_attributes
from widthtune.search.timers import timer_for
from widthtune.settings import Offer, takes
from widthtune.shapes import Size, compact, height_width
from widthtune.training.hardware import pick_device
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, Trial


def record_profile(
    trial: optuna.Trial, profile: Profile, band: tuple[float, float] = BAND, constrain: bool = False
) -> float:
    """Put a profile on a trial. Returns how far its mean is from the band, as an objective.

    That is 0 inside the band, and 1 if the network diverged. With `constrain`, only a trial
    inside the band is feasible. The default band holds for widthtune's short recipe.
    """
    mean = profile.mean
    distance = max(0.0, band[0] - mean, mean - band[1]) if isfinite(mean) else 1.0
    for key, value in (profile_attributes(profile) | {"profile": plain(profile)}).items():
        trial.set_user_attr(key, value)
    if constrain:
        trial.set_constraint("distance from the band", distance)
    return distance


def seed_study(
    study: optuna.Study,
    result: Recommendation,
    width: str = "width",
    resolution: str = "resolution",
    cut: str = "cut",
) -> None:
    """Have a study try the advice first, then the sizes beside it, under these parameter names.

    A rectangle is given as `input_height` and `input_width`.
    """
    for option in (result.choice, result.smaller, result.larger):
        if option:
            size: dict[str, Any] = {width: option.width, cut: option.cut or WHOLE}
            square = isinstance(option.resolution, int)
            size |= (
                {resolution: option.resolution} if square else zip(SIDES, option.input, strict=True)
            )
            study.enqueue_trial(size, skip_if_exists=True)


def _size(params: dict[str, Any]) -> Size:
    """0 if the trial ended before it asked for one."""
    height, width = (params.get(side, params.get("resolution", 0)) for side in SIDES)
    return height and width and compact((height, width))


class SizeSampler(PlanSampler):
    """Has a study of your own follow widthtune's search.

    It proposes the parameters `width`, `resolution`, `cut` and `steps`, and `others` (by default
    TPE) proposes the rest. The objective must return a validation accuracy from 0 to 1, and should
    call `record_profile`. `image_size` is the images' usual side, or height and width, and the
    keywords are `recommend`'s for sizes and budgets. If `rectangles`, ask for `input_height` and
    `input_width` in place of `resolution`.
    """

    @takes(Offer)
    def __init__(
        self,
        model: ModelLike,
        num_classes: int,
        image_size: Size,
        *,
        val_images: int = 2000,
        others: optuna.samplers.BaseSampler | None = None,
        **keywords: Any,
    ) -> None:
        builder = Builder(find_family(model), whole("num_classes", num_classes, 2, 10**6))
        height, width = (whole("image_size", side, 1, 10**5) for side in height_width(image_size))
        self.val_images = whole("val_images", val_images, 1, 10**9)
        survey = Survey.of_size((height, width))
        offer = Offer.among(keywords)
        candidates = Candidates(builder, offer, survey, timer_for(offer, pick_device()))
        # The band was measured under our recipe, and says nothing under another.
        space = replace(candidates.space(num_classes, 1), full_convolutions=False)
        self._name = candidates.name
        super().__init__({self._name: space}, others or optuna.samplers.TPESampler(seed=0))

    @property
    def cuts(self) -> list[str]:
        """The choices for `trial.suggest_categorical("cut", ...)`."""
        return [WHOLE, *self.space.cuts]

    def finished(self, study: optuna.Study) -> list[Trial]:
        ended = (trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished())
        trials = [self._trial(t) for t in ended if "width" in t.params and _size(t.params)]
        # Later trials of one size try other settings, which the other sizes did not get.
        return [*reversed({trial.run: trial for trial in reversed(trials)}.values())]

    def _trial(self, ended: FrozenTrial) -> Trial:
        params, space, accuracy = ended.params, self.space, ended.value
        if "cut" not in params and space.cuts:
            raise WidthtuneError(
                'The objective does not ask for "cut". Add trial.suggest_categorical("cut", '
                'sampler.cuts), or make the sampler with cuts="none".'
            )
        if "steps" not in params and not space.steps:  # then runs can't be made longer
            space = replace(space, steps=space.usual_steps)
            self.spaces = {self._name: space}
        recipe = Recipe(params.get("steps") or space.steps or 0, 0)
        size, cut = (params["width"], _size(params)), cut_name(params.get("cut"))
        run = Run(*size, recipe, 0, cut=cut, model=self._name)
        if ended.state != TrialState.COMPLETE or accuracy is None:
            return Trial(run, recipe, 0, failure=ended.state.name.lower())
        if not 0 <= accuracy <= 1:
            raise WidthtuneError(
                f"The objective must return an accuracy from 0 to 1, not {accuracy}."
            )
        error = sqrt(accuracy * (1 - accuracy) / self.val_images)
        profile = typed(Profile, ended.user_attrs.get("profile", {"layers": ()}))
        return Trial(run, recipe, 0, accuracy, accuracy, error, profile)
