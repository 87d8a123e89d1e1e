"""How wide an image model should be, and at what resolution to run it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widthtune.errors import WidthtuneError

if TYPE_CHECKING:
    from widthtune.advisor.recommend import recommend
    from widthtune.advisor.result import Recommendation
    from widthtune.models.builder import create_model
    from widthtune.models.catalogue import list_models
    from widthtune.models.receptive_field import receptive_fields
    from widthtune.models.scaling import scale_width
    from widthtune.saturation.profile import Profile, Tail, find_tails
    from widthtune.saturation.tracker import SaturationTracker
    from widthtune.training.full import train
    from widthtune.training.saved import load

# Imported on first use, so that `widthtune --help` does not wait for torch.
_HOMES = {
    "Profile": "saturation.profile",
    "Recommendation": "advisor.result",
    "SaturationTracker": "saturation.tracker",
    "Tail": "saturation.profile",
    "create_model": "models.builder",
    "find_tails": "saturation.profile",
    "list_models": "models.catalogue",
    "load": "training.saved",
    "receptive_fields": "models.receptive_field",
    "recommend": "advisor.recommend",
    "scale_width": "models.scaling",
    "train": "training.full",
}

__all__ = [
    "Profile",
    "Recommendation",
    "SaturationTracker",
    "Tail",
    "WidthtuneError",
    "create_model",
    "find_tails",
    "list_models",
    "load",
    "receptive_fields",
    "recommend",
    "scale_width",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'widthtune' has no attribute {name!r}")
    return getattr(import_module(f"widthtune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
