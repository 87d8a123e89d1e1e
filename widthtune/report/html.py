"""A recommendation as one HTML file that needs no network."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader

from widthtune.report import recommendation as words
from widthtune.report.data import data_lines
from widthtune.report.plots import figures, render
from widthtune.search.result import Recommendation


def html_report(result: Recommendation) -> str:
    environment = Environment(loader=PackageLoader("widthtune.report", "."), autoescape=True)
    plots = {
        name: b64encode(render(figure, "svg")).decode() for name, figure in figures(result).items()
    }
    data = data_lines(result.data, result.task.augmentation)
    template = environment.get_template("report.html")
    return template.render(result=result, words=words, plots=plots, data=data)
