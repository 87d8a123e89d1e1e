"""The commands. Each imports its work when it runs, so that `--help` loads no torch."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import widthtune
from widthtune.cli import options as flag
from widthtune.cli.output import Stopped, given, show, working

app = typer.Typer(
    help="How wide an image model should be, and at what resolution to run it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _budget(text: str) -> Any:
    return Option(help=text, rich_help_panel=flag.BUDGET)


def _scale(text: str) -> Any:
    return Option(help=text, rich_help_panel=flag.SCALE)


def _show_recommendation(result: Any, as_json: bool) -> None:
    from widthtune.report.recommendation import recommendation_report

    show(lambda: recommendation_report(result), result.to_dict, as_json)


@app.command()
def recommend(
    model: flag.Model,
    data: flag.Data,
    widths: Annotated[str | None, Option(help="Such as 0.25,0.5,1. Default: 1/8 to 2.")] = None,
    resolutions: Annotated[
        str | None, Option(help="Such as 64,128. Default: 32 px to the model's own.")
    ] = None,
    max_params: Annotated[str | None, _budget("The most parameters, such as 3M.")] = None,
    max_macs: Annotated[
        str | None, _budget("The most multiply-adds an image, such as 200M.")
    ] = None,
    max_latency: Annotated[
        str | None, _budget("The longest a batch may take here, such as 5ms.")
    ] = None,
    latency_batch: Annotated[int | None, _budget("Images in that batch. Default: 1.")] = None,
    tolerance: Annotated[
        float | None,
        _budget("With no limit set: points to give up for a cheaper size. Default: 1."),
    ] = None,
    time: Annotated[str | None, _budget("Stop searching after this long, such as 10m.")] = None,
    steps: Annotated[
        int | None, Option(help="Steps in a short run. The band assumes the default, 300.")
    ] = None,
    pretrained: flag.Pretrained = False,
    val: flag.Val = None,
    label: flag.Label = None,
    group: flag.Group = None,
    encoding: flag.Encoding = None,
    target: flag.Target = None,
    fit: flag.Fit = None,
    flip: flag.Flip = None,
    shift: flag.Shift = None,
    verify: Annotated[
        bool,
        Option(
            "--verify",
            help="Also train the advice and the stock size in full.",
            rich_help_panel=flag.FULL,
        ),
    ] = False,
    epochs: flag.Epochs = None,
    optimizer: flag.Optimizer = None,
    lr: flag.Rate = None,
    batch_size: flag.BatchSize = None,
    seed: flag.Seed = None,
    device: flag.Device = None,
    out: flag.Out = None,
    storage: Annotated[
        str | None, _scale("An Optuna storage URL. Default: a file in --out.")
    ] = None,
    sweep: Annotated[
        bool,
        Option(
            "--sweep",
            help="Run every size, not the few that the search picks.",
            rich_help_panel=flag.SCALE,
        ),
    ] = False,
    workers: Annotated[
        int | None, _scale("Start a local Dask cluster of this many workers.")
    ] = None,
    scheduler: Annotated[str | None, _scale("Join the Dask cluster at this address.")] = None,
    as_json: flag.Json = False,
) -> None:
    """Advise on a width and a resolution, from a few short runs."""
    arguments = given(locals())
    try:
        with working() as progress:
            result = widthtune.recommend(**arguments, progress=progress)
    except Stopped as stopped:
        if stopped.result:
            _show_recommendation(stopped.result, as_json)
        raise
    _show_recommendation(result, as_json)


@app.command()
def train(
    directory: Annotated[
        Path | None, Argument(help="A search's folder: train the size that it advised.")
    ] = None,
    model: Annotated[str | None, Option(help=flag.MODEL_HELP)] = None,
    data: Annotated[str | None, Option(help=flag.DATA_HELP)] = None,
    width: flag.Width = None,
    resolution: flag.Resolution = None,
    cut: flag.Cut = None,
    pretrained: flag.Pretrained = False,
    val: flag.Val = None,
    label: flag.Label = None,
    group: flag.Group = None,
    encoding: flag.Encoding = None,
    target: flag.Target = None,
    fit: flag.Fit = None,
    flip: flag.Flip = None,
    shift: flag.Shift = None,
    epochs: flag.Epochs = None,
    optimizer: flag.Optimizer = None,
    lr: flag.Rate = None,
    batch_size: flag.BatchSize = None,
    seed: flag.Seed = None,
    device: flag.Device = None,
    out: flag.Out = None,
    as_json: flag.Json = False,
) -> None:
    """Train one size in full, and save it for widthtune.load."""
    arguments = given({**locals(), "pretrained": pretrained or None}, "directory")
    with working() as progress:
        if directory:
            trained = widthtune.Recommendation.load(directory).train(**arguments, progress=progress)
        elif model and data:
            trained = widthtune.train(**arguments, progress=progress)
        else:
            raise widthtune.WidthtuneError("Give a search's folder, or both --model and --data.")
    from widthtune.report.training import training_report

    show(lambda: training_report(trained), trained.to_dict, as_json)


@app.command()
def inspect(
    model: flag.Model,
    data: flag.Data,
    checkpoint: Annotated[
        Path | None, Option(help="A state dict, a safetensors file, or a folder from `train`.")
    ] = None,
    pretrained: flag.Pretrained = False,
    width: flag.Width = None,
    resolution: flag.Resolution = None,
    mean: Annotated[
        str | None, Option(help="The mean that the weights were trained with, such as 0.5,0.5,0.5.")
    ] = None,
    std: Annotated[str | None, Option(help="Their standard deviation, likewise.")] = None,
    classes: Annotated[
        str | None,
        Option(help="Their classes in order: dog,cat; a file of names; or natural, as timm sorts."),
    ] = None,
    project: Annotated[bool, Option("--project", help="Find the relevant eigenspace.")] = False,
    probes: Annotated[
        bool, Option("--probes", help="Fit a logistic regression to each layer.")
    ] = False,
    steps: Annotated[int | None, Option(help="Steps to train, if no weights are given.")] = None,
    val: flag.Val = None,
    label: flag.Label = None,
    group: flag.Group = None,
    encoding: flag.Encoding = None,
    target: flag.Target = None,
    fit: flag.Fit = None,
    flip: flag.Flip = None,
    seed: flag.Seed = None,
    device: flag.Device = None,
    as_json: flag.Json = False,
) -> None:
    """Show one model's saturation, tails and receptive fields, with a diagnosis."""
    arguments = given(locals())
    with working() as progress:
        found = widthtune.inspect(**arguments, progress=progress)
    from widthtune.report.inspection import inspection_report

    show(lambda: inspection_report(found), found.to_dict, as_json)


@app.command()
def data(
    data: Annotated[str, Argument(help=flag.DATA_HELP)],
    val: flag.Val = None,
    label: flag.Label = None,
    group: flag.Group = None,
    encoding: flag.Encoding = None,
    target: flag.Target = None,
    as_json: flag.Json = False,
) -> None:
    """Show what is read from a data set: classes, counts, sizes and skipped files."""
    from widthtune.data.opening import summarise
    from widthtune.data.source import ReadOptions
    from widthtune.report.data import data_report

    with working() as progress:
        summary = summarise(data, val, progress, ReadOptions(label, group, encoding, target))
    show(lambda: data_report(summary), summary.to_dict, as_json)


@app.command()
def report(
    directory: Annotated[Path, Argument(help="A search's folder.")],
    html: Annotated[Path | None, Option(help="Also write the report as one HTML file.")] = None,
    plots: Annotated[Path | None, Option(help="Also write its plots into this folder.")] = None,
    plot_format: Annotated[str, Option(help="png or svg.")] = "png",
    as_json: flag.Json = False,
) -> None:
    """Show a saved result again."""
    with working():
        result = widthtune.Recommendation.load(directory)
        if html:
            result.save_html(html)
        if plots:
            result.save_plots(plots, plot_format)
    _show_recommendation(result, as_json)


@app.command()
def models(
    pattern: Annotated[str, Argument(help="Part of a name, or a pattern such as 'vit_*'.")] = "*",
) -> None:
    """List the model names."""
    with working():
        if not (names := widthtune.list_models(pattern)):
            raise widthtune.WidthtuneError(f"No model matches {pattern!r}. Try a shorter pattern.")
    print("\n".join(names))


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Empty it. Downloads stay.")] = False,
) -> None:
    """Show the size of the cache of decoded images and unpacked archives."""
    from widthtune.data import cache as store

    with working():
        if clear:
            store.shrink(0)
    print(f"{store.used_bytes() / 1e9:.2f} GB in {store.home()}")
