from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from widthtune.data import cache, decoding
from widthtune.data.batches import Batches, Preprocess, _augment
from widthtune.data.images import prepare
from widthtune.data.opening import open_source

from samples import picture, write_classes


@pytest.fixture
def decodes(monkeypatch):
    calls, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda *args: calls.append(1) or decode(*args))
    return calls


def test_decoded_once_until_a_file_changes(tmp_path, decodes):
    root = write_classes(tmp_path / "data")
    before = sorted(root.rglob("*"))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: prepare(open_source(root), 32), range(2))
    assert len(decodes) == 15 and np.array_equal(first.pixels, second.pixels)
    picture(99).save(root / "red/0-2-0.png")
    assert prepare(open_source(root), 32).digest != first.digest
    assert sorted(root.rglob("*")) == before


def test_bounded_and_cleared(colours, monkeypatch):
    monkeypatch.setenv("WIDTHTUNE_CACHE_GB", str(400e3 / 1e9))
    for side in (16, 20, 24, 32):  # the last does not fit, and is streamed from a temporary file
        found = prepare(open_source(colours), side)
        assert found.read(found.val.rows).any() and 0 < cache.used_bytes() <= 400e3
    cache.shrink(0)
    assert cache.used_bytes() == 0


def test_only_a_sample_is_decoded_and_small_classes_stay_whole(tmp_path, decodes):
    write_classes(tmp_path / "data", ("large", "larger"), 100)
    write_classes(tmp_path / "data", ("small",), 5, seed=1)
    found = prepare(open_source(tmp_path / "data"), 16, most=(44, 11))
    large, larger, small = np.bincount(found.train.labels)
    assert 50 < len(decodes) <= 55 and large == larger and small + found.summary.val_counts[2] == 5
    assert found.summary.train + found.summary.val == 205
    assert found.summary.sampled == len(found.train.rows)


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_is_a_crop_of_the_mirrored_image(flip):
    batch = torch.randint(256, (6, 3, 16, 16), dtype=torch.uint8)
    moved = _augment(batch, np.random.default_rng(0), 0.25, flip).numpy()
    padded = np.pad(batch.numpy(), ((0, 0), (0, 0), (4, 4), (4, 4)), "reflect")
    down, across = np.random.default_rng(0).integers(-4, 5, (2, 6)) + 4
    for n in range(6):
        crop = padded[n, :, down[n] : down[n] + 16, across[n] : across[n] + 16]
        assert np.array_equal(moved[n], crop[..., ::-1] if flip and n < 3 else crop)


@pytest.mark.parametrize("resolution", [16, 32, 48])
def test_preprocess_gives_what_validation_saw(colours, resolution):
    source = open_source(colours)
    found = prepare(source, 48)
    preprocess = Preprocess(resolution, 32, "crop", found.mean, found.std, 3)
    batch = torch.cat(list(Batches(found, preprocess, torch.device("cpu")).plain(found.val, 7)))
    assert torch.equal(preprocess(source.val[9].load()), batch[9])
    assert batch.mean((0, 2, 3)).abs().max() < 0.05


def test_batches_are_full_and_balanced_and_can_start_anywhere(tmp_path):
    write_classes(tmp_path / "data", ("common",), 41)
    write_classes(tmp_path / "data", ("rare",), 5, seed=1)
    found = prepare(open_source(tmp_path / "data"), 16)
    batches = Batches(
        found, Preprocess(16, 16, "crop", found.mean, found.std, 3), torch.device("cpu")
    )
    whole, rest = (list(batches.augmented(32, 0, range(start, 9), 0.1, True)) for start in (0, 5))
    assert {len(labels) for _, labels in whole} == {32}
    assert torch.cat([labels for _, labels in whole]).float().mean() == pytest.approx(0.5, abs=0.05)
    assert all(torch.equal(a[0], b[0]) for a, b in zip(whole[5:], rest, strict=True))


@pytest.mark.parametrize("suffix", ["npz", "pixels"])
@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: raw[:100], lambda raw: bytes(len(raw))]
)
def test_a_damaged_entry_is_made_again(tmp_path, suffix, damage):
    root = write_classes(tmp_path / "data")
    expected = np.array(prepare(open_source(root), 32).pixels)
    path = next(cache.home().rglob(f"*.{suffix}"))
    path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(prepare(open_source(root), 32).pixels, expected)
