"""These need a CUDA GPU. Where there is one, the rest of the suite runs on it too."""

import random

import pytest
import timm
import torch
import torchvision
from torch import nn

import widthtune
from widthtune.data import images as decoded
from widthtune.data.batches import Batches
from widthtune.data.opening import open_source
from widthtune.training import full, loop, replay
from widthtune.training.hardware import seeded
from widthtune.training.recipe import Recipe

from samples import tinted, tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = torch.device("cuda")


@pytest.fixture
def replays(monkeypatch):
    made, play = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: made.append(play(self)))
    return made


def batches_of(data, side=32, device=GPU):
    images = decoded.prepare(open_source(data), 32)
    return Batches(images, images.preprocess(side, images.mean, images.std, 3), device)


def trained(factory, data, optimizer="adamw"):
    with seeded(0, GPU):
        recipe = Recipe(12, 0.003, optimizer, 16)
        trainer, losses = loop.Trainer(factory(), batches_of(data), recipe, 0), []
        trainer.train(lambda: losses.append(trainer.loss))
    return torch.stack(losses), trainer.model.state_dict()


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize(
    "factory",
    [
        lambda: tiny(3),
        lambda: timm.create_model("resnet10t", num_classes=3, drop_path_rate=0.2),
        lambda: torchvision.models.efficientnet_b0(num_classes=3),
    ],
)
def test_replayed_steps_learn_what_ordinary_ones_do(
    colours, monkeypatch, replays, factory, optimizer
):
    ours = trained(factory, colours, optimizer)
    assert len(replays) == 12 - replay.ORDINARY_STEPS
    monkeypatch.setattr(loop, "Replayed", lambda step: step)
    torch.testing.assert_close(ours, trained(factory, colours, optimizer), rtol=0, atol=0)


class Coin(nn.Module):
    def forward(self, x):
        return x * random.choice([1, 2])


def test_the_users_own_python_runs_at_every_step(colours, replays):
    trained(lambda: nn.Sequential(Coin(), tiny(3)), colours)
    assert not replays


def test_a_step_that_waits_is_not_recorded(replays):
    step = replay.Replayed(lambda batch, labels: batch.sum() * labels.sum().item())
    given = [torch.full((2,), float(n), device=GPU) for n in range(6)]
    assert [step(x, x).item() for x in given] == [4 * n * n for n in range(6)]
    assert not replays


@pytest.mark.parametrize("share", [decoded.GPU_SHARE, 0])
@pytest.mark.parametrize("target", ["class", "tags", "number"])
def test_no_step_waits_for_the_gpu(monkeypatch, share, target):
    monkeypatch.setattr(decoded, "GPU_SHARE", share)
    pixels, tints = tinted()
    labels = {"class": tints.argmax(1), "tags": tints > 0.5, "number": tints}[target]
    batches = batches_of((pixels, labels), 24)
    assert batches.images.summary.target == target
    model = nn.Sequential(Coin(), tiny(2))
    trainer, counts = loop.Trainer(model, batches, Recipe(12, 0.003, batch_size=16), 0), []
    with replay.waits() as found:
        trainer.train(lambda: counts.append(len(found)))
        trainer.loss.item()
    assert counts[0] == counts[-1] == len(found) - 1


@pytest.mark.parametrize("share", [decoded.GPU_SHARE, 0])
@pytest.mark.parametrize("side", [20, 32, 48])
def test_batches_are_those_of_the_cpu(colours, monkeypatch, share, side):
    monkeypatch.setattr(decoded, "GPU_SHARE", share)
    both = [batches_of(colours, side, device) for device in (GPU, torch.device("cpu"))]
    assert (both[0].images.held_on(GPU) is None) == (share == 0)
    level = 1 / 255 / min(both[0].images.std)
    for ours, theirs in zip(*(b.augmented(16, 0, range(9), 0.2, True) for b in both), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2.01 * level, check_device=False)


@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_training_resumes_on_either_device(colours, monkeypatch, devices):
    def train(device, out, progress=lambda *_: None):
        options = {"epochs": 4, "batch_size": 16, "device": device, "progress": progress}
        return widthtune.train(tiny, colours, 1, 32, out=out, **options)

    def stop(label, done, _):
        if label.startswith("Training") and done == 10:
            raise KeyboardInterrupt

    monkeypatch.setattr(full, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(devices[0], "broken", stop)
    resumed, whole = train(devices[1], "broken"), train("cuda", "whole")
    assert resumed.accuracy == whole.accuracy == 1
    if "cpu" not in devices:
        assert resumed.curve == whole.curve
