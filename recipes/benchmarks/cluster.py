"""python recipes/benchmarks/cluster.py

A sweep of short runs on a `dask scheduler` with one `dask worker`, with two, and with two of which
one is killed in mid-trial; each worker has one core. Writes reports/cluster.csv.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack

from distributed import Client

import widthtune
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.training.recipe import SAMPLE

from machine import REPORTS, append_row, processor

PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
GRID = {"widths": [0.125, 0.1875, 0.25], "resolutions": [32, 48, 64], "cuts": "none", "sweep": True}


def sweep(workers, kill):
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
        children = [
            dask("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
            for _ in range(workers)
        ]
        client = stack.enter_context(Client(scheduler_file=f"{folder}/at", timeout=60))
        client.wait_for_workers(workers)
        client.run(lambda: widthtune.recommend and None)  # a standing cluster has imported torch
        killer = threading.Timer(3, children[-1].kill)

        def on_trial(trial):
            if kill and not killer.ident:
                killer.start()

        start = time.perf_counter()
        result = widthtune.recommend(
            "resnet18", "cifar10", **GRID, executor=client, out=f"{folder}/out", on_trial=on_trial
        )
        return result, time.perf_counter() - start


def main():
    (rows := REPORTS / "cluster.csv").unlink(missing_ok=True)
    prepare(open_source("cifar10"), 64, most=SAMPLE)
    runs = {case: sweep(*case) for case in ((1, False), (2, False), (2, True))}
    alone, baseline = runs[1, False]
    for (workers, kill), (result, seconds) in runs.items():
        same = [(t.run, t.accuracy) for t in result.trials] == [
            (t.run, t.accuracy) for t in alone.trials
        ]
        row = {"workers": workers, "one_killed": kill, "trials": len(result.trials)}
        row |= {"seconds": round(seconds), "speedup": round(baseline / seconds, 2)}
        append_row(
            rows,
            row
            | {
                "same_trials_and_advice": same and result.reasons == alone.reasons,
                "processor": processor(),
            },
        )


if __name__ == "__main__":
    main()
