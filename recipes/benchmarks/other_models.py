"""python recipes/benchmarks/other_models.py [MODEL ...]

`recommend` from end to end on Imagenette for other families, over ranges that two cores can run in
a few minutes each. Writes each report to reports/models/ and a row to reports/other_models.csv.
"""

import sys
from pathlib import Path

from machine import REPORTS, append_row, processor, recommend

OWN = f"{Path(__file__).resolve().parents[1]}/own_model.py:Net"
CASES = {
    "mobilenetv3": ["mobilenetv3_small_100", "--widths", "0.25,0.5,1", "--resolutions", "32,64"],
    "efficientnet": ["efficientnet_b0", "--widths", "0.125,0.25", "--resolutions", "32,64"],
    "convnext": ["convnext_atto", "--widths", "0.125,0.25,0.5", "--resolutions", "32,64"],
    "vit": ["vit_tiny_patch16_224", "--widths", "0.125,0.25", "--resolutions", "32,64"],
    "own": [OWN, "--widths", "0.25,0.5,1", "--resolutions", "32,64"],
    "pretrained": ["resnet18.a1_in1k", "--pretrained", "--resolutions", "32,64"],
}

if __name__ == "__main__":
    (REPORTS / "models").mkdir(exist_ok=True)
    for name in sys.argv[1:] or CASES:
        run = recommend("--data", "imagenette", "--model", *CASES[name])
        (REPORTS / "models" / f"{name}.txt").write_text(
            run.report.replace(f"{REPORTS.parent}/", "")
        )
        accuracies = [round(trial.accuracy, 3) for trial in run.result.trials]
        row = {"flags": " ".join(CASES[name]).replace(f"{REPORTS.parent}/", "")}
        row |= {
            "width": run.result.width,
            "resolution": run.result.resolution,
            "trials": len(accuracies),
        }
        row |= {"worst_accuracy": min(accuracies), "best_accuracy": max(accuracies)}
        append_row(
            REPORTS / "other_models.csv",
            row | {"seconds": round(run.seconds), "processor": processor()},
        )
