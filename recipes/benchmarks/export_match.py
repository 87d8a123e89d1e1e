"""python recipes/benchmarks/export_match.py

How far an ONNX file's logits are from PyTorch's, on 64 held-out photographs, one at a time and in
one batch. Each model is trained for an epoch at 64 px on a fifth of TrashNet: whole and cut from
its pretrained weights (the hand-written one has none), and at width 0.5 from scratch. `narrowed`
is the whole model after `widthtune.narrow` to 0.5, which has no folder and so is converted alone.
For whole models, it also takes the CPU seconds of each of torch's exporters, on one thread.
Adds the rows that reports/export_match.csv lacks.
"""

import tempfile
import time
from pathlib import Path

import torch

import widthtune
from widthtune.data.named import data_home
from widthtune.models.narrowing.narrow import narrow
from widthtune.training.onnx_runtime import EXPORTERS, INPUT, OPSET, OUTPUT, Session, quiet, to_onnx

from machine import REPORTS, append_row, processor, read_rows

OWN = f"{Path(__file__).resolve().parents[1]}/own_model.py:Net"
CUTS = {
    "resnet18": "layer3",
    "mobilenetv3_small_100": "blocks.4",
    "efficientnet_b0": "blocks.4",
    "convnext_atto": "stages.2",
    "vit_tiny_patch16_224": "blocks.7",
    OWN: "body.2",
}
ROWS = REPORTS / "export_match.csv"


def fifth_of_trashnet(folder):
    for file in sorted((data_home() / "trashnet").glob("*/*.jpg"))[::5]:
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.parent.name / file.name).symlink_to(file)
    return folder


def seconds(exporter, model, batch):
    start = time.process_time()
    with quiet():
        exporter(model, batch[:2], input_names=[INPUT], output_names=[OUTPUT], opset_version=OPSET)
    return round(time.process_time() - start, 2)


def measure(name, form, data, folder):
    width, cut = 0.5 if form == "width 0.5" else 1, CUTS[name] if form == "cut" else None
    how = {"cut": cut, "pretrained": name != OWN and width == 1, "epochs": 1, "batch_size": 16}
    trained = widthtune.train(name, data, width, 64, under=folder, **how)
    model, preprocess, _ = widthtune.load(trained)
    batch = torch.stack([preprocess(file) for file in widthtune.evaluate(trained).files[:64]])
    if form == "narrowed":
        model = narrow(model, 0.5, batch.split(16)).eval()
        content = to_onnx(model, batch.shape[1:])
    else:
        content = widthtune.export(trained, folder / "model.onnx").file.read_bytes()
    session = Session(content)
    with torch.no_grad():
        expected = model(batch)
    outputs = torch.stack([session(batch), torch.cat([session(one) for one in batch.split(1)])])
    times = [seconds(way, model, batch) if form == "whole" else "" for way in EXPORTERS]
    return {
        "largest_logit": round(expected.abs().max().item(), 2),
        "difference": f"{(outputs - expected).abs().max():.1e}",
        "tracing_seconds": times[0],
        "torch_export_seconds": times[1],
    }


if __name__ == "__main__":
    done = {(row["model"], row["form"]) for row in read_rows(ROWS)}
    with tempfile.TemporaryDirectory() as scratch:
        data = fifth_of_trashnet(Path(scratch, "trashnet"))
        for form in ("whole", "cut", "width 0.5", "narrowed"):
            for name in CUTS:
                if (short := Path(name).name, form) not in done:
                    row = {"model": short, "form": form} | measure(name, form, data, Path(scratch))
                    append_row(ROWS, row | {"torch": torch.__version__, "processor": processor()})
