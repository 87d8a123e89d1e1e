import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import widthtune
from widthtune import WidthtuneError
from widthtune.data.images import prepare
from widthtune.data.opening import open_source

from samples import CLASSES, QUICK, tiny

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 12, 12, 3), np.uint8)
LABELS = np.arange(30) % 3


def read(data, val=None, side=12):
    return prepare(open_source(data, val), side)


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
        ((PIXELS, LABELS / 2), "one class"),
        (PIXELS[0, 0, 0, 0], "can't be read"),
    ],
)
def test_bad_objects(data, message):
    with pytest.raises(WidthtuneError, match=message):
        open_source(data)
