"""One pair's runs, to replay a search on: what full training reached, and the short runs.

Accuracy is the mean over all seeds. Time comes from one processor, the one that trained most of
the grid: a short run made elsewhere is charged what its size took there.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from statistics import fmean

import torch

from widthtune.forecast.model import Forecast
from widthtune.forecast.plan import next_runs
from widthtune.forecast.space import Budget, Space
from widthtune.models.builder import create_model
from widthtune.models.receptive_field import receptive_fields
from widthtune.models.stages import kept_layers
from widthtune.saturation.profile import Layer, Profile
from widthtune.settings import Schedule
from widthtune.training.probes import Probe
from widthtune.training.recipe import SHORT_STEPS, Recipe, full_convolutions, training_length
from widthtune.training.trial import Run, Trial

import sweep
from pairs import PAIRS

PARTS = (3, 10, 30)


def as_trial(job, row):
    parts = (re.split("[=/]", layer) for layer in row["layers"].split())
    profile = Profile(tuple(Layer(name, int(width), int(used)) for name, used, width in parts))
    shares = (probe.split("=") for probe in row["probes"].split())
    probes = tuple(Probe(cut or None, float(share)) for cut, share in shares)
    recipe, accuracy = Recipe(int(row["steps"]), 0), float(row["balanced_accuracy"])
    run = Run(**job.cell.axes(), recipe=recipe, seed=job.seed)
    seconds, error = float(row["cpu_seconds"]), float(row["error"])
    return Trial(run, recipe, seconds, accuracy, accuracy, error, profile, probes=probes)


def mean(rows, column):
    return fmean(float(row[column]) for row in rows)


class Grid:
    """`record(job)` gives the row of a short run that has not been made yet."""

    def __init__(self, name, recipe="full", record=sweep.recorded):
        self.name, self.pair, self.record = name, PAIRS[name], record
        self.rows, self.by_cell = sweep.read_rows(), defaultdict(list)
        for job, row in self.rows.items():
            self.by_cell[job.pair, job.recipe, job.cell].append(row)
        trained = {cell: self.by_cell[name, recipe, cell] for cell in self.pair.cells}
        self.truth = {
            c: 100 * mean(rows, "balanced_accuracy") for c, rows in trained.items() if rows
        }
        self.full = {cell: self.by_cell[name, "full", cell] for cell in self.truth}
        used = Counter(p for rows in self.full.values() for p in {r["processor"] for r in rows})
        self.processor = max(used, key=used.get)
        self.macs = {cell: int(rows[0]["macs"]) for cell, rows in self.full.items()}
        self.params = {cell: int(rows[0]["params"]) for cell, rows in self.full.items()}
        model, example = (
            create_model(self.pair.model, self.pair.widths[0], 32),
            torch.zeros(1, 3, 32, 32),
        )
        self._space = Space(
            tuple(self.truth),
            self.macs.get,
            self.pair.classes,
            self.pair.side,
            receptive_fields(model, example),
            kept_layers(model, example, self.pair.cuts),
            full_convolutions=full_convolutions(model),
            training=training_length(Schedule(epochs=self.pair.epochs), self.pair.images, False),
        )

    @property
    def budgets(self):
        """None; then a third, a tenth and a thirtieth of the most MACs, and of the most weights."""
        budgets = [Budget(), *(Budget(macs=max(self.macs.values()) // part) for part in PARTS)]
        if self.pair.cuts:
            budgets += [Budget(params=max(self.params.values()) // part) for part in PARTS]
        return [budget for budget in budgets if len(self.space(budget).variants) > 1]

    def space(self, budget, whole=False, use_saturation=True):
        cells = tuple(
            cell
            for cell in self.truth
            if self.macs[cell] <= (budget.macs or self.macs[cell])
            and self.params[cell] <= (budget.params or self.params[cell])
            and not (whole and cell.cut)
        )
        cuts = {} if whole else self._space.cuts
        return replace(
            self._space,
            variants=cells,
            cuts=cuts,
            budgeted=bool(budget),
            use_saturation=use_saturation,
        )

    @property
    def seconds(self):
        """What it takes to train every cell in full."""
        return sum(self._seconds(rows) or 0 for rows in self.full.values())

    def search(self, space, seed, constants):
        """The trials that the search asks for."""
        trials = []
        while upcoming := next_runs(Forecast(space, trials, constants)):
            for cell, steps, _ in upcoming:
                trials.append(as_trial(*self.short(cell, seed, steps, probed=bool(space.cuts))))
        return trials

    def short(self, cell, seed, steps=SHORT_STEPS, probed=False):
        """A short run's job and row: that seed's if it was made, or else the first seed's."""
        recipes = ["long"] if steps > SHORT_STEPS else ["probed"] if probed else ["short", "probed"]
        name = self.pair.shorts or self.name
        jobs = [sweep.Job(name, recipe, cell, n) for n in (seed, 0) for recipe in recipes]
        job = next((job for job in jobs if job in self.rows), jobs[-1])
        if job not in self.rows:
            self.rows[job] = self.record(job)
        row = self.rows[job]
        if row["processor"] != self.processor:
            seconds = self._seconds(self.by_cell[job[:3]]) or self.short_seconds(cell)
            row = row | {"cpu_seconds": seconds}
        return job, row

    def short_seconds(self, cell):
        """What a short run will take, known without making it."""
        return self._seconds(self.full[cell]) * SHORT_STEPS / int(self.full[cell][0]["steps"])

    def _seconds(self, rows):
        timed = [row for row in rows if row["processor"] == self.processor]
        return mean(timed, "cpu_seconds") if timed else None
