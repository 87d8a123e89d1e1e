"""A saved model is never scored on what it was trained on."""

import shutil

import numpy as np
import pytest

import widthtune
from widthtune import WidthtuneError

from earlier import train_as_format_1
from samples import TINY, picture

BY_HEART = {"width": 2, "resolution": 16, "epochs": 60, "flip": False, "shift": 0}


def write_noise(root, seeds):
    """Labels that mean nothing: only images that were trained on can be told."""
    for seed in seeds:
        (folder := root / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        picture(seed, size=(16, 16)).save(folder / f"{seed}.png")
    return root


def test_renamed_images_and_copies_stay_out_of_validation(tmp_path):
    data = write_noise(tmp_path / "noise", range(80))
    trained = widthtune.train(TINY, data, **BY_HEART)
    names = np.random.default_rng(0).permutation(80)
    for name, path in zip(names, sorted(data.rglob("*.png")), strict=True):
        path.rename(path.with_name(f"new-{name}.png"))
    found = widthtune.inspect(TINY, data, checkpoint=trained.directory)
    assert found.accuracy < 1 and found.data.val <= trained.data.val
    other = write_noise(tmp_path / "other", range(100, 120))
    found = widthtune.inspect(TINY, other, val=data, checkpoint=trained.directory)
    assert (found.accuracy, found.data.val) == (trained.accuracy, trained.data.val)


def test_it_is_read_with_the_val_that_it_was_trained_with(colours):
    trained = widthtune.train(TINY, colours / "train", 1, 16, val=colours / "val", epochs=1)
    found = widthtune.inspect(TINY, colours / "train", checkpoint=trained.directory)
    assert (found.accuracy, found.data.val) == (trained.accuracy, 60)


def test_data_that_lacks_a_class_keeps_the_models_numbering(colours, tmp_path):
    trained = widthtune.train(TINY, colours, 1, 16, epochs=15)
    data = shutil.copytree(colours, tmp_path / "two", ignore=shutil.ignore_patterns("blue"))
    assert widthtune.inspect(TINY, data, checkpoint=trained.directory).accuracy == 1


def test_format_1_is_scored_on_its_own_hold_out_or_not_at_all(tmp_path):
    data = write_noise(tmp_path / "noise", range(80))
    trained = train_as_format_1(TINY, data, **BY_HEART)

    def look(**keywords):
        return widthtune.inspect(TINY, data, checkpoint=trained.directory, **keywords)

    assert look().accuracy == trained.accuracy < 0.8
    write_noise(data, [80])
    found = look()
    assert (found.accuracy, found.verdict) == (None, "unknown") and "--val" in found.diagnosis[0]
    with pytest.raises(WidthtuneError, match="Leave out --probes"):
        look(probes=True)
    assert look(val=write_noise(tmp_path / "fresh", range(100, 140))).accuracy < 0.8
