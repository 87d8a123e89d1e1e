"""The reports' plots. They use no pyplot, so they leave the caller's backend alone."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

from widthtune.report.recommendation import several, short_name
from widthtune.saturation.profile import BAND
from widthtune.scores import Metric
from widthtune.search.result import Recommendation
from widthtune.shapes import side_of, size_text
from widthtune.training.curve import Point
from widthtune.training.trial import Trial

BLUE, GREEN, AMBER, RED = "#3b6fb6", "#2e8b57", "#d99000", "#b3261e"
_MEASURES = {
    "macs": "MACs an image",
    "params": "Parameters",
    "latency": "Seconds",
    "memory": "Bytes",
}


def _axes(height: float = 3.4) -> tuple[Figure, Axes]:
    figure = Figure((4.6, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _scored(result: Recommendation) -> list[Trial]:
    """Those of the greatest length, as only they can be compared."""
    scored = [t for t in result.trials if not t.failure and t.model == result.model]
    return [trial for trial in scored if trial.steps == max(other.steps for other in scored)]


def _plain(text: str) -> str:
    """Matplotlib would read a module's name between dollars as a formula."""
    return text.replace("$", r"\$")


def accuracy_plot(result: Recommendation) -> Figure:
    figure, axes = _axes()
    trials = _scored(result)
    for side, pixels, cut in sorted({(t.side, t.run.pixels, t.cut or "") for t in trials}):
        line = sorted(
            (t.macs, t.score or 0, t.width) for t in trials if (t.side, t.cut or "") == (side, cut)
        )
        label = _plain(f"{pixels}{f', cut after {cut}' * bool(cut)}")
        axes.plot(*[*zip(*line, strict=True)][:2], "s--" if cut else "o-", label=label)
        for macs, accuracy, width in line:
            axes.annotate(
                f"×{width:g}",
                (macs, accuracy),
                (0, -16),
                textcoords="offset points",
                ha="center",
                size=8,
            )
    axes.axvline(result.macs, color=RED, linestyle=":", label="advice")
    chosen = [t for t in trials if t.variant == result.choice.variant]
    axes.scatter(
        [t.macs for t in chosen],
        [t.score or 0 for t in chosen],
        180,
        "none",
        edgecolors=RED,
    )
    costs = [result.macs, *(trial.macs for trial in trials)]
    _against_cost(axes, costs, "MACs an image", "Short-run", result.scoring)
    return figure


def _against_cost(axes: Axes, costs: Sequence[float], cost: str, when: str, metric: Metric) -> None:
    axes.set(xscale="log", xlabel=cost, ylabel=f"{when} {metric.word}")
    axes.set_xlim(min(costs) / 1.6, max(costs) * 1.6)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5) if max(costs) < 30 * min(costs) else (1,)),
        major_formatter=EngFormatter(),
        minor_formatter=NullFormatter(),
    )
    if metric.in_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.margins(y=0.15)
    axes.legend(frameon=False, fontsize=9)


def front_plot(result: Recommendation) -> Figure:
    """Against what the budget limits."""
    figure, axes = _axes()
    measure, limit = next(iter(result.budget.limits.items()), ("macs", None))
    front, level = (
        [option for option in result.front if getattr(option, measure)],
        result.expected_score or 0,
    )
    costs = [getattr(option, measure) for option in front]
    scores = [level + (option.expected or 0) / 100 for option in front]
    axes.plot(
        *zip(*sorted(zip(costs, scores, strict=True)), strict=True), color="lightgrey", zorder=0
    )
    colours = {name: f"C{n}" for n, name in enumerate(dict.fromkeys(o.model for o in front))}
    for option, cost, score in zip(front, costs, scores, strict=True):
        low, high = option.interval or (0, 0)
        axes.errorbar(cost, score, (high - low) / 200, marker="o", color=colours[option.model])
        size = (
            option.pixels
            + f"\n×{option.width:g}" * (option.width != 1)
            + "\ncut" * bool(option.cut)
        )
        axes.annotate(size, (cost, score), (5, -4), textcoords="offset points", size=7, va="top")
    for name, colour in colours.items():
        axes.plot([], [], "o", color=colour, label=_plain(short_name(name)))
    axes.scatter(getattr(result.choice, measure), level, 180, "none", edgecolors=RED)
    if limit:
        axes.axvline(limit, color=RED, linestyle=":", label="budget")
    _against_cost(axes, [*costs, limit or costs[0]], _MEASURES[measure], "Expected", result.scoring)
    return figure


def saturation_map(result: Recommendation) -> Figure:
    figure, axes = _axes()
    trials = _scored(result)
    widths = sorted({result.width, *(trial.width for trial in trials)})
    sides = sorted({result.resolution, *(trial.resolution for trial in trials)}, key=side_of)
    grid = np.full((len(widths), len(sides)), np.nan)
    for trial in sorted(trials, key=lambda trial: trial.cut == result.cut):
        grid[widths.index(trial.width), sides.index(trial.resolution)] = trial.mean_saturation
    stops = [
        (0, "#9dc0ee"),
        (BAND[0] - 1e-3, "#d6e5f8"),
        (BAND[0], "#9fd9b4"),
        (BAND[1], "#9fd9b4"),
    ]
    colours = LinearSegmentedColormap.from_list(
        "band", [*stops, (BAND[1] + 1e-3, "#fdeccb"), (1, AMBER)]
    )
    image = axes.pcolormesh(
        grid, cmap=colours if result.band_applies else "Wistia", vmin=0, vmax=1, edgecolors="white"
    )
    for (row, column), mean in np.ndenumerate(grid):
        text, colour = ("not run", "grey") if np.isnan(mean) else (f"{mean:.0%}", "black")
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    corner = sides.index(result.resolution), widths.index(result.width)
    axes.add_patch(
        Rectangle(corner, 1, 1, fill=False, edgecolor=RED, linewidth=2, clip_on=False, zorder=3)
    )
    axes.set_xticks(np.arange(len(sides)) + 0.5, [f"{size_text(side)} px" for side in sides])
    axes.set_yticks(np.arange(len(widths)) + 0.5, [f"{width:g}" for width in widths])
    axes.set(xlabel="Resolution", ylabel="Width")
    figure.colorbar(image, format=PercentFormatter(1), label="Mean saturation")
    return figure


def profile_plot(trial: Trial, result: Recommendation) -> Figure:
    figure, axes = _axes(2.2)
    idle = {index for tail in trial.tails for index in range(tail.start, tail.stop)}
    colours = [AMBER if index in idle else BLUE for index in range(len(trial.layers))]
    if result.band_applies:
        axes.axhspan(*BAND, color=GREEN, alpha=0.25, linewidth=0)
    kept = result.kept_layers if trial.model == result.model else None
    if kept and (count := sum(x.name in kept for x in trial.layers)) < len(colours):
        axes.axvline(count + 0.5, color=RED)
    axes.bar(
        range(1, len(colours) + 1), [layer.saturation for layer in trial.layers], color=colours
    )
    axes.axhline(trial.mean_saturation or 0, color="black", linestyle="--", linewidth=1)
    axes.set(xlabel="Layer", ylabel="Saturation", ylim=(0, 1))
    axes.locator_params("x", integer=True)
    name = f"{short_name(trial.model)}\n" * several(result)
    axes.set_title(_plain(f"{name}{trial.variant.label}, {trial.steps} steps"), size=10)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def curve_plots(curve: Sequence[Point], metric: Metric) -> dict[str, Figure]:
    made, epochs = {}, [point.epoch for point in curve]
    for name, field in (("Training loss", "loss"), ("Validation score", "score")):
        made[name], axes = _axes(2.6)
        values = np.array([getattr(point, field) for point in curve], float)
        axes.plot(epochs, values, "o-", color=BLUE, markersize=3)
        axes.set(xlabel="Epoch", ylabel=name)
    if metric.in_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return made


def figures(result: Recommendation) -> dict[str, Figure]:
    made = {"front": front_plot(result)} if result.front else {}
    if not (result.task.fine_tunes and result.front):
        made |= {"accuracy": accuracy_plot(result), "saturation": saturation_map(result)}
    for number, trial in enumerate(result.trials, 1):
        if trial.layers:
            made[f"trial-{number}"] = profile_plot(trial, result)
    return made


def render(figure: Figure, kind: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, dpi=200)
    return buffer.getvalue()
