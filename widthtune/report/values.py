"""The words and tables of an evaluation that are particular to tags and numbers."""

from widthtune.errors import some
from widthtune.report.text import amount, percent
from widthtune.trained.by_output import ValuesEvaluation, ValuesOutcome


def _of_tags(result: ValuesEvaluation) -> bool:
    return result.trained.target.kind == "tags"


def title(result: ValuesEvaluation) -> str:
    return f"{'Tags' if _of_tags(result) else 'Numbers'}, weakest first"


def output_rows(result: ValuesEvaluation) -> list[list[str]]:
    tags, text = _of_tags(result), result.trained.target.metric.text
    rows = [
        ["Tag", "Images", "Average precision", "Recall", "Precision"]
        if tags
        else ["Number", "Images", "R²", "Mean error"]
    ]
    scored = (one for one in result.per_output if one.score is not None)
    for one in sorted(scored, key=lambda one: one.score or 0):
        rest = map(text, (one.recall, one.precision)) if tags else [amount(one.mean_error)]
        rows.append([one.name, f"{one.images:,}", text(one.score), *rest])
    return rows


def output_note(result: ValuesEvaluation) -> str:
    if _of_tags(result):
        return (
            "Average precision is 100% if every image with the tag ranks above the others. Recall "
            "and precision are of the tags that `predict` gives: those likelier than not."
        )
    return (
        "R² is the share of a number's variance that is explained: 0 is no better than its mean. "
        "The mean error is absolute, and in your units."
    )


def mistake(result: ValuesEvaluation, one: ValuesOutcome) -> str:
    """Of the output that is furthest off."""
    at = result.misses([one])[0].argmax()
    name, truth, value = result.classes[at], one.truth[at], one.values[at]
    if _of_tags(result):
        return f"{name} is {'missed' if truth else 'wrongly given'} ({percent(value)})"
    return f"{name} is {amount(truth)}, taken for {amount(value)}"


def notes(result: ValuesEvaluation) -> list[str]:
    left = [one.name for one in result.per_output if one.score is None]
    return [f"Not in the score, as they don't vary here or in training: {some(left)}."] * bool(left)
