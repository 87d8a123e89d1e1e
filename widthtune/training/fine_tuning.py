"""What fine-tuning does to pretrained weights before its first step."""

from contextlib import ExitStack, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from widthtune.data.images import Images, Split
from widthtune.models.classifier import output_layer
from widthtune.models.stages import Call, record_calls
from widthtune.training.loop import Trainer

FITTED_IMAGES = (1024, 10, 8192)  # at least, for each class, and at most
STATISTICS_IMAGES = 128
LEAST_GAIN = 0.03  # for a fit on these few images to replace a classifier that was trained
FIXED_STRIDE = 4
MOST_FIXED = 0.25  # of the layers


def fitting_sample(images: Images) -> Split:
    """Training images, taken from each class in turn so that small ones are not missed."""
    train, (least, each, most) = images.train.shuffled(), FITTED_IMAGES
    count = min(max(least, each * len(images.summary.classes)), most)
    if images.summary.target != "class":
        return images.train.shuffled(count)
    by_class = np.argsort(train.labels, kind="stable")
    labels = train.labels[by_class]
    turn = np.arange(len(labels)) - np.searchsorted(labels, labels)
    chosen = by_class[np.argsort(turn, kind="stable")[:count]]
    return Split(train.rows[chosen], train.labels[chosen])


def fit_classifier(trainer: Trainer) -> None:
    """Set the output layer to the best fit on the frozen features, in one pass.

    A short run then starts where frozen features end, and many classes need not be learned from
    zero. A layer that classifies each position is left as it is.
    """
    model, target = trainer.model, trainer.target
    classes, sample = len(target.names), fitting_sample(trainer.batches.images)
    layer, found = output_layer(model, trainer.example(), classes), list[Tensor]()

    def keep(_: nn.Module, given: tuple[Tensor]) -> None:
        if layer and given[0][0].numel() == layer.weight[0].numel():
            found.append(given[0].flatten(1).cpu())

    with layer.register_forward_pre_hook(keep) if layer else nullcontext():
        before = trainer.predictions(sample, check=True)
    if layer and sum(map(len, found)) == len(sample.rows):
        features = torch.cat(found)
        fitted = target.fit(features, torch.from_numpy(sample.labels))
        after = target.answers(fitted(features)).numpy()
        if layer.weight.any():
            old, new = (target.score(answers, sample.labels) for answers in (before, after))
            if (new.accuracy or new.value) - (old.accuracy or old.value) < LEAST_GAIN:
                return
        layer.weight.data.copy_(fitted.weight.view(layer.weight.shape))
        if layer.bias is not None:
            layer.bias.data.copy_(fitted.bias)


@torch.no_grad()
def adopt_statistics(trainer: Trainer) -> None:
    """Give each BatchNorm the statistics of these images, and leave what it computes as it is.

    In training it normalises by the batch. On other images or at another size than the weights
    know, that alone would scramble their features, and the run would begin by relearning them.
    """
    seen: dict[_BatchNorm, list[Tensor]] = {}

    def gather(norm: _BatchNorm, given: tuple[Tensor]) -> None:
        x, others = given[0].float(), [0, *range(2, given[0].ndim)]
        seen.setdefault(norm, []).append(torch.stack([x.mean(others), x.square().mean(others)]))

    if not (norms := [part for part in trainer.model.modules() if isinstance(part, _BatchNorm)]):
        return
    with ExitStack() as hooks:
        for norm in norms:
            if norm.affine and norm.track_running_stats:
                hooks.enter_context(norm.register_forward_pre_hook(gather))
        trainer.predictions(trainer.batches.images.train.shuffled(STATISTICS_IMAGES))
    for norm, batches in seen.items():
        assert norm.running_mean is not None and norm.running_var is not None
        mean, square = torch.stack(batches).mean(0)
        variance, gain = (
            (square - mean**2).clamp(min=0),
            norm.weight / (norm.running_var + norm.eps).sqrt(),
        )
        norm.bias.add_(gain * (mean - norm.running_mean))
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)


def fix_first_layers(model: nn.Module, example: Tensor) -> None:
    """Stop training the layers that work on large maps. They find edges and colours, which serve
    any images, and their backward pass is a fifth of a step."""
    root, pixels = record_calls(model, example), example[0, 0].numel()

    def is_fixed(call: Call) -> bool:
        small = call.positions > 1 and call.positions * FIXED_STRIDE**2 < pixels
        return not small and call.stop <= MOST_FIXED * root.stop

    def fix(call: Call) -> bool:
        """A block's own weights, such as a layer scale, are fixed if all that it calls is."""
        # `all` stops at the first layer that trains, so nothing after that one is fixed.
        fixed = all(map(fix, call.inner)) if call.inner else is_fixed(call)
        for weight in model.get_submodule(call.name).parameters(recurse=False) if fixed else ():
            weight.requires_grad_(False)
        return fixed

    fix(root)
