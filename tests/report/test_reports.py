"""Set UPDATE_GOLDEN=1 to write the golden files anew."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import escape
from pathlib import Path

import pytest
from PIL import Image

from widthtune import Profile, Recommendation
from widthtune.report.html import html_report
from widthtune.report.recommendation import recommendation_report
from widthtune.report.text import as_text
from widthtune.saturation.profile import Layer

HERE = Path(__file__).parent
NASTY = "<b>[red]é $x$</b>"


@pytest.fixture
def result():
    return replace(
        Recommendation.load(HERE.parent / "stored/format-1"), directory=Path.cwd() / "runs/demo"
    )


@pytest.mark.parametrize("width", [80, 120])
def test_golden(width):
    result = replace(
        Recommendation.load(HERE.parent / "stored/format-2"), directory=Path.cwd() / "runs/demo"
    )
    text, golden = (
        as_text(recommendation_report(result), width) + "\n",
        HERE / f"golden-{width}.txt",
    )
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text)
    assert text == golden.read_text() and max(map(len, text.splitlines())) <= width


def test_names_stay_text(result):
    named = replace(result, data=replace(result.data, name=NASTY + "\x1b[2J"), reasons=(NASTY,))
    assert str(named).count(NASTY) == 2 and "\x1b" not in str(named)
    assert NASTY in str(Profile((Layer(NASTY, 8, 2),)))
    assert "<b>" not in html_report(named) and escape(NASTY) in html_report(named)
    assert escape(escape(NASTY)) in named._repr_html_()


def test_plots_save(result):
    result.save_plots("plots")
    result.save_plots("plots", "svg")
    assert (
        Image.open("plots/accuracy.png").width > 500
        and "<svg" in Path("plots/trial-1.svg").read_text()
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_fits_a_desktop_and_a_phone_offline(result, tmp_path):
    page = html_report(result)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    frames = "".join(
        f'<iframe width="{width}" height="9000" srcdoc="{escape(page)}"></iframe>'
        for width in (1280, 360)
    )
    script = """onload = () => document.title = Array.from(frames, ({document: page}) => [
        page.documentElement.scrollWidth <= page.documentElement.clientWidth,
        [...page.images].filter(image => image.naturalWidth && image.width > 300).length])"""
    (tmp_path / "page.html").write_text(f"<meta charset=utf-8>{frames}<script>{script}</script>")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    plots = 2 + len(result.trials)
    assert f"<title>true,{plots},true,{plots}</title>" in shown
