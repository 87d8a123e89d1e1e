import csv
import io
import json
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import widthtune
from widthtune.cli.commands import app
from widthtune.data.preprocess import Preprocess
from widthtune.trained import predictor
from widthtune.trained.inputs import read_input

from samples import picture


def call(trained, *arguments, status=0):
    result = CliRunner().invoke(app, ["predict", *map(str, (trained.directory, *arguments))])
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("threads", [1, 3])
def test_answers_are_those_of_preprocess_and_the_model(trained, uneven, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(predictor, "MOST_IMAGES", 7)
    picture(1, 2, (300, 200)).save("turned.jpg", exif=turned())
    picture(2, 1).convert("LA").save("clear.png")
    others = ["turned.jpg", Path("clear.png"), picture(3), np.asarray(picture(4, 1)) / 255]
    images = [*others, *sorted((uneven / "blue").iterdir())]
    found = widthtune.predict(trained, [*others, uneven / "blue"])
    model, preprocess, classes = widthtune.load(trained)
    assert [one.file for one in found[4:]] == list(map(str, images[4:]))
    for image, one in zip(images, found, strict=True):
        expected = model(preprocess(image)[None]).softmax(1)[0]
        assert one.label == classes[expected.argmax()]
        assert one.probability == pytest.approx(expected.max().item(), abs=1e-5)


@pytest.mark.parametrize("size", [24, (12, 40)])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_the_short_way_gives_the_same_input(size, fit):
    preprocess = Preprocess(size, size, fit, (0.5,) * 3, (0.25,) * 3, 3)
    image = picture(1, 2, (330, 100))
    image.save("plain.jpg")
    image.save("turned.jpg", exif=turned())
    image.convert("L").convert("I;16").save("deep.png")
    for file in ("plain.jpg", "turned.jpg", "deep.png"):
        assert read_input(preprocess, file).equal(preprocess(file))


def turned():
    (exif := picture(0).getexif())[0x0112] = 6
    return exif


def test_an_endless_supply_is_read_only_a_little_ahead(trained):
    numbers = count()
    found = widthtune.predict_each(trained, (picture(number) for number in numbers))
    assert [one.label for one in islice(found, 3)] == ["red"] * 3
    assert next(numbers) <= 2 * predictor.MOST_IMAGES


def test_a_broken_file_keeps_its_place_and_the_rest_go_on(trained):
    picture(0).save("good.png")
    Path("bad.png").write_text("no image")
    result = call(trained, "bad.png", "missing.png", "good.png", "--json")
    bad, missing, good = json.loads(result.stdout)["predictions"]
    assert (bad["label"], bad["error"]) == (None, "not an image, despite its name")
    assert "No such file" in missing["error"] and "bad.png" in result.stderr
    assert list(good) == ["file", "label", "probability"] and good["label"] == "red"
    assert "No image could be read" in call(trained, "bad.png", status=2).stderr
    Path("empty").mkdir()
    assert not call(trained, "good.png", "empty", "--json", status=2).stdout


def test_names_stay_text(trained):
    names = ["=1+1.png", 'a,"b"\n.png', "\x1b[2J[red]é.png"]
    for name in names:
        picture(0).save(name)
    rows = csv.DictReader(io.StringIO(call(trained, *names, "--csv").stdout))
    assert [row["file"] for row in rows] == ["'=1+1.png", *names[1:]]
    table = call(trained, *names).stdout
    assert "\\x1b[2J[red]é.png" in table and len(table.splitlines()) == 4
