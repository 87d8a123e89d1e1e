import numpy as np
import pytest
import torch
from PIL import Image

from widthtune import WidthtuneError
from widthtune.data.batches import Batches, _augment
from widthtune.data.images import prepare, survey
from widthtune.data.opening import open_source
from widthtune.data.pictures import decode, original_shape
from widthtune.data.preprocess import Preprocess
from widthtune.data.survey import default_aspect
from widthtune.records import plain, typed
from widthtune.report.data import data_lines
from widthtune.settings import Augmentation

from samples import picture


@pytest.fixture
def lines(tmp_path):
    for n in range(20):
        (folder := tmp_path / "lines" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        picture(n, n % 2, (128, 16)).save(folder / f"{n}.png")
    return open_source(tmp_path / "lines")


@pytest.mark.parametrize(
    ("aspects", "expected"),
    [
        ([4 / 3], 1),
        ([3 / 2], 1),
        ([16 / 9], 16 / 9),
        ([1 / 4], 1 / 4),
        ([3, 5, 8, 9, 14], 8),
        ([16 / 9, 9 / 16], 1),
        ([8] * 7 + [1 / 8] * 3, 1),
        ([1, 1, 1, 8, 8], 1),
    ],
)
def test_the_input_is_square_unless_a_crop_drops_much(aspects, expected):
    assert default_aspect(np.array(aspects)) == expected


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_turned_photograph_has_the_shape_that_a_person_sees(tmp_path, suffix):
    image, exif = picture(0, size=(256, 32)), Image.Exif()
    exif[0x0112] = 6
    image.save(path := tmp_path / f"x.{suffix}", exif=exif, quality=100, lossless=True)
    assert original_shape(path) == (256, 32, 3)
    upright = np.rot90(np.asarray(image), -1).mean(2)
    assert np.abs(decode(path, (256, 32), "crop").pixels.mean(2) - upright).mean() < 12


@pytest.mark.parametrize("given", [np.asarray, Image.fromarray])
def test_each_fit_of_a_rectangle(given):
    pixels = np.asarray(picture(0, size=(32, 8)))
    assert np.array_equal(decode(given(pixels), (8, 16), "crop").pixels, pixels[:, 8:24])
    padded = np.pad(pixels, ((0, 0), (4, 4), (0, 0)))
    assert np.array_equal(decode(given(pixels), (8, 40), "pad").pixels, padded)
    stretched = Image.fromarray(pixels).resize((20, 6), Image.Resampling.BILINEAR)
    assert np.array_equal(decode(given(pixels), (6, 20), "stretch").pixels, stretched)


@pytest.mark.parametrize("size", [(8, 64), (16, 128), (32, 256)])
def test_preprocess_gives_what_validation_saw(lines, size):
    assert (survey(lines).shape, survey(lines).aspect) == ((16, 128), 8)
    found = prepare(lines, (32, 256))
    assert found.pixels.shape == (20, 16, 128, 3)
    preprocess = typed(Preprocess, plain(found.preprocess(size, found.mean, found.std, 3)))
    batches = Batches(found, preprocess, torch.device("cpu"))
    seen = next(batches.plain(found.val, 1))[0]
    assert preprocess.input == size == seen.shape[1:]
    assert torch.equal(preprocess(lines.train[found.val.rows[0]].load()), seen)
    assert next(batches.augmented(4, 0, range(1), 0.5, True))[0].shape == (4, 3, *size)
    assert prepare(lines, 8, like=preprocess).digest == found.digest


def test_a_square_has_one_spelling_and_the_split_ignores_the_shape(lines):
    square, pair, long = (prepare(lines, size) for size in (16, (16, 16), (16, 128)))
    assert square.digest == pair.digest != long.digest
    assert pair.preprocess((8, 8), pair.mean, pair.std, 3).resolution == 8
    assert np.array_equal(square.val.rows, long.val.rows)
    with pytest.raises(WidthtuneError, match="one shape"):
        long.preprocess(16, long.mean, long.std, 3)
    assert "drops 88%" in data_lines(square.summary, Augmentation())[-1]
    assert "cropped to 16 × 128 px" in data_lines(long.summary, Augmentation(), (16, 128))[-1]


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_images_move_by_a_share_of_the_short_side(shape):
    batch = torch.randint(256, (6, 3, *shape), dtype=torch.uint8)
    moved = _augment(batch, np.random.default_rng(0), 0.25, True).numpy()
    padded = np.pad(batch.numpy(), ((0, 0), (0, 0), (2, 2), (2, 2)), "reflect")
    for n, (down, across) in enumerate(np.random.default_rng(0).integers(-2, 3, (2, 6)).T + 2):
        crop = padded[n, :, down : down + shape[0], across : across + shape[1]]
        assert np.array_equal(moved[n], crop[..., ::-1] if n < 3 else crop)
