"""Flags: those that follow from the records of settings, and those that commands share."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Annotated, Any

from typer import Option

from widthtune.settings import Settings

MODEL_HELP = "A timm name, torchvision/NAME, or file.py:factory."
DATA_HELP = (
    "A folder, an archive, a CSV file of labels, or a name: demo, imagenette, imagenette-320, "
    "imagewoof, cifar10, cifar100, fashion-mnist."
)

Model = Annotated[str, Option(help=MODEL_HELP)]
Models = Annotated[
    str | None,
    Option(help=f"{MODEL_HELP} Several, as a,b,c, are compared. With --pretrained, default: six."),
]
Data = Annotated[str, Option(help=DATA_HELP)]
Width = Annotated[str | None, Option(help="Such as 0.5 or 1/4. Default: 1.")]
Resolution = Annotated[
    str | None,
    Option(
        help="Such as 128, or height x width: 32x256. Default: the model's own, shaped to suit."
    ),
]
Cut = Annotated[
    str | None, Option(help="End the network after this module, such as layer3. Default: whole.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the report.")]


def _flag(setting: Field[Any]) -> inspect.Parameter:
    """It is None unless typed, so that defaults are set in one place."""
    about, default, name = setting.metadata["about"], setting.default, setting.name
    flag, text = "--" + name.replace("_", "-"), about.help
    if about.typed_as is bool and default is not False:
        flag += f"/--no-{flag[2:]}"
    if default is not None and default is not False:
        text += f" Default: {default}."
    option = Option(flag, help=text, rich_help_panel=about.panel)
    annotation = Annotated[about.typed_as | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def flags[Function: Callable[..., Any]](
    *records: type[Settings], without: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Turn a command's `**keywords` into a flag for each of the records' fields."""

    def decorate(command: Any) -> Any:
        own = inspect.signature(command)
        added = [_flag(f) for record in records for f in fields(record) if f.name not in without]
        command.__signature__ = own.replace(parameters=[*own.parameters.values()][:-1] + added)
        return command

    return decorate
