"""python recipes/benchmarks/trial_speed.py [SEED]

A whole trial (build, train, track, evaluate; images already cached) against the loop that a user
would write: ImageFolder, DataLoader with workers, float32. Both use the same model, steps, batch
and schedule. The third timing is the model's convolutions and matrix products alone, which no
loop that does the same arithmetic can beat. Writes reports/trial_speed.csv.
"""

import os
import sys
import time

import torch
from torch.utils.data import DataLoader
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.data.images import prepare
from widthtune.data.named import data_home
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import IMAGENET, find_family
from widthtune.training.hardware import fast_bfloat16
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, run_trial

from machine import REPORTS, append_row, processor

CASES = [(0.25, 64, 4.0), (0.5, 128, 2.5)]
RECIPE, CPU = Recipe(300, 0.01), torch.device("cpu")


def plain_loop(width, side, seed):
    root, workers = data_home() / "imagenette2-160", os.cpu_count()
    square = [T.Resize(side), T.CenterCrop(side)]
    moved = [T.RandomCrop(side, side // 8, padding_mode="reflect"), T.RandomHorizontalFlip()]
    finish = [T.ToTensor(), T.Normalize(*IMAGENET)]
    train = ImageFolder(root / "train", T.Compose(square + moved + finish))
    val = ImageFolder(root / "val", T.Compose(square + finish))
    loader = DataLoader(
        train, 64, True, num_workers=workers, drop_last=True, persistent_workers=True
    )
    torch.manual_seed(seed)
    model = widthtune.create_model("resnet18", width, side, 10)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, RECIPE.lr, RECIPE.steps, cycle_momentum=False
    )
    batches = (batch for _ in range(RECIPE.steps) for batch in loader)
    for _, (images, labels) in zip(range(RECIPE.steps), batches, strict=False):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.1).backward()
        optimizer.step()
        schedule.step()
    model.eval()
    with torch.no_grad():
        batches = DataLoader(val, 64, num_workers=workers)
        return sum((model(x).argmax(1) == y).sum().item() for x, y in batches) / len(val)


def arithmetic_seconds(width, side):
    """Of the training steps alone, by torch's profiler."""
    model = widthtune.create_model("resnet18", width, side, 10).to(
        memory_format=torch.channels_last
    )
    batch = torch.randn(64, 3, side, side).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", enabled=fast_bfloat16(CPU)):
        model(batch).sum().backward()
        with torch.profiler.profile() as profiler:
            for _ in range(10):
                model(batch).sum().backward()
    heavy = (e for e in profiler.key_averages() if "convolution" in e.key or e.key.endswith("mm"))
    return sum(event.self_cpu_time_total for event in heavy) / 1e6 / 10 * RECIPE.steps


def main(seed):
    keep_freed_memory()
    (rows := REPORTS / "trial_speed.csv").unlink(missing_ok=True)
    images = prepare(open_source("imagenette"), 224)
    for width, side, target in CASES:
        trial = run_trial(
            Builder(find_family("resnet18"), 10), images, Run(width, side, RECIPE, seed), CPU
        )
        start = time.perf_counter()
        accuracy = plain_loop(width, side, seed)
        seconds = time.perf_counter() - start
        floor = arithmetic_seconds(width, side)
        row = {
            "width": width,
            "resolution": side,
            "plain_seconds": round(seconds, 1),
            "plain_accuracy": round(accuracy, 4),
            "trial_seconds": round(trial.seconds, 1),
            "trial_accuracy": round(trial.accuracy, 4),
            "speedup": round(seconds / trial.seconds, 2),
            "target": target,
            "arithmetic_seconds": round(floor, 1),
            "speedup_ceiling": round(seconds / floor, 2),
            "bfloat16": fast_bfloat16(CPU),
            "processor": processor(),
        }
        append_row(rows, row)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
