import os

import pytest

import widthtune

from samples import TINY, picture, write_classes


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    """Unequal classes with no split. Some `blue` images are green, so there will be mistakes."""
    root = write_classes(tmp_path_factory.mktemp("uneven"), count=30)
    write_classes(root, ["blue"], count=30, seed=1, suffix=".jpg")
    for index in range(12):
        picture([9, index], 1, (48, 32)).save(root / "blue" / f"wrong-{index}.png")
    return root


@pytest.fixture(scope="session")
def trained(uneven, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "WIDTHTUNE_CACHE", str(folder / "cache"))
        return widthtune.train(TINY, uneven, 1, 24, epochs=4, batch_size=16, out=folder / "model")
