import pytest
import torch
from torch import nn

import widthtune
from widthtune.report.training import score_text
from widthtune.training import curve, full, loop

from samples import tiny


class Restless(nn.Sequential):
    """It draws random numbers even in evaluation."""

    def forward(self, batch):
        return super().forward(batch + 1e-6 * torch.rand_like(batch))


def restless(num_classes=10):
    return Restless(*tiny(num_classes))


def train(colours, out, model=tiny, **keywords):
    return widthtune.train(model, colours, 1, 16, epochs=4, batch_size=24, out=out, **keywords)


def weights(trained):
    return (trained.directory / "model.safetensors").read_bytes()


def test_the_curve_is_shown_and_survives_a_resume(colours, monkeypatch):
    labels = []
    whole = train(colours, "whole", progress=lambda label, *_: labels.append(label))
    assert [point.epoch for point in whole.curve] == [1, 2, 3, 4]
    assert whole.curve[-1].score == whole.score and whole.curve[-1].loss < whole.curve[0].loss
    third = whole.curve[2]
    assert f"epoch 3 of 4, loss {third.loss:.3f}, validation {third.score:.1%}" in labels[-1]
    assert f"{third.loss:.3f}" in str(whole)

    def stop(label, done, total):
        if label.startswith("Training") and done == 12:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(full, "CHECKPOINT_SECONDS", -1)
        train(colours, "resumed", progress=stop)
    assert train(colours, "resumed").curve == whole.curve


def test_validating_changes_no_weight(colours, monkeypatch):
    whole = train(colours, "whole", restless)
    monkeypatch.setattr(curve, "MOST_POINTS", 1)
    plain = train(colours, "plain", restless)
    assert len(plain.curve) == 1 and weights(plain) == weights(whole)


def test_it_validates_on_few_images(colours, monkeypatch):
    counts, score = [], loop.Trainer.score

    def counted(trainer, split=None):
        counts.append(split and len(split.rows))
        return score(trainer, split)

    monkeypatch.setattr(loop.Trainer, "score", counted)
    train(colours, "model")
    assert counts == [24, 24, 24, None]  # 15% of the 480 trained on, and then all


def test_the_headline_is_balanced_if_classes_are_unequal():
    assert score_text(0.5, [950, 50]) == "50.0% balanced accuracy"
    assert score_text(0.5, [50, 0, 50]) == "50.0% accuracy"
