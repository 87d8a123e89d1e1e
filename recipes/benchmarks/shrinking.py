"""python recipes/benchmarks/shrinking.py DATA

Fine-tunes ResNet18 at 128 px for about 400 steps, gives it to `recommend --checkpoint`, and trains
the advice. It also trains a size with a quarter of the parameters and under half of the MACs, once
as `train` does and once with the original as a teacher. One thread; times are CPU seconds. Rows go
to reports/shrinking.csv, and a second call resumes.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from torch.nn import functional

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.data.named import data_home
from widthtune.training.loop import Trainer

from machine import REPORTS, append_row, processor

EPOCHS = {"trashnet": None, "caltech101": 2}
QUARTER = {"cut": "layer3", "resolution": 96}
TEMPERATURE = 2


def taught_by(teacher, side):
    """A step of the loop, with half of the loss on the teacher's answers to the same images."""
    teacher.to(memory_format=torch.channels_last)

    def learn(trainer, batch, labels):
        trainer.optimizer.param_groups[0]["lr"] = trainer.recipe.rate(trainer.step)
        with torch.no_grad(), torch.autocast("cpu", enabled=trainer.bfloat16):
            soft = teacher(functional.interpolate(batch, side, mode="bicubic")).float()
        logits = trainer._logits(batch)
        taught = functional.cross_entropy(logits / TEMPERATURE, (soft / TEMPERATURE).softmax(1))
        loss = (trainer.target.loss(logits, labels) + TEMPERATURE**2 * taught) / 2
        loss.backward()
        trainer.optimizer.step()
        trainer.optimizer.zero_grad()
        trainer.step, trainer.loss = trainer.step + 1, loss.detach()

    return patch.object(Trainer, "_learn", learn)


def main(data):
    keep_freed_memory()
    torch.set_num_threads(1)
    folder, epochs = Path(tempfile.gettempdir(), "widthtune-shrinking", data), EPOCHS[data]
    recipe = {"pretrained": True, "epochs": epochs, "out": folder / "own"}
    own = widthtune.train("resnet18", data_home() / data, 1, 128, **recipe)

    def note(name, trained, start):
        row = {"data": data, "model": name, "size": trained.label, "score": round(trained.score, 4)}
        row |= {"params": round(trained.params / own.params, 3)}
        row |= {"macs": round(trained.macs / own.macs, 3)}
        row |= {"cpu_seconds": round(time.process_time() - start), "processor": processor()}
        append_row(REPORTS / "shrinking.csv", row)
        return time.process_time()

    start = note("original", own, 0)
    result = widthtune.recommend(checkpoint=own, epochs=epochs, out=folder / "search")
    print(result)
    kept = result.choice.variant == own.variant
    start = note("advice, with its search", own if kept else result.train(), start)
    quarter = {"checkpoint": own, "epochs": epochs, **QUARTER}
    start = note("a quarter", widthtune.train(**quarter, out=folder / "plain"), start)
    with taught_by(widthtune.load(own).model, own.resolution):
        note("a quarter, taught", widthtune.train(**quarter, out=folder / "taught"), start)


if __name__ == "__main__":
    main(sys.argv[1])
