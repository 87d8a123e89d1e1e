import json
from fractions import Fraction

import pytest
import safetensors.torch
import torch

import widthtune
from widthtune import Profile, WidthtuneError
from widthtune.models.receptive_field import ReceptiveField
from widthtune.saturation.profile import Layer
from widthtune.trained.diagnosis import diagnose
from widthtune.training.metrics import Score

from samples import TINY, tiny


def test_after_a_short_run_with_projection_and_probes(colours):
    found = widthtune.inspect(TINY, colours, resolution=32, steps=25, project=True, probes=True)
    assert found.accuracy == 1 and min(found.probes.values()) > 0.9
    assert found.relevance.relevant.dimensions < found.relevance.total / 2
    record = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert [layer["name"] for layer in record["layers"]] == list(found.probes)
    report = str(found).partition("\nNext")[0]  # its commands are never wrapped
    assert "31-31" in report and max(map(len, report.splitlines())) <= 80


def test_what_train_saved_needs_no_size(colours):
    trained = widthtune.train(TINY, colours, 0.5, 32, epochs=8)
    for path in (trained.directory, trained.directory / "model.safetensors"):
        found = widthtune.inspect(TINY, colours, checkpoint=path)
        assert (found.width, found.accuracy, found.profile) == (
            0.5,
            trained.accuracy,
            trained.profile,
        )


def test_checkpoints_as_people_save_them(colours, tmp_path):
    state = tiny(3).state_dict()
    torch.save(state, "plain.pt")
    torch.save(
        {"epoch": 3, "state_dict": {f"net.module.{k}": v for k, v in state.items()}}, "wrapped.ckpt"
    )
    safetensors.torch.save_file(state, "weights.safetensors")
    names = ("plain.pt", "wrapped.ckpt", "weights.safetensors")
    profiles = {
        widthtune.inspect(TINY, colours, checkpoint=name, resolution=32, seed=n).profile
        for n, name in enumerate(names)
    }
    assert len(profiles) == 1
    with pytest.raises(WidthtuneError, match=r"0.weight has shape \(16, 3, 3, 3\)"):
        widthtune.inspect(TINY, colours, checkpoint="plain.pt", width=0.5)


def test_pickled_objects_are_not_loaded(colours):
    torch.save({"model": Fraction(1, 2)}, "object.pt")
    with pytest.raises(WidthtuneError, match="holds Python objects"):
        widthtune.inspect(TINY, colours, checkpoint="object.pt")


def read(percents, state, accuracy, resolution=128):
    profile = Profile(tuple(Layer(f"c{n}", 100, used) for n, used in enumerate(percents)))
    fields = {layer.name: ReceptiveField(10 * n, 20 * n) for n, layer in enumerate(profile.layers)}
    return diagnose(profile, fields, resolution, state, Score(accuracy, 0.005, accuracy), 0.1, True)


@pytest.mark.parametrize(
    ("mean", "state", "accuracy", "verdict"),
    [
        (24, "short run", 0.65, "about right"),
        (50, "short run", 0.6, "too narrow"),
        (12, "short run", 0.67, "too wide"),
        (50, "trained", 0.83, "about right"),
        (78, "trained", 0.77, "too narrow"),
        (78, "trained", 0.99, "about right"),
        (29, "trained", 0.84, "too wide"),
        (80, "trained", 0.1, "unknown"),
    ],
)
def test_the_verdict_depends_on_the_training(mean, state, accuracy, verdict):
    assert read([mean] * 8, state, accuracy)[0] == verdict


def test_a_tail_is_explained_by_the_receptive_field():
    sentences = read([60] * 5 + [5] * 3, "trained", 0.7, 64)[1]
    assert "From c5 on, each unit already sees the whole 64 px image" in sentences[1]
    assert "whole" not in read([60] * 5 + [5] * 3, "trained", 0.7, 512)[1][1]
