"""What the benchmarks share: where rows go, and what they were measured on."""

import csv
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from widthtune import Recommendation
from widthtune.data.named import data_home

REPORTS = Path(__file__).resolve().parents[2] / "reports"

RELEASE = "d428268"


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


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def write_copies(source, root, copies):
    """Of a folder of JPEGs, with each file's own tables changed so that no two decode alike."""
    for path in source.rglob("*.[jJ][pP]*[gG]"):
        folder, content = root / path.parent.relative_to(source), bytearray(path.read_bytes())
        folder.mkdir(parents=True, exist_ok=True)
        table = content.rindex(b"\xff\xdb\x00\x43\x00") + 6  # a low frequency's quantisation step
        for copy in range(copies):
            (folder / f"{copy}-{path.name}").write_bytes(content)
            content[table] += 1


def first_release(folder):
    """Release 0.1.0's package, from git. Without git, $WIDTHTUNE_RELEASE names a folder with it."""
    if "WIDTHTUNE_RELEASE" in os.environ:
        return Path(os.environ["WIDTHTUNE_RELEASE"]).resolve()
    archive = subprocess.check_output(["git", "archive", RELEASE, "widthtune"], cwd=REPORTS.parent)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return Path(folder)


def python(code, *arguments, **more):
    """Python's output, with the widthtune in the folder `code`, and an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
        own = {"PYTHONPATH": path, "WIDTHTUNE_CACHE": f"{folder}/cache"}
        environment = os.environ | own | {"WIDTHTUNE_DATA": str(data_home())} | more
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment)


@dataclass(frozen=True)
class Timed:
    report: str
    result: object
    seconds: float
    peak_gb: float


def recommend(*flags):
    """The command as a user runs it, with an empty cache. Call it before this process grows."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"WIDTHTUNE_CACHE": f"{folder}/cache", "COLUMNS": "80"}
        environment["WIDTHTUNE_DATA"] = str(data_home())
        command = [sys.executable, "-m", "widthtune", "recommend", *map(str, flags)]
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        ) as child:
            report = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0, command
        (saved,) = Path(folder, "widthtune-runs").iterdir()
        result = replace(Recommendation.load(saved), directory=saved.relative_to(folder))
    report = "".join(line.rstrip() + "\n" for line in report.splitlines())
    return Timed(report, result, seconds, usage.ru_maxrss * 1024 / 1e9)
