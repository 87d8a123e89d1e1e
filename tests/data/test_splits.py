import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from widthtune import WidthtuneError
from widthtune.data import splits
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.data.source import Item, Source

from samples import picture, write_classes


def source(labels, groups=None, first=0):
    """Images of noise, each of which follows from its number."""
    items = [
        Item(f"{n}.png", str(label), lambda n=n: picture(n, size=(8, 8)), lambda n=n: n, group)
        for n, (label, group) in enumerate(zip(labels, groups or [None] * len(labels), strict=True))
    ]
    return Source("noise", items[first:])


def held(images):
    return set(images.fingerprints[images.val.rows].tolist())


def trained(images):
    return set(images.fingerprints[images.train.rows].tolist())


@pytest.mark.parametrize("most", [None, (60, 20)])
def test_other_images_stay_on_their_side(most):
    labels = np.arange(400) % 2
    whole = prepare(source(labels), 8, most=most)
    assert whole.summary.val_counts == pytest.approx((40, 40), abs=15)
    for first in (1, 2, 30):
        part = prepare(source(labels, first=first), 8, most=most)
        assert not held(part) & trained(whole) and not trained(part) & held(whole)
        assert len(trained(part) - trained(whole)) <= first


def test_the_cap_does_not_move_with_each_image(monkeypatch):
    monkeypatch.setattr(splits, "MOST_HELD_OUT", 50)
    whole, part = (prepare(source(np.arange(count) % 2), 8) for count in (480, 300))
    assert 30 < len(held(whole)) < 65 and held(part) == held(whole) & (held(part) | trained(part))


def test_the_split_ignores_place_resolution_and_fit(tmp_path):
    for n in range(30):
        (folder := tmp_path / "data" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        picture(n, size=(12, 9)).resize((200, 150), Image.BICUBIC).save(folder / f"{n}.jpg")
    first = prepare(open_source(tmp_path / "data"), 16)
    shutil.copytree(tmp_path / "data", tmp_path / "moved/inside")
    for resolution, fit in ((32, "pad"), (64, "stretch"), (150, "crop")):
        other = prepare(open_source(tmp_path / "moved"), resolution, fit)
        assert held(other) == held(first) and other.fingerprints.dtype == np.uint64


@pytest.mark.parametrize("seed", range(20))
def test_every_class_is_trained_on_and_scored_where_groups_allow(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 9, 60)
    of_group = np.minimum(rng.geometric(0.25, 60), 12)
    labels = np.unique(of_group, return_inverse=True)[1]
    val = splits.hold_out(
        labels.repeat(sizes), np.arange(60).repeat(sizes), rng.random(60), np.zeros(60, bool)
    )
    for label in set(labels):
        sides, weights = val[labels == label], sizes[labels == label]
        assert set(sides) == ({False, True} if len(sides) > 1 else {False})
        assert len(sides) < 10 or 0.05 < np.average(sides, weights=weights) < 0.32


@pytest.mark.parametrize("most", [None, (50, 20)])
def test_a_group_stays_on_one_side_even_with_several_labels(most):
    owners, labels = np.arange(200) // 5, np.random.default_rng(0).integers(0, 3, 200)
    data = source(labels, [f"P{owner}" for owner in owners])
    owner = dict(zip(prepare(data, 8).fingerprints.tolist(), owners, strict=True))
    images = prepare(data, 8, most=most)
    assert {owner[f] for f in held(images)}.isdisjoint(owner[f] for f in trained(images))
    assert set(images.val.labels) == {0, 1, 2}


def test_groups_across_the_users_split_are_named():
    items = source(np.arange(20) % 2, [f"P{n // 4}" for n in range(20)]).train
    summary = prepare(Source("own", items[:14], items[14:]), 8).summary
    assert summary.val == 6 and "both sides of your split" in summary.notes[0]
    assert summary.notes[0].endswith(": P3.")


def test_what_a_model_was_trained_on_never_validates():
    data = source(np.arange(120) % 2, [f"P{n // 4}" for n in range(120)])
    first = prepare(data, 8)
    seen = np.sort(first.fingerprints[first.train.rows])
    renamed = [item._replace(group=f"x{item.group}") for item in data.train]
    assert held(prepare(replace(data, train=renamed), 8)) & trained(first)
    assert held(prepare(replace(data, train=renamed), 8, trained_on=seen)) <= held(first)

    own = Source("own", data.train[:80], data.train[80:])
    images = prepare(own, 8, trained_on=first.fingerprints[[80]])
    assert images.summary.val == 36 and "4 of 40 images" in images.summary.notes[0]
    with pytest.raises(WidthtuneError, match="the model was trained on them"):
        prepare(own, 8, trained_on=np.sort(first.fingerprints))


def test_the_cause_of_an_empty_validation_split_is_named(tmp_path):
    with pytest.raises(WidthtuneError, match="each class is one group"):
        prepare(source([0, 1] * 6, ["a", "b"] * 6), 8)
    root = write_classes(tmp_path / "data", ("a",))
    shutil.copytree(root / "a", root / "b")
    with pytest.raises(WidthtuneError, match="copies of one another, or lie under two labels"):
        prepare(open_source(root), 8)


@pytest.mark.parametrize(("most", "digest"), [(None, "2c761eeb4b34"), ((20, 6), "9b9518b6ba83")])
def test_format_1_keeps_its_hold_out_and_its_stretch(most, digest):
    """The digests are those that the release of format 1 gave."""
    values = np.random.default_rng(0).integers(0, 999, (40, 8, 8), np.uint16)
    data = [(Image.fromarray(each + 500 * (n % 3)), n % 3) for n, each in enumerate(values)]
    assert prepare(open_source(data), 8, most=most, format_1=True).digest[:12] == digest


def test_a_users_split_keeps_the_digest_of_format_1():
    assert prepare(open_source("demo"), 16, most=(40, 12)).digest[:12] == "202697d3f925"
