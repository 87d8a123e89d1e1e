"""A logistic regression on each layer's output: how far along the task is by that layer."""

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.nn import functional

from widthtune.errors import WidthtuneError
from widthtune.flow import evaluating
from widthtune.saturation.relevance import Labelled
from widthtune.saturation.taps import Taps

GRID = 4  # maps are pooled to this many cells a side, or fewer to keep within MOST_FEATURES
MOST_FEATURES = 1024
MOST_IMAGES = 4096
ITERATIONS = 40
PENALTY = 0.03


def pool(features: Tensor) -> Tensor:
    """From images × positions × channels to images × at most MOST_FEATURES."""
    maps = features.detach().float().movedim(-1, 1)
    if maps.device.type == "mps":  # which pools only sizes that divide
        maps = maps.cpu()
    if (axes := maps.ndim - 2) > 0:
        side = max(1, min(GRID, int((MOST_FEATURES / maps.shape[1]) ** (1 / axes) + 1e-6)))
        shape = [min(side, size) for size in maps.shape[2:]]
        maps = getattr(functional, f"adaptive_avg_pool{axes}d")(maps, shape)
    flat = maps.flatten(1)
    return functional.adaptive_avg_pool1d(flat, min(flat.shape[1], MOST_FEATURES))


class _Features(Taps):
    def collect(self, batches: Labelled) -> tuple[dict[str, Tensor], Tensor]:
        self.found: dict[str, list[Tensor]] = defaultdict(list)
        labels: list[Tensor] = []
        with self, evaluating(self.model) as device:
            for images, truth in batches:
                room = MOST_IMAGES - sum(map(len, labels))
                if room <= 0:
                    break
                labels.append(truth[:room].cpu())
                self.count = len(labels[-1])
                self.model(images[:room].to(device))
        if not labels:
            raise WidthtuneError("The probes got no images. Pass batches of (images, labels).")
        names = [name for name, role in self.roles.items() if role is None and name in self.found]
        return {name: torch.cat(self.found.pop(name)) for name in names}, torch.cat(labels)

    def visit(self, name: str, features: Tensor) -> None:
        if self.roles.get(name) is None and len(features) % self.count == 0:
            if len(features) > self.count:  # windows, folded into the batch axis
                features = features.reshape(self.count, -1, features.shape[-1])
            self.found[name].append(pool(features).cpu().bfloat16())


def logistic_regression(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """On standardised features, with an L2 penalty on the weights."""
    layer = torch.nn.utils.skip_init(nn.Linear, features.shape[1], classes)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    optimizer = torch.optim.LBFGS(
        layer.parameters(), max_iter=ITERATIONS, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = (
            functional.cross_entropy(layer(features), labels)
            + PENALTY / 2 * layer.weight.square().sum()
        )
        value.backward()
        return value

    optimizer.step(loss)
    return layer


def probe_accuracies(model: nn.Module, train: Labelled, val: Labelled) -> dict[str, float]:
    """Each counted layer's probe accuracy on `val`, from the first 4,096 images of each.

    So shuffle `train` and `val` if they are sorted by class. A layer takes at most 16 MB.
    """
    taps = _Features(model)
    (fitting, labels), (held_out, truth) = taps.collect(train), taps.collect(val)
    accuracies = {}
    for name, stored in fitting.items():
        features = stored.float()
        std, mean = torch.std_mean(features, 0)
        std = std.clamp_min(1e-6)
        probe = logistic_regression((features - mean) / std, labels, int(labels.max()) + 1)
        guesses = probe((held_out[name].float() - mean) / std).argmax(1)
        accuracies[name] = float((guesses == truth).double().mean())
    return accuracies
