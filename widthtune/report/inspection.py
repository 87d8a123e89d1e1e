"""One model's diagnosis, profile, probes and projection."""

from rich.console import Group, RenderableType

from widthtune.report.profile import Bars
from widthtune.report.text import bullets, literal, percent, section, table
from widthtune.saturation.profile import BAND
from widthtune.saturation.relevance import ALPHA, Relevance
from widthtune.trained.diagnosis import TRAINED_BAND
from widthtune.trained.inspection import Inspection


def inspection_report(found: Inspection) -> RenderableType:
    verdict = "no verdict on its width" if found.verdict == "unknown" else found.verdict
    size = f"width {found.width:g} and {found.resolution} px"
    parts: list[RenderableType] = [
        literal(
            f"{found.model} at {size} ({found.state}): {verdict}",
            "bold",
        )
    ]
    if found.accuracy is not None:
        caveat = ", which is not final accuracy" * (found.state == "short run")
        parts.append(literal(f"Validation accuracy: {found.accuracy:.1%}{caveat}."))
    columns = {
        "sees px": {
            name: f"{f.smallest}-{f.largest}" for name, f in found.receptive_fields.items()
        },
        "probe": {name: percent(accuracy) for name, accuracy in found.probes.items()},
    }
    band = BAND if found.state == "short run" else TRAINED_BAND
    parts += [
        section("Diagnosis", bullets(found.diagnosis)),
        section("Saturation", Bars(found.profile, columns, band)),
    ]
    if found.relevance:
        parts.append(_projection(found.relevance))
    return Group(*parts)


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
