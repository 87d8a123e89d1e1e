"""A recommendation or an evaluation as one HTML file that needs no network."""

import io
from base64 import b64encode
from html import escape
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from widthtune.report import evaluation, recommendation, values
from widthtune.report.plots import curve_plots, figures, render
from widthtune.report.training import curve_note
from widthtune.search.result import Recommendation
from widthtune.trained.outcomes import Scored


def _page(template: str, drawn: dict[str, Figure], **names: Any) -> str:
    environment = Environment(loader=PackageLoader("widthtune.report", "."), autoescape=True)
    plots = {name: b64encode(render(figure, "svg")).decode() for name, figure in drawn.items()}
    return environment.get_template(template).render(plots=plots, **names)


def html_report(result: Recommendation) -> str:
    data = recommendation.data_read(result)
    return _page("report.html", figures(result), result=result, words=recommendation, data=data)


def _jpeg(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return b64encode(file.getvalue()).decode()


def evaluation_page(result: Scored[Any]) -> str:
    curve, shown = result.trained.curve, zip(result.mistakes, result.thumbnails, strict=False)
    return _page(
        "evaluation.html",
        curve_plots(curve, result.trained.target.metric) if len(curve) > 1 else {},
        result=result,
        words=evaluation,
        values=None if result.trained.target.kind == "class" else values,
        mistakes=[(one, _jpeg(pixels)) for one, pixels in shown if pixels is not None],
        curve_note=curve_note(result.trained),
    )


def framed(page: str) -> str:
    """For a notebook: a frame keeps the page's styles out of it."""
    return f'<iframe srcdoc="{escape(page)}" style="width:100%;height:40rem;border:0"></iframe>'
