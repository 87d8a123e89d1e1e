"""python recipes/benchmarks/families.py [--again]

Builds, runs, differentiates and tracks the smallest model of every timm module and torchvision
family at widths 0.5 and 2, a row each in reports/families.csv. It resumes. With --again it
retests the models that the table names, and so skips the search for the smallest.
"""

import csv
import math
import sys
import warnings
from collections import defaultdict
from contextlib import suppress

import timm
import torch
import torchvision

import widthtune
from widthtune.flow import main_output
from widthtune.models.catalogue import find_family
from widthtune.models.cost import count_params

from machine import REPORTS, append_row

ROWS = REPORTS / "families.csv"


def families():
    found = {
        f"timm/{module}": timm.list_models(module=module, exclude_filters="test_*")
        for module in timm.list_modules()
    }
    found = defaultdict(list, found)
    for name in torchvision.models.list_models(module=torchvision.models):
        module = torchvision.models.get_model_builder(name).__module__.rpartition(".")[2]
        found[f"torchvision/{module}"].append(f"torchvision/{name}")
    return {family: names for family, names in found.items() if names}


def size(name):
    if name.startswith("torchvision/"):
        weights = torchvision.models.get_model_weights(name.partition("/")[2])
        return weights.DEFAULT.meta["num_params"]
    with torch.device("meta"):
        return count_params(timm.create_model(name, num_classes=10))


def stock_model(name):
    """At a small input size, which is quicker, if the model takes one."""
    own = find_family(name).resolution
    for resolution in (128, 126, 112, 96, 224, own):
        with suppress(widthtune.WidthtuneError):
            return resolution, count_params(widthtune.create_model(name, 1, resolution, 10))
    return own, ""


def check(name, width, resolution, stock):
    model = widthtune.create_model(name, width, resolution, 10)
    with widthtune.SaturationTracker(model) as tracker:
        logits = main_output(model(torch.randn(2, 3, resolution, resolution)))
        # Wide layers need more observations than two images give.
        while all(m.count <= m.width for m in tracker.moments().values()):
            with torch.no_grad():
                model(torch.randn(4, 3, resolution, resolution))
    assert logits.shape == (2, 10) and logits.isfinite().all(), "forward"
    finite = []

    def look_and_drop(parameter):  # the largest models' gradients would not all fit
        finite.append(parameter.grad.isfinite().all())
        parameter.grad = None

    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.register_post_accumulate_grad_hook(look_and_drop)
    torch.nn.functional.cross_entropy(logits, torch.tensor([0, 1])).backward()
    assert finite and all(finite), "backward"
    with torch.no_grad():
        assert main_output(model.eval()(torch.randn(1, 3, resolution, resolution))).shape == (1, 10)
    profile = tracker.profile()
    assert math.isfinite(profile.mean), "tracking"
    return "ok", len(profile.layers), round(count_params(model) / stock, 3)


def main():
    warnings.simplefilter("ignore")
    rows = list(csv.DictReader(ROWS.read_text().splitlines())) if ROWS.exists() else []
    known = {row["family"]: row["model"] for row in rows}
    if "--again" in sys.argv:
        ROWS.unlink(missing_ok=True)
    for family, names in families().items():
        if family in known and "--again" not in sys.argv:
            continue
        name = known.get(family) or min(names, key=size)
        resolution, params = stock_model(name)
        row = {"family": family, "model": name, "resolution": resolution, "params": params}
        for width in (0.5, 2):
            try:
                result = check(name, width, resolution, params)
            except widthtune.WidthtuneError as error:
                result = f"refused: {error}", "", ""
            except Exception as error:
                result = f"FAILED: {error!r}"[:200], "", ""
            row |= dict(
                zip((f"{c}_{width}" for c in ("result", "tracked", "ratio")), result, strict=True)
            )
        append_row(ROWS, row)


if __name__ == "__main__":
    main()
