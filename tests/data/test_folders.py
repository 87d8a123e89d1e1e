import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from widthtune import WidthtuneError
from widthtune.data import archives
from widthtune.data.images import prepare
from widthtune.data.opening import open_source, summarise
from widthtune.data.pictures import decode

from samples import CLASSES, picture, write_classes


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def counts(data, val=None):
    summary = summarise(data, val)
    return summary.classes, summary.train, summary.val


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("Training", "Testing"),
        ("TRAIN", "Valid"),
        ("train", "validation"),
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("a/b/train", "a/b/test"),
    ],
)
def test_splits_are_not_classes(root, train, val):
    write_classes(root / train)
    write_classes(root / val, count=2, seed=1)
    assert counts(root) == (CLASSES, 15, 6)


def test_test_stays_untouched_beside_validation(root):
    for seed, (split, count) in enumerate({"train": 5, "val": 2, "test": 3}.items()):
        write_classes(root / split, count=count, seed=seed)
    assert counts(root) == (CLASSES, 15, 6)


def test_a_class_may_be_called_train(root):
    assert counts(write_classes(root, ("bus", "car", "train"))) == (("bus", "car", "train"), 12, 3)


def test_no_split_gets_a_seeded_stratified_one(root):
    write_classes(root, ("a",), 50)
    write_classes(root, ("b",), 10, seed=1)
    first, second = (prepare(open_source(root), 16) for _ in range(2))
    assert first.summary.val_counts == (10, 2) and first.digest == second.digest


def test_labels_match_by_name(root):
    write_classes(root / "train", ("a", "b", "c"))
    write_classes(root / "val", ("b", "c", "z"), 2, seed=1)
    images = prepare(open_source(root), 16)
    assert images.val.labels.tolist() == [1, 1, 2, 2]
    assert "Only in validation, so left out: z." in images.summary.notes


def test_a_separate_validation_folder(root):
    train, val = write_classes(root / "x"), write_classes(root / "y", count=3, seed=1)
    assert counts(train, val) == (CLASSES, 15, 9)


def test_litter_is_no_image_and_no_class(root):
    write_classes(root)
    write_classes(root / "__MACOSX", seed=1)
    write_classes(root / "red", (".ipynb_checkpoints",), seed=2)
    (root / "empty").mkdir()
    for name in (".DS_Store", "LICENSE", "list.csv", "red/Thumbs.db", "red/._x.jpg"):
        (root / name).write_text("x")
    summary = summarise(root)
    assert (summary.classes, summary.train + summary.val, summary.skipped_files) == (
        CLASSES,
        15,
        (),
    )


def test_formats_and_links(root, tmp_path):
    for seed, suffix in enumerate((".JPG", ".jpeg", ".png", ".webp", ".bmp", ".TIFF")):
        write_classes(root, ("a", "b"), 1, seed, suffix)
    (root / "c").symlink_to(write_classes(tmp_path / "far", ("c",), 3, 9) / "c")
    (root / "a" / "loop").symlink_to(root)
    summary = summarise(root)
    assert (summary.classes, summary.train + summary.val) == (("a", "b", "c"), 15)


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


def test_splits_without_classes_are_not_taken_for_classes(root):
    with pytest.raises(WidthtuneError, match="no training split with class folders"):
        summarise(write_classes(root, ("train", "test")))


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_archives_read_like_their_folder(root, tmp_path, kind):
    write_classes(root / "wrapped")
    archive = shutil.make_archive(tmp_path / "packed", kind, root)
    assert prepare(open_source(archive), 16).digest == prepare(open_source(root), 16).digest


def test_an_archive_never_writes_outside(tmp_path):
    picture(0).save(buffer := io.BytesIO(), "PNG")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped:
        zipped.writestr("../../../escaped.png", buffer.getvalue())
    with tarfile.open(tmp_path / "a.tar", "w") as tarred:
        tarred.addfile(tarfile.TarInfo("../../../escaped.png"))
    for name in ("a.zip", "a.tar"):
        with pytest.raises(WidthtuneError):
            summarise(tmp_path / name)
    assert all("unpacked" in path.parts for path in tmp_path.rglob("escaped.png"))


def test_a_cut_or_oversized_archive_leaves_nothing(root, tmp_path, monkeypatch):
    archive = tmp_path / shutil.make_archive(tmp_path / "packed", "gztar", write_classes(root))
    (cut := tmp_path / "cut.tgz").write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(WidthtuneError, match="can't be unpacked"):
        summarise(cut)
    monkeypatch.setattr(archives, "MOST_BYTES", 1000)
    with pytest.raises(WidthtuneError, match="holds more than"):
        summarise(archive)
    assert not list((tmp_path / "cache").rglob("*.png"))


def test_a_wrong_path_suggests_a_name():
    with pytest.raises(WidthtuneError, match="Did you mean imagenette"):
        open_source("imagenete")


def test_class_folders_win_over_a_table_beside_them(root):
    write_classes(root, ("n0144", "n0210"))
    (root / "notes.csv").write_text("file,camera\n0-0-0.png,a\n0-1-0.png,b\n")
    assert counts(root) == (("n0144", "n0210"), 8, 2)


def test_validation_may_spell_a_class_in_another_case(root):
    write_classes(root / "train", ("Cat", "Dog"))
    write_classes(root / "val", ("cat", "DOG"), 2, seed=1)
    assert counts(root) == (("Cat", "Dog"), 10, 4)
