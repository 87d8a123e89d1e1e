"""Check what `recommend` is given along with an objective, and open its job."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from widthtune.errors import WidthtuneError
from widthtune.models.catalogue import ModelLike
from widthtune.progress import Progress
from widthtune.quantities import whole
from widthtune.settings import Augmentation, Offer, ReadOptions, Setup, Start
from widthtune.training.objective import Function, ObjectiveJob
from widthtune.training.recipe import SHORT_STEPS

_OF_OUR_LOOP = (
    *(item.name for record in (ReadOptions, Augmentation, Start) for item in fields(record)),
    *("data", "val", "verify", "epochs", "optimizer", "lr"),
)


def open_objective(
    model: ModelLike,
    objective: Function,
    setup: Setup,
    offer: Offer,
    given: Mapping[str, Any],
    progress: Progress,
) -> tuple[ObjectiveJob, Offer]:
    if not callable(objective):
        raise WidthtuneError(
            "objective is a function of a model, its input shape, steps and a seed."
        )
    if unused := [
        name for name in _OF_OUR_LOOP if given.get(name) is not None and given[name] is not False
    ]:
        raise WidthtuneError(f"Leave out {', '.join(unused)}: the objective does its own training.")
    if setup.pretrained and offer.widths not in (None, (1,)):
        raise WidthtuneError(
            "Narrowing pretrained weights takes images, which only the objective has. Leave out "
            "widths or pretrained."
        )
    outputs = given["num_classes"] and whole("num_classes", given["num_classes"], 1, 10**6)
    channels = whole("channels", given["channels"] or 3, 1, 4096)
    highest = offer.resolutions[-1] if offer.resolutions else None
    job = ObjectiveJob(model, objective, setup, outputs, channels, highest, progress)
    # A cut ends in a classifier, which suits few objectives.
    defaults: dict[str, Any] = {"cuts": offer.cuts or (None,), "steps": offer.steps or SHORT_STEPS}
    return job, replace(offer, **defaults, widths=(1.0,) if setup.pretrained else offer.widths)
