import shutil

import numpy as np
import pytest
from PIL import Image

from widthtune import WidthtuneError
from widthtune.data.images import prepare
from widthtune.data.opening import open_source, summarise
from widthtune.data.pictures import decode

from samples import write_classes


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def counts(data, val=None):
    summary = summarise(data, val)
    return summary.classes, summary.train, summary.val


def test_no_split_gets_a_seeded_stratified_one(root):
    write_classes(root, ("a",), 50)
    write_classes(root, ("b",), 10, seed=1)
    first, second = (prepare(open_source(root), 16) for _ in range(2))
    assert first.digest == second.digest
    assert first.summary.val_counts == pytest.approx((10, 2), rel=0.5)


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
