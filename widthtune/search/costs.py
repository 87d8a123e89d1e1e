"""What each variant costs. Each measure is taken once, and kept with the search."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from torch import nn

from widthtune.forecast.space import Budget, Cost
from widthtune.models.builder import Builder
from widthtune.models.cost import count_macs, count_params, file_bytes
from widthtune.models.variant import Variant
from widthtune.records import plain, read_json, typed, write_json
from widthtune.search.timers import Timer
from widthtune.training.memory import enough_memory, step_memory

COSTS = "search.costs"
_MOST_KEPT_PARAMS = 40e6


class Costs:
    def __init__(self, builder: Builder, budget: Budget, timer: Timer) -> None:
        self.builder, self.budget, self.timer = builder, budget, timer
        self.known: dict[Variant, Cost] = {}
        self._built: dict[Variant, nn.Module] = {}
        self._any_size = builder.family.any_size
        self._first: Variant | None = None  # that could be built

    def forget(self) -> None:
        self.known.clear()
        self._built.clear()

    def stand_in(self, variant: Variant) -> Variant:
        """Most models are the same network at any resolution, so are built at one only."""
        if self._any_size and self._first:
            return replace(variant, resolution=self._first.resolution)
        return variant

    def network(self, variant: Variant) -> nn.Module:
        """To look at, and not to change: it is kept for the next call."""
        key = self.stand_in(variant)
        model = self._built.pop(key) if key in self._built else self.builder.sample(key)
        while sum(map(count_params, self._built.values())) > _MOST_KEPT_PARAMS:
            del self._built[next(iter(self._built))]
        self._built[key], self._first = model, self._first or key
        return model

    def _counted(self, variant: Variant) -> Cost:
        model, example = self.network(variant), self.builder.example(variant.resolution)
        try:
            macs = count_macs(model, example)
        except RuntimeError, AssertionError, ValueError:
            if self.stand_in(variant) == variant:
                raise
            model = self.builder.sample(variant)  # which runs, or says why not
            macs, self._any_size = count_macs(model, example), False
        sizes: dict[str, Any] = {
            "params": count_params(model),
            "macs": macs,
            "file_size": file_bytes(model),
        }
        return Cost(**variant.axes(), **sizes, latency=None)

    def of(self, variant: Variant, timed: bool = False, memory: bool = False) -> Cost:
        builder, budget = self.builder, self.budget
        with enough_memory(f"Sizing {variant.label}", "Choose a smaller size"):
            cost = self.known.get(variant) or self._counted(variant)
            if (memory or budget.memory) and not cost.memory:
                model, probe = self.network(variant), builder.example(variant.resolution)
                cost = replace(cost, memory=step_memory(model, probe, budget.step_batch or 1)[0])
        if timed and not cost.latency:
            remedy = "Lower --latency-batch, or choose a smaller size"
            with enough_memory(f"Timing {variant.label}", remedy):
                batch = builder.example(variant.resolution, budget.latency_batch)
                seconds = self.timer.seconds(variant, copy.deepcopy(self.network(variant)), batch)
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
