"""python recipes/benchmarks/cluster.py

A fine-tuning search over five models, on TrashNet under 150 M MACs, on a `dask scheduler` with one
`dask worker` and with two. Each worker has one core. The images are already decoded, and the
weights downloaded. `trials_seconds` runs from the start of the first trial to the end of the last.
Writes reports/cluster.csv.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

from distributed import Client

import widthtune
from widthtune.data.images import prepare
from widthtune.data.named import data_home
from widthtune.data.opening import open_source

from machine import REPORTS, append_row, processor
from tuning_sweep import GRID

PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DATA, OPTIONS = data_home() / "trashnet", {"pretrained": True, "max_macs": "150M"}


def search(workers):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def dask(*arguments):
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *PRIVATE,
                "--scheduler-file",
                f"{folder}/at",
            ]
            child = subprocess.Popen(
                command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=subprocess.DEVNULL
            )
            stack.callback(child.wait)
            stack.callback(child.kill)
            return child

        dask("scheduler", "--port", "0")
        for _ in range(workers):
            dask("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
        client = stack.enter_context(Client(scheduler_file=f"{folder}/at", timeout=60))
        client.wait_for_workers(workers)
        client.run(lambda: widthtune.recommend and None)  # a standing cluster has imported torch
        start, marks = time.perf_counter(), []

        def mark(label="Searching", *_):
            marks.extend([time.perf_counter()] * label.startswith("Searching"))

        hooks = {"progress": mark, "on_trial": lambda trial: mark()}
        result = widthtune.recommend(
            [*GRID], DATA, **OPTIONS, **hooks, executor=client, out=f"{folder}/out"
        )
        return result, time.perf_counter() - start, marks[-1] - marks[0]


def main():
    (rows := REPORTS / "cluster.csv").unlink(missing_ok=True)
    prepare(open_source(DATA), 224)
    runs = {workers: search(workers) for workers in (1, 2)}
    alone, *baselines = runs[1]
    for workers, (result, seconds, trials) in runs.items():
        scores = ([(t.run, t.score) for t in each.trials] for each in (result, alone))
        row = {"workers": workers, "trials": len(result.trials), "seconds": round(seconds)}
        row |= {"speedup": round(baselines[0] / seconds, 2), "trials_seconds": round(trials)}
        row |= {"trials_speedup": round(baselines[1] / trials, 2)}
        row |= {
            "same_trials_and_advice": next(scores) == next(scores)
            and result.choice.variant == alone.choice.variant
        }
        append_row(rows, row | {"processor": processor()})


if __name__ == "__main__":
    main()
