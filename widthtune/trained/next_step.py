"""What `inspect` would try next, and the command for it."""

from dataclasses import asdict, dataclass

from widthtune.errors import for_shell
from widthtune.forecast.prior import THINNING
from widthtune.models.scaling import NARROWEST, WIDEST
from widthtune.models.variant import Variant
from widthtune.saturation.profile import Profile
from widthtune.shapes import size_text
from widthtune.trained.diagnosis import State, Verdict, band_for
from widthtune.training.task import Task


@dataclass(frozen=True)
class NextStep:
    advice: str
    width: float | None  # the one to try, if another is called for
    commands: tuple[str, ...]  # none if the model or the data was a Python object


def _width_in_band(width: float, mean: float, band: tuple[float, float]) -> float:
    """In eighths of this width, and at most four times either way."""
    aim = sum(band) / 2
    factor = (mean / (1 - mean + 1e-6) * (1 - aim) / aim) ** (1 / THINNING)
    return min(max(NARROWEST, width * round(8 * min(max(factor, 0.25), 4)) / 8), WIDEST)


def next_step(
    size: Variant, profile: Profile, state: State, verdict: Verdict, task: Task
) -> NextStep:
    width = None
    if verdict in ("too wide", "too narrow"):
        width = _width_in_band(size.width, profile.mean, band_for(state == "short run"))
    # Weights can be narrowed, but a wider network starts anew.
    kept = state != "short run" and verdict != "too narrow"
    flags = {"model": task.model, "data": task.data, "val": task.val} | asdict(task.options)
    flags |= asdict(task.start) if kept else {}
    words = [
        word
        for name, value in flags.items()
        if value is not None
        for word in (f"--{name}", _typed(value))
    ]
    words += ["--pretrained"] * (kept and state == "pretrained")
    commands = [for_shell("widthtune", "recommend", *words)]
    advice = (
        "Have smaller sizes tried, with these weights kept."
        if kept
        else "Have other sizes compared."
    )
    if width:
        how = "with these weights kept" if kept else "from scratch"
        advice = (
            f"Try width {width:g}, {how}. The first command trains it, and the second searches."
        )
        own = ["--width", f"{width:g}", "--resolution", size_text(size.resolution)]
        commands.insert(
            0,
            for_shell(
                "widthtune", "train", *words, *own, *["--cut", size.cut or ""] * bool(size.cut)
            ),
        )
    return NextStep(advice, width, tuple(commands) if task.model and task.data else ())


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
