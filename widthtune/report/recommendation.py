"""A recommendation for the terminal: verdict, reasons, trials, profile, next steps."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding

from widthtune.errors import for_shell
from widthtune.models.variant import Variant
from widthtune.quantities import bytes_text, count_text, seconds_text
from widthtune.report.data import data_lines
from widthtune.report.profile import Bars
from widthtune.report.rows import aligned, filled, fits, without
from widthtune.report.text import Command, bullets, literal, percent, section
from widthtune.saturation.profile import BAND
from widthtune.search.result import Option, Recommendation
from widthtune.shapes import size_text
from widthtune.training.trial import Trial

_OWN_SCORE = "What your objective returned after a short run"
_SCORES = {
    "class": "Accuracy after a short run, as a mean over classes",
    "tags": "Mean average precision (mAP) after a short run",
    "number": "R² after a short run: the share of the variance that is explained",
}
_LIMITS: dict[str, Callable[[float], str]] = {
    "params": lambda count: f"{count_text(count)} parameters",
    "macs": lambda count: f"{count_text(count)} MACs",
    "latency": seconds_text,
    "memory": lambda count: f"{bytes_text(count)} for a training step",
}


def short_name(model: str) -> str:
    return Path(model).name if ".py:" in model else model


def verdict(result: Recommendation) -> str:
    marks = f", cut after {result.cut}" * bool(result.cut)
    marks += " (predicted, not trained)" * result.predicted
    name, pixels = short_name(result.model), result.choice.pixels
    if _kept(result):
        return f"Keep your {name} as it is, at {pixels}"
    whose = "your " if result.task.start.checkpoint else "pretrained " * result.task.pretrained
    width = "" if whose and result.width == 1 else f"width {result.width:g} and "
    return f"Use {whose}{name} at {width}{pixels}{marks}"


def _kept(result: Recommendation) -> bool:
    """Whether the advice is the user's own model."""
    own = result.stock if result.task.start.checkpoint else None
    return bool(own and own.variant == result.choice.variant)


def several(result: Recommendation) -> bool:
    return len({t.model for t in result.trials} | {option.model for option in result.front}) > 1


def headlines(result: Recommendation) -> list[str]:
    lines = []
    own = bool(result.task.start.checkpoint)
    if _kept(result) or (result.front and not own):
        params, macs = map(count_text, (result.params, result.macs))
        lines.append(f"{params} parameters and {macs} multiply-adds (MACs) an image.")
    elif result.stock:
        params, macs = (
            f"{share:.3g} times" if share > 1 else f"{100 * share:.{2 + (share > 0.99)}g}% of"
            for share in (result.params / result.stock.params, result.macs / result.stock.macs)
        )
        whose = "your" if own else "the stock"
        lines.append(f"{params} {whose} model's parameters and {macs} its multiply-adds (MACs).")
    if limits := result.budget.limits:
        used = (
            f"{getattr(result.choice, name) / limit:.0%} of {_LIMITS[name](limit)}"
            for name, limit in limits.items()
        )
        lines.append(f"Budget: it uses {' and '.join(used)}.")
    lines.append(
        f"Confidence: {result.confidence}{' (see Weak evidence)' * bool(result.warnings)}."
    )
    if result.weights and not result.task.pretrained:
        lines.append("Try --pretrained too: with weights, the same cost often buys more accuracy.")
    return lines


def _options(result: Recommendation) -> list[tuple[str, Option]]:
    named = {"Advice": result.choice, "Uncut": result.whole, "Stock": result.stock}
    named |= {"Smaller": result.smaller, "Larger": result.larger}
    if result.front:  # which shows the smaller and the larger
        marked = {result.choice.variant: ("Advice", result.choice)}
        if (own := result.stock) and (result.task.start.checkpoint or own.full_accuracy):
            marked.setdefault(
                own.variant, ("Yours" if result.task.start.checkpoint else "Stock", own)
            )
        if result.whole:
            marked.setdefault(result.whole.variant, ("Uncut", result.whole))
        front = {o.variant: ("Over" * (result.budget.share(o) > 1), o) for o in result.front}
        return [*(front | marked).values()]
    repeated = ("Smaller", "Larger")
    return [
        (name, option)
        for name, option in named.items()
        if option and not (name in repeated and option == result.whole)
    ]


def _expected(option: Option, result: Recommendation) -> str:
    if option.variant == result.choice.variant or option.expected is None:
        return ""
    margin = f" ±{(option.interval[1] - option.interval[0]) / 2:.1f}" if option.interval else ""
    return f"{option.expected + 0:+.1f}{margin}{'*' * (not option.trained)}"


def _sizes(result: Recommendation, variants: Sequence[Variant]) -> list[list[str]]:
    """A heading, then each one's axes. An axis that says nothing is left empty."""
    whole = "none" * any(variant.cut for variant in variants)
    widths = not result.task.fine_tunes or any(variant.width != 1 for variant in variants)
    rows = [["Model", "Width", "Input", "Cut"]]
    for v in variants:
        # A rectangle with its unit would not leave the table room.
        size = v.pixels if isinstance(v.resolution, int) else size_text(v.resolution)
        name = short_name(v.model) * several(result)
        rows.append([name, f"{v.width:g}" * widths, size, v.cut or whole])
    return rows


def option_rows(result: Recommendation) -> list[list[str]]:
    """A heading, then the choice and the variants beside it."""
    heading, *sizes = _sizes(result, [option for _, option in _options(result)])
    rows = [["", *heading, "Params", "MACs", "Latency", "Memory", "File", "Expected", "In full"]]
    for (name, option), size in zip(_options(result), sizes, strict=True):
        costs = (
            count_text(option.params),
            count_text(option.macs),
            seconds_text(option.latency) if option.latency else "-",
            *(bytes_text(size) if size else "" for size in (option.memory, option.file_size)),
        )
        full = "" if option.full_accuracy is None else result.scoring.text(option.full_accuracy)
        rows.append([name, *size, *costs, _expected(option, result), full])
    return filled(rows)


def option_note(result: Recommendation) -> str:
    rows = option_rows(result)
    note = "The most accurate for each cost. " * bool(result.front)
    note += "Over: beyond the budget. " * any(row[0] == "Over" for row in rows)
    note += "Width: as a multiple of the stock model's. " * ("Width" in rows[0])
    budget = result.budget
    runtime = budget.runtime or f"PyTorch on {result.device}"
    note += f"Latency: a batch of {budget.latency_batch}, by {runtime}."
    note += f" Memory: a training step of {budget.step_batch} images." * ("Memory" in rows[0])
    if expected := "".join(_expected(option, result) for _, option in _options(result)):
        points = "points" if result.scoring.in_percent else "hundredths"
        note += f" Expected: {points} of final {result.scoring.word} against the advice"
        note += ", with the range that holds four times in five." if "±" in expected else "."
        note += " * Not trained." * ("*" in expected)
    return note


def trial_rows(result: Recommendation) -> list[list[str]]:
    heading, *sizes = _sizes(result, [trial.variant for trial in result.trials])
    rows = [[*heading, "Steps", result.scoring.heading, "Used", "Time", "Idle layers"]]
    for trial, size in zip(result.trials, sizes, strict=True):
        accuracy = trial.failure or result.scoring.text(trial.score)
        used, idle = percent(trial.mean_saturation), _idle(trial) * (not result.front)
        alike = (t for t in result.trials if (t.variant, t.steps) == (trial.variant, trial.steps))
        slower = any(other.run.recipe.lr > trial.run.recipe.lr for other in alike)
        steps = str(trial.steps or "frozen") + ", lower rate" * slower
        rows.append([*size, steps, accuracy, used, seconds_text(trial.seconds), idle])
    return filled(rows)


def trial_note(result: Recommendation) -> str:
    score = _SCORES[result.data.target] if result.data else _OWN_SCORE
    return (
        f"{score}. It is below the final one, and only compares the sizes. "
        "Used: the share of a layer's width that carries its variance (its saturation), as a mean "
        "over layers."
    )


def _idle(trial: Trial) -> str:
    if not trial.tails:
        return "none" if trial.layers else ""
    tail = min(trial.tails, key=lambda tail: tail.ratio)
    return f"{tail.start + 1}-{tail.stop} of {len(trial.layers)}"


def chosen_trial(result: Recommendation) -> Trial | None:
    ours = (t for t in reversed(result.trials) if t.variant == result.choice.variant)
    return next((trial for trial in ours if trial.layers), None)


def _profile(result: Recommendation) -> RenderableType | None:
    """For a cut, a run that went on past it, so that what is cut off can be seen."""
    trial, kept = chosen_trial(result), result.kept_layers
    if kept:
        deeper = [
            t
            for t in result.trials
            if t.model == result.model and any(layer.name not in kept for layer in t.layers)
        ]
        trial = max(
            reversed(deeper), key=lambda t: t.resolution == result.resolution, default=trial
        )
    if not trial or result.task.fine_tunes:  # there it says more of the weights than of the images
        return None
    cut = (result.cut, kept) if result.cut and kept else None
    notes = [
        "The marks are where the mean of a network that is just wide enough lies."
    ] * result.band_applies
    notes += ["Late layers learn last, so some look idle after any short run."] * bool(trial.tails)
    return section(
        f"How much of each layer is used ({trial.variant.label})",
        Bars(trial.profile, band=BAND if result.band_applies else None, cut=cut),
        literal(" ".join(notes), "dim"),
    )


def data_read(result: Recommendation) -> list[str]:
    data = result.data
    return data_lines(data, result.task.augmentation, result.resolution) if data else []


def commands(result: Recommendation) -> list[str]:
    task = result.task
    extras = f", cut={result.cut!r}" * bool(result.cut) + ", pretrained=True" * task.pretrained
    extras += f", channels={result.channels}" * (result.channels > 3)
    build = "model = result.build_model()"
    if not result.data:
        return [build]
    inherits = task.start.checkpoint or (task.pretrained and result.width != 1)
    if inherits and task.model and task.data:
        build = f"widthtune.Recommendation.load({str(result.directory)!r}).build_model()"
    elif task.model and not inherits:
        build = (
            f"widthtune.create_model({task.model!r}, width={result.width:g}, "
            f"resolution={result.resolution}, num_classes={result.num_classes}{extras})"
        )
    if not (task.model and task.data):
        return [build, f"result.train({'' if task.data else 'data=data'})"]
    here, folder = Path.cwd(), result.directory
    shown = str(folder.relative_to(here) if folder.is_relative_to(here) else folder)
    return [build, f"widthtune train {for_shell('./' * shown.startswith('-') + shown)}"]


def _option_tables(rows: list[list[str]]) -> RenderableType:
    """In two, if one would be too wide."""
    bold = [row[0] == "Advice" for row in rows[1:]]
    if fits(rows):
        return aligned(rows, bold)
    parts = ("Latency", "Memory", "File"), ("Params", "MACs", "Expected", "In full")
    first, second = (aligned(without(rows, *names), bold) for names in parts)
    return Group(first, "", second)


def recommendation_report(result: Recommendation) -> RenderableType:
    overview, chosen = _option_tables(option_rows(result)), chosen_trial(result)
    parts: list[RenderableType] = [
        literal(verdict(result), "bold yellow" if result.confidence == "low" else "bold green"),
        *map(literal, headlines(result)),
        "",
        Padding(Group(overview, literal(option_note(result), "dim")), (0, 0, 0, 2), expand=False),
        section("Why", bullets(result.reasons)),
    ]
    if result.warnings:
        parts.append(section("Weak evidence", bullets(result.warnings), style="bold yellow"))
    if result.trials:
        trials = aligned(trial_rows(result), [trial is chosen for trial in result.trials])
        parts.append(section("Short runs", trials, literal(trial_note(result), "dim")))
    parts += filter(None, [_profile(result)])
    if result.task.pretrained and result.weights:
        parts.append(section("Weights", bullets(result.weights.values())))
    if lines := data_read(result):
        parts.append(section("Data", bullets(lines)))
    if not _kept(result):
        parts.append(section("Build it in Python" + ", or train it in full" * bool(result.data)))
        parts += map(Command, commands(result))
    return Group(*parts)
