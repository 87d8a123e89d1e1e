"""What the paper's experiments share: the scale, and networks that are trained once and kept.

Each script takes --full for the paper's scale, which needs a GPU and days, and writes a CSV file
and a plot to reports/paper/. Training is in widthtune's loop, at the paper's rate and batch size
with --full.
"""

import argparse
import csv
import io
from functools import cache
from pathlib import Path

import torch
from matplotlib.figure import Figure

from widthtune.allocator import keep_freed_memory
from widthtune.data import cache as store
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.files import replace_file
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.training.hardware import pick_device, seeded
from widthtune.training.recipe import SAMPLE, Recipe
from widthtune.training.trial import Run, make_trainer

OUT = Path(__file__).resolve().parents[2] / "reports" / "paper"
FULL_EPOCHS, SMALL_STEPS = 30, 2000


def full_scale(usage):
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("--full", action="store_true", help="the paper's scale")
    return parser.parse_args().full


@cache
def images(data, resolution, full):
    return prepare(open_source(data), resolution, most=None if full else (SAMPLE[0], 2000))


def trained(model, data, width, resolution, seed, full):
    """A Trainer whose model has been trained."""
    found, device = images(data, resolution, full), pick_device()
    recipe = (
        Recipe(FULL_EPOCHS * len(found.train.rows) // 128, 0.001, batch_size=128)
        if full
        else Recipe(SMALL_STEPS, 0.003)
    )
    kept = store.home() / "paper" / f"{model}-{data}-{width}-{resolution}-{seed}-{recipe.steps}.pt"
    keep_freed_memory()
    with seeded(seed, device):
        trainer = make_trainer(
            Builder(find_family(model), 10), found, Run(width, resolution, recipe, seed), device
        )
        if not kept.exists():
            trainer.train(lambda: None)
            torch.save(trainer.model.state_dict(), buffer := io.BytesIO())
            replace_file(kept, buffer.getvalue())
    trainer.model.load_state_dict(torch.load(kept, device, weights_only=True))
    return trainer


def splits(trainer, most=4096):
    """Training batches to fit on, and the validation batches."""
    found = trainer.batches.images
    return list(trainer.labelled(found.train, most)), list(trainer.labelled(found.val))


def plot(panels=1, **labels):
    figure = Figure((4.5 * panels, 3.4), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False, sharey=True)[0]
    for panel in axes:
        panel.set(**labels)
    return figure, axes


def save(name, rows, figure, full):
    OUT.mkdir(parents=True, exist_ok=True)
    stem = OUT / (f"{name}-full" if full else name)
    with stem.with_suffix(".csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(
            {k: round(v, 4) if isinstance(v, float) else v for k, v in row.items()} for row in rows
        )
    for panel in figure.axes:
        panel.legend(frameon=False, fontsize=8)
    figure.savefig(stem.with_suffix(".png"), dpi=110)
    print(stem.with_suffix(".csv").read_text())
