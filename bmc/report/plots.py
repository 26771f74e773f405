"""The marks inside a panel, and how each series looks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bmc.report.charts import Panel
from bmc.report.studies import Entry

# From Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = {"vanilla": "#333333", "mc_dropout": "#E69F00", "bmc": "#0072B2", "ensemble": "#CC79A7"}
OTHER_COLOUR = "#009E73"
MARKERS = "os^DvPX<>*hp"
DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.2, 2.6))]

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


def curves(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    for index, (entry, (x, y)) in enumerate(panel.data.items()):
        # Markers on a few points, and on other ones for each curve, since curves often coincide.
        step = max(1, len(x) // 5)
        first = step * (2 * index + 1) // (2 * len(panel.data))
        axes.plot(x, y, markevery=(first, step), **look[entry])
    axes.set_xlim(-0.02, 1.02)
    low, high = axes.get_ylim()
    if high - low < 2:  # percentage points; a flat curve would get ticks with many digits
        middle = np.clip((low + high) / 2, 0.9, 99.1)
        axes.set_ylim(middle - 1, middle + 1)


def reliability(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    axes.plot([0, 1], [0, 1], color="#AAAAAA", linewidth=0.8)
    for entry, (x, y) in panel.data.items():
        axes.plot(x, y, **look[entry])
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def histograms(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    """One row per series, on one scale: overlaid, they would hide each other."""
    tallest = max(heights.max() for _, heights in panel.data.values())
    top = int(np.ceil(tallest / 5)) * 5
    row = 1.55 * top  # the rest is for the label
    floors = row * np.arange(len(panel.data))[::-1]
    for floor, (entry, (edges, heights)) in zip(floors, panel.data.items(), strict=True):
        axes.stairs(floor + heights, edges, baseline=floor, fill=True, color=look[entry]["color"])
        axes.text(0.01 * edges[-1], floor + 1.08 * top, entry.label)
        axes.axhline(floor, color="black", linewidth=0.8)
    axes.set(xlim=(0, edges[-1]), ylim=(0, row * len(floors)))
    axes.set_yticks(np.add.outer(floors, [0, top]).ravel(), ["0", str(top)] * len(floors))
    axes.grid(axis="x", visible=False)


def boxes(axes: Axes, panel: Panel, look: dict[Entry, Look]) -> None:
    shown = np.unique(np.concatenate([levels for levels, _ in panel.data.values()]))
    slot = 0.78 / len(panel.data)
    for index, (entry, (levels, quartiles)) in enumerate(panel.data.items()):
        x = np.searchsorted(shown, levels) + (index - (len(panel.data) - 1) / 2) * slot
        low, first, median, third, high = quartiles.T
        colour, half = look[entry]["color"], min(0.38 * slot, 0.12)
        axes.bar(x, third - first, 2 * half, first, color=(colour, 0.25), ec=colour, lw=0.8)
        axes.vlines([*x, *x], [*low, *third], [*first, *high], color=colour, linewidth=0.8)
        axes.hlines(median, x - half, x + half, color=colour)
        axes.plot(x, median, color=colour, marker=look[entry]["marker"], linestyle="none")
    highest = max(0.01, *(quartiles.max() for _, quartiles in panel.data.values()))
    axes.set_xticks(range(len(shown)), shown)
    axes.set(xlim=(-0.5, len(shown) - 0.5), ylim=(0, 1.06 * highest))
    axes.grid(axis="x", visible=False)
