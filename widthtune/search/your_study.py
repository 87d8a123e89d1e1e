"""For an Optuna study and a training loop of your own."""

from math import isfinite

import optuna

from widthtune.saturation.profile import BAND, Profile
from widthtune.search.result import Recommendation
from widthtune.search.study import profile_attributes


def record_profile(
    trial: optuna.Trial, profile: Profile, band: tuple[float, float] = BAND, constrain: bool = False
) -> float:
    """Put a profile on a trial. Returns how far its mean is from the band, as an objective.

    That is 0 inside the band, and 1 if the network diverged. With `constrain`, only a trial
    inside the band is feasible. The default band holds for widthtune's short recipe.
    """
    mean = profile.mean
    distance = max(0.0, band[0] - mean, mean - band[1]) if isfinite(mean) else 1.0
    for key, value in profile_attributes(profile).items():
        trial.set_user_attr(key, value)
    if constrain:
        trial.set_constraint("distance from the band", distance)
    return distance


def seed_study(
    study: optuna.Study,
    result: Recommendation,
    width: str = "width",
    resolution: str = "resolution",
) -> None:
    """Have a study try the advice first, then the sizes beside it, under these parameter names."""
    for option in (result.choice, result.smaller, result.larger):
        if option:
            study.enqueue_trial(
                {width: option.width, resolution: option.resolution}, skip_if_exists=True
            )
