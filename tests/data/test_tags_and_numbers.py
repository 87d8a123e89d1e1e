"""From the user's tables and objects to arrays of tags and numbers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from trees import lay, read, said, sheet

from widthtune import WidthtuneError
from widthtune.data.batches import Batches
from widthtune.data.images import prepare
from widthtune.data.outputs import value_array
from widthtune.data.summary import Summary
from widthtune.data.tables.amounts import read_amounts
from widthtune.records import typed
from widthtune.report.data import data_report
from widthtune.report.text import as_text

NAN = np.nan
NAMES = ["cat", "dog", "owl"]
LISTS = [["cat"], ["dog"], ["owl"], ["cat", "dog"], ["dog", "owl"], []] * 5
HOT = np.array([[name in tags for name in NAMES] for tags in LISTS], np.float32)
AMOUNTS = np.arange(30) * 137.25 - 400
PIXELS = np.random.default_rng(0).integers(0, 256, (400, 8, 8, 3), np.uint8)


@pytest.fixture
def table(tmp_path):
    root = lay(tmp_path / "set", "img/p{10..39}.jpg")

    def write(header, cells, separator="\t", name="labels.csv", first=10):
        lines = [f"p{n}.jpg{separator}{cell}" for n, cell in enumerate(cells, first)]
        return sheet(root / name, f"file{separator}{header}", lines)

    return write


def array(source, part="train"):
    items = sorted(getattr(source, part), key=lambda item: (len(item.name), item.name))
    return value_array(source, items, source.classes)


def same(found, expected):
    np.testing.assert_array_equal(found, np.array(expected, np.float32).reshape(len(found), -1))


@pytest.mark.parametrize(
    "write",
    [
        *(mark.join for mark in (" ", ",", ", ", ";", "|", " + ", "/")),
        str,
        lambda tags: str(np.array(tags)),
        lambda tags: f"[{', '.join(tags)}]",
        lambda tags: ";".join(tags) + ";" * bool(tags),
        lambda tags: (", " if "owl" in tags else "; ").join(tags) or "None",
        lambda tags: (
            " ".join(tags).title() if len(tags) == 1 and tags != ["owl"] else " ".join(tags)
        ),
    ],
)
def test_tags_in_a_cell(table, write):
    source = read(table("labels", map(write, LISTS)))
    assert source.target == "tags" and [name.lower() for name in source.classes] == NAMES
    same(array(source), HOT)


@pytest.mark.parametrize("separator", " ,;")
@pytest.mark.parametrize("prefix", ["", "t"])
def test_long_lists_that_all_begin_alike(table, separator, prefix):
    marks = np.random.default_rng(0).random((30, 8)) < (1, 1, 1, 0.9, 0.8, 0.5, 0.5, 0.3)
    cells = [separator.join(f"{prefix}{n}" for n in np.flatnonzero(row)) for row in marks]
    same(array(read(table("labels", cells))), marks)


def test_a_name_may_hold_a_weaker_separator(table):
    cells = ["bolt, hex|red fox", "red fox", "salt & pepper|red fox", "NA", "bolt, hex"] * 6
    source = read(table("tags", cells))
    assert source.classes == ["bolt, hex", "red fox", "salt & pepper"]
    assert [file.reason for file in source.skipped][:1] == ["no label (labels.csv, line 5)"]


@pytest.mark.parametrize("marks", ["01", ("no", "Yes"), ("0.0", "1.0"), ("", "1"), ("-1", "1")])
def test_a_column_for_each_tag(table, marks):
    cells = ["\t".join(marks[int(mark)] for mark in row) for row in HOT]
    source = read(table("cat\tperson\towl", cells))
    same(array(source), HOT)
    assert {item.group for item in source.train} == {None}


def test_marks_that_are_missing_are_masked(table):
    cells = ["1\t\t0", "\t\t", "NA\t1\t1", "-1\t0\t?", "1\t1\t1"] * 6
    source = read(table("a\tb\tc", cells), label="c,b,a")
    same(array(source)[:3], [[0, NAN, 1], [1, 1, NAN], [NAN, 0, NAN]])
    assert len(source.skipped) == 6 and source.classes == ["c", "b", "a"]
    with pytest.raises(WidthtuneError, match="line 2: column b has 'maybe' among 0 and 1"):
        read(table("a\tb\tc", ["1\tmaybe\t0", *cells[1:]]), label="a,b,c")


def test_a_row_of_marks_or_numbers_in_one_cell(table):
    same(array(read(table("labels", [str(row.astype(int)) for row in HOT]))), HOT)
    pairs = np.stack([AMOUNTS, -AMOUNTS], 1)
    same(array(read(table("y", pairs.tolist()), target="number")), pairs)


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "write",
    [
        str,
        german,
        "{:,.2f}".format,
        "{:.6e}".format,
        "{} kg".format,
        "${:,}".format,
        lambda value: f"{value}" if value > 0 else f"({-value})",
        lambda value: f"{value}" if value > 0 else f"{-value}-",
        lambda value: german(value).replace(".", "\N{NO-BREAK SPACE}"),
        lambda value: f"{value:g}".replace(".", ",").replace("-", "\N{MINUS SIGN}"),
    ],
)
def test_numbers_as_people_write_them(table, write):
    source = read(table("y", map(write, AMOUNTS), ";"))
    assert source.target == "number" and source.classes == ["y"]
    same(array(source), AMOUNTS)


@pytest.mark.parametrize(("mark", "separator"), [(",", "\t"), (".", ";")])
def test_many_groups_of_three_beside_small_numbers_are_thousands(mark, separator):
    prices = [987, *range(1001, 90_000, 2011)]
    cells = [f"{price:,}".replace(",", mark) for price in prices]
    assert list(read_amounts(cells, str, semicolons=separator == ";").values()) == prices


def test_half_stars_with_decimal_commas_are_no_tags(table):
    stars = np.arange(30) % 9 / 2 + 1
    same(array(read(table("y", [f"{n:g}".replace(".", ",") for n in stars], ";"))), stars)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["1,234", "987"], "\t", "line 2: column y has '1,234', which may be 1.234 or 1234"),
        (["1.234", "987"], ";", "may be 1.234 or 1234"),
        (["1.5", "<0.5"], ",", "line 3: column y has '<0.5', which is no number"),
        (["1.5 kg", "200 g"], ",", "one unit"),
        (["300", "5k"], ",", "one unit"),
    ],
)
def test_a_number_that_would_be_misread_is_refused(table, cells, separator, message):
    with pytest.raises(WidthtuneError, match=message):
        read(table("y", cells * 15, separator), target="number")


def test_several_numbers_with_gaps(table):
    cells = ["1.5\t", "?\t-1", "NA\t#DIV/0!", *(f"{n}.5\t{n}.25" for n in range(3, 30))]
    path = table("x\ty", cells)
    with pytest.raises(WidthtuneError, match="--label a,b"):
        read(path)
    for source in (read(path, label="x, Y"), read(path, target="number")):
        same(array(source)[:3], [[1.5, NAN], [NAN, -1], [3.5, 3.25]])
        assert len(source.skipped) == 1 and "only negative value is -1" in said(source)


def test_grades_are_classes_unless_the_user_says(table, tmp_path):
    grades = np.arange(30) % 5
    path = table("grade", grades)
    assert read(path).target == read((PIXELS[:30], grades)).target == "class"
    same(array(read(path, target="number")), grades)
    same(array(read((PIXELS[:30], grades), target="number")), grades)
    same(array(read(path, target="tags")), np.eye(5)[grades])
    same(array(read(lay(tmp_path / "folders", "{2,4}/0.jpg"), target="number")), [2, 4])


def test_repeated_rows_of_numbers(table):
    path = table("y", AMOUNTS)
    path.write_text(path.read_text() + "p10.jpg\t-400\np11.jpg\t7.5\n")
    assert [file.name for file in read(path).skipped] == ["img/p11.jpg"]
    path.write_text(path.read_text() + "p12.jpg\t7.5\np13.jpg\t7.5\n")
    with pytest.raises(WidthtuneError, match="Keep one row for each image"):
        read(path)


def test_validation_is_read_as_training_was(table):
    train = table("tags", ["red fox|owl", "owl", "red fox"] * 8, name="train.csv")
    val = table("tags", ["Red Fox", "owl", "", "bat"], name="val.csv", first=34)
    for source in (read(train), read(train, val)):
        found = value_array(source, sorted(source.val), ["owl", "red fox"])
        same(found, [[0, 1], [1, 0], [0, 0], [0, 0]])


def test_a_test_table_with_no_tags_at_all_is_unlabelled(table):
    table("tags", [""] * 6, name="test.csv", first=34)
    source = read(table("tags", map(" ".join, LISTS[:24]), name="train.csv"))
    assert not source.val and "test split has no labels" in said(source)


def test_patients_are_groups_though_each_has_a_number_of_their_own(table):
    source = read(table("age\tpatient", [f"{n // 2}.5\t{n // 2}" for n in range(30)]))
    assert len({item.group for item in source.train}) == 15


@pytest.mark.parametrize(
    "labels",
    [
        HOT,
        HOT.astype(bool),
        torch.tensor(HOT).long(),
        HOT * 2 - 1,
        LISTS,
        [*map(set, LISTS)],
        [*map(";".join, LISTS)],
        [np.flatnonzero(row) for row in HOT],
    ],
)
def test_tags_in_python(labels):
    for data in ((PIXELS[:30], labels), list(zip(PIXELS[:30], labels, strict=True))):
        source = read(data, (PIXELS[30:33], labels[:3]))
        same(array(source), HOT)
        same(array(source, "val"), HOT[:3])


def test_numbers_in_python():
    pairs = np.stack([AMOUNTS, np.arange(30) - 1], 1)
    pairs[0, 0] = NAN
    for labels in (AMOUNTS, AMOUNTS[:, None], pairs, torch.tensor(pairs), pairs[1:].astype(int)):
        source = read(list(zip(PIXELS, labels, strict=False)))
        assert source.target == "number"
        same(array(source), np.asarray(labels))
    frame = pytest.importorskip("pandas").DataFrame(pairs, columns=["x", "y"])
    assert read((PIXELS[:30], frame)).classes == ["x", "y"]


def test_hugging_face():
    datasets = pytest.importorskip("datasets")
    images = [datasets.Image().encode_example(pixels) for pixels in PIXELS[:30]]
    columns = {"labels": [*map(np.flatnonzero, HOT)], "y": [None, *AMOUNTS[1:]], "z": -AMOUNTS}
    data = datasets.Dataset.from_dict(
        {"image": images, **columns, **dict(zip(NAMES, HOT.T, strict=True))}
    )
    data = data.cast_column("image", datasets.Image())
    data = data.cast_column("labels", datasets.Sequence(datasets.ClassLabel(names=NAMES)))
    for label in (None, "cat,dog,owl"):
        source = read({"train": data, "val": data.select(range(3))}, label=label)
        assert source.classes == NAMES
        same(array(source), HOT)
        same(array(source, "val"), HOT[:3])
    same(array(read(data, label="y,z"))[:2], [[NAN, 400], [-262.75, 262.75]])
    texts = data.add_column("a", ["red", "blue"] * 15).add_column("b", ["hat"] * 30)
    assert read(texts, label="a,b").classes == ["blue", "hat", "red"]
    same(array(read(data.select_columns(["image", "z"]))), -AMOUNTS)


def test_rare_and_constant_tags_are_trained_on_but_not_scored():
    rows = np.arange(200)
    labels = np.stack([rows % 2, rows < 6, rows >= 197, rows >= 0, rows < 0], 1).astype(float)
    labels[50, 0] = NAN
    images = prepare(read((PIXELS[:200], labels)), 8)
    summary, notes = images.summary, " ".join(images.summary.notes)
    same(images.train.labels, labels[images.train.rows])
    assert summary.train + summary.val == 200 and summary.val_counts[1] > 0 == summary.val_counts[2]
    for note in (
        "trained on but not scored: 2.",
        "every training image, so not scored: 3.",
        "0 (1)",
    ):
        assert note in notes
    assert typed(Summary, summary.to_dict()) == summary and summary.to_dict()["target"] == "tags"
    assert "arrays: 5 tags" in as_text(data_report(summary))
    batches = Batches(images, images.preprocess(8, images.mean, images.std, 3), torch.device("cpu"))
    marks = next(batches.augmented(16, 0, range(1), 0.1, True))[1]
    assert marks.shape == (16, 5) and marks.dtype == torch.float32


def test_a_constant_number():
    labels = np.stack([AMOUNTS, np.full(30, 2.5), np.full(30, NAN)], 1)
    summary = prepare(read((PIXELS[:30], labels)), 8).summary
    assert summary.classes == ("0", "1") and summary.spreads[1].mean == 2.5
    assert "not scored: 1." in " ".join(summary.notes) and "2.5" in as_text(data_report(summary))
    with pytest.raises(WidthtuneError, match="nothing to learn"):
        prepare(read((PIXELS[:30], labels[:, 1])), 8)


@pytest.mark.parametrize("seed", range(6))
def test_a_split_and_a_sample_keep_groups_and_proportions(seed):
    rng, groups = np.random.default_rng(seed), (5, 40, 400)[seed // 2]
    owners = np.arange(400) % groups
    tagged = rng.random((400, 12)) < 0.5 ** np.arange(1, 13)
    source = read((PIXELS, tagged if seed % 2 else rng.exponential(size=groups)[owners]))
    items = [item._replace(group=str(n)) for item, n in zip(source.train, owners, strict=True)]
    whole, part = (prepare(replace(source, train=items), 8, most=m) for m in (None, (160, 40)))
    assert set(owners[whole.train.rows]).isdisjoint(owners[whole.val.rows])
    assert (
        40 <= whole.summary.val <= (130 if seed else 160)
        and part.summary.train + part.summary.val == 400
    )
    assert len(part.train.rows) == 160
    assert part.train.labels[:, 0].mean() == pytest.approx(whole.train.labels[:, 0].mean(), rel=0.2)
    assert (part.train.labels.any(0) == whole.train.labels.any(0)).all()
