"""What was read from the user's data."""

from rich.console import Group, RenderableType

from widthtune.data.images import Summary
from widthtune.report.text import bullets, literal, section, table
from widthtune.training.task import Augmentation

LONG = 1.5
_FITS = {
    "crop": "cropped to their centre square",
    "pad": "padded to squares",
    "stretch": "stretched",
}


def data_lines(summary: Summary, augmentation: Augmentation) -> list[str]:
    counts = (
        f"{summary.name}: {len(summary.classes):,} classes, {summary.train:,} training and "
        f"{summary.val:,} validation images, typically {summary.short_sides[1]} px."
    )
    if summary.sampled:
        counts += f" Short runs train on a sample of {summary.sampled:,}."
    if summary.skipped_files or summary.duplicates:
        counts += (
            f" Skipped files: {len(summary.skipped_files):,}. Duplicates, kept out of validation: "
            f"{summary.duplicates:,}. `widthtune data` has the details."
        )
    changes = [f"{_FITS[augmentation.fit]} (--fit)"] if summary.aspect > 1 else []
    changes.append("flipped (--no-flip for text or digits)" if augmentation.flip else "not flipped")
    changes.append(f"shifted by up to {augmentation.shift:.1%} (--shift)")
    lines = [counts, *summary.notes, f"Images are {', '.join(changes)}."]
    if summary.aspect >= LONG and augmentation.fit == "crop":
        lines.append(
            f"The crop drops {1 - 1 / summary.aspect:.0%} of a typical image; --fit pad or "
            "--fit stretch keeps it all."
        )
    return lines


def data_report(summary: Summary) -> RenderableType:
    least, usual, most = summary.short_sides
    classes = table("Label", "Class", "Train", "Validation", left=[1])
    rows = zip(summary.classes, summary.train_counts, summary.val_counts, strict=True)
    for label, (name, train, val) in enumerate(rows):
        classes.add_row(str(label), literal(name), f"{train:,}", f"{val:,}")
    classes.add_row("", "all", f"{summary.train:,}", f"{summary.val:,}", style="bold")
    facts = [
        f"Short sides run from {least} to {most} px, typically {usual} px; the long side is "
        f"typically {summary.aspect:.2f} times the short one.",
        f"Duplicates: {summary.duplicates:,}. A copy of a training image, or an image under two "
        "labels, is kept out of validation.",
        *summary.notes,
    ]
    parts: list[RenderableType] = [
        literal(f"{summary.name}: {len(summary.classes):,} classes", "bold"),
        section("Classes", classes),
        section("Images", bullets(facts)),
    ]
    if skipped := summary.skipped_files:
        reasons = bullets(f"{file.name}: {file.reason}" for file in skipped)
        parts.append(section(f"Skipped files: {len(skipped):,}", reasons))
    return Group(*parts)
