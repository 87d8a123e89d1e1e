"""How a model is trained. Short runs and full ones differ in nothing else."""

from dataclasses import dataclass
from math import ceil, cos, pi
from statistics import median

from torch import nn

from widthtune.settings import Augmentation, Optimizer, Schedule

SHORT_STEPS = 300
FULL_PER_SHORT = 7  # the shortest full training, in short runs
BATCH_SIZE = 64
FULL, FULL_FINE_TUNING = (15, 2000), (5, 400)  # epochs, and the fewest steps
FINE_TUNING = (50, 32)  # the steps of a short run, and the batch size
SAMPLE = (10_000, 4_000)
PROVING_SAMPLE = (20_000, 10_000)  # up to this, a search from a checkpoint runs on all the images
SHIFT = Augmentation.shift
WARM_UP = 0.3
LABEL_SMOOTHING = 0.1
NORM_MOMENTUM = 0.1

# Peak rates for AdamW: in a short run, and in full.
_RATES = {"batch norm": (0.01, 0.003), "other": (0.002, 0.001)}
RATE_PER_WEIGHT = 0.008
_SGD_PER_ADAMW = 30


@dataclass(frozen=True)
class Recipe:
    steps: int
    lr: float
    optimizer: Optimizer = "adamw"
    batch_size: int = BATCH_SIZE
    shift: float = SHIFT
    flip: bool = True

    def rate(self, step: int) -> float:
        """One cycle: up from a 25th of the peak, then down to nothing, both along a cosine."""
        done = step / self.steps
        if done < WARM_UP:
            return self.lr * (1 - 0.48 * (1 + cos(pi * done / WARM_UP)))
        return self.lr * (1 + cos(pi * (done - WARM_UP) / (1 - WARM_UP))) / 2


def short_steps(pretrained: bool) -> int:
    return FINE_TUNING[0] if pretrained else SHORT_STEPS


def batch_size(schedule: Schedule, pretrained: bool) -> int:
    return schedule.batch_size or (FINE_TUNING[1] if pretrained else BATCH_SIZE)


def full_steps(schedule: Schedule, images: int, pretrained: bool) -> int:
    epochs, fewest = FULL_FINE_TUNING if pretrained else FULL
    steps = ceil((schedule.epochs or epochs) * images / batch_size(schedule, pretrained))
    return steps if schedule.epochs else max(steps, fewest)


def training_length(schedule: Schedule, images: int, pretrained: bool) -> float:
    """The images that full training sees, over those that it sees by default on a small set.

    Less counts as 1: a few epochs are for trying things out, not what the advice is for.
    """
    seen = full_steps(schedule, images, pretrained) * batch_size(schedule, pretrained)
    usual = full_steps(Schedule(), 0, pretrained) * batch_size(Schedule(), pretrained)
    return max(1, seen / usual)


def _normalised(model: nn.Module) -> bool:
    """Only networks with BatchNorm throughout bear the rate at which the band was measured."""
    norms = sum(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in model.modules())
    return 2 * norms >= sum(isinstance(part, nn.Conv2d | nn.Linear) for part in model.modules())


def has_depthwise(model: nn.Module) -> bool:
    convolutions = (part for part in model.modules() if isinstance(part, nn.Conv2d))
    return any(1 < part.groups == part.in_channels for part in convolutions)


def full_convolutions(model: nn.Module) -> bool:
    """Whether the band applies. With depthwise layers the mean falls far more slowly with width."""
    return _normalised(model) and not has_depthwise(model)


def weight_size(model: nn.Module) -> float:
    """The root mean square of a usual layer's weights."""
    matrices = (weight.detach().float() for weight in model.parameters() if weight.ndim > 1)
    return median(filter(None, (weight.square().mean().sqrt().item() for weight in matrices)))


def rate_per_weight(model: nn.Module) -> float:
    """AdamW moves each weight by about the rate, whatever its size. Published weights differ
    tenfold in size, by how they were trained, so the rate is a share of that. Transformers, whose
    layers are linear ones with no depthwise layer to mix positions, bear half as much."""
    linear, convolutions = (
        sum(isinstance(part, kind) for part in model.modules()) for kind in (nn.Linear, nn.Conv2d)
    )
    return RATE_PER_WEIGHT / (2 if linear > convolutions and not has_depthwise(model) else 1)


def narrowed_rate(rate: float, width: float, own_width: float) -> float:
    """What has been narrowed has more to relearn, and fewer weights to do it with."""
    return rate * own_width / width


def peak_rate(
    model: nn.Module, pretrained: bool, full: bool, optimizer: Optimizer = "adamw"
) -> float:
    rate = _RATES["batch norm" if _normalised(model) else "other"][full]
    rate = float(f"{rate_per_weight(model) * weight_size(model):.2g}") if pretrained else rate
    return rate * (_SGD_PER_ADAMW if optimizer == "sgd" else 1)


def short_recipe(
    lr: float, pretrained: bool, steps: int | None, shift: float, flip: bool | None
) -> Recipe:
    """Fixed in steps, with a rate that decays fully: the band holds for this recipe only."""
    size = batch_size(Schedule(), pretrained)
    return Recipe(steps or short_steps(pretrained), lr, "adamw", size, shift, bool(flip))


def tuning_sample(classes: int) -> tuple[int, int]:
    """The most training and validation images that a fine-tuning search decodes."""
    return max(5000, min(10 * classes, 20_000)), max(2000, min(4 * classes, SAMPLE[1]))


def sample_sizes(recipe: Recipe) -> tuple[int, int]:
    """The most training and validation images worth decoding: two epochs, as the band assumes."""
    return max(SAMPLE[0], recipe.steps * recipe.batch_size // 2), SAMPLE[1]
