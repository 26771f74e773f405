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
from bmc.report.plots import Look
from bmc.report.studies import Entry

FONT = 8.5
STYLE = {
    "figure.dpi": 200,
    "font.size": FONT,
    "axes.titlesize": FONT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E6E6E6",
    "grid.linewidth": 0.6,
    "legend.borderaxespad": 0,
    "legend.borderpad": 0.2,
    "legend.columnspacing": 1.5,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "lines.markerfacecolor": "white",
    "lines.markeredgewidth": 0.9,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a name may hold dollar signs
}
# Inches.
WIDTH, EDGE, AXES_HEIGHT, LINE = 7.0, 0.15, 2.4, 0.16
Y_AXIS, X_AXIS, HANDLE, HISTOGRAM_HEIGHT = 0.62, 0.5, 0.65, 0.65


@contextmanager
def house_style() -> Iterator[None]:
    """Whatever the user's matplotlibrc says, and leaving it as found."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def pictures(chart: Chart, look: dict[Entry, Look]) -> dict[str, bytes]:
    """By file extension."""
    pdf, png = io.BytesIO(), io.BytesIO()
    with house_style():
        figure = draw(chart, look)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # Without a date, the same numbers give the same bytes.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    # A few flat colours fit a palette, at a third of the size.
    pixels.quantize(method=Image.Quantize.MAXCOVERAGE).save(png, "png", dpi=(figure.dpi,) * 2)
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def draw(chart: Chart, look: dict[Entry, Look]) -> Figure:
    room, kind = WIDTH - 2 * EDGE, chart.panels[0].kind
    panel_width = room / len(chart.panels)
    subtitle = _wrapped(chart.subtitle, room)
    titles = [_wrapped(panel.title, panel_width - Y_AXIS) for panel in chart.panels]
    shown = [entry for entry in look if entry in chart.entries]
    axes_height, labels = AXES_HEIGHT, [_wrapped(entry.label, room - HANDLE) for entry in shown]
    if kind == "histograms":  # which label their own rows
        axes_height, labels = max(1.2, HISTOGRAM_HEIGHT * len(shown)), []
    columns = _legend_columns(labels, room)

    legend_height = 0.1 + LINE * max((_lines(*column) for column in columns), default=0)
    head = 0.42 + LINE * (_lines(subtitle) + max(map(_lines, titles)))
    height = head + axes_height + X_AXIS + legend_height
    figure = Figure(figsize=(WIDTH, height))
    inches: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top"}
    figure.text(EDGE, height - 0.1, chart.title, size=FONT + 1.5, **inches)
    figure.text(EDGE, height - 0.3, subtitle, color="#555555", **inches)

    for index, (panel, title) in enumerate(zip(chart.panels, titles, strict=True)):
        left, bottom = EDGE + index * panel_width + Y_AXIS, legend_height + X_AXIS
        size = ((panel_width - Y_AXIS - 0.05) / WIDTH, axes_height / height)
        axes = figure.add_axes((left / WIDTH, bottom / height, *size))
        axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
        axes.set_title(title, y=1.0)  # a fixed y spares a search for room
        getattr(plots, panel.kind)(axes, panel, look)
        for text in axes.texts:
            fit = (panel_width - Y_AXIS - 0.2) / _text_width(text.get_text())
            text.set_fontsize(FONT * min(1, fit))

    if labels:
        solid: Look = {"linestyle": "-"} if kind == "boxes" else {}
        figure.legend(
            [Line2D([], [], **look[entry] | solid) for entry in shown],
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
