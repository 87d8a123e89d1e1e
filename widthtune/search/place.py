"""Which folder a search has, what it belongs to, and the images that it runs on."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from widthtune.data.images import Images
from widthtune.records import SETTINGS, folder_name, plain, read_json
from widthtune.search.candidates import Candidates
from widthtune.settings import Offer, Running, Setup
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
    old = out and (out / SETTINGS).exists() and read_json(out / SETTINGS)["format"] == 1
    candidates = Candidates(job.builder, offer, job.side, job.device)
    smallest, augmentation = job.builder.sample(candidates.smallest), job.task.augmentation
    recipe = short_recipe(
        smallest, setup.pretrained, offer.steps, augmentation.shift, augmentation.flip
    )
    device = torch.device(device_name(setup.device) or job.device).type
    key: dict[str, Any] = {"model": job.model_digest(smallest), "device": device}
    if old:
        # Format 1 knew only whole networks on a fixed grid, and decoded no larger than fitted.
        grid = replace(
            offer, widths=tuple(candidates.widths), resolutions=tuple(candidates.offered)
        )
        candidates = Candidates(job.builder, replace(grid, cuts=(None,)), job.side, job.device)
        side = candidates.space(2, 1).resolutions[-1]
        images = job.decode(side, sample_sizes(recipe), format_1=True)
        key |= {"widths": grid.widths, "resolutions": grid.resolutions, "recipe": plain(recipe)}
        key |= {"budget": plain(candidates.budget), "tolerance": offer.tolerance}
        key |= {"sweep": running.sweep, "seed": setup.seed}
        key |= {"cuts": offer.cuts} if offer.cuts not in (None, (None,)) else {}
    else:
        images = job.decode(candidates.offered[-1], sample_sizes(recipe))
        key |= offer.key() | setup.key() | running.key() | asdict(augmentation)
    key["data"] = images.digest
    name = folder_name(key, job.task.model_name, job.source.name)
    return Place(out or job.default_out(name), name, key, images, recipe, candidates)
