"""What a table's columns and cells are taken to mean."""

import numpy as np
import pytest
from trees import lay, read, said, sheet, sides

from widthtune import WidthtuneError

KINDS = ("bolt", "nut", "washer")
EVEN = dict.fromkeys(KINDS, 20)


@pytest.fixture
def table(tmp_path):
    """Writes labels.csv; `row(n, kind)` gives what follows each file's name."""
    root = lay(tmp_path / "set", "img/p{0..59}.jpg")

    def write(header, row, encoding="utf-8"):
        lines = [f"p{n}.jpg{row(n, KINDS[n % 3])}" for n in range(60)]
        sheet(root / "labels.csv", header, lines, encoding)
        return root

    return write


def cycle(*values):
    return lambda n, _: f',"{values[n % len(values)]}"'


def marks(kind):
    return "".join(f",{int(kind == other)}" for other in KINDS)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file;label;weight", lambda n, kind: f";{kind};{n},5"),
        ("", lambda n, kind: f" {kind}"),
        ("file,class_id,class_name", lambda n, kind: f",{n % 3},{kind}"),
        ("file,dx,width,notes,patient_id", lambda n, kind: f",{kind},{n % 7},x{n},{n // 2}"),
        ("file,label,is_blurry,is_dark", lambda n, kind: f",{kind},{n % 2},{1 - n % 2}"),
        ("file,group", lambda n, kind: f",{kind}"),
        ("file,bolt,nut,washer", lambda n, kind: marks(kind)),
        ("file,bolt,nut,washer,width", lambda n, kind: marks(kind).replace("1", "1.0") + ",64"),
    ],
)
def test_the_label_column_is_found(table, header, row):
    assert sides(read(table(header, row))) == (EVEN, {})


@pytest.mark.parametrize(
    "names",
    ["label_a,label_b,label_c", "a,b,no label", "a,b,target", "manx,scottish_fold,banana_split"],
)
def test_a_column_for_each_class_whatever_it_is_called(table, names):
    source = read(table(f"file,{names}", lambda n, kind: marks(kind)))
    assert [item.label for item in source.train if item.name == "img/p1.jpg"] == [
        names.split(",")[1]
    ]
    assert set(sides(source)[0]) == set(names.split(","))


def test_a_row_of_totals_and_an_image_called_image_change_nothing(table):
    totals = "\nTotal,20,20,20"
    root = table("image,bolt,nut,washer", lambda n, kind: marks(kind) + totals * (n == 59))
    source = read(lay(root, "img/image.jpg"))
    assert sides(source)[0] == EVEN
    assert [file.name for file in source.skipped] == ["Total", "img/image.jpg"]


def test_columns_for_classes_can_be_named(table):
    root = table("file,bolt,nut,washer,rusty", lambda n, kind: f"{marks(kind)},{n % 2}")
    assert read(root).target == "tags"
    assert sides(read(root, label="bolt,nut,washer"))[0] == EVEN
    assert sides(read(root, target="class"))[0]["nut + rusty"] == 10


def test_ham10000(table):
    root = table(
        "image_id,lesion_id,dx,dx_type,age,dataset",
        lambda n, _: f",HAM_{n // 2},{KINDS[n // 2 % 3]},{'ab'[n % 2]},{n % 7}.0,vidir_modern",
    )
    with pytest.raises(WidthtuneError, match=r"\(dx, dx_type, age\). Name one with --label"):
        read(root)
    source = read(root, label="DX")
    assert sides(source) == (EVEN, {}) and len({item.group for item in source.train}) == 30


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (
            "file,a,b",
            lambda n, _: f",{n % 2 if n else 'x'},{1 - n % 2}",
            "line 2: column a has 'x'",
        ),
        ("file,patient_id", lambda n, _: f",{n // 2}", "has no labels"),
        ("file,label,colour", lambda n, kind: f",,{kind}", "no labels in column label"),
        ("file,label", lambda n, kind: f",{kind}" + ", hex" * (n == 9), "line 11 has 3 cells"),
        ("file,label", lambda n, kind: "," + '"' * (n == 9) + kind, "quotation mark"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(table, header, row, message):
    with pytest.raises(WidthtuneError, match=message):
        read(table(header, row))


@pytest.mark.parametrize(
    "labels",
    [
        ("golden retriever", "labrador retriever", "golden eagle", "eagle"),
        ("red apple", "green apple", "red pepper", "green pepper"),
        ("dog", "hot dog", "not hot dog"),
        ("apple leaf", "apple rust leaf", "apple scab leaf", "apple rot leaf"),
        ("bolt, hex", "nut, hex", "bolt"),
        ("animal|cat", "animal|dog", "plant|fern"),
        ("men's", "'tis", "kids'"),
        ("ace of spades", "two of spades", "ace of clubs", "two of clubs", "joker"),
        ("AA", "Aa", "aa"),
        ("AABB", "AaBb", "aabb", "Aabb"),
        ("A", "a", "none", "Na"),
        ("A+", "A-", "AB+", "A"),
        ("-1", "1"),
        ("0.5", "1.5", "2.5"),
        ("1/2", "1", "2", "3/4"),
        tuple(map(str, range(30))),
        tuple(map(str, range(1000, 1140, 7))),
    ],
)
@pytest.mark.parametrize("separator", ",\t")
def test_classes_stay_as_typed(table, labels, separator):
    quote = '"' * (separator == ",")
    row = lambda n, _: f"{separator}{quote}{labels[n % len(labels)]}{quote}"  # noqa: E731
    assert set(sides(read(table(f"file{separator}label", row)))[0]) == set(labels)


@pytest.mark.parametrize(
    ("heading", "labels", "kind"),
    [
        ("labels", ("a", "b", "c", "a b", "b c"), "tags"),
        ("label", ("a b", "a c", "b c"), "tags"),
        ("label", ("No Finding", "Mass", "Mass|Edema", "Edema|Hernia"), "tags"),
        ("label", ("['a']", "['a', 'b']", "['b', 'c']"), "tags"),
        ("label", ("red fox, owl", "owl", "red fox"), "tags"),
        ("label", ("0", "1", "2", "0 2", "1 2"), "tags"),
        ("label", ("0", "1", "2", "0,2", "0,1,2"), "tags"),
        ("tags", ("clear primary", "haze primary", "clear primary water", "primary water"), "tags"),
        ("label", [f"{n * 1.7:.2f}" for n in range(60)], "numbers"),
        ("y", [f"{n % 15},5" for n in range(60)], "numbers"),
        ("target", [f"{n / 4} kg" for n in range(30)], "numbers"),
        ("age", [str(20 + n) for n in range(15)], "numbers"),
        ("label", [str(100 + n * n) for n in range(50)], "numbers"),
    ],
)
def test_tags_and_numbers_are_told_from_classes(table, heading, labels, kind):
    root = table(f"file,{heading}", cycle(*labels))
    assert f"read as {kind}; --target class" in said(source := read(root))
    assert kind.startswith(source.target)
    assert len(sides(read(root, target="class"))[0]) == len(set(labels))


def test_free_text_is_refused(table):
    with pytest.raises(WidthtuneError, match=r"ids or free text.*--target class"):
        read(table("file,text", lambda n, _: f",photo number {n}"))


def test_a_row_for_each_tag(table):
    root = table("file,label", lambda n, kind: f",{kind}" + f"\np{n}.jpg,rusty" * (n % 2))
    tags = {item.name: set(item.values) for item in read(root).train}
    assert (tags["img/p0.jpg"], tags["img/p1.jpg"]) == ({"bolt"}, {"nut", "rusty"})
    source = read(table("file,label", lambda n, kind: f",{kind}" + "\np0.jpg,nut" * (n == 0)))
    assert [(f.name, f.reason) for f in source.skipped] == [
        ("img/p0.jpg", "several labels: bolt, nut")
    ]


@pytest.mark.parametrize("mark", ["NA", "nan", "None", "-1", "-1.0", ""])
def test_rows_with_no_label_are_listed(table, mark):
    source = read(table("file,label", cycle("0", "1", mark)))
    assert sides(source)[0] == {"0": 20, "1": 20}
    assert len(source.skipped) == 20 and source.skipped[0].reason == "no label (labels.csv, line 4)"


def test_whole_numbers_are_one_class_however_written(table):
    assert sides(read(table("file,label", cycle(1, 1.0, "01", 2))))[0] == {"1": 45, "2": 15}


def test_merged_spellings_are_named(table):
    root = table("file,label", cycle("cat", "Cat", "cat", "dog"))
    assert sides(source := read(root))[0] == {"cat": 45, "dog": 15} and "cat / Cat" in said(source)
    assert len(sides(read(root, target="class"))[0]) == 3


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [(("niño", "piña"), "cp1252"), (("猫", "狗"), "gbk"), (("кот", "пёс"), "cp1251")],
)
def test_names_that_depend_on_the_encoding(table, labels, encoding):
    root = table("file,label", cycle(*labels), encoding)
    with pytest.raises(WidthtuneError, match=f"{encoding} gives '{labels[0]}.*--encoding"):
        read(root)
    assert set(sides(read(root, encoding=encoding))[0]) == set(labels)
    with pytest.raises(WidthtuneError, match="is not in utf-8"):
        read(root, encoding="utf-8")


def test_other_text_in_a_code_page_does_no_harm(table):
    root = table("file,label,author", lambda n, kind: f",{kind},Zoë", "cp1252")
    assert sides(read(root))[0] == EVEN


@pytest.mark.parametrize(
    ("heading", "train", "val"),
    [
        ("split", "train", "holdout"),
        ("Split", "Training", "held-out"),
        ("data_split", "TR", "VA"),
        ("Usage", "Training", "PublicTest"),
        ("whatever", "train", "valid"),
        ("set", "", "test"),
        ("split", "trainval", "test"),
        ("is_valid", "0.0", "1.0"),
        ("is_training_image", "1", "0"),
        ("test", "False", "True"),
        ("fold", "3", "0"),
    ],
)
def test_the_split_column(table, heading, train, val):
    root = table(f"file,dx,{heading}", lambda n, kind: f",{kind},{val if n < 9 else train}")
    assert sides(read(root)) == (dict.fromkeys(KINDS, 17), dict.fromkeys(KINDS, 3))


@pytest.mark.parametrize(
    ("heading", "values", "message"),
    [
        ("split", (0, 1, 2), "'0', '1', '2'"),
        ("subset", ("train", "query"), "'query'"),
        ("stage", ("train", "val", "later"), "'later'"),
        ("is_valid", (0, 1, 2), "0, 1, 2"),
    ],
)
def test_splits_of_unknown_meaning_are_named(table, heading, values, message):
    root = table(f"file,label,{heading}", lambda n, kind: f",{kind}{cycle(*values)(n, kind)}")
    with pytest.raises(WidthtuneError, match=f"column {heading} has {message}"):
        read(root)


def test_rows_outside_the_splits_are_listed(table):
    splits = ["train"] * 40 + ["val"] * 10 + ["test"] * 9 + [""]
    source = read(table("file,label,split", lambda n, kind: f",{kind},{splits[n]}"))
    assert (len(source.train), len(source.val)) == (40, 10) and "test split (9)" in said(source)
    assert [(file.name, file.reason) for file in source.skipped] == [("img/p59.jpg", "in no split")]


def groups(source):
    return len({item.group for item in source.train} - {None})


@pytest.mark.parametrize(
    ("headings", "cells", "count"),
    [
        ("patient_id", lambda n: n // 4, 15),
        ("PatientID", lambda n: f"{n // 4}{'.0' * (n % 2)}", 15),
        ("Subject", lambda n: n // 4 if n > 7 else "NA", 13),
        ("video", lambda n: n // 6, 10),
        ("group", lambda n: n // 6, 10),
        ("lesion_id,patient_id", lambda n: f"{n // 2},{n // 6}", 10),
        ("case_id,lesion_id", lambda n: f"c{n},{n // 2}", 30),
        ("tree_id", lambda n: n % 12, 12),
        ("camera_id", lambda n: n % 4, 0),
        ("age_group", lambda n: n % 4, 0),
        ("patient_id", lambda n: f"P{n}", 0),
        ("group", lambda n: f"g{n % 3}", 0),
        ("group", lambda n: n % 3 == 0, 0),
    ],
)
def test_an_obvious_group_is_used_and_said(table, headings, cells, count):
    source = read(table(f"file,label,{headings}", lambda n, kind: f",{kind},{cells(n)}"))
    assert groups(source) == count and ("--group none" in said(source)) == bool(count)


def test_a_group_can_be_named_or_turned_off(table):
    root = table("file,label,patient,Site,kind", lambda n, kind: f",{kind},{n // 2},{n % 5},{kind}")
    assert (groups(read(root, group="site")), groups(read(root, group="None"))) == (5, 0)
    with pytest.raises(WidthtuneError, match="Each class has a single kind"):
        read(root, group="kind")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("table", {"label": "dx"}, "--label dx fits no column .* file, label"),
        ("table", {"group": "site"}, "--group site fits no column .* file, label"),
        ("table", {"encoding": "latin-99"}, "latin-99 is unknown"),
        ("table", {"encoding": "rot13"}, "rot13 is unknown"),
        ("table", {"target": "box"}, "class, tags, number"),
        ("table", {"target": "number"}, "no labels in column label"),
        ("folders", {"target": "number"}, "are no numbers"),
        ("demo", {"target": "tags"}, "leave out --target"),
        ("folders", {"label": "dx"}, "leave out --label dx"),
        ("folders", {"encoding": "gbk"}, "leave out --encoding"),
        ("demo", {"group": "site"}, "leave out --group site"),
    ],
)
def test_options_that_do_not_apply(table, tmp_path, data, options, message):
    places = {
        "table": table("file,label", lambda n, kind: f",{kind}"),
        "folders": lay(tmp_path / "folders", "{a,b}/0.jpg"),
    }
    with pytest.raises(WidthtuneError, match=message):
        read(places.get(data, data), **options)


def test_images_that_no_row_names_are_listed(table):
    root = lay(table("file,label", lambda n, kind: f",{kind}"), "img/new.jpg more/0.jpg")
    source = read(root)
    assert [(f.name, f.reason) for f in source.skipped] == [("img/new.jpg", "not in labels.csv")]
    assert "Left untouched: more." in source.notes


def test_a_missing_file_is_not_its_namesake_in_another_folder(tmp_path):
    root = lay(tmp_path / "set", "a/{0..3}.jpg b/0.jpg")
    lines = [*(f"a/{n}.jpg,{n % 2}" for n in range(4)), "b/0.jpg,0", "b/1.jpg,0"]
    source = read(sheet(root / "labels.csv", "file,label", lines))
    assert [file.name for file in source.skipped] == ["b/1.jpg"] and len(source.train) == 5


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_columns_and_rows_gives_the_same_items(tmp_path, seed):
    """Row numbers, labels and patients are all numbers here, as the files' names are."""
    rng = np.random.default_rng(seed)
    root = lay(tmp_path / "set", "images/{0..23}.jpg")
    truth = {(f"images/{n}.jpg", str(n % 3), str(n // 2)) for n in range(24)}
    ids = rng.permutation(24)
    columns = [("", range(24)), ("id", ids), ("label", ids % 3), ("patient", ids // 2)]
    columns = [[heading, *map(str, cells)] for heading, cells in columns]
    separator = rng.choice([",", ";", "\t", "|", ", "])
    header, *lines = map(separator.join, zip(*rng.permutation(columns), strict=True))
    sheet(root / "data.csv", header, lines, rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    assert {(item.name, item.label, item.group) for item in read(root).train} == truth
