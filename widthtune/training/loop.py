"""Train, then score and read saturation."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from widthtune.data.batches import Batches
from widthtune.data.images import Split
from widthtune.flow import logits_of
from widthtune.models.cost import count_macs
from widthtune.saturation.profile import Profile
from widthtune.saturation.tracker import SaturationTracker
from widthtune.training.depthwise import FastDepthwise
from widthtune.training.hardware import fast_bfloat16, lay_out, safe_narrow_layers
from widthtune.training.memory import check_memory
from widthtune.training.metrics import Score
from widthtune.training.recipe import NORM_MOMENTUM, Recipe, has_depthwise
from widthtune.training.targets import target_for

PROFILE_IMAGES = 2048
_CHECK_EVERY = 25


class Diverged(Exception):
    pass


class Trainer:
    def __init__(self, model: nn.Module, batches: Batches, recipe: Recipe, seed: int) -> None:
        self.model, self.batches, self.recipe, self.seed = model, batches, recipe, seed
        self.device, self.step, self.target = batches.device, 0, target_for(batches.images)
        self._forward = logits_of(model, len(self.target.names))
        self.layout = lay_out(model, next(batches.plain(batches.images.train, 2)))
        self.bfloat16 = fast_bfloat16(self.device)
        depthwise = self.device.type == "cpu" and has_depthwise(model)
        self._kernels = FastDepthwise if depthwise else nullcontext
        for part in model.modules():
            # Slow statistics would still describe the untrained network when a short run ends.
            if isinstance(part, nn.modules.batchnorm._BatchNorm):
                part.momentum = max(part.momentum or 0, NORM_MOMENTUM)
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(
                parameters, recipe.lr, momentum=0.9, weight_decay=5e-4, nesterov=True, fused=True
            )
        else:
            self.optimizer = torch.optim.AdamW(parameters, recipe.lr, weight_decay=0.05, fused=True)

    def _logits(self, batch: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            return self._forward(batch.contiguous(memory_format=self.layout)).float()

    def train(self, after_step: Callable[[], None]) -> None:
        """Go on from `self.step` to the end of the recipe. Raises Diverged."""
        recipe, steps = self.recipe, range(self.step, self.recipe.steps)
        if self.device.type == "cpu":
            check_memory(self.model, self.example(), recipe.batch_size)
        self.model.train()
        with safe_narrow_layers(self.model):
            for batch, labels in self.batches.augmented(
                recipe.batch_size, self.seed, steps, recipe.shift, recipe.flip
            ):
                self._learn(batch, labels)
                after_step()

    def _learn(self, batch: Tensor, labels: Tensor) -> None:
        self.optimizer.param_groups[0]["lr"] = self.recipe.rate(self.step)
        with self._kernels():
            logits = self._logits(batch)
        loss = self.target.loss(logits, labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step, self.loss = self.step + 1, loss.detach()
        # Reading the loss makes a GPU wait, so it is done now and then.
        if self.step % _CHECK_EVERY == 0 and not loss.isfinite():
            raise Diverged

    @torch.no_grad()
    def predictions(self, split: Split, check: bool = False) -> np.ndarray:
        """Each image's class, tags' probabilities or numbers. With `check`, raises Diverged."""
        self.model.eval()
        outputs = map(self._logits, self.batches.plain(split, self.recipe.batch_size))
        found, finite = zip(
            *((self.target.answers(x), x.isfinite().all()) for x in outputs), strict=True
        )
        if check and not torch.stack(finite).all():
            raise Diverged
        return torch.cat(found).cpu().numpy()

    def score(self, split: Split | None = None) -> Score:
        val = split or self.batches.images.val
        return self.target.score(self.predictions(val, check=True), val.labels)

    def profile(self, images: int = PROFILE_IMAGES) -> Profile:
        """Read after training, in evaluation mode, from a sample of the training images."""
        with SaturationTracker(self.model) as tracker:
            self.predictions(self.batches.images.train.shuffled(images))
        return tracker.profile()

    def example(self) -> Tensor:
        """Two images, as the model takes them."""
        return next(self.labelled(self.batches.images.train, 2))[0]

    def labelled(self, split: Split, most: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches with their labels, shuffled once and not augmented."""
        split, size = split.shuffled(most), self.recipe.batch_size
        images = (
            batch.contiguous(memory_format=self.layout) for batch in self.batches.plain(split, size)
        )
        return zip(images, torch.from_numpy(split.labels).split(size), strict=True)

    def macs(self) -> int:
        return count_macs(self.model, self.example())
