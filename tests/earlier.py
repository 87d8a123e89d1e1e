"""Folders as the release of format 1 left them, finished or not."""

import json
from pathlib import Path
from unittest.mock import patch

import widthtune
from widthtune.data.images import prepare
from widthtune.training import saved, task


def train_as_format_1(*arguments, out="earlier", **keywords):
    def as_then(*given, **_):
        return prepare(*given, format_1=True)

    try:
        with patch.object(task, "prepare", as_then):
            return widthtune.train(*arguments, out=out, **keywords)
    finally:
        for name in (saved.REFERENCE, saved.TRAINED_ON):
            Path(out, name).unlink(missing_ok=True)
        settings = json.loads((path := Path(out, "settings.json")).read_text())
        then = {key: settings[key] for key in ("model", "data", "width", "resolution", "recipe")}
        path.write_text(json.dumps({"format": 1, **then, "seed": settings["seed"]}))
