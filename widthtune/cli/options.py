"""The flags that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

MODEL_HELP = "A timm name, torchvision/NAME, or file.py:factory."
DATA_HELP = (
    "A folder, an archive, a CSV file of labels, or a name: demo, imagenette, imagenette-320, "
    "imagewoof, cifar10, cifar100, fashion-mnist."
)
BUDGET, IMAGES, FULL, SCALE = "Budget", "Images", "Full training", "Scaling out"

Model = Annotated[str, Option(help=MODEL_HELP)]
Data = Annotated[str, Option(help=DATA_HELP)]
Pretrained = Annotated[
    bool, Option("--pretrained", help="Start from pretrained weights, at width 1.")
]
Width = Annotated[str | None, Option(help="Such as 0.5 or 1/4. Default: 1.")]
Resolution = Annotated[int | None, Option(help="In pixels. Default: the model's own.")]
Cut = Annotated[
    str | None, Option(help="End the network after this module, such as layer3. Default: whole.")
]
Seed = Annotated[
    int | None,
    Option(help="Repeats a run: exactly on the same CPU, and closely on a GPU. Default: 0."),
]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. Default: the best there is.")]
Out = Annotated[Path | None, Option(help="Where to save. Default: under ./widthtune-runs.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object in place of the report.")]

Val = Annotated[
    str | None, Option(help="Validation images kept elsewhere.", rich_help_panel=IMAGES)
]
Label = Annotated[str | None, Option(help="The table's column of labels.", rich_help_panel=IMAGES)]
Group = Annotated[
    str | None,
    Option(
        help="A column, such as a patient's id, whose images stay on one side of the split.",
        rich_help_panel=IMAGES,
    ),
]
Encoding = Annotated[
    str | None, Option(help="The table's encoding, such as cp1252.", rich_help_panel=IMAGES)
]
Target = Annotated[
    str | None,
    Option(help="What a label is: class, tags or number.", rich_help_panel=IMAGES),
]
Fit = Annotated[
    str | None,
    Option(
        help="How images become square: crop (default), pad or stretch.", rich_help_panel=IMAGES
    ),
]
Flip = Annotated[
    bool | None,
    Option(
        "--flip/--no-flip",
        help="Mirror images in training (default). Wrong for text and digits.",
        rich_help_panel=IMAGES,
    ),
]
Shift = Annotated[
    float | None,
    Option(
        help="Move images by up to this share of their side. Default: 0.125.",
        rich_help_panel=IMAGES,
    ),
]

Epochs = Annotated[
    int | None, Option(help="Default: 15, and at least 2,000 steps.", rich_help_panel=FULL)
]
Optimizer = Annotated[str | None, Option(help="adamw (default) or sgd.", rich_help_panel=FULL)]
Rate = Annotated[
    float | None,
    Option(help="The peak learning rate. Default: to suit the model.", rich_help_panel=FULL),
]
BatchSize = Annotated[int | None, Option(help="Default: 64.", rich_help_panel=FULL)]
