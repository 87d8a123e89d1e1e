import pytest

from widthtune import WidthtuneError
from widthtune.data.opening import open_source, summarise

from samples import CLASSES, picture

ROWS = [(f"{number:03}", CLASSES[number % 3]) for number in range(15)]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "set/images").mkdir(parents=True)
    for number, (name, _) in enumerate(ROWS):
        picture(number).save(tmp_path / f"set/images/{name}.png")
    return tmp_path / "set"


def write(root, head, row, encoding="utf-8"):
    lines = [
        head,
        *(row.format(name=name, label=label, n=n) for n, (name, label) in enumerate(ROWS)),
    ]
    (root / "labels.csv").write_text("\n".join(lines) + "\n", encoding)
    return root / "labels.csv"


def pairs(items):
    return sorted(
        (item.name.removeprefix("images/").removesuffix(".png"), item.label) for item in items
    )


@pytest.mark.parametrize(
    ("head", "row", "encoding"),
    [
        ("file,label", "{name}.png,{label}", "utf-8"),
        ("Bild;Sorte", "images/{name}.png;{label}", "utf-8-sig"),
        ("id\tbreed", "{name}\t{label}", "utf-16"),
        ("", "{name}.PNG, {label}", "utf-8"),
        ("My photos\n\nCLASS,Path,size", '{label},"images\\{name}.png",{n}\n,,', "utf-8"),
        (",image_id,label", "{n},{name},{label}", "utf-8"),
        ("file,label", "/elsewhere/images/{name}.png,{label}", "utf-8"),
    ],
)
def test_tables_as_people_save_them(root, head, row, encoding):
    table = write(root, head, row, encoding)
    assert pairs(open_source(table).train) == pairs(open_source(root).train) == ROWS


def test_a_split_column(root):
    lines = (
        f"{name},{label},{'Test' if n < 3 else 'train'}" for n, (name, label) in enumerate(ROWS)
    )
    (root / "labels.csv").write_text("id,label,split\n" + "\n".join(lines))
    assert pairs(open_source(root).val) == ROWS[:3]


def test_missing_files_are_listed_with_their_line(root):
    table = write(root, "file,label", "{name}.png,{label}")
    (root / "images/000.png").unlink()
    (skipped,) = summarise(table).skipped_files
    assert (skipped.name, skipped.reason) == ("000.png", "not found (labels.csv, line 2)")


def test_ambiguity_is_named(root):
    with pytest.raises(WidthtuneError, match=r"may be the label \(colour, shape\)"):
        open_source(write(root, "file,colour,shape", "{name},{label},x{n}"))
    picture(0).save(root / "images/003.jpg")
    with pytest.raises(WidthtuneError, match="line 5: '003' could be"):
        open_source(write(root, "file,label", "{name},{label}"))


def test_spellings_of_one_label_are_one_class(root):
    table = write(root, "file,label", "{name},{label}")
    table.write_text(
        table.read_text().replace("red", "Red.", 1).replace("blue", "\uff42lue", 1), "utf-8"
    )
    assert pairs(open_source(table).train) == ROWS


def test_folders_that_only_store_the_files_are_no_classes(root):
    write(root, "file,label", "{name},{label}")
    (root / "images_part_2").mkdir()
    (root / "images/000.png").rename(root / "images_part_2/000.png")
    assert summarise(root).classes == CLASSES
