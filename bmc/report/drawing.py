"""A chart as PDF and PNG.

The layout is worked out in inches from the measured text. Matplotlib's own layout engines would
draw everything several times, and cannot wrap a long title or grow the figure for a long legend.
"""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from PIL import Image

from bmc.report import plots
from bmc.report.charts import Chart
from bmc.report.looks import Looks

FONT = 7
STYLE = {
    "figure.dpi": 250,
    "font.size": FONT,
    "axes.titlesize": FONT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.titlepad": 3,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0.2,
    "legend.columnspacing": 1,
    "legend.frameon": False,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 0.9,
    "lines.markersize": 3.4,
    "lines.markeredgewidth": 0.8,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a name may hold dollar signs
}
# Inches. A figure is as wide as one column of a two-column paper, so its type is never scaled down.
WIDTH, EDGE, LINE = 3.25, 0.04, 0.13
Y_AXIS, X_AXIS, HANDLE, ROW_HEIGHT = 0.48, 0.4, 0.38, 0.45
AXES_HEIGHT, ALL_AXES_HEIGHT = 1.8, 4.4


@contextmanager
def house_style() -> Iterator[None]:
    """Whatever the user's matplotlibrc says, and leaving it as found."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def pictures(chart: Chart, looks: Looks) -> dict[str, bytes]:
    """By file extension."""
    pdf, png = io.BytesIO(), io.BytesIO()
    with house_style():
        figure = draw(chart, looks)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # Without a date, the same numbers give the same bytes.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    # A few flat colours fit a palette, at a third of the size.
    pixels.quantize(method=Image.Quantize.MAXCOVERAGE).save(png, "png", dpi=(figure.dpi,) * 2)
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def draw(chart: Chart, looks: Looks) -> Figure:
    """The panels one above the other, and one legend below them."""
    panels = [panel for panel in chart.panels if panel.data]
    room, axes_width = WIDTH - 2 * EDGE, WIDTH - 2 * EDGE - Y_AXIS - 0.05
    heading, subtitle = _wrapped(chart.title, room / 1.15), _wrapped(chart.subtitle, room)
    titles = [_wrapped(panel.title, axes_width) for panel in panels]
    shown = [] if panels[0].has_rows else chart.labels
    labels = [_wrapped(label, room - HANDLE) for label in shown]
    columns = _legend_columns(labels, room)

    axes_height = float(np.clip(ALL_AXES_HEIGHT / len(panels), 1.1, AXES_HEIGHT))
    if panels[0].has_rows:
        axes_height = max(1.2, ROW_HEIGHT * len(chart.labels))
    legend_height = 0.06 + LINE * max((_lines(*column) for column in columns), default=0)
    head = 0.12 + LINE * (1.15 * _lines(heading) + _lines(subtitle))
    height = head + len(panels) * (axes_height + X_AXIS) + LINE * _lines(*titles) + legend_height
    figure = Figure(figsize=(WIDTH, height))
    inches: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top"}
    figure.text(EDGE, height - EDGE, heading, size=FONT + 1, **inches)
    below_heading = height - EDGE - 1.15 * LINE * _lines(heading)
    figure.text(EDGE, below_heading, subtitle, color="#555555", **inches)

    top = height - head
    for panel, title in zip(panels, titles, strict=True):
        bottom = top - LINE * _lines(title) - axes_height
        place = np.divide((EDGE + Y_AXIS, bottom, axes_width, axes_height), (WIDTH, height) * 2)
        axes = figure.add_axes(tuple(place))
        axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
        axes.set_title(title, y=1.0)  # a fixed y spares a search for room
        getattr(plots, panel.kind)(axes, panel, looks)
        for text in axes.texts:
            text.set_fontsize(FONT * min(1, (axes_width - 0.15) / _text_width(text.get_text())))
        top = bottom - X_AXIS

    if labels:
        no_line = plots.NO_LINE if panels[0].kind in ("boxes", "costs") else {}
        figure.legend(
            [Line2D([], [], **looks[label] | no_line) for label in shown],
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, legend_height / height),
            ncols=len(columns),
        )
    return figure


def _legend_columns(labels: list[str], room: float) -> list[np.ndarray]:
    """The labels in the fewest rows that fit, split as Matplotlib splits them."""
    widths = np.array([max(map(_text_width, label.splitlines())) for label in labels]) + HANDLE
    for rows in range(1, len(labels) + 1):
        count = ceil(len(labels) / rows)
        if count == 1 or sum(map(max, np.array_split(widths, count))) <= room:
            return np.array_split(labels, count)
    return []


def _lines(*texts: str) -> int:
    return sum(len(text.splitlines()) for text in texts)


@cache
def _text_width(text: str) -> float:
    font = FontProperties(size=FONT)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def _wrapped(text: str, inches: float) -> str:
    lines: list[str] = []
    for line in filter(str.strip, text.splitlines()):
        characters = len(line)
        while max(map(_text_width, textwrap.wrap(line, characters))) > inches:
            characters = characters * 9 // 10
        lines += textwrap.wrap(line, characters)
    return "\n".join(lines)
