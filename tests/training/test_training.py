import json
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from scipy.stats import binom
from torch import nn

import widthtune
from widthtune import WidthtuneError
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.training import full, loop, metrics
from widthtune.training.recipe import Recipe
from widthtune.training.trial import Run, make_trainer, run_trial

from samples import CLASSES, TINY, tiny

CPU = torch.device("cpu")


def trial(model, data, recipe, width=1, resolution=32):
    images = prepare(open_source(data), resolution)
    builder = Builder(find_family(model), len(images.summary.classes))
    return run_trial(builder, images, Run(width, resolution, recipe, 0), CPU)


def test_the_rate_follows_torchs_one_cycle():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1)
    theirs, ours = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, 1000), Recipe(1000, 0.01)
    for step in range(999):
        assert ours.rate(step) == pytest.approx(theirs.get_last_lr()[0], abs=6e-5)
        optimizer.step()
        theirs.step()


def test_guessing_the_largest_class_scores_chance():
    labels = np.repeat([0, 2], [950, 50])
    score = metrics.balanced_accuracy(labels == 0, labels)
    assert (score.accuracy, score.value) == (0.95, 0.5)


def test_the_standard_error_is_binomial():
    score = metrics.balanced_accuracy(np.arange(4000) % 10 < 7, np.arange(4000) // 1000)
    assert score.error == pytest.approx(binom.std(4000, 0.7) / 4000, rel=0.01)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_trial_learns(colours, monkeypatch, bfloat16, optimizer):
    monkeypatch.setattr(loop, "fast_bfloat16", lambda device: bfloat16)
    result = trial(tiny, colours, Recipe(30, 0.03, optimizer, 16), resolution=16)
    assert result.accuracy == 1 and [layer.name for layer in result.layers] == ["0", "3", "6", "9"]


@pytest.mark.parametrize(
    ("name", "width"),
    [("torchvision/mobilenet_v3_small", 0.25), ("vgg11", 0.0625), ("test_vit", 0.5)],
)
def test_scaled_models_learn(colours, name, width):
    assert trial(name, colours, Recipe(120, 0.002, batch_size=16), width).accuracy > 0.9


@pytest.mark.parametrize("channels", [3, 4, 7, 12])
def test_a_narrow_strided_projection_gets_the_right_gradient(colours, channels):
    def model(width, num_classes):
        return nn.Sequential(
            nn.Conv2d(3, channels, 3, padding=1),
            nn.Conv2d(channels, 16, 1, stride=2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(16, num_classes),
        )

    images = prepare(open_source(colours), 32)
    run = Run(1, 32, Recipe(5, 0.01), 0)
    trainer = make_trainer(Builder(find_family(model), 3), images, run, CPU)
    layer, seen, gradients = trainer.model[1], [], []

    def keep(module, args, output):
        if module.training:
            output.register_hook(lambda back: seen.append((args[0].detach(), back)))

    layer.register_forward_hook(keep)
    layer.weight.register_hook(lambda gradient: gradients.append(gradient.clone()))
    trainer.train(lambda: None)
    assert len(gradients) == 5 and not layer._forward_pre_hooks
    for (given, back), gradient in zip(seen, gradients, strict=True):
        expected = np.einsum("nohw,nihw->oi", back.double(), given[..., ::2, ::2].double())
        np.testing.assert_allclose(gradient[..., 0, 0], expected, atol=0.02 * abs(expected).max())


def test_a_resnet_learns_imagenette(imagenette):
    assert trial("resnet18", imagenette, Recipe(150, 0.01), 0.125).accuracy > 0.35


class Flaky(nn.Module):
    def __init__(self, most_images=64, poison=False):
        super().__init__()
        self.conv, self.out = nn.Conv2d(3, 8, 8, 8), nn.Linear(8 * 16, 3)
        self.most_images, self.poison = most_images, poison

    def forward(self, x):
        if len(x) > self.most_images:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        logits = self.out(self.conv(x).view(len(x), -1))  # fails on channels-last
        return logits * torch.nan if self.poison else logits


def test_out_of_memory_is_retried_with_a_smaller_batch(colours):
    result = trial(lambda: Flaky(most_images=20), colours, Recipe(20, 0.01))
    assert (result.recipe.batch_size, result.accuracy) == (16, 1)


@pytest.mark.parametrize(
    ("options", "failure"), [({"most_images": 2}, "out of memory"), ({"poison": True}, "diverged")]
)
def test_what_keeps_failing_is_recorded_without_figures(colours, options, failure):
    result = trial(lambda: Flaky(**options), colours, Recipe(5, 0.01))
    assert (result.failure, result.accuracy, result.mean_saturation) == (failure, None, None)


@pytest.mark.parametrize(
    ("model", "width"), [(TINY, 0.5), ("test_vit", 0.5), ("torchvision/shufflenet_v2_x0_5", 0.5)]
)
def test_what_is_saved_scores_what_train_reported(colours, model, width):
    trained = widthtune.train(
        model, colours, width, 32, epochs=3, batch_size=17
    )  # 120 = 7 × 17 + 1
    network, preprocess, classes = widthtune.load(trained.directory)
    paths = sorted((colours / "val").rglob("*.png"))
    guesses = network(torch.stack([preprocess(path) for path in paths])).argmax(1)
    right = [classes[guess] == path.parent.name for guess, path in zip(guesses, paths, strict=True)]
    assert classes == CLASSES and np.mean(right) == trained.accuracy
    assert sum(p.numel() for p in network.parameters()) == trained.params
    assert json.loads(json.dumps(trained.to_dict()))["steps"] == 22


def test_an_instance_is_passed_to_load_again(colours):
    trained = widthtune.train(tiny(), colours, 2, 16, epochs=1)
    with pytest.raises(WidthtuneError, match="Python object"):
        widthtune.load(trained.directory)
    assert widthtune.load(trained.directory, tiny()).model[0].out_channels == 32


def test_resumed_training_ends_like_an_unbroken_one(colours, monkeypatch):
    steps = []

    def stop_once(label, done, total):
        if label.startswith("Training"):
            steps.append(done)
            if steps == [1, 2, 3, 4, 5]:
                raise KeyboardInterrupt

    def train(out, **options):
        widthtune.train(TINY, colours, 1, 16, epochs=6, out=out, **options)
        return widthtune.load(out).model.state_dict().values()

    monkeypatch.setattr(full, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train("broken", progress=stop_once)
    assert all(map(torch.equal, train("broken", progress=stop_once), train("whole"), strict=True))
    assert steps == list(range(1, 13))


def test_a_saved_model_is_not_overwritten(colours):
    widthtune.train(TINY, colours, 1, 16, epochs=1, out="here")
    with pytest.raises(WidthtuneError, match=r"other settings \(recipe\)"):
        widthtune.train(TINY, colours, 1, 16, epochs=2, out="here")


def test_a_batch_that_the_machine_cannot_hold_is_halved_before_it_is_tried(colours, monkeypatch):
    # An image keeps about 58 kB for the backward pass: itself, and two copies of each map.
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=4e6))
    assert trial(tiny, colours, Recipe(5, 0.01)).recipe.batch_size == 32
