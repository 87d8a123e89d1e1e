"""Folders as public data sets and their users lay them out."""

import subprocess
import sys

import numpy as np
import pytest
from trees import expand, lay, read, said, sheet, sides

from widthtune import WidthtuneError

PETS = {"cat": 4, "dog": 4}
HELD = {"cat": 2, "dog": 2}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


@pytest.mark.parametrize(
    "patterns",
    [
        "{cat,dog}/train/{0..3}.jpg {cat,dog}/test/{4..5}.jpg",
        "{cat,dog}/Training/{0..3}.jpg {cat,dog}/valid/{4..5}.jpg {cat,dog}/test/{6..9}.jpg",
        "{cat,dog}/images/train/{0..3}.jpg {cat,dog}/images/val/{4..5}.jpg",
        "{cat,dog}/train/{0..3}.jpg {cat,dog}/val/{4..5}.jpg {cat,dog}/extra/0.jpg",
        "{cat,dog}/{0..3}.jpg {cat,dog}/test/{4..5}.jpg",
        "{cat,dog}/{0..3}.jpg test/{cat,dog}/{4..5}.jpg",
        "cat/cat_train/{0..3}.jpg cat/cat_test/{0,1}.jpg dog/train/{0..3}.jpg dog/test/{0,1}.jpg",
        "train/{cat,dog}/{0..3}.jpg hold_out/{cat,dog}/{4..5}.jpg",
        "train/{cat,dog}/{0..3}.jpg val/images/{0..9}.jpg test/{cat,dog}/{4..5}.jpg",
        "train/{cat,dog}/images/{0..3}.jpg val/{cat,dog}/images/{4..5}.jpg",
    ],
)
def test_the_users_split_wherever_it_is(root, patterns):
    assert sides(read(lay(root, patterns))) == (PETS, HELD)


def test_classes_that_sound_like_splits(root):
    lay(root / "a", "{bus,car,train}/train/{0..3}.jpg {bus,car,train}/test/0.jpg")
    assert sides(read(root / "a"))[1] == {"bus": 1, "car": 1, "train": 1}
    lay(root / "b", "{blood_test,bullet_train,cat,dog,fox,owl,valid}/0.jpg")
    assert len(sides(read(root / "b"))[0]) == 7


def test_folders_of_unlabelled_images_among_the_classes(root):
    source = read(lay(root, "{cat,dog,test,Unlabeled}/{0..3}.jpg"))
    assert sides(source) == (PETS, {})
    assert "Left untouched: Unlabeled, test." in source.notes
    assert len(sides(read(root, label="folder"))[0]) == 4


@pytest.mark.parametrize("test", ["test/unknown", "val/images", "test", "test/test", "Test/0"])
def test_a_split_with_no_labels_is_noted(root, test):
    source = read(lay(root, f"train/{{cat,dog}}/{{0..3}}.jpg {test}/{{0..3}}.jpg"))
    assert sides(source) == (PETS, {}) and "has no labels" in said(source)


@pytest.mark.parametrize(
    ("patterns", "masks"),
    [
        ("{cat,dog}/p{0..3}.png", "{cat,dog}/p{0..3}_mask.png cat/p0_mask_1.png"),  # BUSI
        ("{cat,dog}/p{0..3}.jpg", "{cat,dog}/mask_p{0..3}.png"),
        ("{cat,dog}/p{0..3}_img.jpg", "{cat,dog}/p{0..3}_seg.png"),
        ("{cat,dog}/p{0..3}.jpg", "{cat,dog}/p{0..3}-outline.png"),
        ("{cat,dog}/p{0..3}.jpg", "{cat,dog}/p{0..3}.png"),
        ("{cat,dog}/p{0..3}.jpg", "{cat,dog}/masks/p{0..3}.png"),
        ("{cat,dog}/p{0..3}.jpg", "{cat,dog}/roi/p{0..3}.png"),
        ("{cat,dog}/images/p{0..3}.jpg", "{cat,dog}/masks/p{0..3}.png"),
        ("{cat,dog}/scans/p{0..3}.jpg", "{cat,dog}/lung_masks/p{0..3}.png"),
        ("images/{cat,dog}/p{0..3}.jpg", "segmentations/{cat,dog}/p{0..3}.png"),  # CUB
        ("cat/c{0..3}.jpg dog/d{0..3}.jpg", "ground_truth/{c,d}{0..3}_mask.png"),
    ],
)
def test_masks_are_left_out_and_listed(root, patterns, masks):
    source = read(lay(root, patterns, masks))
    assert sides(source) == (PETS, {})
    listed = {file.name for file in source.skipped if "mask" in file.reason}
    assert listed == {name for pattern in masks.split() for name in expand(pattern)}


@pytest.mark.parametrize(
    "classes", ["mask,no_mask", "gloves,hats,masks", "cat_images,dog_images", "labels,caps"]
)
def test_classes_that_sound_like_masks_or_storage(root, classes):
    source = read(lay(root, f"{{{classes}}}/{{0..3}}.jpg"))
    assert set(sides(source)[0]) == set(classes.split(",")) and not source.skipped


@pytest.mark.parametrize(
    ("patterns", "masks", "message"),
    [
        ("images/{0..3}.jpg", "masks/{0..3}.png", "images, with masks in masks"),
        ("images/a{0..3}.jpg", "annotations/trimaps/b{0..3}.png", "masks in annotations"),
        ("{train,val}/images/{0..3}.jpg", "{train,val}/masks/{0..3}.png", "segmentation"),
        ("JPEGImages/{0..3}.jpg", "Segmentation{Class,Object}/{0..3}.png", "segmentation"),
        ("scans/{0..3}.jpg", "outlines/{0..3}.png", r"\(outlines, scans\) look like places"),
        ("ham_images_part_{1,2}/{0..3}.jpg", "", "look like places"),
        ("{images,thumbnails}/{0..3}.jpg", "", "look like places"),
        ("{color,grayscale}/{rust,scab}/{0..3}.jpg", "", "color, grayscale hold .*: rust, scab"),
        ("raw/old/{a,b}/0.jpg small/new/{a,b}/0.jpg", "", "raw, small hold .*: a, b"),
        ("{train,test}_{cat,dog}/0.jpg", "", "has splits"),
        ("{v1,v2}/{train,test}/{cat,dog}/0.jpg", "", "v1, v2 hold .*: cat, dog"),
        ("{nut,pill}/train/good/{0..3}.png {nut,pill}/test/{good,crack}/0.png", "", "good"),
        ("{bus,car,train}/new/0.jpg train/steam/0.jpg", "", "may be bus, car, train"),
        ("{0..3}.jpg", "", "no class folders"),
        ("{cat,dog}/{0..3}.dcm", "", r"cat/0\.dcm are of another kind"),
    ],
)
def test_folders_that_may_be_no_classes_are_refused(root, patterns, masks, message):
    with pytest.raises(WidthtuneError, match=message):
        read(lay(root, patterns, masks))


def test_both_remedies_for_editions_work(root):
    with pytest.raises(WidthtuneError, match=r"--data, such as .*cat\. .*--label folder"):
        read(lay(root, "{cat,dog}/{indoor,outdoor}/{0..1}.jpg"))
    assert sides(read(root, label="folder"))[0] == PETS
    assert sides(read(root / "cat"))[0] == {"indoor": 2, "outdoor": 2}


def test_a_second_copy_among_the_classes_is_no_class(root):
    source = read(lay(root, "{cat,dog}/{0..3}.jpg pets/{cat,dog}/{0..3}.jpg"))
    assert sides(source) == (PETS, {}) and "Left untouched: pets." in source.notes


def test_a_class_in_another_format_is_named(root):
    source = read(lay(root, "{cat,dog}/{0..3}.jpg fox/{0..2}.CR3"))
    assert [file.name for file in source.skipped] == expand("fox/{0..2}.CR3")
    assert "fox" in said(source)


def test_folders_of_patients_are_groups(root):
    lay(root, "cat/patient_{1,2}/{0,1}.jpg dog/patient_{2,3}/{0,1}.jpg")
    assert [item.group[-1] for item in read(root).train] == list("11222233")
    assert {item.group for item in read(root, group="none").train} == {None}


def rows(pattern, *more):
    """A row for each file; `{}` in a further cell is the file's folder."""
    return [
        ",".join([name, *(cell.format(name.split("/")[-2]) for cell in more)])
        for name in expand(pattern)
    ]


@pytest.mark.parametrize(
    "tables",
    [
        {
            "splits.csv": [
                "file,split",
                *rows("{cat,dog}/{0..3}.jpg", "train"),
                *rows("{cat,dog}/{4,5}.jpg", "val"),
            ]
        },
        {
            "all.csv": [
                "path,kind,width,is_valid",
                *rows("{cat,dog}/{0..3}.jpg", "{}", "9", "False"),
                *rows("{cat,dog}/{4,5}.jpg", "{}", "8", "True"),
            ]
        },
        {"meta/train.txt": rows("{cat,dog}/{0..3}"), "meta/test.txt": rows("{cat,dog}/{4,5}")},
        {"test.txt": rows("{cat,dog}/{4,5}.jpg")},
        {"train.csv": rows("{cat,dog}/{0..5}.jpg"), "val.csv": rows("{cat,dog}/{4,5}.jpg")},
    ],
)
def test_class_folders_beside_a_table_of_splits(root, tables):
    lay(root, "{cat,dog}/{0..5}.jpg")
    for name, (first, *rest) in tables.items():
        sheet(root / name, first, rest)
    assert sides(read(root)) == (PETS, HELD)


def test_several_folds_of_lists_are_refused_and_two_can_be_named(root):
    lay(root, "images/{cat,dog}/{0..5}.jpg")
    for name, files in {"train1": "0..3", "val1": "4,5", "train2": "2..5", "val2": "0,1"}.items():
        sheet(root / f"labels/{name}.txt", "", expand(f"{{cat,dog}}/{{{files}}}.jpg"))
    with pytest.raises(WidthtuneError, match="different val splits"):
        read(root)
    source = read(root / "labels/train2.txt", root / "labels/val2.txt")
    assert sides(source) == (PETS, HELD) and not source.skipped


def test_tiny_imagenet(root):
    lay(root, "train/{cat,dog}/images/{0..3}.JPEG val/images/val_{0..3}.JPEG test/images/0.JPEG")
    lines = [f"val_{n}.JPEG\t{('cat', 'dog')[n % 2]}\t0\t{n}\t44\t62" for n in range(4)]
    sheet(root / "val/val_annotations.txt", "", lines)
    source = read(root)
    assert sides(source) == (PETS, HELD) and "Left untouched: test." in source.notes


@pytest.mark.parametrize(
    ("file", "header", "cells"),
    [
        ("_classes.csv", "filename, cat, dog, Unlabeled", (" 1, 0, 0", " 0, 1, 0")),  # Roboflow
        ("metadata.csv", "file_name,label", ("cat", "dog")),  # Hugging Face
    ],
)
def test_a_table_in_each_split(root, file, header, cells):
    for split, count in {"train": 8, "valid": 4, "test": 2}.items():
        lay(root, f"{split}/{{0..{count - 1}}}.jpg")
        sheet(root / split / file, header, [f"{n}.jpg,{cells[n % 2]}" for n in range(count)])
    source = read(root)
    assert sides(source) == (PETS, HELD) and "Left untouched: test." in source.notes


def kaggle(root, test_header, test_row):
    lay(root, "train/{0..7}.jpg test/{0..3}.jpg")
    sheet(root / "train.csv", "id,label", [f"{n},{n % 2}" for n in range(8)])
    sheet(root / "test.csv", test_header, [test_row.format(n, n % 2) for n in range(4)])
    sheet(root / "sample_submission.csv", "id,label", [f"{n},0" for n in range(4)])


@pytest.mark.parametrize("given", ["", "train.csv"])
def test_a_labelled_test_table_validates(root, given):
    kaggle(root, "id,label", "{},{}.0")
    source = read(root / given)
    assert sides(source) == ({"0": 4, "1": 4}, {"0": 2, "1": 2})
    assert {item.name.split("/")[0] for item in source.val} == {"test"}


@pytest.mark.parametrize(
    ("header", "row"), [("id", "{}"), ("id,label", "{},-1"), ("id,label", "{},")]
)
def test_an_unlabelled_test_table_is_noted(root, header, row):
    kaggle(root, header, row)
    source = read(root)
    assert sides(source) == ({"0": 4, "1": 4}, {}) and "test split has no labels" in said(source)


def test_a_second_table_is_not_trained_on_or_passed_over_in_silence(root):
    lay(root, "img/{0..5}.jpg")
    sheet(root / "train.csv", "file,label", [f"{n}.jpg,{n % 2}" for n in range(4)])
    final = sheet(root / "final.csv", "file,label", ["4.jpg,0", "5.jpg,1"])
    assert [file.name for file in read(root).skipped] == ["img/4.jpg", "img/5.jpg"]
    sheet(root / "splits.csv", "file,split", ["4.jpg,val"])
    assert "Not used: splits.csv" in said(read(final))


def test_a_training_image_in_the_test_table_stays_out_of_validation(root):
    lay(root, "img/{0..9}.jpg")
    for name, numbers in {"train": range(7), "test": range(6, 10)}.items():
        sheet(root / f"{name}.csv", "file,label", [f"{n}.jpg,{n % 2}" for n in numbers])
    source = read(root)
    assert (len(source.train), len(source.val)) == (7, 3)
    assert [file.name for file in source.skipped] == ["6.jpg"]


@pytest.mark.parametrize("heading", ["label", "diagnosis"])
def test_a_table_of_labels_wins_over_storage(root, heading):
    lay(root, "site_{a,b}/{0..3}.jpg")
    lines = rows("site_{a,b}/{0,1}.jpg", "cat") + rows("site_{a,b}/{2,3}.jpg", "dog")
    sheet(root / "data.csv", f"file,{heading}", lines)
    assert sides(read(root))[0] == PETS


@pytest.mark.parametrize(
    ("heading", "labels"), [("dx", "x y x y"), ("label", "cat dog dog dog"), ("breed", "a b c d")]
)
def test_folders_or_a_column_is_for_the_user_to_say(root, heading, labels):
    lay(root, "{cat,dog}/{0..3}.jpg")
    files = expand("{cat,dog}/{0..3}.jpg")
    lines = [f"{file},{labels.split()[n // 2]}" for n, file in enumerate(files)]
    sheet(root / "data.csv", f"file,{heading}", lines)
    with pytest.raises(WidthtuneError, match=f"--label folder.*--label {heading}"):
        read(root)
    assert sides(read(root, label="folder"))[0] == PETS
    assert set(sides(read(root, label=heading.upper()))[0]) == set(labels.split())


def test_measurements_beside_folders_are_not_passed_over(root):
    files = expand("cam{1,2}/{0..3}.jpg")
    lines = [f"{file},{n / 7}" for n, file in enumerate(files)]
    sheet(lay(root, " ".join(files)) / "labels.csv", "file,weight", lines)
    with pytest.raises(WidthtuneError, match="--label weight"):
        read(root)


def test_tables_about_other_things_change_nothing(root):
    lay(root, "{cat,dog}/{0..3}.jpg")
    sheet(root / "classes.csv", "id,name", ["0,cat", "1,dog"])
    sheet(root / "credits.csv", "file,photographer", rows("{cat,dog}/{0..3}.jpg", "Ann"))
    assert sides(read(root)) == (PETS, {})


@pytest.mark.parametrize("label", ["blood_test", "7"])
def test_in_a_table_blood_test_is_a_class(root, label):
    lay(root, "{blood_test,bullet_train,xray}/{0..3}.jpg")
    lines = rows("blood_test/{0..3}.jpg", label) + rows("{bullet_train,xray}/{0..3}.jpg", "{}")
    assert sides(read(sheet(root / "all.csv", "file,label", lines))) == (
        {label: 4, "bullet_train": 4, "xray": 4},
        {},
    )


def test_in_a_table_the_folders_may_give_the_split(root):
    lay(root, "seg_train/{cat,dog}/{0..3}.jpg seg_test/{cat,dog}/{0,1}.jpg")
    lines = rows("seg_train/{cat,dog}/{0..3}.jpg", "{}") + rows(
        "seg_test/{cat,dog}/{0,1}.jpg", "{}"
    )
    assert sides(read(sheet(root / "all.csv", "file,label", lines))) == (PETS, HELD)


def test_a_table_may_name_images_elsewhere(root, tmp_path):
    far = lay(tmp_path / "test", "train/{cat,dog}/{0..3}.jpg val/{cat,dog}/{0,1}.jpg")
    lines = [f"{path},{path.parent.name}" for path in far.rglob("*.jpg")]
    assert sides(read(sheet(root / "all.csv", "file,label", lines))) == (PETS, HELD)


def test_validation_given_apart_may_be_laid_out_otherwise(root, tmp_path):
    lay(root, "img/{0..7}.jpg")
    lines = [f"{n}.jpg,{('cat', 'dog')[n % 2]},x{n % 3}" for n in range(8)]
    table = sheet(root / "data.csv", "file,dx,site", lines)
    val = lay(tmp_path / "val", "{cat,dog}/{0,1}.jpg")
    assert sides(read(table, val, label="dx", group="site")) == (PETS, HELD)
    with pytest.raises(WidthtuneError, match="no class folders"):
        read(table, val / "cat", label="dx")


@pytest.mark.parametrize("seed", range(30))
def test_nothing_is_left_out_unlisted(root, seed):
    rng = np.random.default_rng(seed)
    top = rng.choice(["", "train/", "wrap/"])
    extras = ["loose.jpg", "val/cat/9.jpg", "test/9.jpg", "extra/a/9.jpg", f"{top}cat/0_mask.png"]
    extras += [f"{top}cat/9.raw", f"{top}fox/9.raw", f"{top}dog/test/9.jpg", "val/dog/9.jpg"]
    files = expand(top + "{cat,dog}/{0..3}.jpg") + list(rng.choice(extras, 3, replace=False))
    lay(root, " ".join(files))
    if seed % 2:
        sheet(root / "labels.csv", "file,label", [f"{f},{n % 2}" for n, f in enumerate(files[1:8])])
    source = read(root, label="label" if seed % 2 else "folder")
    used = [item.name for item in (*source.train, *source.val)]
    listed = [file.name for file in source.skipped]
    note = next((note for note in source.notes if note.startswith("Left untouched: ")), "")
    folders = tuple(f"{name}/" for name in note[16:-1].split(", "))
    assert len({*used, *listed}) == len(used) + len(listed)
    assert all(file in used or file in listed or file.startswith(folders) for file in files)


def test_reading_names_needs_no_torch():
    code = "import sys, widthtune.data.layouts; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
