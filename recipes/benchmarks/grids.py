"""One pair's runs, to replay a search on: what full training reached, and the short runs."""

import csv
import re
from collections import defaultdict
from statistics import fmean

import torch

from widthtune.advisor.space import Size, Space
from widthtune.models.builder import create_model
from widthtune.models.receptive_field import receptive_fields
from widthtune.saturation.profile import Layer, Profile
from widthtune.training.recipe import SHORT_STEPS, Recipe, classic
from widthtune.training.trial import Run, Trial

import sweep
from machine import REPORTS

# Full runs from a faster processor. They stand in for cells that sweep.csv lacks.
STAND_INS = REPORTS / "sweep_stand_ins.csv"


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
        self.full = by_size(csv.DictReader(STAND_INS.read_text().splitlines()), name, recipe)
        self.full |= by_size(self.rows.values(), name, recipe)
        self.sizes = [size for size in self.pair.sizes if size in self.full]
        self.truth = {s: 100 * mean(self.full[s], "balanced_accuracy") for s in self.sizes}
        self.macs = {size: int(self.full[size][0]["macs"]) for size in self.sizes}
        self.seconds = sum(mean(self.full[size], "cpu_seconds") for size in self.sizes)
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
        return self.rows[job]

    def any_short(self, size, seed):
        """That seed's row if there is one, or else the first seed's."""
        return self.rows.get((self.name, "short", *size, seed)) or self.short(size, 0)

    def short_seconds(self, size):
        """What a short run will take, known without making it."""
        row = self.full[size][0]
        return mean(self.full[size], "cpu_seconds") * SHORT_STEPS / int(row["steps"])
