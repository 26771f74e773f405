"""A chart as PDF and PNG.

The layout is worked out in inches from the measured text. Matplotlib's own layout engines would
draw everything several times, and cannot wrap a long title or grow the figure for a long legend.
"""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from PIL import Image

from bmc.report.charts import Chart, Panel
from bmc.report.studies import Entry

# From Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = {"vanilla": "#333333", "mc_dropout": "#E69F00", "bmc": "#0072B2", "ensemble": "#CC79A7"}
OTHER_COLOUR = "#009E73"
MARKERS = "os^DvPX<>*hp"
DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.2, 2.6))]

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
    "lines.linewidth": 1.3,
    "lines.markersize": 3.6,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a name may hold dollar signs
}
# Inches.
WIDTH, EDGE, AXES_HEIGHT, LINE = 7.0, 0.15, 2.4, 0.16
Y_AXIS, X_AXIS, HANDLE = 0.62, 0.5, 0.7

Look = dict[str, Any]


def looks(entries: Sequence[Entry]) -> dict[Entry, Look]:
    """One colour per method; its series differ in dashes and marker, the same in every figure."""
    found: dict[Entry, Look] = {}
    for index, entry in enumerate(entries):
        method = entry.series.method
        variant = sum(other.series.method == method for other in found)
        found[entry] = {
            "color": COLOURS.get(method, OTHER_COLOUR),
            "linestyle": DASHES[variant % len(DASHES)],
            "marker": MARKERS[index % len(MARKERS)],
        }
    return found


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
    look = {entry: style for entry, style in look.items() if entry in chart.entries}
    room = WIDTH - 2 * EDGE
    panel_width = room / len(chart.panels)
    subtitle = _wrapped(chart.subtitle, room)
    titles = [_wrapped(panel.title, panel_width - Y_AXIS) for panel in chart.panels]
    labels = [_wrapped(entry.label, room - HANDLE) for entry in look]
    widest = max(_text_width(line) for label in labels for line in label.splitlines())
    columns = max(1, min(len(labels), int(room / (widest + HANDLE))))
    rows = ceil(len(labels) / columns)

    legend_height = LINE * (rows + sum(label.count("\n") for label in labels)) + 0.1
    head = 0.42 + LINE * (len(subtitle.splitlines()) + max(len(t.splitlines()) for t in titles))
    height = head + AXES_HEIGHT + X_AXIS + legend_height
    figure = Figure(figsize=(WIDTH, height))
    inches = {"transform": figure.dpi_scale_trans, "va": "top"}
    figure.text(EDGE, height - 0.1, chart.title, size=FONT + 1.5, **inches)
    figure.text(EDGE, height - 0.3, subtitle, color="#555555", **inches)

    for index, (panel, title) in enumerate(zip(chart.panels, titles, strict=True)):
        left, bottom = EDGE + index * panel_width + Y_AXIS, legend_height + X_AXIS
        size = ((panel_width - Y_AXIS - 0.05) / WIDTH, AXES_HEIGHT / height)
        axes = figure.add_axes((left / WIDTH, bottom / height, *size))
        axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
        axes.set_title(title, y=1.0)  # a fixed y spares a search for room
        _PLOTS[panel.kind](axes, panel, look)

    is_boxes = chart.panels[0].kind == "boxes"
    handles = [
        Line2D([], [], **(style | {"linestyle": "-"} if is_boxes else style))
        for style in look.values()
    ]
    figure.legend(
        handles,
        labels,
        loc="upper center",
        bbox_to_anchor=(0.5, legend_height / height),
        ncols=ceil(len(labels) / rows),
        frameon=False,
        handlelength=3,
        labelspacing=0.3,
        columnspacing=1.5,
        borderaxespad=0,
        borderpad=0.2,
    )
    return figure


def _text_width(text: str) -> float:
    font = FontProperties(size=FONT)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def _wrapped(text: str, inches: float) -> str:
    characters = len(text)
    while text and max(map(_text_width, textwrap.wrap(text, characters))) > inches:
        characters = characters * 9 // 10
    return textwrap.fill(text, max(characters, 1))


def _staggered(index: int, count: int, points: int) -> slice:
    """Markers on a few points, and on other ones for each curve, since curves often coincide."""
    step = max(1, points // 5)
    return slice(step * (2 * index + 1) // (2 * count), None, step)


def _curves(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    for index, (entry, (x, y)) in enumerate(panel.data.items()):
        axes.plot(x, y, markevery=_staggered(index, len(panel.data), len(x)), **look[entry])
    axes.set_xlim(-0.02, 1.02)
    low, high = axes.get_ylim()
    margin = max(0, 1 - (high - low)) / 2  # a flat curve would get ticks with many digits
    axes.set_ylim(low - margin, high + margin)


def _reliability(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    axes.plot([0, 1], [0, 1], color="#AAAAAA", linewidth=0.8)
    for entry, (x, y) in panel.data.items():
        axes.plot(x, y, **look[entry])
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _histogram(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    for entry, (edges, heights) in panel.data.items():
        centres = (edges[1:] + edges[:-1]) / 2
        axes.plot(centres, heights, markevery=list(np.flatnonzero(heights)), **look[entry])
    axes.set_xlim(0, edges[-1])


def _boxes(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    slot = 0.84 / len(panel.data)
    for index, (entry, (levels, quartiles)) in enumerate(panel.data.items()):
        x = levels + (index - (len(panel.data) - 1) / 2) * slot
        low, first, median, third, high = quartiles.T
        colour, half = look[entry]["color"], min(0.38 * slot, 0.12)
        # One outline per series, broken by NaN: a box plot's seven artists a box draw slowly.
        left, right, gap = x - half, x + half, np.full(len(x), np.nan)
        xs = [x, x, left, left, right, right, x, gap, x, x, gap]
        ys = [low, first, first, third, third, first, first, gap, third, high, gap]
        axes.plot(np.ravel(xs, "F"), np.ravel(ys, "F"), color=colour, linewidth=0.8)
        axes.bar(x, third - first, 2 * half, first, color=colour, alpha=0.25, linewidth=0)
        axes.hlines(median, left, right, color=colour)
        axes.plot(x, median, **look[entry] | {"linestyle": "none"})
    shown = np.unique(np.concatenate([levels for levels, _ in panel.data.values()]))
    axes.set(xticks=shown, xlim=(shown[0] - 0.5, shown[-1] + 0.5))
    axes.use_sticky_edges = False
    axes.set_ylim(bottom=0)
    axes.grid(axis="x", visible=False)


_PLOTS = {"curves": _curves, "reliability": _reliability, "histogram": _histogram, "boxes": _boxes}
