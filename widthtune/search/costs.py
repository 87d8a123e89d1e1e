"""What each variant costs. Each measure is taken once, and kept with the search."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from widthtune.forecast.space import Budget, Cost
from widthtune.models.builder import Builder
from widthtune.models.cost import count_macs, count_params, measure_latency
from widthtune.models.variant import Variant
from widthtune.records import plain, read_json, typed, write_json
from widthtune.training.memory import enough_memory
from widthtune.training.mps import safe_kernels

COSTS = "search.costs"


class Costs:
    def __init__(self, builder: Builder, budget: Budget, device: torch.device) -> None:
        self.builder, self.budget, self.device = builder, budget, device
        self.known: dict[Variant, Cost] = {}

    def of(self, variant: Variant, timed: bool = False) -> Cost:
        cost, builder = self.known.get(variant), self.builder
        if cost and (cost.latency or not timed):
            return cost
        model = builder.sample(variant)
        if not cost:
            with enough_memory(f"Sizing {variant.label}", "Choose a smaller size"):
                macs = count_macs(model, builder.example(variant.resolution))
            cost = Cost(**variant.axes(), params=count_params(model), macs=macs, latency=None)
        if timed:
            remedy = "Lower --latency-batch, or choose a smaller size"
            with enough_memory(f"Timing {variant.label}", remedy), safe_kernels(self.device):
                batch = builder.example(variant.resolution, self.budget.latency_batch)
                cost = replace(cost, latency=measure_latency(model, batch, self.device))
        self.known[variant] = cost
        return cost

    def share(self, variant: Variant) -> float:
        """Of the budget. What is too large anyway is not timed."""
        budget = self.budget
        timed = bool(budget.latency) and budget.share(self.of(variant)) <= 1
        return budget.share(self.of(variant, timed)) if budget else 0


def load_costs(each: Mapping[str, Costs], folder: Path, search: str) -> None:
    if (folder / COSTS).exists() and (record := read_json(folder / COSTS))["search"] == search:
        for cost in typed(list[Cost], record["costs"]):
            cost = replace(cost, model=cost.model or next(iter(each)))  # unnamed if it was alone
            if cost.model in each:
                each[cost.model].known[cost.variant] = cost


def save_costs(each: Mapping[str, Costs], folder: Path, search: str) -> None:
    known = [plain(cost) for costs in each.values() for cost in costs.known.values()]
    write_json(folder / COSTS, {"search": search, "costs": known})
