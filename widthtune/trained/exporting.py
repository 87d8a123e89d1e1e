"""`export`: a saved model as one ONNX file, which is written only if it agrees with PyTorch."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from widthtune.data.opening import local_path
from widthtune.data.pictures import decode
from widthtune.data.source import Kind
from widthtune.errors import WidthtuneError
from widthtune.files import replace_file, user_path
from widthtune.models.catalogue import ModelLike
from widthtune.progress import Progress, silent
from widthtune.records import FORMAT, plain
from widthtune.settings import ReadOptions, takes
from widthtune.trained.evaluation import outcome, summed_up
from widthtune.trained.examples import Examples, open_data, unlabelled
from widthtune.trained.inputs import as_input
from widthtune.trained.predictor import predicted
from widthtune.training import saved
from widthtune.training.onnx_runtime import (
    INPUT,
    OUTPUT,
    Mismatch,
    Session,
    difference,
    runtime,
    to_onnx,
)
from widthtune.training.reference import exact_output
from widthtune.training.targets import Numbers
from widthtune.training.units import as_used

CHECKED, CALIBRATED, BATCH_SIZE = 32, 128, 8
NOTABLE_LOSS = 0.01
NUMBERS = "values"  # the name of the output, which for numbers is no logit
_STRETCHES = (2.3, 3.1), (1.9, 1.4), (0.8, 1.0)  # of the images that check the resizing


@dataclass(frozen=True)
class Figures:
    bytes: int
    latency: float  # seconds for one image on one thread here, without the preprocessing
    score: float | None = None  # measured only for --int8


@dataclass(frozen=True)
class Export:
    file: Path
    input_name: str
    input_shape: tuple[int | str, ...]
    input_type: str
    output_name: str
    classes: tuple[str, ...]
    preprocessing: bool  # whether it is in the graph
    checked_images: int  # 0 if only noise was to be had
    max_difference: float  # from PyTorch's logits, in float32
    metric: str
    float32: Figures
    int8: Figures | None
    quantised: str | None  # which layers
    scored_images: int
    warnings: tuple[str, ...]
    target: Kind

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **plain(self)}

    def __str__(self) -> str:
        from widthtune.report.export import export_report
        from widthtune.report.text import as_text

        return as_text(export_report(self))


@takes(ReadOptions)
def export(
    directory: str | os.PathLike[str],
    onnx: str | os.PathLike[str],
    *,
    int8: bool = False,
    preprocessing: bool = False,
    data: Any = None,
    held_out: bool = False,
    model: ModelLike | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> Export:
    """Write what `train` saved to the file `onnx`, for batches of any size.

    It takes N × C × H × W floats as `preprocess` gives them or, with `preprocessing`,
    N × H × W × C bytes of any size. `data`, `held_out` and `model` are as for `evaluate`.
    """
    runtime()
    card, path = saved.find_card(directory), user_path(onnx)
    network, warnings = saved.network(card, model), []
    try:
        if not int8 and (folder := local_path(data)) and folder.is_dir():
            source = unlabelled(folder)
        else:
            source = open_data(card, data, ReadOptions.among(keywords), progress)
        examples = Examples(card, source, int8 and (held_out or data is None), progress)
        pixels = examples.sample(CALIBRATED if int8 else CHECKED)
    except WidthtuneError as error:
        if int8 or data is not None:
            raise
        warnings.append(f"It was checked on noise only, and not on real images. {error}")
        pixels = []
    progress("Exporting", 0, 0)
    real, pixels = len(pixels[:CHECKED]), pixels or _noise(card)
    inputs = [as_input(card.preprocess, one) for one in pixels]
    first, rest = torch.stack(inputs[:1]), torch.stack(inputs[:CHECKED])
    checks = [first, *rest.split(BATCH_SIZE - 1)]
    content = to_onnx(network, first.shape[1:], checks)
    sessions, whole = [Session(content)], _finished(content, card, preprocessing)
    if preprocessing:
        try:
            largest = _check_preprocessing(
                Session(whole), card, as_used(network, card.target), pixels[:CHECKED]
            )
        except Mismatch as error:
            raise WidthtuneError(
                f"Nothing is written, as {error}. Leave out --preprocessing."
            ) from error
    else:
        expected = [exact_output(network, batch) for batch in checks]
        largest = difference(list(map(sessions[0], checks)), expected)
    files, scores, count, layers = [whole], [None], 0, None
    if int8:
        from widthtune.trained.quantisation import quantised

        progress("Quantising", 0, 0)
        content, layers = quantised(content, inputs, card.target)
        sessions.append(Session(content))
        files.append(_finished(content, card, preprocessing))
        scores, count, notes = _compare(sessions, examples)
        warnings += notes
    before, *after = (
        Figures(len(file), session.latency(first), score)
        for file, session, score in zip(files, sessions, scores, strict=True)
    )
    if after and after[0].latency > before.latency:
        warnings.append("On this processor, the int8 model is slower than the float32 one.")
    replace_file(path, files[-1])
    given = Session(files[-1]).input
    return Export(
        path,
        given.name,
        tuple(given.shape),
        "uint8" if preprocessing else "float32",
        NUMBERS if card.target.kind == "number" else OUTPUT,
        card.classes,
        preprocessing,
        real,
        largest,
        card.metric,
        before,
        after[0] if after else None,
        layers,
        count,
        tuple(warnings),
        card.target.kind,
    )


def _noise(card: saved.Trained) -> list[np.ndarray]:
    like, random = card.preprocess, np.random.default_rng(0)
    blotches = random.integers(0, 256, (BATCH_SIZE, 6, 6, len(like.mean)), np.uint8)
    return [decode(one, like.stored_side, "stretch").pixels for one in blotches]


def _finished(content: bytes, card: saved.Trained, preprocessing: bool) -> bytes:
    """With its metadata, and the preprocessing before it if that is wanted."""
    import onnx

    from widthtune.trained.onnx_preprocess import preprocess_graph

    model = onnx.load_from_string(content)
    if isinstance(card.target, Numbers):
        _into_units(model.graph, card.target)
    if preprocessing:
        front = preprocess_graph(card.preprocess, model.ir_version)
        model = onnx.compose.merge_models(front, model, [(INPUT, INPUT)])
    steps = plain(card.preprocess) | {"input": card.input, "in_graph": preprocessing}
    steps["steps"] = _STEPS
    about = {**card.axes(), "input": card.input, "target": card.target.kind}
    entries = {"classes": card.classes, "preprocess": steps, "widthtune": about}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in entries.items()})
    return model.SerializeToString()


def _into_units(graph: Any, target: Numbers) -> None:
    """Added last, so that quantising never sees numbers of unlike sizes in one tensor."""
    from onnx import helper, numpy_helper

    for name, values in (("units_std", target.std), ("units_mean", target.mean)):
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.float32), name))
    graph.node.append(helper.make_node("Mul", [OUTPUT, "units_std"], ["units_scaled"]))
    graph.node.append(helper.make_node("Add", ["units_scaled", "units_mean"], [NUMBERS]))
    graph.output[0].name = NUMBERS


_STEPS = (
    "Decode to RGB, turned as its EXIF tag says, with transparency on white. A JPEG file is "
    "decoded at reduced size, as by Pillow's draft(None, stored_side).",
    "If there is a value_range, map values that are not bytes from low..high to 0..255, and round.",
    "Resize to stored_side with Pillow's antialiased BILINEAR filter. By fit: ImageOps.fit (crop), "
    "ImageOps.pad with black (pad) or Image.resize (stretch).",
    "If input, which is height and width, is another size, resize to that by interpolation.",
    "Divide by 255, subtract mean and divide by std. If channels is 1, average the channels.",
)


def _check_preprocessing(
    session: Session, card: saved.Trained, network: nn.Module, pixels: Sequence[np.ndarray]
) -> float:
    """On the images at other sizes. Returns the largest difference in the logits."""
    from widthtune.trained.onnx_preprocess import preprocess_graph

    like, outputs, expected = card.preprocess, [], []
    front = Session(preprocess_graph(like).SerializeToString())
    # Some versions of Pillow take the two axes in another order, which moves a byte by one.
    # Enlarging it bicubically can make that three.
    rounding = 3.01 / 255 / min(like.std)
    for start, factors in enumerate(_STRETCHES[: len(pixels)]):
        batch = torch.from_numpy(np.stack(pixels[start :: len(_STRETCHES)])).permute(0, 3, 1, 2)
        batch = functional.interpolate(batch, scale_factor=factors).permute(0, 2, 3, 1)
        decoded = (decode(one, like.stored_side, like.fit).pixels for one in batch.numpy())
        ours, theirs = front(batch), torch.stack([as_input(like, one) for one in decoded])
        if not torch.allclose(ours, theirs, rtol=0, atol=rounding):
            raise Mismatch("the graph's resizing differs from that of `preprocess`")
        outputs.append(session(batch))
        expected.append(exact_output(network, ours))
    return difference(outputs, expected)


def _compare(sessions: Sequence[Session], examples: Examples) -> tuple[list[Any], int, list[str]]:
    """The scores before and after quantising, the number of images, and any warnings."""
    card, outcomes, seen = examples.card, [list[Any]() for _ in sessions], 0
    for batch in examples.batches(BATCH_SIZE):
        seen += sum(bool(one.trained_on) for one in batch)
        inputs: Tensor = torch.stack([one.input for one in batch])
        for session, given in zip(sessions, outcomes, strict=True):
            rows = predicted(session(inputs), card.target)
            given += [outcome(card, *pair) for pair in zip(batch, rows, strict=True)]
    before, after = (summed_up(examples, given).score for given in outcomes)
    warnings = []
    if (lost := before - after) > NOTABLE_LOSS:
        warnings.append(f"Quantising costs {100 * lost:.1f} points. Without --int8, you keep them.")
    if seen:
        warnings.append(f"{seen:,} of the images were trained on, which flatters both scores.")
    return [before, after], len(outcomes[0]), warnings + examples.notes
