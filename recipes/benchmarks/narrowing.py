"""python recipes/benchmarks/narrowing.py

`widthtune.narrow` against Torch-Pruning 1.6 (pip install torch-pruning==1.6.1) and against training
from scratch. A row goes to reports/narrowing.csv as each run ends; run it again to resume. It ends
with a table and the margins. One thread, one seed, CPU time; the weights are downloaded.

Each arm starts from ImageNet weights with a classifier fitted to the frozen features, and gives the
same shapes. Torch-Pruning prunes by group magnitude, or by Taylor importance on 512 images, and its
BatchNorm statistics are then read again. Balanced accuracy is read three times: as narrowed, with
the classifier fitted again, and after 400 steps of 32 images.

The rate is a multiple of the one that widthtune derives from the arm's own weights. Each model and
arm takes the best multiple on a ladder of threes, found on Caltech-101 at width 1/4. From scratch,
it is the rate of a short run.

The arm "eigenspace" is ours with other widths: each group of coupled layers gets channels in
proportion to its eigenspace, at the MACs of the uniform width. It takes our rate.
"""

import copy
import csv
import time
from functools import cache
from itertools import product
from statistics import mean

import torch
import torch_pruning
from timm.layers import Attention
from torch import nn
from torch.optim.swa_utils import update_bn

from widthtune import SaturationTracker, scale_width
from widthtune.allocator import keep_freed_memory
from widthtune.data.images import prepare
from widthtune.data.named import data_home
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.models.cost import count_macs, count_params
from widthtune.models.narrowing.narrow import inherit, narrow
from widthtune.models.narrowing.pairing import Pairing
from widthtune.models.narrowing.sample import sample_size
from widthtune.models.narrowing.trace import trace
from widthtune.training.fine_tuning import fit_classifier
from widthtune.training.loop import Trainer
from widthtune.training.recipe import Recipe, peak_rate
from widthtune.training.trial import Run, make_trainer

from machine import REPORTS, append_row, processor

ROWS = REPORTS / "narrowing.csv"
MODELS = {"resnet18": 64, "mobilenetv3_small_100": 96, "vit_tiny_patch16_224": 64}
DATA, WIDTHS = ("caltech101", "trashnet"), (0.25, 0.5)
RIVALS = ("magnitude", "taylor")
STEPS, BATCH, SAMPLE = 400, 32, 512


def recipe(rate):
    return Recipe(STEPS, rate, batch_size=BATCH)


@cache
def decoded(data):
    return prepare(open_source(data_home() / data), 224, most=(5000, 2000))


def first_trainer(name, data, width, pretrained):
    images = decoded(data)
    builder = Builder(find_family(name, pretrained), len(images.summary.classes), 3, pretrained)
    run = Run(width, MODELS[name], recipe=recipe(0), seed=0)
    return make_trainer(builder, images, run, torch.device("cpu"))


@cache
def wide_trainer(name, data):
    trainer = first_trainer(name, data, 1, pretrained=True)
    trainer.model.requires_grad_().to(memory_format=torch.contiguous_format).eval()
    return trainer


def sample(wide):
    return [(x.contiguous(), y) for x, y in wide.labelled(wide.batches.images.train, SAMPLE)]


def prune(model, example, importance, kept):
    """`kept` gives the number of outputs that a layer is to keep."""
    last = model.get_classifier()
    ratios = {layer: 1 - (count + 0.01) / len(layer.weight) for layer, count in kept.items()}
    heads = {part.qkv: part.num_heads for part in model.modules() if isinstance(part, Attention)}
    torch_pruning.pruner.BasePruner(
        model,
        example,
        importance,
        pruning_ratio=0,
        pruning_ratio_dict={layer: max(0, r) for layer, r in ratios.items() if layer is not last},
        ignored_layers=[last],
        num_heads=heads,
    ).step()
    return model


def rival(wide, width, arm):
    batches = sample(wide)
    model, example = copy.deepcopy(wide.model), batches[0][0][:2]
    shaped = scale_width(model, width, example)
    importance = torch_pruning.importance.GroupMagnitudeImportance()
    if arm == "taylor":
        importance = torch_pruning.importance.GroupTaylorImportance()
        for x, y in batches:
            nn.functional.cross_entropy(model(x), y).backward()
    pairs = zip(model.modules(), shaped.modules(), strict=True)
    kept = {old: len(new.weight) for old, new in pairs if isinstance(old, nn.Conv2d | nn.Linear)}
    shaped.load_state_dict(prune(model, example, importance, kept).state_dict())
    update_bn(batches, shaped)
    return shaped


def by_eigenspace(wide, width):
    images = torch.cat([x for x, _ in sample(wide)])
    example = images[:2]
    with SaturationTracker(wide.model, every_layer=True) as tracker, torch.no_grad():
        for batch in images.split(BATCH):
            wide.model(batch)
    profile = tracker.profile()
    saturations = {wide.model.get_submodule(la.name): la.saturation for la in profile.layers}
    names = {module: name for name, module in wide.model.named_modules()}
    graph, shares = torch_pruning.DependencyGraph().build_dependency(wide.model, example), {}
    for group in graph.get_all_groups([wide.model.get_classifier()]):
        members = [d.target.module for d, _ in group if graph.is_out_channel_pruning_fn(d.handler)]
        known = [saturations[member] for member in members if member in saturations]
        shares[names[members[0]]] = mean(known or [profile.mean])

    def shaped(factor):
        model = copy.deepcopy(wide.model)
        layers = {model.get_submodule(name): share for name, share in shares.items()}
        kept = {la: max(4, round(factor * share * len(la.weight))) for la, share in layers.items()}
        return prune(model, example, torch_pruning.importance.RandomImportance(), kept)

    budget, low, high = count_macs(scale_width(wide.model, width, example), example), 0, 2
    for _ in range(8):
        middle = (low + high) / 2
        fits = count_macs(shaped(middle), example) <= budget
        low, high = (middle, high) if fits else (low, middle)
    model = shaped(low)
    with torch.no_grad():
        pairing = Pairing(trace(wide.model, example), trace(model, example))
        images = images[: sample_size(pairing.wide.trace)]
        inherit(model, copy.deepcopy(wide.model), pairing, images)
    return model


@cache
def start(name, data, width, arm):
    """The arm's model, its batches, and its first two scores."""
    torch.manual_seed(0)
    if arm == "scratch":
        trainer = first_trainer(name, data, width, pretrained=False)
        return trainer.model, trainer.batches, "", ""
    wide = wide_trainer(name, data)
    if arm == "ours":
        model = narrow(wide.model, width, sample(wide))
    else:
        model = by_eigenspace(wide, width) if arm == "eigenspace" else rival(wide, width, arm)
    trainer = Trainer(model, wide.batches, recipe(0), 0)
    narrowed = trainer.score().value
    fit_classifier(trainer)
    return model, wide.batches, round(narrowed, 4), round(trainer.score().value, 4)


def read_rows():
    rows = csv.DictReader(ROWS.read_text().splitlines()) if ROWS.exists() else []
    return {
        (r["model"], r["data"], float(r["width"]), r["arm"], round(float(r["multiple"]), 2)): r
        for r in rows
    }


def fine_tuned(name, data, width, arm, multiple):
    key = name, data, width, arm, round(multiple, 2)
    if key not in read_rows():
        began = time.process_time()
        model, batches, narrowed, frozen = start(name, data, width, arm)
        model = copy.deepcopy(model)
        rate = multiple * peak_rate(model, arm != "scratch", full=False)
        trainer = Trainer(model, batches, recipe(rate), 0)
        trainer.bfloat16 &= "vit" not in name  # on 17 tokens it takes up to twice as long
        trainer.train(lambda: None)
        score = trainer.score()
        row = dict(zip(("model", "data", "width", "arm", "multiple"), key, strict=True))
        row |= {"lr": f"{rate:.2g}", "resolution": MODELS[name], "macs": trainer.macs()}
        row |= {"params": count_params(model), "narrowed": narrowed, "frozen": frozen}
        row |= {"fine_tuned": round(score.value, 4), "error": round(score.error, 4)}
        row |= {"cpu_seconds": round(time.process_time() - began), "processor": processor()}
        append_row(ROWS, row)
    return float(read_rows()[key]["fine_tuned"])


def best_multiple(name, arm):
    """Climb until the best is at neither end of the ladder."""
    if arm == "scratch":
        return 1
    scores, arm = {}, "ours" if arm == "eigenspace" else arm
    rungs = [1, 2]
    while rungs:
        scores |= {rung: fine_tuned(name, DATA[0], WIDTHS[0], arm, 3**rung) for rung in rungs}
        best = max(scores, key=scores.get)
        rungs = [rung for rung in (best - 1, best + 1) if rung not in scores]
    return 3**best


def main():
    keep_freed_memory()
    torch.set_num_threads(1)
    margins = {"Torch-Pruning": [], "scratch": [], "eigenspace": []}
    for name, data, width in product(MODELS, DATA, WIDTHS):
        arms = ("ours", *RIVALS, "scratch", *(() if "vit" in name else ["eigenspace"]))
        scores = {arm: fine_tuned(name, data, width, arm, best_multiple(name, arm)) for arm in arms}
        cells = " | ".join(f"{arm} {100 * score:.1f}" for arm, score in scores.items())
        print(f"| {name} | {data} | {width} | {cells} |")
        scores["Torch-Pruning"] = max(scores[arm] for arm in RIVALS)
        for other in margins.keys() & scores.keys():
            margins[other].append(100 * (scores["ours"] - scores[other]))
    for other, points in margins.items():
        print(f"Over {other}: {mean(points):+.1f} points on average, {min(points):+.1f} at least")


if __name__ == "__main__":
    main()
