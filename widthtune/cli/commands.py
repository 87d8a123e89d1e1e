"""The commands. Each imports its work when it runs, so that `--help` loads no torch."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import widthtune
from widthtune.cli import options as flag
from widthtune.cli import using
from widthtune.cli.options import flags
from widthtune.cli.output import Stopped, given, show, working
from widthtune.settings import CANDIDATES, INSPECT, RECOMMEND, TRAIN, ReadOptions, Setup

_NOT_FOR_CANDIDATES = (
    "max_latency",
    "latency_batch",
    "latency_threads",
    "runtime",
    "latencies",
    "tolerance",
    "steps",
)

app = typer.Typer(
    help="How wide and deep an image model should be, and at what resolution to run it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_recommendation(result: Any, as_json: bool) -> None:
    from widthtune.report.recommendation import recommendation_report

    show(lambda: recommendation_report(result), result.to_dict, as_json)


@app.command()
@flags(*RECOMMEND)
def recommend(
    model: flag.Models = None,
    data: Annotated[str | None, Option(help=flag.DATA_HELP)] = None,
    as_json: flag.Json = False,
    **keywords: Any,
) -> None:
    """Advise on a model, its width, its resolution and where it ends, from a few short runs."""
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
@flags(*CANDIDATES, without=_NOT_FOR_CANDIDATES)
def candidates(
    model: flag.Models = None,
    data: Annotated[str | None, Option(help=flag.DATA_HELP)] = None,
    **keywords: Any,
) -> None:
    """Write the sizes to choose from as ONNX files, to time them on another device."""
    arguments = given(locals())
    with working() as progress:
        folder = widthtune.write_candidates(**arguments, progress=progress)
    print(
        f"Copy {folder} to the device, and there run `python time_candidates.py`.\n"
        "Then give its latencies.csv to `widthtune recommend --max-latency ... --latencies`."
    )


@app.command()
@flags(*TRAIN)
def train(
    directory: Annotated[
        Path | None, Argument(help="A search's folder: train the size that it advised.")
    ] = None,
    model: Annotated[str | None, Option(help=flag.MODEL_HELP)] = None,
    data: Annotated[str | None, Option(help=flag.DATA_HELP)] = None,
    width: flag.Width = None,
    resolution: flag.Resolution = None,
    cut: flag.Cut = None,
    as_json: flag.Json = False,
    **keywords: Any,
) -> None:
    """Train one size in full, and save it for widthtune.load."""
    arguments = given(locals(), "directory")
    with working() as progress:
        if directory:
            trained = widthtune.Recommendation.load(directory).train(**arguments, progress=progress)
        elif (model and data) or keywords["checkpoint"]:
            trained = widthtune.train(**arguments, progress=progress)
        else:
            raise widthtune.WidthtuneError("Give a search's folder, or both --model and --data.")
    from widthtune.report.training import training_report

    show(lambda: training_report(trained), trained.to_dict, as_json)


for command in (using.evaluate, using.predict, using.export):
    app.command()(command)


@app.command()
@flags(*INSPECT)
def inspect(
    model: flag.Model,
    data: flag.Data,
    checkpoint: Annotated[
        Path | None, Option(help="A state dict, a safetensors file, or a folder from `train`.")
    ] = None,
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
    as_json: flag.Json = False,
    **keywords: Any,
) -> None:
    """Show one model's saturation, tails and receptive fields, with a diagnosis."""
    arguments = given(locals())
    with working() as progress:
        found = widthtune.inspect(**arguments, progress=progress)
    from widthtune.report.inspection import inspection_report

    show(lambda: inspection_report(found), found.to_dict, as_json)


@app.command()
@flags(Setup, ReadOptions, without=("pretrained", "seed", "device"))
def data(
    data: Annotated[str, Argument(help=flag.DATA_HELP)],
    as_json: flag.Json = False,
    **keywords: Any,
) -> None:
    """Show what is read from a data set: classes, counts, sizes and skipped files."""
    with working(needs="torch") as progress:
        from widthtune.data.opening import summarise
        from widthtune.report.data import data_report

        summary = summarise(data, keywords["val"], progress, ReadOptions.among(keywords))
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
    with working(needs="torch"):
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

    with working(needs=None):
        if clear:
            store.shrink(0)
    print(f"{store.used_bytes() / 1e9:.2f} GB in {store.home()}")
