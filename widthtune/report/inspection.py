"""One model's diagnosis, profile, probes and projection."""

from rich.console import Group, RenderableType

from widthtune.errors import some
from widthtune.models.receptive_field import ReceptiveField
from widthtune.report.data import title
from widthtune.report.profile import Bars
from widthtune.report.text import Command, bullets, literal, percent, section, table
from widthtune.saturation.relevance import ALPHA, Relevance
from widthtune.scores import METRICS
from widthtune.shapes import size_text
from widthtune.trained.feeding import Feeding
from widthtune.trained.inspection import Inspection


def inspection_report(found: Inspection) -> RenderableType:
    verdict = "no verdict on its width" if found.verdict == "unknown" else found.verdict
    size = f"width {found.width:g} and {found.pixels}"
    size += f", cut after {found.cut}" if found.cut else ""
    parts: list[RenderableType] = [
        literal(
            f"{found.model} at {size} ({found.state}): {verdict}",
            "bold",
        )
    ]
    if found.accuracy is not None:
        caveat = ", which is not final accuracy" * (found.state == "short run")
        caveat += ", as it is fed here" * found.misfed
        parts.append(literal(f"Validation accuracy: {found.accuracy:.1%}{caveat}."))
    elif found.score is not None:
        metric, caveat = METRICS[found.data.target], ", which is not final"
        text = metric.text(found.score) + caveat * (found.state == "short run")
        parts.append(literal(f"Validation {metric.name}: {text}."))
    columns = {
        "sees px": {name: _seen(field) for name, field in found.receptive_fields.items()},
        "probe": {name: percent(accuracy) for name, accuracy in found.probes.items()},
    }
    parts += [
        section("Diagnosis", bullets(found.diagnosis)),
        section("Input", bullets(_input_lines(found))),
        section("Saturation", Bars(found.profile, columns, found.band)),
    ]
    if found.relevance:
        parts.append(_projection(found.relevance))
    if step := found.next_step:
        parts += [section("Next", literal(step.advice)), *map(Command, step.commands)]
    return Group(*parts)


def _seen(field: ReceptiveField) -> str:
    """Down and across, if those differ."""
    return " x ".join(dict.fromkeys(f"{side.smallest}-{side.largest}" for side in field.sides))


def _input_lines(found: Inspection) -> list[str]:
    data = found.data
    counts = (
        f"{title(data)} ({some(data.classes)}), {data.train:,} "
        f"training and {data.val:,} validation images. Skipped files: {len(data.skipped_files):,}."
    )
    feeding = _feeding_lines(found.feeding, found.fit) if found.feeding else []
    return [counts, *data.notes, *feeding, *found.notes]


def _feeding_lines(feeding: Feeding, fit: str) -> list[str]:
    def origin(aspect: str, flags: str) -> str:
        said = {
            "given": "as given",
            "saved": "as saved",
            "assumed": f"assumed; set it with {flags}",
        }
        return f"({said[feeding.origins[aspect]]})"

    size = size_text(feeding.resolution)
    mean, std = (", ".join(f"{n:g}" for n in values) for values in (feeding.mean, feeding.std))
    return [
        f"Resolution: {size} px, by {fit} {origin('resolution', '--resolution')}.",
        f"Normalisation: mean {mean} and std {std} {origin('normalisation', '--mean and --std')}.",
        f"Order of classes: {some(feeding.classes)} {origin('classes', '--classes')}.",
    ]


def _projection(relevance: Relevance) -> RenderableType:
    rows, relevant = table("Variance kept", "Dimensions", "Accuracy", "t", "p"), relevance.relevant
    for row in relevance.comparisons:
        figures = f"{row.dimensions:,.0f}", percent(row.accuracy, 1), f"{row.t:.3g}", f"{row.p:.3f}"
        rows.add_row(f"{row.delta:g}", *figures, style="bold" if row is relevant else None)
    finding = f"Every projection differs from the plain network (p < {ALPHA})."
    if relevant:
        finding = (
            f"Keeping {relevant.delta:g} of the variance, in {relevant.dimensions:,.0f} of "
            f"{relevance.total:,} dimensions, it can't be told from the plain network "
            f"({relevance.accuracy:.1%}) by a paired t-test over the validation images."
        )
    return section("Relevant eigenspace", literal(finding), rows)
