import json

import numpy as np
import optuna
import pytest
import torch
from torch import nn

import widthtune
from widthtune import WidthtuneError, checks
from widthtune.data.survey import Survey
from widthtune.forecast.signs import deep_tail
from widthtune.models.builder import Builder
from widthtune.models.catalogue import find_family
from widthtune.models.receptive_field import ReceptiveField
from widthtune.saturation.profile import Layer, Profile
from widthtune.search.candidates import Candidates
from widthtune.search.timers import timer_for
from widthtune.search.tuning_candidates import TuningCandidates
from widthtune.settings import Offer
from widthtune.shapes import allowed, aspect_of, height_width, same_shape, side_of

from samples import TINY, tinted, tiny

QUICK = {"steps": 20, "widths": [0.5, 1], "cuts": "none"}


@pytest.fixture(scope="module")
def strips():
    """Only the left end tells the class, and a square crop drops it."""
    pixels, _ = tinted(120, (16, 128))
    labels = np.arange(120) % 2
    pixels[:, :, :32, 2] += 150 * labels[:, None, None].astype(np.uint8)
    return pixels, labels


def small(num_classes=2, resolution=90):
    return tiny(num_classes)


def only_squares(num_classes=2):
    layers = nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16 * 8 * 8, num_classes))


@pytest.mark.parametrize("typed", ["32x256", "32 × 256 px", "32X256", (32, 256), [32, 256]])
def test_a_rectangle_has_one_spelling(typed):
    assert checks.resolution(typed) == (32, 256)
    assert Offer(resolutions=[typed, "16x128"]).resolutions == ((16, 128), (32, 256))
    assert Offer(resolutions="64x64, 32").resolutions == (32, 64)


@pytest.mark.parametrize("typed", ["32x", "x", "4x64", "32x4096", "1x2x3", 32.5, (32, None), "nan"])
def test_a_mistyped_size_is_refused(typed):
    with pytest.raises(WidthtuneError, match="such as 32x256"):
        checks.resolution(typed)


def test_sizes_of_two_shapes_are_refused():
    with pytest.raises(WidthtuneError, match="64 and 32x256 differ in shape"):
        Offer(resolutions="64,32x256")


@pytest.mark.parametrize("kind", [Candidates, TuningCandidates])
def test_default_sizes_rise_and_share_the_images_shape(kind):
    builder, offer = Builder(find_family(tiny), 2), Offer(widths=1)
    timer = timer_for(offer, torch.device("cpu"))
    for aspect in np.exp(np.random.default_rng(0).uniform(-5, 5, 40)):
        survey = Survey.of_size((1000, int(1000 * aspect)))
        sizes = kind(builder, offer, survey, timer).offered
        sides = [*map(side_of, sizes)]
        assert sides == sorted(set(sides)) and all(map(allowed, sizes))
        assert all(same_shape(size, sizes[-1]) for size in sizes)
        assert all(min(height_width(size)) % 16 == 0 for size in sizes)
        assert aspect_of(sizes[-1]) == pytest.approx(np.clip(survey.aspect, 1 / 128, 128), rel=0.05)


def test_long_images_get_rectangles_from_search_to_export(strips, tmp_path):
    result = widthtune.recommend(small, strips, out=tmp_path / "search", **QUICK)
    assert {trial.resolution for trial in result.trials} == {(16, 128), (32, 256)}
    assert max(trial.score for trial in result.trials) > 0.9
    record = json.loads(json.dumps(result.to_dict()))
    assert record["input"] == record["resolution"] == [*result.resolution]
    assert f"{result.input[0]}x{result.input[1]} px" in str(result)
    result.save_html(tmp_path / "report.html")
    assert widthtune.Recommendation.load(result.directory).choice == result.choice
    ran = []
    widthtune.recommend(small, strips, out=tmp_path / "search", on_trial=ran.append, **QUICK)
    assert not ran

    trained = widthtune.train(TINY, strips, 1, record["resolution"], epochs=25)
    preprocess = widthtune.load(trained).preprocess
    assert trained.score > 0.9 and [*preprocess(strips[0][0]).shape[1:]] == result.input
    assert widthtune.evaluate(trained, strips, held_out=True).score == trained.score
    found = widthtune.inspect(TINY, strips, checkpoint=trained.directory)
    assert found.to_dict()["input"] == result.input and found.score == trained.score
    pytest.importorskip("onnx")
    exported = widthtune.export(trained, tmp_path / "model.onnx", data=strips)
    assert [*exported.input_shape[2:]] == result.input


@pytest.mark.parametrize("kind", [Candidates, TuningCandidates])
def test_a_budget_is_filled_with_sizes_of_the_shape(kind):
    builder, offer = Builder(find_family(tiny), 2), Offer(widths=1, cuts="none", max_macs="7M")
    timer = timer_for(offer, torch.device("cpu"))
    space = kind(builder, offer, Survey.of_size((32, 256)), timer).space(2, 1)
    assert space.resolutions == [(16, 128), (32, 256), (48, 384)]  # 737 k MACs at the first


def test_a_model_of_squares_keeps_them_alone_and_is_left_out_among_others(strips):
    alone = widthtune.recommend(only_squares, strips, widths=1, steps=2)
    assert alone.resolution == 32 and "Left out: 16x128" in " ".join(alone.reasons)
    both = widthtune.recommend([only_squares, small], strips, widths=1, steps=2, cuts="none")
    assert both.model == "small" and "Left out: only_squares" in " ".join(both.warnings)


def test_models_with_a_fixed_input_are_built_for_the_shape_or_say_why_not():
    model = widthtune.create_model("test_vit", resolution="32x96", num_classes=3)
    assert model(torch.zeros(1, 3, 32, 96)).shape == (1, 3)
    with pytest.raises(WidthtuneError, match=r"32x96 px: .* take only squares"):
        widthtune.create_model("torchvision/vit_b_16", resolution=(32, 96))


def test_a_search_that_began_on_squares_goes_on_with_them(strips, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("widthtune.data.survey.default_aspect", lambda aspects: 1.0)
        first = widthtune.recommend(small, strips, out=tmp_path / "old", widths=1, steps=2)
    again = widthtune.recommend(small, strips, out=tmp_path / "old", widths=1, steps=2)
    assert isinstance(first.resolution, int) and again.trials == first.trials


def test_a_tail_is_deep_only_if_its_units_see_both_sides():
    used = [30] * 6 + [2] * 3
    profile = Profile(tuple(Layer(str(n), 64, count) for n, count in enumerate(used)))
    fields = {"6": ReceptiveField(100, 200, down=(20, 40))}
    assert deep_tail(profile, fields, (32, 128))
    assert not deep_tail(profile, fields, (32, 256)) and not deep_tail(profile, fields, (64, 128))


def test_a_study_of_your_own_asks_for_both_sides():
    sampler = widthtune.SizeSampler(small, 2, (32, 256), cuts="none", widths=1)

    def objective(trial):
        trial.suggest_float("width", 0.1, 2)
        height, width = (trial.suggest_int(f"input_{side}", 8, 512) for side in ("height", "width"))
        return 0.5 + height * width / 2e4

    study = optuna.create_study(sampler=sampler, direction="maximize")
    study.optimize(objective, n_trials=3)
    assert sampler.advice(study).resolution == (32, 256)
    with pytest.raises(WidthtuneError, match="input_height"):
        study.ask().suggest_int("resolution", 8, 512)
