import base64
import shutil
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from widthtune import WidthtuneError
from widthtune.data.images import prepare
from widthtune.data.opening import open_source, summarise
from widthtune.data.pictures import decode
from widthtune.data.preprocess import Preprocess
from widthtune.data.source import SkippedFile

from samples import write_classes

# A square of one colour, (200, 60, 30). pi-heif reads this format but does not write it.
HEIC = (
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABegABAAAAAAAAAB4AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAAAAC3aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEA"
    "GEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqSSmubgIaDAgAAAMAyAAA"
    "AwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAABBwaXhpAAAAAAMI"
    "CAgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAACZtZGF0AAAAGigBrwngITl1X//7bp///PKXIfp6WnQcw9fg"
)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def counts(data, val=None):
    summary = summarise(data, val)
    return summary.classes, summary.train, summary.val


def test_labels_match_by_name(root):
    write_classes(root / "train", ("a", "b", "c"))
    write_classes(root / "val", ("b", "c", "z"), 2, seed=1)
    images = prepare(open_source(root), 16)
    assert images.val.labels.tolist() == [1, 1, 2, 2]
    assert "Only in validation, so left out: z." in images.summary.notes


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "png"), ("RGBA", "png"), ("CMYK", "tif"), ("LA", "png")],
)
def test_modes_look_as_a_person_sees_them(tmp_path, mode, suffix):
    Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode).save(path := tmp_path / f"x.{suffix}")
    assert (decode(path, 4, "crop").pixels == 102).all()


def test_transparency_is_white_and_exif_turns(tmp_path):
    assert (decode(Image.new("RGBA", (4, 4), (255, 0, 0, 0)), 4, "crop").pixels == 255).all()
    image, exif = Image.new("L", (16, 16)), Image.Exif()
    image.paste(255, (0, 0, 8, 16))
    exif[0x0112] = 6  # shown turned clockwise, so the white left half is on top
    image.save(tmp_path / "x.jpg", exif=exif)
    pixels = decode(tmp_path / "x.jpg", 16, "crop").pixels
    assert pixels[:6].min() > 240 and pixels[10:].max() < 15


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("top", [4095, 65535])
def test_sixteen_bits_keep_their_contrast(tmp_path, suffix, top):
    ramp = np.tile(np.linspace(0, top, 16), (16, 1)).astype(np.uint16)
    Image.fromarray(ramp).save(path := tmp_path / f"x.{suffix}")
    assert decode(path, 16, "crop").pixels[0, :, 0].tolist() == list(range(0, 256, 17))


def test_ways_to_make_a_square():
    image = Image.new("L", (48, 16), 255)
    image.paste(90, (12, 0, 36, 16))
    crop, pad, stretch = (
        decode(image, 12, fit).pixels[..., 0] for fit in ("crop", "pad", "stretch")
    )
    assert (crop == 90).all()
    assert (pad[0, 0], pad[6, 0], stretch[0, 0], stretch[0, 6]) == (0, 255, 255, 90)


def test_broken_files_are_listed_and_many_are_an_error(root):
    write_classes(root, count=6, suffix=".jpg")
    whole = (root / "red/0-2-0.jpg").read_bytes()
    broken = {"cut.jpg": whole[:-200], "empty.jpg": b"", "lfs.jpg": b"version https://git-lfs"}
    for name, content in broken.items():
        (root / "red" / name).write_bytes(content)
    skipped = {file.name: file.reason for file in summarise(root).skipped_files}
    assert (
        set(skipped) == {f"red/{name}" for name in broken} and "truncated" in skipped["red/cut.jpg"]
    )
    for number in range(12):
        (root / f"blue/{number}.jpg").write_bytes(broken["lfs.jpg"])
    with pytest.raises(WidthtuneError, match=r"15 of 33 images .*git lfs pull"):
        summarise(root)


def test_too_many_pixels_are_refused_from_the_header(root):
    write_classes(root)
    Image.new("1", (20_000, 10_000)).save(root / "red/huge.png")
    (skipped,) = summarise(root).skipped_files
    assert skipped.name == "red/huge.png" and "limit" in skipped.reason


def test_duplicates_stay_out_of_validation(root):
    write_classes(root / "train")
    write_classes(root / "val", count=3, seed=1)
    shutil.copy(root / "train/red/0-2-0.png", root / "val/red/copy.png")
    shutil.copy(root / "val/blue/1-0-0.png", root / "val/green/other label.png")
    summary = summarise(root)
    assert (summary.train, summary.val_counts, summary.duplicates) == (15, (2, 3, 3), 2)


@pytest.mark.parametrize(
    ("classes", "count", "message"),
    [(("a",), 5, "only one class"), (("a", "b"), 1, "too little data"), ((), 0, "no images")],
)
def test_too_little(root, classes, count, message):
    root.mkdir()
    with pytest.raises(WidthtuneError, match=message):
        summarise(write_classes(root, classes, count))


def test_validation_may_spell_a_class_in_another_case(root):
    write_classes(root / "train", ("Cat", "Dog"))
    write_classes(root / "val", ("cat", "DOG"), 2, seed=1)
    assert counts(root) == (("Cat", "Dog"), 10, 4)


def write_deep(path, values):
    """16-bit files, written without Pillow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        return tifffile.imwrite(path, values, compression="zlib" if values.ndim == 3 else None)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2 * (values.ndim == 3), 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("shape", "warmth"), [((16, 16), 39_000), ((16, 16, 3), 2_000)])
def test_deep_images_share_one_range(root, suffix, shape, warmth):
    scenes = np.random.default_rng(0).integers(0, 2000, (6, *shape), np.uint16)
    values = np.concatenate([scenes, scenes + warmth])
    for row, each in enumerate(values):
        write_deep(root / ("cold", "hot")[row // 6] / f"{row % 6}.{suffix}", each)
    found = prepare(open_source(root), 16)
    expected = (values - values.min()) / np.ptp(values) * 255
    assert np.abs(found.pixels - expected.reshape(12, 16, 16, -1)).max() < 0.51
    assert found.summary.duplicates == found.summary.near_copies == 0
    preprocess = found.preprocess(16, (0, 0, 0), (1, 1, 1), 3)
    again = preprocess(root / f"hot/0.{suffix}").permute(1, 2, 0) * 255
    assert np.allclose(again, found.pixels[6], atol=1e-3)


def test_a_saved_range_outlasts_a_hotter_image_and_a_stuck_pixel_sets_none(root):
    scenes = np.random.default_rng(0).integers(0, 4096, (8, 16, 16), np.uint16)
    scenes[:, 0, 0] = 65535
    for row, scene in enumerate(scenes):
        write_deep(root / "ab"[row // 4] / f"{row}.png", scene)
    first = prepare(open_source(root), 12, "pad")
    assert first.pixels.mean() > 50
    write_deep(root / "b/9.png", scenes[0].T // 2 + 30_000)
    later = prepare(open_source(root), 16, like=first.preprocess(8, first.mean, first.std, 3))
    assert np.array_equal(later.pixels[:8], first.pixels)
    assert np.array_equal(later.fingerprints[:8], first.fingerprints)


@pytest.mark.parametrize(
    ("bands", "dtype", "layout"),
    [
        (13, np.uint16, "contig"),
        (6, np.uint8, "separate"),
        (5, np.float32, None),
        (4, np.uint16, None),
    ],
)
def test_every_band_of_a_tiff_file_is_read(root, bands, dtype, layout):
    values = np.random.default_rng(0).integers(0, 256, (8, 16, 16, bands)).astype(dtype)
    for row, each in enumerate(values):
        (folder := root / "ab"[row // 4]).mkdir(parents=True, exist_ok=True)
        stored = each.transpose(2, 0, 1) if layout == "separate" else each
        photometric = "rgb" if bands == 4 else "minisblack"
        tifffile.imwrite(
            folder / f"{row}.tif", stored, planarconfig=layout, photometric=photometric
        )
    found = prepare(open_source(root), 16)
    assert np.array_equal(found.pixels, values)
    assert found.preprocess(8, found.mean, found.std, bands)(root / "a/0.tif").shape == (
        bands,
        8,
        8,
    )


def test_preprocess_refuses_what_it_cannot_read(tmp_path):
    preprocess = Preprocess(8, 8, "crop", (0.5,) * 3, (0.2,) * 3, 3)
    (tmp_path / "empty.jpg").touch()
    for given, message in [
        (tmp_path / "empty.jpg", "empty.jpg can't be read: empty file"),
        ("absent.jpg", "absent.jpg can't be read"),
        (np.zeros((8, 8, 5), np.uint8), "5 channels"),
        (np.full((8, 8, 3), -2.0), "no range saved"),
    ]:
        with pytest.raises(WidthtuneError, match=message):
            preprocess(given)


def test_phone_photographs_are_read(root):
    for name in ("a", "b"):
        write_classes(root, (name,), seed=ord(name))
    (root / "b/photo.HEIC").write_bytes(base64.b64decode(HEIC))
    found = prepare(open_source(root), 16)
    assert not found.summary.skipped_files
    assert np.abs(found.pixels[-1] - np.array([200, 60, 30])).max() < 8


def test_a_file_with_a_wrong_extension_is_read_by_its_content(root):
    (write_classes(root) / "red/0-2-0.png").rename(root / "red/misnamed.tif")
    (root / "red/empty.tif").touch()
    assert summarise(root).skipped_files == (SkippedFile("red/empty.tif", "empty file"),)
