"""One pair's runs, to replay a search on: what full training reached, and the short runs.

Accuracy is the mean over all seeds. Time comes from one processor, the one that trained the whole
grid: a short run made elsewhere is charged what its size took there.
"""

import re
from collections import Counter, defaultdict
from statistics import fmean

import torch

from widthtune.forecast.space import Size, Space
from widthtune.models.builder import create_model
from widthtune.models.receptive_field import receptive_fields
from widthtune.saturation.profile import Layer, Profile
from widthtune.training.recipe import SHORT_STEPS, Recipe, classic
from widthtune.training.trial import Run, Trial

import sweep


def by_size(rows, name, recipe):
    found = defaultdict(list)
    for row in rows:
        if (row["pair"], row["recipe"]) == (name, recipe):
            found[Size(float(row["width"]), int(row["resolution"]))].append(row)
    return found


def as_trial(row):
    parts = (re.split("[=/]", layer) for layer in row["layers"].split())
    profile = Profile(tuple(Layer(name, int(width), int(used)) for name, used, width in parts))
    recipe, accuracy = Recipe(int(row["steps"]), 0), float(row["balanced_accuracy"])
    run = Run(float(row["width"]), int(row["resolution"]), recipe, int(row["seed"]))
    seconds, error = float(row["cpu_seconds"]), float(row["error"])
    return Trial(run, recipe, seconds, accuracy, accuracy, error, profile)


def mean(rows, column):
    return fmean(float(row[column]) for row in rows)


class Grid:
    def __init__(self, name, recipe="full"):
        self.name, self.pair, self.rows = name, sweep.PAIRS[name], sweep.read_rows()
        self.sizes, self.full = self.pair.sizes, by_size(self.rows.values(), name, "full")
        trained = by_size(self.rows.values(), name, recipe)
        if missing := [str(size) for size in self.sizes if size not in trained]:
            raise SystemExit(f"Run sweep.py {name} --recipe {recipe}, which lacks {missing}.")
        self.truth = {s: 100 * mean(trained[s], "balanced_accuracy") for s in self.sizes}
        cells = Counter(p for rows in self.full.values() for p in {r["processor"] for r in rows})
        self.processor = max(cells, key=cells.get)
        self.macs = {size: int(self.full[size][0]["macs"]) for size in self.sizes}
        self.seconds = sum(self._seconds(size, "full") for size in self.sizes)
        model = create_model(self.pair.model, self.pair.widths[0], 32)
        self.fields = receptive_fields(model, torch.zeros(1, 3, 32, 32))
        self.classic = classic(model)

    @property
    def budgets(self):
        """None, and a third, a tenth and a thirtieth of the largest cell's MACs."""
        return [None, *(max(self.macs.values()) // part for part in (3, 10, 30))]

    def space(self, budget, use_saturation=True):
        return Space(
            tuple(size for size in self.sizes if not budget or self.macs[size] <= budget),
            self.macs.get,
            self.pair.classes,
            self.pair.side,
            self.fields,
            budgeted=bool(budget),
            classic=self.classic,
            use_saturation=use_saturation,
        )

    def short(self, size, seed):
        """The row of a short run, which is trained if it is missing."""
        job = sweep.Job(self.name, "short", float(size.width), size.resolution, seed)
        if job not in self.rows:
            self.rows[job] = sweep.recorded(job)
        row = self.rows[job]
        if row["processor"] == self.processor:
            return row
        return row | {"cpu_seconds": self._seconds(size, "short") or self.short_seconds(size)}

    def any_short(self, size, seed):
        """That seed's row if there is one, or else the first seed's."""
        return self.short(size, seed if (self.name, "short", *size, seed) in self.rows else 0)

    def short_seconds(self, size):
        """What a short run will take, known without making it."""
        return self._seconds(size, "full") * SHORT_STEPS / int(self.full[size][0]["steps"])

    def _seconds(self, size, recipe):
        rows = by_size(self.rows.values(), self.name, recipe)[size]
        timed = [row for row in rows if row["processor"] == self.processor]
        return mean(timed, "cpu_seconds") if timed else None
