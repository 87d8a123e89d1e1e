import gzip
import hashlib
import http.server
import pickle
import shutil
import threading

import numpy as np
import pytest
from torchvision import datasets

from widthtune import WidthtuneError
from widthtune.data import named
from widthtune.data.images import prepare
from widthtune.data.named import Named, Remote
from widthtune.data.opening import open_source

from samples import write_classes


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def server(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            content = served.files[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: served.cut])

        def log_message(self, *_):
            pass

    def offer(name, folder, files, images):
        served.files = files
        remotes = tuple(
            Remote(f"http://127.0.0.1:{served.server_port}/{f}", md5(c)) for f, c in files.items()
        )
        monkeypatch.setitem(named.NAMED, name, lambda: Named(folder, remotes, images))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked, served.cut, served.offer = [], None, offer
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.shutdown()


def packed(folder):
    return (
        folder.parent / shutil.make_archive(folder, "gztar", folder.parent, folder.name)
    ).read_bytes()


@pytest.fixture
def woof(server, tmp_path):
    folder = tmp_path / "source/imagewoof2-160"
    write_classes(folder / "train")
    write_classes(folder / "val", seed=1)
    server.offer("imagewoof", folder.name, {"woof.tgz": packed(folder)}, 30)
    return folder


def test_downloaded_once_with_progress(server, woof):
    seen = []
    for _ in range(2):
        assert len(open_source("imagewoof", progress=lambda *event: seen.append(event)).train) == 15
    assert server.asked == ["/woof.tgz"]
    assert ("Downloading woof.tgz", *[len(server.files["woof.tgz"])] * 2) in seen


def test_a_broken_download_is_not_kept_and_says_what_to_put_where(server, woof, tmp_path):
    server.cut = 1000
    with pytest.raises(WidthtuneError, match=f"put it at {tmp_path}/named/woof.tgz"):
        open_source("imagewoof")
    server.cut = None
    assert len(open_source("imagewoof").val) == 15


def test_a_wrong_checksum(server, woof):
    server.files["woof.tgz"] = b"a login page"
    with pytest.raises(WidthtuneError, match="damaged"):
        open_source("imagewoof")


def test_a_copy_unpacked_by_hand_is_accepted_if_whole(server, woof, tmp_path):
    copy = shutil.copytree(woof, tmp_path / "named" / woof.name)
    assert not open_source("imagewoof").notes and not server.asked
    shutil.rmtree(copy / "val/red")
    with pytest.raises(WidthtuneError, match="not a whole copy"):
        open_source("imagewoof")


@pytest.mark.parametrize(
    ("name", "kind", "key"),
    [("cifar10", datasets.CIFAR10, "labels"), ("cifar100", datasets.CIFAR100, "fine_labels")],
)
def test_cifar(server, tmp_path, monkeypatch, name, kind, key):
    (folder := tmp_path / "source" / kind.base_folder).mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 3072), np.uint8)
    files = {
        "a": {"data": pixels[0], key: [0, 1, 0, 1]},
        "b": {"data": pixels[1], key: [1, 0, 0, 1]},
    }
    for file, content in {**files, "meta": {"names": ["ship", "cat"]}}.items():
        (folder / file).write_bytes(pickle.dumps(content))
    sums = {path.name: md5(path.read_bytes()) for path in folder.iterdir()}
    monkeypatch.setattr(kind, "train_list", [["a", sums["a"]]])
    monkeypatch.setattr(kind, "test_list", [["b", sums["b"]]])
    monkeypatch.setattr(kind, "meta", {"filename": "meta", "key": "names", "md5": sums["meta"]})
    server.offer(name, folder.name, {"cifar.tar.gz": packed(folder)}, 8)
    images = prepare(open_source(name), 32)
    assert images.summary.classes == ("ship", "cat") and images.val.labels.tolist() == [1, 0, 0, 1]
    assert np.array_equal(images.pixels[0].transpose(2, 0, 1).ravel(), pixels[0, 0])


def test_fashion_mnist(server):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 28, 28), np.uint8)
    files = {}
    for split in range(2):
        files[f"images{split}.gz"] = gzip.compress(bytes(16) + pixels[split].tobytes())
        files[f"labels{split}.gz"] = gzip.compress(bytes(8) + bytes([9, 1, 1, 9]))
    server.offer("fashion-mnist", "fashion-mnist", files, 8)
    images = prepare(open_source("Fashion-MNIST"), 64)
    assert images.summary.classes == ("Trouser", "Ankle boot")
    assert np.array_equal(images.pixels[4, :, :, 1], pixels[1, 0])


def test_the_demos_stripes_vanish_at_32_px():
    source = open_source("demo")
    assert "synthetic" in source.name

    def told_apart(side):
        images = prepare(source, side, most=(200, 8))
        pixels = images.read(images.train.rows).astype(float)
        across, down = (np.abs(np.diff(pixels, axis=axis)).mean((1, 2, 3)) for axis in (2, 1))
        return np.mean((across > down) == images.train.labels % 2)

    assert told_apart(64) == 1 and told_apart(32) < 0.65


def test_imagenette_has_torchvisions_checksums():
    for name, size in {"imagenette": "160px", "imagenette-320": "320px"}.items():
        (remote,) = named.NAMED[name]().files
        assert len(remote.md5) == 32 and remote.url.endswith(f"{named.NAMED[name]().folder}.tgz")
        assert remote.md5 == datasets.Imagenette._ARCHIVES[size][1]


def test_the_real_imagenette(imagenette):
    source = open_source(imagenette)
    assert (len(source.train), len(source.val), source.notes) == (9469, 3925, [])
