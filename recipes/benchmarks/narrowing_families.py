"""python recipes/benchmarks/narrowing_families.py

Narrows each model of reports/families.csv to width 0.5, with untrained weights and four random
images, at 64 px if it takes them, and runs the result in both modes. `unfitted` names the layers
that the warning does. A row each goes to reports/narrowing_families.csv; run it again to resume.
"""

import csv
import time
import warnings

import torch

import widthtune
from widthtune.allocator import keep_freed_memory
from widthtune.flow import main_output
from widthtune.models.cost import count_params
from widthtune.models.narrowing.narrow import NotRefitted, narrow

from machine import REPORTS, append_row

ROWS = REPORTS / "narrowing_families.csv"


def check(name, resolution):
    wide = widthtune.create_model(name, 1, resolution, 10)
    images = torch.randn(4, 3, resolution, resolution)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NotRefitted)
        model = narrow(wide, 0.5, [images])
    for training in (False, True):
        with torch.no_grad():
            logits = main_output(model.train(training)(torch.randn_like(images[:2])))
        assert logits.shape == (2, 10) and logits.isfinite().all()
    said = [str(warning.message) for warning in caught if warning.category is NotRefitted]
    unfitted = "".join(said).partition("weights: ")[2].partition(". Expect")[0]
    return "ok", round(count_params(model) / count_params(wide), 3), unfitted


def read(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def main():
    warnings.simplefilter("ignore")
    keep_freed_memory()
    done = {row["family"] for row in read(ROWS)}
    for known in (row for row in read(REPORTS / "families.csv") if row["family"] not in done):
        torch.manual_seed(0)
        start = time.process_time()
        for resolution in (64, int(known["resolution"])) if known["result_0.5"] == "ok" else ():
            try:
                result = check(known["model"], resolution)
                break
            except widthtune.WidthtuneError as error:
                result = f"refused: {error}", "", ""
            except Exception as error:
                result = f"FAILED: {error!r}"[:200], "", ""
        if known["result_0.5"] != "ok":
            resolution, result = "", ("can't be scaled", "", "")
        row = {"family": known["family"], "model": known["model"], "resolution": resolution}
        row |= dict(zip(("result", "ratio", "unfitted"), result, strict=True))
        append_row(ROWS, row | {"cpu_seconds": round(time.process_time() - start, 1)})


if __name__ == "__main__":
    main()
