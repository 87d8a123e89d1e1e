import io
import shutil
import tarfile
import zipfile

import pytest

from widthtune import WidthtuneError
from widthtune.data import archives
from widthtune.data.images import prepare
from widthtune.data.opening import open_source, summarise

from samples import CLASSES, picture, write_classes


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def counts(data, val=None):
    source = open_source(data, val)
    return tuple(sorted({item.label for item in source.train})), len(source.train), len(source.val)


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
    assert counts(write_classes(root, ("bus", "car", "train"))) == (("bus", "car", "train"), 15, 0)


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
    assert counts(root) == (("n0144", "n0210"), 10, 0)
