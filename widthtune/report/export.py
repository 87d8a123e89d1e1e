"""What was exported, how to feed it, and what it was checked on."""

from rich.console import Group, RenderableType

from widthtune.quantities import seconds_text
from widthtune.report.text import bullets, literal, section, table
from widthtune.scores import METRICS
from widthtune.trained.exporting import Export

_OUTPUTS = {
    "class": "before the softmax. The metadata names the classes",
    "tags": "before the sigmoid, so a tag is likely above 0. The metadata names the tags",
    "number": "in your units. The metadata names the numbers",
}


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.2f} MB"


def export_report(export: Export) -> RenderableType:
    written = export.int8 or export.float32
    feeding = (
        "Images of any size, as bytes; the graph resizes and normalises them."
        if export.preprocessing
        else "Resize and normalise as the file's metadata says, or export with --preprocessing."
    )
    images = f"{export.checked_images} images" if export.checked_images else "noise"
    facts = [
        f"Input `{export.input_name}`: {' × '.join(map(str, export.input_shape))}, "
        f"{export.input_type}. {feeding}",
        f"Output `{export.output_name}`: batch × {len(export.classes):,}, "
        f"{_OUTPUTS[export.target]}.",
        f"On {images}, the float32 outputs are within {export.max_difference:.1e} of PyTorch's.",
        f"One image takes {seconds_text(written.latency)} here, in ONNX Runtime on one thread"
        f"{', not counting the preprocessing' * export.preprocessing}.",
    ]
    parts: list[RenderableType] = [
        literal(f"Wrote {export.file} ({_megabytes(written.bytes)})", "bold"),
        bullets(facts),
    ]
    if export.int8:
        rows = table("", export.metric.capitalize(), "Size", "Latency", left=[0])
        for name, row in (("float32", export.float32), ("int8", export.int8)):
            rows.add_row(
                name,
                METRICS[export.target].text(row.score),
                _megabytes(row.bytes),
                seconds_text(row.latency),
            )
        note = f"Scored on {export.scored_images:,} images. In int8: {export.quantised}."
        parts.append(section("Before and after quantising", rows, literal(note)))
    if export.warnings:
        parts.append(section("Warnings", bullets(export.warnings), style="bold yellow"))
    return Group(*parts)
