"""How wide and deep an image model should be, and at what resolution to run it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widthtune.errors import WidthtuneError

if TYPE_CHECKING:
    from widthtune.models.builder import create_model
    from widthtune.models.catalogue import list_models
    from widthtune.models.narrowing.narrow import narrow
    from widthtune.models.receptive_field import receptive_fields
    from widthtune.models.scaling import scale_width
    from widthtune.saturation.probes import probe_accuracies
    from widthtune.saturation.profile import Profile, Tail, find_tails
    from widthtune.saturation.projection import Projection, eigenspaces
    from widthtune.saturation.relevance import relevant_eigenspace
    from widthtune.saturation.tracker import SaturationTracker
    from widthtune.search.elsewhere import write_candidates
    from widthtune.search.recommend import recommend
    from widthtune.search.result import Recommendation
    from widthtune.search.your_study import SizeSampler, record_profile, seed_study
    from widthtune.trained.evaluation import evaluate
    from widthtune.trained.exporting import export
    from widthtune.trained.inspection import inspect
    from widthtune.trained.prediction import predict, predict_each
    from widthtune.training.full import train
    from widthtune.training.saved import load

# Imported on first use, so that `widthtune --help` does not wait for torch.
_HOMES = {
    "Profile": "saturation.profile",
    "Projection": "saturation.projection",
    "Recommendation": "search.result",
    "SaturationTracker": "saturation.tracker",
    "SizeSampler": "search.your_study",
    "Tail": "saturation.profile",
    "create_model": "models.builder",
    "eigenspaces": "saturation.projection",
    "evaluate": "trained.evaluation",
    "export": "trained.exporting",
    "find_tails": "saturation.profile",
    "inspect": "trained.inspection",
    "list_models": "models.catalogue",
    "load": "training.saved",
    "predict": "trained.prediction",
    "predict_each": "trained.prediction",
    "narrow": "models.narrowing.narrow",
    "probe_accuracies": "saturation.probes",
    "receptive_fields": "models.receptive_field",
    "recommend": "search.recommend",
    "record_profile": "search.your_study",
    "relevant_eigenspace": "saturation.relevance",
    "scale_width": "models.scaling",
    "seed_study": "search.your_study",
    "train": "training.full",
    "write_candidates": "search.elsewhere",
}

__all__ = [
    "Profile",
    "Projection",
    "Recommendation",
    "SaturationTracker",
    "SizeSampler",
    "Tail",
    "WidthtuneError",
    "create_model",
    "eigenspaces",
    "evaluate",
    "export",
    "find_tails",
    "inspect",
    "list_models",
    "load",
    "narrow",
    "predict",
    "predict_each",
    "probe_accuracies",
    "receptive_fields",
    "recommend",
    "record_profile",
    "relevant_eigenspace",
    "scale_width",
    "seed_study",
    "train",
    "write_candidates",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'widthtune' has no attribute {name!r}")
    return getattr(import_module(f"widthtune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
