"""What was read from the user's data."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from widthtune.data.summary import Summary
from widthtune.errors import some
from widthtune.report.text import amount, bullets, literal, section, table
from widthtune.scores import METRICS
from widthtune.settings import Augmentation
from widthtune.shapes import Size, height_width

LONG = 1.5
MOST_SETS = 20
_NOUNS = {"class": ("class", "classes"), "tags": ("tag", "tags"), "number": ("number", "numbers")}
_FITS = {
    "crop": "cropped to their centre square",
    "pad": "padded to squares",
    "stretch": "stretched",
}


def title(summary: Summary) -> str:
    count = len(summary.classes)
    return f"{summary.name}: {count:,} {_NOUNS[summary.target][count != 1]}"


def data_lines(summary: Summary, augmentation: Augmentation, size: Size = 1) -> list[str]:
    """`size` is that of the model's input, of which only the shape counts."""
    names = some((repr(name) if "," in name else name for name in summary.classes), 4)
    counts = (
        f"{title(summary)} ({names}), "
        f"{summary.train:,} training and {summary.val:,} validation images, typically "
        f"{summary.short_sides[1]} px."
    )
    if summary.sampled:
        counts += f" Short runs train on a sample of {summary.sampled:,}."
    if summary.skipped_files or summary.duplicates or summary.near_copies:
        counts += (
            f" Skipped files: {len(summary.skipped_files):,}. Duplicates: {summary.duplicates:,}. "
            f"Near copies: {summary.near_copies:,}. `widthtune data` names them."
        )
    height, width = height_width(size)
    fitted, excess = _FITS[augmentation.fit], summary.aspect
    if height != width and summary.shape:
        fitted = f"{fitted.split()[0]} to {height} × {width} px"
        excess = summary.shape[0] * width / (summary.shape[1] * height)
        excess = max(excess, 1 / excess)
    changes = [f"{fitted} (--fit)"] if excess > 1 or height != width else []
    changes.append("flipped (--no-flip for text or digits)" if augmentation.flip else "not flipped")
    changes.append(f"shifted by up to {augmentation.shift:.1%} (--shift)")
    lines = [counts, *summary.notes, *_leak(summary), f"Images are {', '.join(changes)}."]
    if excess >= LONG and augmentation.fit == "crop":
        lines.append(
            f"The crop drops {1 - 1 / excess:.0%} of a typical image; --fit pad or "
            "--fit stretch keeps it all."
        )
    if summary.target == "number" and (augmentation.flip or augmentation.shift):
        flags = "--no-flip " * bool(augmentation.flip) + "--shift 0"
        lines.append(f"If a number is a direction or a position, pass {flags}.")
    return lines


def _leak(summary: Summary) -> list[str]:
    if not (pairs := summary.near_copies_across):
        return []
    return [
        f"In your split, {len(pairs):,} of the validation images are near copies of training "
        f"images, such as {pairs[0][0]} of {pairs[0][1]}. They flatter the "
        f"{METRICS[summary.target].word}."
    ]


def _named_sets(heading: str, sets: Sequence[Sequence[str]]) -> list[RenderableType]:
    lines = [some(names) for names in sets[:MOST_SETS]]
    if len(sets) > MOST_SETS:
        lines.append(f"and {len(sets) - MOST_SETS:,} more, which --json lists")
    return [section(heading, bullets(lines))] if sets else []


def _outputs(summary: Summary) -> RenderableType:
    figures = ("Least", "Mean", "Most", "Deviation") if summary.spreads else ()
    noun = _NOUNS[summary.target][0].title()
    first = "Label" if summary.target == "class" else "Output"
    made = table(first, noun, "Train", "Validation", *figures, left=[1])
    rows = zip(summary.classes, summary.train_counts, summary.val_counts, strict=True)
    for label, (name, train, val) in enumerate(rows):
        spread = (
            amount(figure)
            for s in summary.spreads[label : label + 1]
            for figure in (s.least, s.mean, s.most, s.std)
        )
        made.add_row(str(label), literal(name), f"{train:,}", f"{val:,}", *spread)
    total = "all" if summary.target == "class" else "all images"
    made.add_row("", total, f"{summary.train:,}", f"{summary.val:,}", style="bold")
    return made


def data_report(summary: Summary) -> RenderableType:
    least, usual, most = summary.short_sides
    facts = [
        f"Short sides run from {least} to {most} px, typically {usual} px; the long side is "
        f"typically {summary.aspect:.2f} times the short one.",
        f"Duplicates: {summary.duplicates:,}. A copy of a training image, or an image under two "
        "labels, is kept out of validation.",
        f"Near copies: {summary.near_copies:,}. A hold-out keeps them on one side.",
        *summary.notes,
        *_leak(summary),
    ]
    parts: list[RenderableType] = [
        literal(title(summary), "bold"),
        section(_NOUNS[summary.target][1].title(), _outputs(summary)),
        section("Images", bullets(facts)),
        *_named_sets("Duplicates", summary.duplicate_files),
        *_named_sets("Near copies across your split, validation first", summary.near_copies_across),
        *_named_sets("Near copies", summary.near_copy_files),
    ]
    if skipped := summary.skipped_files:
        reasons = bullets(f"{file.name}: {file.reason}" for file in skipped)
        parts.append(section(f"Skipped files: {len(skipped):,}", reasons))
    return Group(*parts)
