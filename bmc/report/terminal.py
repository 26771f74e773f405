"""A study in a few lines, with the shifted sets summarised."""

import textwrap

from bmc.report import naming
from bmc.report.estimates import METRICS, Estimates
from bmc.report.studies import Entry
from bmc.store import SetName

WIDTH = 100
_COLUMNS = {
    "clean": {
        "accuracy": "acc %",
        "ece": "ECE",
        "brier": "Brier",
        "nll": "NLL",
        "error_auroc": "AUROC",
    },
    "shift": {"accuracy": "acc %", "median_ece": "median ECE", "error_auroc": "AUROC"},
    "ood": {"mean_entropy": "entropy", "ood_auroc": "AUROC"},
}


def study_text(estimates: Estimates, gaps: list[str]) -> str:
    wholes = [c for split in _COLUMNS for c in estimates.comparisons.whole(split)]
    entries = estimates.study.entries
    repeated = list(dict.fromkeys(name for c in wholes for name in estimates.repeated(c.scope)))
    labels = [entry.label for entry in entries]
    labels += [f"{label} {what}" for label in repeated for what in ("mean", "sd")]
    blocks = [_padded(["", "", *labels], "<")]
    for scope in (comparison.scope for comparison in wholes):
        columns = [
            _padded([heading, *_numbers(estimates, scope, metric, entries, repeated)], ">")
            for metric, heading in _COLUMNS[scope.split].items()
        ]
        heading = f"{naming.SPLITS[scope.split]} {naming.printable(scope.origin)}".strip()
        blocks.append(_padded([heading, *map("  ".join, zip(*columns, strict=True))], "<"))
    rows = [" | ".join(parts).rstrip() for parts in zip(*blocks, strict=True)] if wholes else []
    samples = "; ".join(f"{naming.scope_title(c.scope)}, {c.sample}" for c in wholes)
    notes = [f"Shared images: {samples}.", *gaps] if wholes else gaps
    wrapped = [textwrap.fill(note, WIDTH, subsequent_indent="  ") for note in notes]
    return "\n".join([estimates.title, *rows, *wrapped])


def _numbers(
    estimates: Estimates, scope: SetName, metric: str, entries: list[Entry], repeated: list[str]
) -> list[str]:
    intervals = (estimates.interval(scope, entry, metric) for entry in entries)
    values = [found.value if found else float("nan") for found in intervals]
    values += [v for label in repeated for v in estimates.across_seeds(scope, label, metric)[:2]]
    scale, digits = (100, 1) if METRICS[metric].percent else (1, 3)
    return [f"{value * scale:.{digits}f}".replace("nan", "-") for value in values]


def _padded(texts: list[str], side: str) -> list[str]:
    width = max(map(len, texts))
    return [f"{text:{side}{width}}" for text in texts]
