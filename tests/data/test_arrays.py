import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import widthtune
from widthtune import WidthtuneError
from widthtune.data.batches import Batches
from widthtune.data.images import prepare
from widthtune.data.opening import open_source
from widthtune.data.preprocess import Preprocess
from widthtune.records import plain, typed
from widthtune.settings import ReadOptions

from samples import CLASSES, QUICK, tiny, write_classes

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 12, 12, 3), np.uint8)
LABELS = np.arange(30) % 3


def read(data, val=None, side=12, **options):
    return prepare(open_source(data, val, options=ReadOptions(**options)), side)


@pytest.mark.parametrize(
    "data",
    [
        (PIXELS.transpose(0, 3, 1, 2), LABELS.tolist()),
        (PIXELS / 255, np.eye(3)[LABELS]),
        (PIXELS.astype(np.int64), LABELS[:, None].astype(float)),
        TensorDataset(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255, torch.from_numpy(LABELS)),
        list(zip(PIXELS, LABELS, strict=True)),
    ],
)
def test_all_forms_become_the_same(data):
    assert read(data).digest == read((PIXELS, LABELS)).digest


def test_labels_keep_their_numeric_order():
    assert read((PIXELS, LABELS * 5)).summary.classes == ("0", "5", "10")


def test_normalised_tensors_keep_their_contrast():
    ours, plain = read(((PIXELS - 100.0) / 50, LABELS)), read((PIXELS, LABELS))
    assert np.array_equal(ours.pixels, plain.pixels)


@pytest.mark.parametrize("transform", [None, transforms.ToTensor()])
def test_a_torch_data_set_gives_its_folders_pixels(colours, transform):
    train, val = (ImageFolder(colours / split, transform) for split in ("train", "val"))
    assert read(train, val, 32).digest == read(colours, side=32).digest
    assert read(Subset(train, range(20, 120))).summary.classes == CLASSES


def test_a_hugging_face_data_set(colours):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        {"img": datasets.Image(), "kind": datasets.ClassLabel(names=CLASSES)}
    )

    def split(name):
        paths, labels = zip(*ImageFolder(colours / name).samples, strict=True)
        return datasets.Dataset.from_dict({"img": paths, "kind": labels}, features)

    both = datasets.DatasetDict(train=split("train"), validation=split("val"))
    assert read(both, side=32).digest == read(colours, side=32).digest


@pytest.mark.parametrize("channels", [1, 6])
def test_other_channel_counts_from_end_to_end(channels):
    labels = torch.arange(120) % 2
    images = torch.randn(120, channels, 16, 16) + 2 * labels[:, None, None, None]
    result = widthtune.recommend(tiny(), (images, labels), **QUICK)
    assert max(trial.accuracy for trial in result.trials) > 0.9
    assert result.build_model()(torch.randn(2, result.channels, 16, 16)).shape == (2, 2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((PIXELS, LABELS[:5]), "30 images but 5 labels"),
        ((PIXELS, PIXELS[..., 0]), "as a mask is"),
        ((PIXELS, [-1] * 30), "No training image has a label"),
        (PIXELS[0, 0, 0, 0], "can't be read"),
    ],
)
def test_bad_objects(data, message):
    with pytest.raises(WidthtuneError, match=message):
        open_source(data)


@pytest.mark.parametrize("missing", [-1, None, float("nan"), "NA"])
def test_unlabelled_rows_are_listed(missing):
    summary = read((PIXELS, [*LABELS[:27].tolist(), *[missing] * 3])).summary
    assert summary.classes == ("0", "1", "2") and summary.train + summary.val == 27
    assert [file.name for file in summary.skipped_files] == ["image 27", "image 28", "image 29"]


def test_minus_one_and_one_are_two_classes_and_a_target_settles_fractions():
    assert read((PIXELS, np.arange(30) % 2 * 2 - 1)).summary.classes == ("-1", "1")
    assert read((PIXELS, LABELS / 2), target="class").summary.classes == ("0", "0.5", "1")


def test_an_unlabelled_validation_split_gives_a_hold_out():
    found = read((PIXELS, LABELS), (PIXELS[:5, ::-1], [-1] * 5))
    assert found.digest == read((PIXELS, LABELS)).digest
    assert "validation split has no labels" in found.summary.notes[0]


def test_labels_are_int64():
    found = read((PIXELS, LABELS.astype(np.int32)))
    assert found.train.labels.dtype == found.val.labels.dtype == np.int64


@pytest.mark.parametrize("scale", [(1 / 255, 0), (0.02, -2), (1e-6, 0), (30, 1000)])
def test_preprocess_gives_what_validation_saw_of_floats(scale):
    values = (PIXELS * np.array([1, 0.5, 0.8]) * scale[0] + scale[1]).astype(np.float32)
    found = read((values[:20], LABELS[:20]), (values[20:], LABELS[20:]))
    preprocess = found.preprocess(8, found.mean, found.std, 3)
    seen = next(Batches(found, preprocess, torch.device("cpu")).plain(found.val, 1))[0]
    restored = typed(Preprocess, plain(preprocess))
    for given in (values[20], torch.from_numpy(values[20]).permute(2, 0, 1)):
        assert torch.equal(restored(given), seen) and seen.std() > 0.2


def test_a_broken_file_in_an_image_folder_is_skipped(tmp_path):
    (write_classes(tmp_path / "data") / "blue/0-0-0.png").write_bytes(b"")
    summary = read(ImageFolder(tmp_path / "data")).summary
    assert (len(summary.skipped_files), summary.train + summary.val) == (1, 14)


def hugging_face(decode=True, broken=(), **columns):
    datasets = pytest.importorskip("datasets")
    cells = [datasets.Image().encode_example(pixels) for pixels in PIXELS]
    for row, cell in dict(broken).items():
        cells[row] = cell
    data = datasets.Dataset.from_dict({"image": cells, **columns})
    return data.cast_column("image", datasets.Image(decode=decode))


@pytest.mark.parametrize("decode", [True, False])
def test_hugging_face_skips_broken_images_and_unlabelled_rows(decode):
    broken = {0: {"bytes": b"no image", "path": None}, 1: None}
    summary = read(hugging_face(decode, broken, label=[*LABELS[:28].tolist(), -1, None])).summary
    assert {file.name for file in summary.skipped_files} == {f"image {n}" for n in (0, 1, 28, 29)}
    assert summary.classes == ("0", "1", "2") and summary.train + summary.val == 26


@pytest.mark.parametrize("test", [{"label": [-1] * 30}, {}])
def test_hugging_face_with_an_unlabelled_test_split(test):
    summary = read({"train": hugging_face(label=LABELS), "test": hugging_face(**test)}).summary
    assert summary.train + summary.val == 30 and "test split has no labels" in summary.notes[0]


@pytest.mark.parametrize(("column", "group"), [("patient_id", None), ("tray", "tray")])
def test_hugging_face_columns_give_labels_and_groups(column, group):
    owners = np.arange(30) // 3
    data = hugging_face(dx=["ab"[owner % 2] for owner in owners], **{column: owners})
    found = read(data, label="dx", group=group)
    assert set(owners[found.train.rows]).isdisjoint(owners[found.val.rows])
    assert column in found.summary.notes[0]
    with pytest.raises(WidthtuneError, match=r"dx.*--label"):
        read(data)
    with pytest.raises(WidthtuneError, match="no column 'nurse'"):
        read(data, label="dx", group="nurse")


def test_the_remedy_for_a_stream_works():
    datasets = pytest.importorskip("datasets")
    stream = hugging_face(label=LABELS).to_iterable_dataset().map(dict)
    with pytest.raises(WidthtuneError, match=r"stream.*from_list"):
        read(stream)
    assert read(datasets.Dataset.from_list(list(stream.take(20_000)))).summary.classes == (*"012",)


@pytest.mark.parametrize("kind", ["arrays", "hugging face"])
def test_rows_keep_their_side_when_the_first_goes(kind):
    data = hugging_face(label=LABELS) if kind != "arrays" else None
    whole, rest = (
        read(data.select(range(n, 30)) if data else (PIXELS[n:], LABELS[n:])) for n in (0, 1)
    )
    assert set(whole.val.rows) - {0} == set(rest.val.rows + 1)
