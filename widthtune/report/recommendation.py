"""A recommendation for the terminal: verdict, reasons, trials, profile, next steps."""

import shlex
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table

from widthtune.quantities import count_text, seconds_text
from widthtune.report.data import data_lines
from widthtune.report.profile import Bars
from widthtune.report.text import Command, bullets, literal, percent, section, table
from widthtune.search.result import Option, Recommendation
from widthtune.training.trial import Trial

NOT_FINAL = "Short-run accuracy is not final accuracy: it only compares the sizes."


def verdict(result: Recommendation) -> str:
    name = (
        Path(result.task.model_name).name
        if ".py:" in result.task.model_name
        else result.task.model_name
    )
    marks = " (predicted, not trained)" * result.predicted
    return f"Use {name} at width {result.width:g} and {result.resolution} px{marks}"


def saving(result: Recommendation) -> str:
    sure = f"Confidence: {result.confidence}{' (see Weak evidence)' * bool(result.warnings)}."
    if not result.stock:
        return sure
    params, macs = (
        f"{share:.3g} times" if share > 1 else f"{100 * share:.{2 + (share > 0.99)}g}% of"
        for share in (result.params / result.stock.params, result.macs / result.stock.macs)
    )
    return f"{params} the stock model's parameters and {macs} its MACs. {sure}"


def option_rows(result: Recommendation) -> list[list[str]]:
    """A heading, then the choice and the sizes beside it."""
    verified = result.choice.full_accuracy is not None
    rows = [
        ["", "Width", "Input", "Parameters", "MACs", "Latency", "Expected", *["In full"] * verified]
    ]
    named = {
        "Advice": result.choice,
        "Stock": result.stock,
        "Smaller": result.smaller,
        "Larger": result.larger,
    }

    def expected(option: Option) -> str:
        if option is result.choice or option.loss is None:
            return ""
        change = "similar" if abs(option.loss) < 0.5 else f"{-option.loss:+.1f} pt"
        return change + "*" * (not option.trained)

    for name, option in named.items():
        if option:
            costs = count_text(option.params), count_text(option.macs), seconds_text(option.latency)
            full = [percent(option.full_accuracy, 1)] * verified
            rows.append(
                [
                    name,
                    f"{option.width:g}",
                    f"{option.resolution} px",
                    *costs,
                    expected(option),
                    *full,
                ]
            )
    return rows


def option_note(result: Recommendation) -> str:
    note = f"Latency: a batch of {result.budget.latency_batch} on {result.device}."
    if expected := "".join(row[6] for row in option_rows(result)[1:]):
        note += " Expected: final accuracy against the advice, roughly."
        note += " * Not trained." * ("*" in expected)
    return note


def trial_rows(result: Recommendation) -> list[list[str]]:
    rows = [["Width", "Input", "Steps", "Accuracy", "Saturation", "Time", "Deepest tail"]]
    for trial in result.trials:
        figures = percent(trial.balanced_accuracy, 1), percent(trial.mean_saturation)
        size = f"{trial.width:g}", f"{trial.resolution} px", str(trial.steps)
        rows.append([*size, *figures, seconds_text(trial.seconds), trial.failure or _tail(trial)])
    return rows


def _tail(trial: Trial) -> str:
    if not trial.tails:
        return "none"
    tail = min(trial.tails, key=lambda tail: tail.ratio)
    place = "first" if tail.start == 0 else "last" if tail.stop == len(trial.layers) else "middle"
    return f"{place} {tail.stop - tail.start}, ratio {tail.ratio:.2f}"


def chosen_trial(result: Recommendation) -> Trial | None:
    size = result.width, result.resolution
    return next(
        (t for t in result.trials if (t.width, t.resolution) == size and not t.failure), None
    )


def commands(result: Recommendation) -> list[str]:
    task = result.task
    extras = ", pretrained=True" * task.pretrained + f", channels={result.channels}" * (
        result.channels > 3
    )
    build = "model = result.build_model()"
    if task.model:
        build = (
            f"widthtune.create_model({task.model!r}, width={result.width:g}, "
            f"resolution={result.resolution}, num_classes={len(result.data.classes)}{extras})"
        )
    if not (task.model and task.data):
        return [build, f"result.train({'' if task.data else 'data=data'})"]
    here, folder = Path.cwd(), result.directory
    shown = str(folder.relative_to(here) if folder.is_relative_to(here) else folder)
    return [build, f"widthtune train {shlex.quote('./' * shown.startswith('-') + shown)}"]


def _table(rows: list[list[str]], left: list[int], bold: list[bool]) -> Table:
    made = table(*rows[0], left=left)
    for row, strong in zip(rows[1:], bold, strict=True):
        made.add_row(*row, style="bold" if strong else None)
    return made


def recommendation_report(result: Recommendation) -> RenderableType:
    options, chosen = option_rows(result), chosen_trial(result)
    parts: list[RenderableType] = [
        literal(verdict(result), "bold yellow" if result.confidence == "low" else "bold green"),
        literal(saving(result)),
        "",
        Padding(
            _table(options, [0], [row[0] == "Advice" for row in options[1:]]),
            (0, 0, 0, 2),
            expand=False,
        ),
        Padding(literal(option_note(result), "dim"), (0, 0, 0, 2), expand=False),
        section("Why", bullets(result.reasons)),
    ]
    if result.warnings:
        parts.append(section("Weak evidence", bullets(result.warnings), style="bold yellow"))
    if result.trials:
        trials = _table(trial_rows(result), [6], [trial is chosen for trial in result.trials])
        note = f"{NOT_FINAL} It is a mean over classes."
        parts.append(section("Trials", trials, literal(note, "dim")))
    if chosen:
        title = f"Saturation at width {result.width:g} and {result.resolution} px"
        bars: list[RenderableType] = [Bars(chosen.profile)]
        if chosen.tails:
            bars.append(
                literal(
                    "Late layers learn last, so a short run's tail matters only if deep.", "dim"
                )
            )
        parts.append(section(title, *bars))
    parts.append(section("Data", bullets(data_lines(result.data, result.task.augmentation))))
    parts += [section("Build it in Python, or train it in full"), *map(Command, commands(result))]
    return Group(*parts)
