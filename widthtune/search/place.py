"""Which folder a search has, what it belongs to, and the images that it runs on."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from widthtune.data.images import Images
from widthtune.records import SETTINGS, check_claim, folder_name, plain, read_json
from widthtune.search.candidates import Candidates
from widthtune.search.unscored import without_scores
from widthtune.settings import Offer, Running, Setup
from widthtune.training.full import OLD_HOLD_OUT
from widthtune.training.hardware import device_name
from widthtune.training.recipe import Recipe, sample_sizes, short_recipe
from widthtune.training.task import Job

# A digest also changes with these, and then it is not the model or the data that changed.
FOLLOWS = {
    "model": ("widths", "resolutions", "pretrained"),
    "data": ("resolutions", "steps", "pretrained", "fit", "model"),
}


@dataclass(frozen=True)
class Place:
    folder: Path
    name: str  # of the study
    key: dict[str, Any]
    images: Images
    recipe: Recipe
    candidates: Candidates


def find_place(job: Job, offer: Offer, setup: Setup, running: Running, out: Path | None) -> Place:
    """Nothing here depends on a timing, so the same call finds the same place on a busy day."""
    candidates, classes = (
        Candidates(job.builder, offer, job.side, job.device),
        job.builder.num_classes,
    )
    smallest, augmentation = job.builder.sample(candidates.smallest), job.task.augmentation
    recipe = short_recipe(
        smallest, setup.pretrained, offer.steps, augmentation.shift, augmentation.flip
    )
    device = torch.device(device_name(setup.device) or job.device).type
    common = {"model": job.model_digest(smallest), "device": device}

    def place(key: dict[str, Any], images: Images, candidates: Candidates) -> Place:
        if job.builder.num_classes != classes:  # one had no readable image
            candidates.costs.known.clear()
        key = common | key | {"data": images.digest}
        name = folder_name(key, job.task.model_name, job.source.name)
        return Place(out or job.default_out(name), name, key, images, recipe, candidates)

    if out and (out / SETTINGS).exists() and read_json(out / SETTINGS)["format"] == 1:
        old = place(*_as_in_format_1(job, candidates, recipe, setup.seed, running.sweep))
        if check_claim(out, old.key, without_scores, FOLLOWS):
            return old
    key = offer.key() | setup.key() | running.key() | asdict(augmentation)
    return place(key, job.decode(candidates.offered[-1], sample_sizes(recipe)), candidates)


def _as_in_format_1(
    job: Job, candidates: Candidates, recipe: Recipe, seed: int, sweep: bool
) -> tuple[dict[str, Any], Images, Candidates]:
    """It knew only whole networks on a fixed grid, and decoded no larger than fitted."""
    offer = candidates.offer
    grid: dict[str, Any] = {
        "widths": tuple(candidates.widths),
        "resolutions": tuple(candidates.offered),
    }
    key = grid | {"recipe": plain(recipe), "budget": plain(candidates.budget), "seed": seed}
    key |= {"tolerance": offer.tolerance, "sweep": sweep}
    key |= {"cuts": offer.cuts} if any(offer.cuts or ()) else {}
    whole = Candidates(job.builder, replace(offer, **grid, cuts=(None,)), job.side, job.device)
    side = whole.space(classes=2, training=1).resolutions[-1]
    images = job.decode(side, sample_sizes(recipe), format_1=True)
    if not job.source.val:
        summary = replace(images.summary, notes=(*images.summary.notes, OLD_HOLD_OUT))
        images = replace(images, summary=summary)
    return key, images, whole
