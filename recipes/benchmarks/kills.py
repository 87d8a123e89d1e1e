"""python recipes/benchmarks/kills.py

Kills searches on the demo data with SIGKILL, 20 times at seeded random moments from a cold cache,
and resumes each until it ends. Every one must end with the trials and the advice of an unbroken
run, and no finished trial may vanish or be run again. Writes reports/kills.csv.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import REPORTS, append_row

KILLS = 20
MODEL = f"{Path(__file__).resolve().parents[1]}/own_model.py:Net"
FLAGS = ["--data", "demo", "--model", MODEL, "--steps", "40", "--json", "--sweep"]
FLAGS += ["--widths", "0.125,0.25,0.5", "--resolutions", "16,32", "--cuts", "none"]


def start(folder):
    """Returns once the imports are over, since a kill during those would prove nothing."""
    command = [sys.executable, "-m", "widthtune", "recommend", *FLAGS, "--out", f"{folder}/out"]
    environment = os.environ | {"WIDTHTUNE_CACHE": f"{folder}/cache"}
    child = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    child.stderr.readline()
    return child


def finished_trials(folder):
    """As lines of the journal. Each has its own times, so a repeated run would differ."""
    journal = Path(folder, "out/study.journal")
    lines = journal.read_text().splitlines(True) if journal.exists() else []
    return [line for line in lines if '"record"' in line and line.endswith("\n")]


def outcome(child):
    result = json.loads(child.communicate()[0])
    trials = [(t["run"], t["accuracy"], t["layers"]) for t in result["trials"]]
    return result["width"], result["resolution"], result["reasons"], trials


def main():
    (rows := REPORTS / "kills.csv").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        child, began = start(folder), time.perf_counter()
        expected, span = outcome(child), time.perf_counter() - began
    rng, kills, search = random.Random(0), 0, 0
    while kills < KILLS:
        with tempfile.TemporaryDirectory() as folder:
            search, seen = search + 1, []
            while True:
                child, delay = start(folder), rng.uniform(0, span / 2)
                try:
                    child.wait(delay if kills < KILLS else None)
                    break
                except subprocess.TimeoutExpired:
                    child.kill()
                    child.communicate()
                    kills += 1
                    seen.append((kills, delay, finished_trials(folder)))
            same, final = outcome(child) == expected, finished_trials(folder)
            for number, delay, trials in seen:
                row = {"kill": number, "search": search, "after_seconds": round(delay, 2)}
                row |= {"finished_trials": len(trials), "all_kept": final[: len(trials)] == trials}
                append_row(
                    rows, row | {"repeated": len(final) - len(expected[-1]), "same_advice": same}
                )


if __name__ == "__main__":
    main()
