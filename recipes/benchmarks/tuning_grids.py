"""One data set's fine-tunings, to replay a search on."""

from dataclasses import replace
from functools import cache
from statistics import fmean

import torch

from widthtune.forecast.space import Space
from widthtune.forecast.tuning.model import USUAL_SIDE, Seen
from widthtune.forecast.tuning.race import Race
from widthtune.models.builder import create_model
from widthtune.models.stages import kept_layers, record_calls
from widthtune.training.probes import Probe
from widthtune.training.recipe import FINE_TUNING, Recipe
from widthtune.training.trial import Run, Trial

import tuning_sweep
from tuning_sweep import CELLS, FULL, GRID, Job

BUDGETS = None, 20e6, 50e6, 150e6
CLASSES = {"trashnet": 6, "caltech101": 99, "cifar10": 10, "fashion": 10}


@cache
def layers_of(name):
    """The layers that each cut keeps, and how many there are in all."""
    model, example = create_model(name, resolution=32), torch.zeros(1, 3, 32, 32)
    return kept_layers(model, example, GRID[name][1]), record_calls(model, example).stop


def accuracy(row):
    return float(row["balanced_accuracy"])


def probes(row):
    pairs = (probe.split("=") for probe in row["probes"].split())
    return tuple(Probe(cut, float(share)) for cut, share in pairs)


class Grid:
    """A cell's truth is its mean over seeds, at the best of the rates that it was trained at.

    `record(job)` gives the row of a short run that has not been made yet.
    """

    def __init__(self, data, record=tuning_sweep.recorded):
        self.data, self.record = data, record
        self.rows = {job: row for job, row in tuning_sweep.read_rows().items() if job.data == data}
        self.full = {job: row for job, row in self.rows.items() if job.steps == FULL}
        self.cells = [cell for cell in CELLS if Job(data, cell) in self.full]
        self.truth = {cell: max(self.by_rate(cell).values()) for cell in self.cells}
        self.macs = {job.cell: int(row["macs"]) for job, row in self.rows.items()}

    def by_rate(self, cell):
        runs = [(job.rate, accuracy(row)) for job, row in self.full.items() if job.cell == cell]
        return {rate: 100 * fmean(a for r, a in runs if r == rate) for rate, _ in runs}

    def seconds(self, cell):
        return float(self.full[Job(self.data, cell)]["cpu_seconds"])

    def fitting(self, budget):
        return [cell for cell in self.cells if self.macs[cell] <= (budget or self.macs[cell])]

    def spaces(self, budget):
        spaces = {}
        for name in dict.fromkeys(cell.model for cell in self.fitting(budget)):
            whole = max((c for c in self.cells if c.model == name and not c.cut), key=self.macs.get)
            cuts, layers = layers_of(name)
            spaces[name] = Space(
                tuple(cell for cell in self.fitting(budget) if cell.model == name),
                self.macs.get,
                CLASSES[self.data],
                USUAL_SIDE,
                cuts=cuts,
                budgeted=bool(budget),
                pretrained=True,
                usual_steps=FINE_TUNING[0],
                lr=1.0,  # rates are multiples of the swept one
                usual_macs=self.macs[whole] * (USUAL_SIDE / whole.side) ** 2,
                layers=layers,
            )
        return spaces

    def seen(self):
        """Every run at the swept rate."""
        for job, row in self.rows.items():
            if job.rate == 1 and job.cell.model in GRID:
                yield Seen(job.cell, job.steps, accuracy(row), float(row["error"]))
                for probe in probes(row):
                    cut = replace(job.cell, cut=probe.cut)
                    if Job(self.data, cut, 0) not in self.rows:
                        yield Seen(cut, 0, probe.score, float(row["error"]))

    def trial(self, cell, steps, rate, seed):
        """Frozen features do not depend on the seed."""
        job = Job(self.data, cell, steps, rate or 1.0, seed if steps else 0)
        if job not in self.rows:
            self.rows[job] = self.record(job)
        row, recipe = self.rows[job], Recipe(steps, job.rate)
        figures = float(row["cpu_seconds"]), accuracy(row), accuracy(row), float(row["error"])
        return Trial(
            Run(**cell.axes(), recipe=recipe, seed=seed), recipe, *figures, probes=probes(row)
        )

    def search(self, budget, seed, constants):
        """The search's last state, and the seconds of each trial, round by round."""
        spaces, trials = self.spaces(budget), []
        rounds = []
        while upcoming := (race := Race(spaces, [*trials], constants)).upcoming():
            for item in upcoming:
                trials.append(self.trial(*item, seed))
                pruned = Race(spaces, trials, constants).behind(item.variant)
                trials[-1] = replace(trials[-1], pruned=pruned)
            rounds.append([trial.seconds for trial in trials[-len(upcoming) :]])
        return race, rounds
