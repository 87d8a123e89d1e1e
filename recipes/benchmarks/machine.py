"""What the benchmarks share: where rows go, and what they were measured on."""

import csv
import platform
import re
from pathlib import Path

import torch

REPORTS = Path(__file__).resolve().parents[2] / "reports"


def processor():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return (
        f"{named[1] if named else platform.processor()} {torch.backends.cpu.get_cpu_capability()}"
    )


def append_row(path, row):
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, row, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)
    print({key: value for key, value in row.items() if len(str(value)) < 100}, flush=True)
