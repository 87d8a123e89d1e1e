"""python recipes/benchmarks/narrowing_time.py [THREADS]

The time and memory that `narrow` takes at width 0.5, on pretrained weights and 384 random images
made as they are asked for. Each case is the first call in a new process; the peak is that of the
whole process, torch included. THREADS defaults to 2. Wall time means something only on a quiet
machine. Adds rows to reports/narrowing_time.csv.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch

import widthtune
from widthtune.models.narrowing.narrow import narrow

from machine import REPORTS, append_row, processor

CASES = [("resnet18", 128), ("resnet18", 224), ("resnet50", 128), ("resnet50", 224)]


def measure(name, side, threads):
    torch.set_num_threads(threads)
    model = widthtune.create_model(name, resolution=side, pretrained=True)
    wall, cpu = time.perf_counter(), time.process_time()
    narrow(model, 0.5, (torch.randn(32, 3, side, side) for _ in range(12)))
    row = {"model": name, "resolution": side, "threads": threads}
    row |= {"seconds": round(time.perf_counter() - wall, 1)}
    row |= {"cpu_seconds": round(time.process_time() - cpu, 1)}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return row | {"peak_gb": round(peak, 2), "processor": processor()}


if __name__ == "__main__":
    threads = int(sys.argv[1]) if sys.argv[1:] else 2
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in CASES:
            append_row(
                REPORTS / "narrowing_time.csv", pool.submit(measure, *case, threads).result()
            )
