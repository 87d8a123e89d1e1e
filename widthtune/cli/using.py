"""The commands that use a trained model."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import widthtune
from widthtune.cli import options as flag
from widthtune.cli.options import flags
from widthtune.cli.output import given, show, working
from widthtune.report.text import console, literal
from widthtune.settings import ReadOptions

Directory = Annotated[Path, Argument(help="The folder that `train` printed, or its search's.")]
Model = Annotated[str | None, Option(help="The model's file.py:factory, if that file has moved.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. Default: the best there is.")]
HeldOut = Annotated[
    bool,
    Option("--held-out", help="--data is the model's own, moved: score only what it held out."),
]


@flags(ReadOptions)
def evaluate(
    directory: Directory,
    data: Annotated[
        str | None, Option(help="Labelled images. Default: those that the model held out.")
    ] = None,
    held_out: HeldOut = False,
    html: Annotated[
        Path | None, Option(help="Also write one HTML file, with pictures of the mistakes.")
    ] = None,
    model: Model = None,
    device: Device = None,
    as_json: flag.Json = False,
    **keywords: Any,
) -> None:
    """Score a trained model: each class, tag or number, and the worst mistakes."""
    arguments = given(locals(), "html")
    with working(resumes=False) as progress:
        result = widthtune.evaluate(**arguments, progress=progress)
        if html:
            result.save_html(html)
    from widthtune.report.evaluation import evaluation_report

    show(lambda: evaluation_report(result), result.to_dict, as_json)


def predict(
    directory: Directory,
    files: Annotated[list[str], Argument(help="Images, or folders of them.")],
    model: Model = None,
    device: Device = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV in place of the table.")] = False,
    as_json: flag.Json = False,
) -> None:
    """Give each image its class, tags or numbers, by a trained model."""
    out: Any = sys.stdout
    # CSV has its own line ends, and goes to programs that don't know this terminal's encoding.
    out.reconfigure(
        errors="backslashreplace", **{"encoding": "utf-8", "newline": ""} if as_csv else {}
    )
    read = unread = 0

    def counted(found: Iterator[Any]) -> Iterator[Any]:
        nonlocal read, unread
        for one in found:
            read, unread = read + (not one.error), unread + bool(one.error)
            if one.error and not out.isatty():
                line = literal(f"{one.file} can't be read: {one.error}.")
                console(stderr=True).print(line, soft_wrap=True)
            yield one

    with working(resumes=False, bar=not out.isatty()) as progress:  # or the rows show progress
        from widthtune.report import predictions as report
        from widthtune.training.saved import find_card

        if as_csv and as_json:
            raise widthtune.WidthtuneError("Give --csv or --json, not both.")
        target = find_card(directory).target
        found = widthtune.predict_each(
            directory, files, model=model, device=device, progress=progress
        )
        if as_csv:
            report.write_csv(counted(found), target, out)
        else:
            (report.write_json if as_json else report.write_table)(counted(found), target, out)
        out.flush()
        if not read:
            raise widthtune.WidthtuneError("No image could be read. Give image files, or folders.")
    if unread:
        console(stderr=True).print(f"{unread:,} of {read + unread:,} files could not be read.")


@flags(ReadOptions)
def export(
    directory: Directory,
    onnx: Annotated[Path, Option(help="The file to write, such as model.onnx.")],
    preprocessing: Annotated[
        bool,
        Option(
            "--preprocessing",
            help="Resize and normalise in the graph, which then takes bytes of any size.",
        ),
    ] = False,
    int8: Annotated[
        bool, Option("--int8", help="Quantise on your images, and compare before and after.")
    ] = False,
    data: Annotated[
        str | None, Option(help="Images to check, quantise and score on. Default: the model's.")
    ] = None,
    held_out: HeldOut = False,
    model: Model = None,
    as_json: flag.Json = False,
    **keywords: Any,
) -> None:
    """Write a trained model as an ONNX file, checked against PyTorch."""
    arguments = given(locals())
    with working(resumes=False) as progress:
        result = widthtune.export(**arguments, progress=progress)
    from widthtune.report.export import export_report

    show(lambda: export_report(result), result.to_dict, as_json)
