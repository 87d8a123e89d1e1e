import json
import shlex
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import widthtune
from widthtune.cli.commands import app
from widthtune.search import workers

from samples import CLASSES, QUICK, TINY, write_classes

FLAGS = ["--model", TINY, "--steps", "25", "--widths", "1/2,1", "--resolutions", "16, 32"]
FLAGS += ["--cuts", "none"]


def call(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    "arguments", [["--help"], ["recommend", "--help"], ["recommend", "--modle", "x"]]
)
def test_help_and_mistyped_flags_load_no_torch(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "widthtune", *arguments],
        capture_output=True,
        text=True,
    )
    assert "Usage" in done.stdout + done.stderr and "torch" not in done.stderr


def test_a_command_that_loads_the_libraries_leaves_nothing_on_standard_error():
    command = [sys.executable, "-m", "widthtune", "models", "resnet18"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "resnet18" in done.stdout and done.stderr == ""


def test_json_is_one_object_and_equals_the_api(colours):
    result = call("recommend", "--data", colours, *FLAGS, "--json")
    assert json.loads(result.stdout) == widthtune.recommend(TINY, colours, **QUICK).to_dict()
    assert "trial 1" in result.stderr


def test_the_printed_lines_work(tmp_path):
    names = ("[bold]x", "<b>é y", ":smile:")
    root = write_classes(tmp_path / "it's [red]data", names, 30)
    report = call("recommend", "--data", root, *FLAGS, "--out", "my run").stdout
    assert "\x1b" not in report and "it's [red]data" in report
    *prose, python, command = report.splitlines()
    assert max(map(len, prose)) <= 80 and call("report", "my run").stdout == report
    assert eval(python.strip())[-1].out_features == 3
    trained = json.loads(call(*shlex.split(command)[1:], "--epochs", 2, "--json").stdout)
    assert (trained["width"], trained["resolution"]) == (0.5, 16)
    assert set(widthtune.load("my run").classes) == set(names)
    assert all(name in call("data", root).stdout for name in names)


def test_train_by_flags(colours):
    output = call(
        "train",
        "--model",
        TINY,
        "--data",
        colours,
        "--width",
        "1/2",
        "--resolution",
        16,
        "--epochs",
        1,
    ).stdout
    assert "width 0.5 and 16 px" in output and "widthtune.load(" in output


def test_data_and_cache(colours):
    record = json.loads(call("data", colours, "--json").stdout)
    assert [record[key] for key in ("classes", "train", "val", "skipped")] == [
        list(CLASSES),
        120,
        60,
        0,
    ]
    call("cache", "--clear")
    assert call("cache").stdout.startswith("0.00 GB")


def test_models():
    assert "torchvision/resnet18" in call("models", "resnet18").stdout.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["recommend", "--model", "resnet81", "--data", "demo"], "resnet18"),
        (["recommend", "--model", "resnet18", "--data", "[no]where"], "'[no]where'"),
        (["train"], "both --model and --data"),
        (["report", "."], "holds no result"),
        (["models", "zzz"], "No model matches"),
    ],
)
def test_what_the_user_can_mend_exits_2(arguments, message):
    result = call(*arguments, status=2)
    assert message in result.stderr and not result.stdout


def test_ctrl_c_prints_what_is_known(colours, monkeypatch):
    runs, run_trial = [], workers.run_trial

    def second_is_interrupted(*args):
        if runs:
            raise KeyboardInterrupt
        runs.append(args)
        return run_trial(*args)

    monkeypatch.setattr(workers, "run_trial", second_is_interrupted)
    assert "stopped early" in call("recommend", "--data", colours, *FLAGS, status=130).stdout
