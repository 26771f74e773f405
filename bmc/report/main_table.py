"""The one table of every method and score: clean, shifted and OOD columns, and the cost."""

from dataclasses import replace
from math import isfinite

from bmc.report import naming
from bmc.report.estimates import METRICS, Estimates
from bmc.report.notes import score_notes, settings_note, too_strong
from bmc.report.tables import Cell, Column, Row, Table, method_note

_COLUMNS = {
    "clean": {"accuracy": "Acc. %", "ece": "ECE", "error_auroc": "AUROC"},
    "shift": {
        "accuracy": "Acc. %",
        "median_ece": "Med. ECE",
        "pooled_ece": "ECE",
        "error_auroc": "AUROC",
    },
    "ood": {"ood_auroc": "AUROC"},
}
_PASSES = Column("passes", "Passes", group="An image", is_cost=True)
_TIME = Column("milliseconds", "ms", group="An image", is_cost=True)


def main_table(estimates: Estimates) -> Table:
    study = estimates.study
    table = Table("table_comparison", f"Every method and score: {study.title}", "all", wide=True)
    wholes = [c for split in _COLUMNS for c in estimates.comparisons.whole(split)]
    entries = [e for e in study.entries if any(e in comparison.by_set for comparison in wholes)]
    rows = {entry: Row(entry.label, "", {}) for entry in entries}
    for scope in (comparison.scope for comparison in wholes):
        group = naming.printable(f"{naming.SPLITS[scope.split]} {scope.origin}".strip())
        if len(estimates.comparisons.whole(scope.split)) == 1 and scope.split == "shift":
            group = naming.SPLITS[scope.split]
        for metric, heading in _COLUMNS[scope.split].items():
            key = f"{scope}_{metric}".replace("-", "_")
            column = Column(key, heading, METRICS[metric].percent, group[0].upper() + group[1:])
            found = ((entry, estimates.interval(scope, entry, metric)) for entry in entries)
            cells = {entry: Cell(*one) for entry, one in found if one and isfinite(one.value)}
            shown = {entry: column.rounded(cell.value) for entry, cell in cells.items()}
            best = (min if METRICS[metric].inflated else max)(shown.values(), default=None)
            is_contest = len(set(shown.values())) > 1
            for entry, cell in cells.items():
                rows[entry].cells[column] = replace(cell, best=is_contest and shown[entry] == best)
            table.order.append(column)
    for entry, row in rows.items():
        row.cells[_PASSES] = Cell(entry.passes)
        if isfinite(entry.seconds):
            row.cells[_TIME] = Cell(1000 * entry.seconds)
    table.order += [_PASSES, _TIME]
    table.rows = list(rows.values())
    if not entries:
        return table
    samples = "; ".join(f"{naming.scope_title(c.scope)}, {c.sample}" for c in wholes)
    table.notes = [
        f"Images: {samples}.",
        method_note(estimates),
        "Bold marks the best estimate; its interval may overlap others. AUROC tells right from "
        "wrong predictions, or clean from OOD images. Under shift, ECE pools all images, and Med. "
        "ECE is the median over sets. A score that is no probability has no ECE.",
        *score_notes(entries),
        settings_note(entries),
        *too_strong(entries),
    ]
    if _TIME in table.columns:
        table.notes.append(
            "Time is the mean spent in the method during the runs, without loading, preparation "
            f"or scoring, {naming.devices_text(study.devices)}."
        )
    return table
