"""python recipes/benchmarks/latency_budget.py

Ten searches under a latency budget with `--runtime onnx`. Each answer is trained briefly, exported,
and timed afresh as a user would: the median of 200 runs, in a new session on one thread. The first
search is the default one on TrashNet, and gives the share of its CPU time that goes to exporting
and timing. The others have the same sizes to choose from, but runs of two steps on a few images.
Rows go to reports/latency_budget.csv, and a second call resumes.
"""

import csv
import tempfile
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.data.named import data_home
from widthtune.search.timers import timer_for
from widthtune.training.onnx_runtime import Session

from machine import REPORTS, append_row, processor

ROWS = REPORTS / "latency_budget.csv"
CASES = [
    (None, True, 0.8),
    ("mobilenetv3_small_100", True, 0.3),
    ("mobilenetv3_large_100", True, 0.7),
    ("efficientnet_b0", True, 1.5),
    ("convnext_atto", True, 1.2),
    ("vit_tiny_patch16_224", True, 2),
    ("resnet18", True, 3),
    ("resnet18", False, 0.3),
    ("resnet18", False, 1),
    ("mobilenetv1_100", False, 0.2),
]


def few_images(root):
    for folder in sorted(path for path in (data_home() / "trashnet").rglob("*") if path.is_dir()):
        for path in sorted(folder.glob("*.jpg"))[:20]:
            (root / folder.name).mkdir(parents=True, exist_ok=True)
            (root / folder.name / path.name).symlink_to(path)
    return root


def afresh(path, shape):
    session, batch, seconds = Session(path.read_bytes()), torch.randn(1, 3, *shape), []
    for _ in range(200):
        start = time.perf_counter()
        session(batch)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def measure(model, pretrained, milliseconds, folder):
    spent = []

    def clocked(*arguments):
        timer = timer_for(*arguments)

        def seconds(*given):
            start = time.process_time()
            latency = timer.seconds(*given)
            spent.append(time.process_time() - start)
            return latency

        return replace(timer, seconds=seconds)

    few, start = few_images(folder / "few"), time.process_time()
    options = {"pretrained": pretrained, "max_latency": milliseconds / 1e3, "runtime": "onnx"}
    options |= {"data": few, "steps": 2} if model else {"data": data_home() / "trashnet"}
    with patch.object(import_module("widthtune.search.recommend"), "timer_for", clocked):
        result = widthtune.recommend(model, **options, out=folder / "search")
    seconds = time.process_time() - start
    widthtune.export(result.train(data=few, epochs=1), folder / "model.onnx")
    fresh = 1e3 * afresh(folder / "model.onnx", result.input)
    return {
        "offered": model or "",
        "pretrained": pretrained,
        "budget_ms": milliseconds,
        "answer": f"{result.model} with {result.choice.label}",
        "in_search_ms": round(1e3 * result.choice.latency, 3),
        "afresh_ms": round(fresh, 3),
        "over_budget": round(fresh / milliseconds, 2),
        "sizes_timed": len(spent),
        "timing_seconds": round(sum(spent), 1),
        "search_seconds": "" if model else round(seconds),
        "processor": processor(),
    }


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    done = len(list(csv.DictReader(ROWS.read_text().splitlines()))) if ROWS.exists() else 0
    for case in CASES[done:]:
        with tempfile.TemporaryDirectory() as scratch:
            append_row(ROWS, measure(*case, Path(scratch)))
