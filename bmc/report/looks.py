"""How each series looks. A label has one look in the whole report."""

from collections.abc import Iterable
from typing import Any

from bmc.report.studies import Entry

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
OF_THE_PAPERS_METHODS = {
    "vanilla": "#222222",
    "mc_dropout": "#E69F00",
    "bmc": "#0072B2",
    "ensemble": "#CC79A7",
}
# Beyond the first few, no palette is safe for everyone, so markers and dashes differ too.
COLOURS = (
    *("#009E73", "#D55E00", "#56B4E9", "#6A3D9A", "#999933", "#882255", "#8C8C8C", "#44CCBB"),
    *("#8C510A", "#E7298A", "#1B5E20", "#A58AFF", "#66CC22", "#B2182B", "#1A237E", "#FF9980"),
    *("#00838F", "#C8B400", "#D500F9", "#546E7A", "#FF3030", "#4E342E", "#7CB8A0", "#3D5AFE"),
)
MARKERS = "os^DvPX<>*hpd"
DASHES = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.2, 2.6))]

Look = dict[str, Any]


class Looks(dict[str, Look]):
    """Matplotlib's line properties by label. A new label gets the next unused ones."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._reserved = dict(OF_THE_PAPERS_METHODS)
        self.admit(entries)

    def admit(self, entries: Iterable[Entry]) -> None:
        """Give these their looks now, so that they do not depend on which figures there are."""
        for entry in entries:
            if entry.label not in self:
                method = entry.series.method if entry.is_own else ""
                self[entry.label] = self._next(self._reserved.pop(method, None))

    def __missing__(self, label: str) -> Look:
        self[label] = self._next(None)
        return self[label]

    def _next(self, reserved: str | None) -> Look:
        others = sum(look["color"] in COLOURS for look in self.values())
        colour = reserved or COLOURS[others % len(COLOURS)]
        return {
            "color": colour,
            "linestyle": "-" if reserved else DASHES[others % len(DASHES)],
            "marker": MARKERS[len(self) % len(MARKERS)],
            # Open at first, and filled once the shapes come round again.
            "markerfacecolor": colour if len(self) // len(MARKERS) % 2 else "white",
        }
