"""What each variant costs. Each measure is taken once, and kept with the search."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from math import inf
from pathlib import Path

from widthtune.forecast.space import Budget, Cost
from widthtune.models.builder import Builder
from widthtune.models.cost import count_macs, count_params, file_bytes
from widthtune.models.variant import Variant
from widthtune.records import plain, read_json, typed, write_json
from widthtune.search.timers import Timer
from widthtune.training.memory import enough_memory, step_memory

COSTS = "search.costs"


class Costs:
    def __init__(self, builder: Builder, budget: Budget, timer: Timer) -> None:
        self.builder, self.budget, self.timer = builder, budget, timer
        self.known: dict[Variant, Cost] = {}
        self._sample = lru_cache(1)(builder.sample)  # what is counted is often timed next

    def forget(self) -> None:
        self.known.clear()
        self._sample.cache_clear()

    def of(self, variant: Variant, timed: bool = False, memory: bool = False) -> Cost:
        cost, builder, budget = self.known.get(variant), self.builder, self.budget
        with enough_memory(f"Sizing {variant.label}", "Choose a smaller size"):
            if not cost:
                model = self._sample(variant)
                counts = count_params(model), count_macs(model, builder.example(variant.resolution))
                cost = Cost(
                    **variant.axes(),
                    params=counts[0],
                    macs=counts[1],
                    latency=None,
                    file_size=file_bytes(model),
                )
            if (memory or budget.memory) and not cost.memory:
                model, probe = self._sample(variant), builder.example(variant.resolution)
                cost = replace(cost, memory=step_memory(model, probe, budget.step_batch or 1)[0])
        if timed and not cost.latency:
            remedy = "Lower --latency-batch, or choose a smaller size"
            with enough_memory(f"Timing {variant.label}", remedy):
                model = self._sample(variant)
                self._sample.cache_clear()  # the timer may move or change it
                seconds = self.timer.seconds(
                    variant, model, builder.example(variant.resolution, budget.latency_batch)
                )
                cost = replace(cost, latency=seconds if seconds < inf else None)
        self.known[variant] = cost
        return cost

    def share(self, variant: Variant) -> float:
        """Of the budget. What is too large anyway is not timed, and what can't be does not fit."""
        budget = self.budget
        if not budget.latency or budget.share(self.of(variant)) > 1:
            return budget.share(self.of(variant)) if budget else 0
        cost = self.of(variant, timed=True)
        return budget.share(cost) if cost.latency else inf


def load_costs(each: Mapping[str, Costs], folder: Path, search: str) -> None:
    if (folder / COSTS).exists() and (record := read_json(folder / COSTS))["search"] == search:
        for cost in typed(list[Cost], record["costs"]):
            cost = replace(cost, model=cost.model or next(iter(each)))  # unnamed if it was alone
            if cost.model in each:  # memory is quick to measure, and follows --batch-size
                cost = replace(cost, memory=cost.memory if each[cost.model].budget.memory else None)
                each[cost.model].known[cost.variant] = cost


def save_costs(each: Mapping[str, Costs], folder: Path, search: str) -> None:
    known = [plain(cost) for costs in each.values() for cost in costs.known.values()]
    write_json(folder / COSTS, {"search": search, "costs": known})
