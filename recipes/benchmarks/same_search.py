"""python recipes/benchmarks/same_search.py COMMIT [COMMIT ...]

Whether commits search alike: each runs `recommend` for ResNet18 on the demo, with the defaults, one
thread and an empty cache. A row of reports/same_search.csv has its folder's name, its answer, each
trial's size and score, and the CPU time of the whole command.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from machine import REPORTS, append_row, processor, read_rows

ROWS = REPORTS / "same_search.csv"


def size(record):
    return f"{record['width']:g}@{record['resolution']}@{record['cut'] or 'none'}"


def search(commit, folder):
    git = ["git", "-C", REPORTS.parent, "archive", commit, "widthtune"]
    subprocess.run(["tar", "x"], input=subprocess.check_output(git), cwd=folder, check=True)
    environment = os.environ | {"WIDTHTUNE_CACHE": f"{folder}/cache", "OMP_NUM_THREADS": "1"}
    command = "-m", "widthtune", "recommend", "--model", "resnet18", "--data", "demo", "--json"
    before = sum(os.times()[2:4])
    output = subprocess.check_output([sys.executable, *command], cwd=folder, env=environment)
    seconds, result = sum(os.times()[2:4]) - before, json.loads(output)
    trials = (f"{size(trial)}={trial['balanced_accuracy']:.4f}" for trial in result["trials"])
    row = {"commit": commit, "folder": Path(result["directory"]).name, "advice": size(result)}
    return row | {"trials": " ".join(trials), "cpu_seconds": round(seconds, 1)}


def main():
    for commit in sys.argv[1:]:
        if all(row["commit"] != commit for row in read_rows(ROWS)):
            with tempfile.TemporaryDirectory() as folder:
                append_row(ROWS, search(commit, folder) | {"processor": processor()})


if __name__ == "__main__":
    main()
