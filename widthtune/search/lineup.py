"""The models of one search, each with its candidates, and why any was left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from widthtune.checks import MOST_LISTED
from widthtune.errors import WidthtuneError
from widthtune.files import user_path
from widthtune.forecast.outlook import Spaces
from widthtune.forecast.space import Cost
from widthtune.models.catalogue import ModelLike
from widthtune.models.variant import Variant
from widthtune.search.candidates import Candidates, NothingFits
from widthtune.search.costs import Costs
from widthtune.search.timers import Timer
from widthtune.search.tuning_candidates import TuningCandidates
from widthtune.settings import Offer
from widthtune.training.objective import ObjectiveJob
from widthtune.training.task import Job

Models = ModelLike | Sequence[ModelLike] | None

# From 55 M to 4.5 G MACs at 224 px, all under the Apache licence. Each is among the most accurate
# at its cost, but for ResNet18, which GPUs and small accelerators run fastest for its MACs.
PRETRAINED = (
    "mobilenetv3_small_100",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "convnext_atto",
    "resnet18",
    "convnext_tiny",
)


def listed(model: Models, pretrained: bool, checkpoint: object) -> list[Any]:
    """A checkpoint's model may be None, for the one that it names."""
    if model is None and checkpoint:
        return [None]
    if model is None and pretrained:
        return list(PRETRAINED)
    if isinstance(model, str) and not user_path(model.rpartition(":")[0] or ".").is_file():
        model = [name.strip() for name in model.split(",") if name.strip()]
    models = list(model) if isinstance(model, list | tuple) else [] if model is None else [model]
    if not models:
        raise WidthtuneError(
            "Give --pretrained to have a model chosen for you, or name one, as in --model resnet18."
        )
    if len(models) > MOST_LISTED:
        raise WidthtuneError(f"Give at most {MOST_LISTED} models, not {len(models)}.")
    if checkpoint and len(models) > 1:
        raise WidthtuneError("A checkpoint belongs to one model. Give only that as --model.")
    return models


@dataclass(frozen=True)
class Entry:
    given: ModelLike
    job: Job
    candidates: Candidates


class Lineup:
    """A model that can't take part is left out. Only if none can is that an error."""

    def __init__(
        self,
        models: Sequence[ModelLike],
        first: Job,
        offer: Offer,
        timer: Timer,
        step_batch: int | None = None,
    ) -> None:
        self.timer, self._step_batch = timer, step_batch
        self.entries: dict[str, Entry] = {}
        self.left_out: dict[str, WidthtuneError] = {}
        self.offer, jobs = offer, dict[str, tuple[ModelLike, Job]]()
        for number, model in enumerate(models, 1):
            job = first.for_model(model) if number > 1 else first
            if job.family.name in jobs and not job.family.by_name:
                job = job.for_model(model, f"{job.family.name} ({number})")
            jobs.setdefault(job.family.name, (model, job))
        self.several = len(jobs) > 1
        for name, (model, job) in jobs.items():
            try:
                self.entries[name] = Entry(model, job, self._candidates(job))
            except WidthtuneError as error:
                self.left_out[name] = error
        self._check_any()

    def _candidates(self, job: Job) -> Candidates:
        tuning = job.builder.pretrained and not isinstance(job, ObjectiveJob)
        kind = TuningCandidates if tuning else Candidates
        return kind(job.builder, self.offer, job.survey, self.timer, self.several, self._step_batch)

    @property
    def first(self) -> Entry:
        return next(iter(self.entries.values()))

    def each[T](self, work: Callable[[Entry], T]) -> dict[str, T]:
        done = {}
        for name, entry in [*self.entries.items()]:
            try:
                done[name] = work(entry)
            except WidthtuneError as error:
                self.left_out[name] = error
                del self.entries[name]
        self._check_any()
        return done

    def _check_any(self) -> None:
        if self.entries:
            return
        name, error = min(self.left_out.items(), key=lambda item: getattr(item[1], "share", 0))
        if not self.several:
            raise error
        raise WidthtuneError(f"None of the models can take part. As for {name}: {error}") from error

    def sized(self, classes: int, training: float, deadline: float) -> Spaces:
        sized = self.each(lambda e: e.candidates.space(classes, training, deadline, e.job.progress))
        whole = [name for name, space in sized.items() if any(not v.cut for v in space.variants)]
        if whole and self.first.job.builder.pretrained and not self.offer.max_params:
            # The stump of a larger network, at the lowest resolutions, is not worth its download.
            for name in (name for name in sized if name not in whole):
                self.left_out[name] = NothingFits(name)
                del self.entries[name]
        return {name: sized[name] for name in self.entries}

    def spaces(self, classes: int, training: float, deadline: float) -> Spaces:
        """Weights are fetched only for the models that have a size within the budget."""
        sized = self.sized(classes, training, deadline)
        # A stored study's choices must not change with the weights that can be fetched today.
        self.cuts = {name: [*space.cuts] for name, space in sized.items()}
        rates = self.each(lambda entry: entry.job.short_rate(entry.candidates.smallest))
        return {name: replace(sized[name], lr=rate) for name, rate in rates.items()}

    @property
    def costs(self) -> dict[str, Costs]:
        return {name: entry.candidates.costs for name, entry in self.entries.items()}

    def candidates(self, variant: Variant) -> Candidates:
        return self.entries[variant.model].candidates

    def cost(self, variant: Variant) -> Cost:
        """With every measure."""
        return self.candidates(variant).costs.of(variant, timed=True, memory=True)

    def reasons(self, winner: str) -> list[str]:
        too_large = [name for name, e in self.left_out.items() if isinstance(e, NothingFits)]
        return [
            *self.entries[winner].candidates.left_out,
            *[f"Too large for the budget: {', '.join(too_large)}."] * bool(too_large),
        ]

    def warnings(self) -> list[str]:
        return [
            f"Left out: {name}. {error}"
            for name, error in self.left_out.items()
            if not isinstance(error, NothingFits)
        ]
