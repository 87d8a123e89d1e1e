import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from widthtune.data import likeness
from widthtune.data.images import prepare
from widthtune.data.neighbours import nearest_pairs
from widthtune.data.opening import open_source, summarise
from widthtune.data.outlines import POSES, outlines, posed, similarities
from widthtune.report.data import data_lines, data_report
from widthtune.report.text import as_text
from widthtune.training.task import Augmentation

EDITS = {
    "re-encoded": lambda image: image,
    "resized": lambda image: image.resize((40, 50)),
    "cropped": lambda image: image.crop((4, 1, 71, 68)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": lambda image: ImageOps.mirror(image.crop((0, 3, 69, 72))),
    "turned": lambda image: image.rotate(90),
    "tilted": lambda image: image.rotate(3, Image.BILINEAR),
}


def scene(seed, across=1):
    coarse = np.random.default_rng(seed).integers(0, 256, (8, 8 * across, 3), np.uint8)
    return Image.fromarray(coarse).resize((72 * across, 72), Image.BICUBIC)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=50)


def read(images, labels):
    return prepare(open_source(list(zip(images, labels, strict=True))), 16)


@pytest.mark.parametrize("edit", EDITS)
def test_copies_are_found_and_nothing_else(tmp_path, edit):
    for n in range(12):
        save(scene(n), tmp_path / f"data/{'ab'[n % 2]}/{n}.png")
        save(EDITS[edit](scene(n)), tmp_path / f"data/{'ab'[n % 2]}/copy{n}.jpg")
    expected = {(f"{'ab'[n % 2]}/{n}.png", f"{'ab'[n % 2]}/copy{n}.jpg") for n in range(12)}
    assert set(summarise(tmp_path / "data").near_copy_files) == expected


def test_arbitrary_labels_on_near_copies_score_chance():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 5, (200, 6, 2)).tolist()
    images = [scene(n).crop((x, y, x + 68, y + 68)) for n in range(200) for x, y in corners[n]]
    data = open_source(list(zip(images, rng.integers(0, 2, 200).repeat(6), strict=True)))

    def nearest_neighbour(found):
        train, val = (
            found.read(s.rows).reshape(len(s.rows), -1) / 255 for s in (found.train, found.val)
        )
        nearest = ((train**2).sum(1) - 2 * val @ train.T).argmin(1)
        return (found.train.labels[nearest] == found.val.labels).mean()

    assert nearest_neighbour(prepare(data, 8, format_1=True)) > 0.95
    assert nearest_neighbour(prepare(data, 8)) == pytest.approx(0.5, abs=0.2)


def test_the_frames_of_a_video_are_one_set():
    films = [scene(n, across=3) for n in range(6)]
    frames = [film.crop((x, 0, x + 72, 72)) for film in films for x in range(0, 120, 2)]
    found = read(frames, np.arange(360) // 180)
    assert [len(names) for names in found.summary.near_copy_files] == [60] * 6
    assert set(found.train.rows // 60).isdisjoint(found.val.rows // 60)


@pytest.mark.parametrize("coloured", [False, True])
def test_objects_on_a_plain_background_are_no_copies(coloured):
    rng, images = np.random.default_rng(0), []
    for n in range(200):
        draw = ImageDraw.Draw(image := Image.new("RGB", (96, 96), "white"))
        corners = (*rng.integers(12, 36, 2), *rng.integers(60, 84, 2))
        (draw.ellipse, draw.rectangle)[n % 2](corners, tuple(rng.integers(0, 200, 3) * coloured))
        images.append(image)
    assert read(images, np.arange(200) % 2).summary.near_copies < 10


def test_a_class_of_lookalikes_is_split_with_a_warning():
    noise = np.random.default_rng(0).integers(0, 9, (40, 72, 72, 3), np.uint8)
    summary = read(
        [np.asarray(scene(n % 2)) // 2 + noise[n] for n in range(40)], [0, 1] * 20
    ).summary
    assert (
        min(summary.val_counts) >= 2 and "Nearly all images of 0, 1 look alike" in summary.notes[1]
    )


@pytest.mark.parametrize("base", [np.zeros((32, 32, 3)), np.asarray(scene(0).resize((32, 32))) / 2])
def test_comparisons_grow_linearly_among_blank_or_equal_images(monkeypatch, base):
    pairs, match = [], likeness.match
    monkeypatch.setattr(likeness, "match", lambda a, b: pairs.append(len(a)) or match(a, b))
    thumbnails = (base + np.random.default_rng(0).integers(0, 2, (600, 32, 32, 3))).astype(np.uint8)
    groups = likeness.near_copies(thumbnails, np.arange(600), lambda *step: None)
    assert sum(pairs) < 10 * 600 and len(set(groups)) == (1 if base.any() else 600)


def test_copies_across_the_users_split_are_counted_and_named(tmp_path):
    for n in range(12):
        save(scene(n), tmp_path / f"data/{'train' if n < 8 else 'val'}/{'ab'[n % 2]}/{n}.png")
    save(EDITS["cropped"](scene(0)), tmp_path / "data/val/a/leak.jpg")
    save(scene(1), tmp_path / "data/val/b/twin.png")
    summary = summarise(tmp_path / "data")
    record, text = summary.to_dict(), as_text(data_report(summary), 200)
    assert record["near_copies_across"] == [["val/a/leak.jpg", "train/a/0.png"]]
    assert record["duplicate_files"] == [["train/b/1.png", "val/b/twin.png"]]
    assert (record["target"], record["val"], record["near_copies"]) == ("class", 5, 1)
    assert "val/a/leak.jpg, train/a/0.png" in text and "train/b/1.png, val/b/twin.png" in text
    lines = data_lines(summary, Augmentation())
    assert "2 classes (a, b)" in lines[0] and "val/a/leak.jpg of train/a/0.png" in lines[1]


def test_the_forest_finds_what_a_full_search_finds():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(1000, 32)).repeat(2, axis=0) + rng.normal(0, 0.3, (2000, 32))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    expected = set(zip(*np.nonzero(vectors @ vectors.T - np.eye(2000) > 0.8), strict=True))
    found = set(zip(*nearest_pairs(vectors, None, np.arange(2000), 0.8, 12), strict=True))
    assert found <= expected and len(found) > 0.99 * len(expected)


def test_similarity_in_a_pose_is_that_of_the_posed_image():
    first, second = np.random.default_rng(0).uniform(0, 255, (2, 5, 32, 32)).astype(np.float32)
    found = similarities(outlines(first), outlines(second))
    for pose in range(POSES):
        expected = (outlines(first) * outlines(posed(second, pose))).sum((1, 2))
        assert found[:, pose] == pytest.approx(expected, abs=1e-4)
