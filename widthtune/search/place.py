"""Which folder a search has, what it belongs to, and the images that it runs on."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from widthtune.data.images import Images
from widthtune.records import SETTINGS, check_claim, folder_name, plain, read_json
from widthtune.search.candidates import Candidates
from widthtune.search.lineup import Entry, Lineup
from widthtune.search.unscored import without_scores
from widthtune.settings import Offer, Running, Setup
from widthtune.shapes import aspect_of, side_of
from widthtune.training.full import OLD_HOLD_OUT
from widthtune.training.hardware import device_name
from widthtune.training.objective import Objective, ObjectiveJob
from widthtune.training.recipe import (
    PROVING_SAMPLE,
    Recipe,
    sample_sizes,
    short_recipe,
    tuning_sample,
)
from widthtune.training.task import Job

ASPECT = "aspect"  # in the key of a search of rectangles
# A digest also changes with these, and then it is not the model or the data that changed.
FOLLOWS = {
    "model": ("widths", "resolutions", "pretrained"),
    "data": ("resolutions", "steps", "pretrained", "fit", "model"),
    ASPECT: ("resolutions", "data"),
}


@dataclass(frozen=True)
class Place:
    folder: Path
    name: str  # of the study
    key: dict[str, Any]
    on: Images | Objective  # what the trials run on
    recipe: Recipe


def _digest(entry: Entry) -> str:
    """A library's weights go by their name, so that they need not be fetched for this."""
    job, candidates = entry.job, entry.candidates
    sample = candidates.costs.network(candidates.smallest)
    return job.model_digest(sample, weights=candidates.costs.builder.pretrained)


def keep_squares(job: Job, out: Path | None) -> None:
    """An earlier release took squares by default, whatever the images. Its search goes on so."""
    if out and (out / SETTINGS).exists():
        saved = read_json(out / SETTINGS)
        if ASPECT not in saved and (saved["format"] == 1 or not saved.get("resolutions")):
            job.survey = replace(job.survey, aspect=1)


def find_place(lineup: Lineup, setup: Setup, running: Running, out: Path | None) -> Place:
    """Nothing here depends on a timing, so the same call finds the same place on a busy day."""
    job, offer, entries = lineup.first.job, lineup.offer, [*lineup.entries.values()]
    classes, augmentation, tuning = (
        job.builder.num_classes,
        job.task.augmentation,
        job.builder.pretrained,
    )
    recipe = short_recipe(0, tuning, offer.steps, augmentation.shift, augmentation.flip)
    device = torch.device(device_name(setup.device) or job.device).type
    digests = {name: _digest(entry) for name, entry in lineup.entries.items()}
    common = {
        "model": digests if tuning or lineup.several else digests[job.family.name],
        "device": device,
    }

    title = ("pretrained" if tuning else "models") if lineup.several else job.task.model_name

    def place(key: dict[str, Any], images: Images) -> Place:
        for entry in entries if len(images.summary.classes) != classes else ():
            entry.candidates.recount(len(images.summary.classes))  # one had no readable image
        key = common | key | {"data": images.digest}
        name = folder_name(key, title, job.data_name)
        return Place(out or job.default_out(name), name, key, images, recipe)

    old_format = out and (out / SETTINGS).exists() and read_json(out / SETTINGS)["format"] == 1
    if out and old_format and not (tuning or lineup.several or isinstance(job, ObjectiveJob)):
        rated = replace(recipe, lr=job.short_rate(entries[0].candidates.smallest))
        key, images, whole = _as_in_format_1(
            job, entries[0].candidates, rated, setup.seed, running.sweep
        )
        if check_claim(out, (old := place(key, images)).key, without_scores, FOLLOWS):
            lineup.entries[whole.name] = replace(entries[0], candidates=whole)
            return old
    key = offer.key() | setup.key() | running.key() | asdict(augmentation)
    key |= {"latencies": lineup.timer.key} if lineup.timer.key else {}
    key |= {"step_batch": entries[0].candidates.budget.step_batch} if offer.max_memory else {}
    key |= {"normalisation": job.family.normalisation} if job.family.trained else {}
    sizes = [entry.candidates.offered[-1] for entry in entries]
    sizes += [job.family.resolution] * (job.family.trained and job.family.known_resolution)
    side = max(sizes, key=side_of)
    key |= {ASPECT: round(aspect_of(side), 2)} if isinstance(side, tuple) else {}
    if isinstance(job, ObjectiveJob):
        # What data it reads can't be seen, so only the user can say that it is the same search.
        key = common | key | {"data": job.data_name, "channels": job.survey.channels}
        saved = read_json(out / SETTINGS) if out and (out / SETTINGS).exists() else {}
        name = saved.get("study") or folder_name({"new": str(uuid4())}, title, job.data_name)
        return Place(
            out or job.default_out(name), name, key | {"study": name}, job.objective, recipe
        )
    most = tuning_sample(classes or 0) if tuning else sample_sizes(recipe)
    proves = job.family.trained and not entries[0].candidates.budget
    return place(key, job.decode(side, PROVING_SAMPLE if proves else most))


def _as_in_format_1(
    job: Job, candidates: Candidates, recipe: Recipe, seed: int, sweep: bool
) -> tuple[dict[str, Any], Images, Candidates]:
    """It knew only whole networks on a fixed grid, and decoded no larger than fitted."""
    offer = candidates.offer
    grid: dict[str, Any] = {
        "widths": tuple(candidates.widths),
        "resolutions": tuple(candidates.offered),
    }
    budget = dict([*plain(candidates.budget).items()][:4])
    key = grid | {"recipe": plain(recipe), "budget": budget, "seed": seed}
    key |= {"tolerance": offer.tolerance, "sweep": sweep}
    key |= {name: value for name, value in offer.key().items() if name not in Offer().key()}
    key |= {"cuts": offer.cuts} if any(offer.cuts or ()) else {}
    whole = Candidates(
        job.builder, replace(offer, **grid, cuts=(None,)), job.survey, candidates.costs.timer
    )
    side = whole.space(classes=2, training=1).resolutions[-1]
    images = job.decode(side, sample_sizes(recipe), format_1=True)
    if not job.source.val:
        summary = replace(images.summary, notes=(*images.summary.notes, OLD_HOLD_OUT))
        images = replace(images, summary=summary)
    return key, images, whole
