"""Draw the README's comparison from a report of `method=compare` on CIFAR-10.

python scripts/comparison_picture.py results/paper/report/summary.csv docs/comparison.png
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bmc.report.drawing import house_style

OURS = "Witnesses"
ROWS = {
    "Vanilla": "Softmax, 1 pass",
    "Vanilla + temperature": "Temperature (needs labels), 1 pass",
    "MC dropout": "MC dropout, 128 passes",
    "TTA": "Test-time augmentation, 6 passes",
    "BMC (σ × 1)": "The paper's score, 900 passes",
    "BMC (σ × 10)": "The same with σ × 10, 900 passes",
    OURS: "Ours, 6 passes",
}
PANELS = {
    ("clean", "error_auroc"): ("Finds errors: clean", "AUROC, higher is better"),
    ("shift", "error_auroc"): ("Finds errors: corrupted", "AUROC, higher is better"),
    ("clean", "ece"): ("Calibration: clean", "ECE, lower is better"),
    ("shift", "pooled_ece"): ("Calibration: corrupted", "Pooled ECE, lower is better"),
}


def draw(summary: pd.DataFrame) -> Figure:
    whole = summary.query("dataset == 'cifar10' and model == 'resnet20' and severity == 0")
    counts = whole.groupby("split")["n"].first()
    figure = Figure(figsize=(7.8, 2.1), layout="constrained")
    figure.suptitle(
        f"ResNet-20 on {counts['clean']:,} clean and {counts['shift']:,} corrupted CIFAR-10 "
        "images, with 95% intervals",
        color="#555555",
        size="medium",
    )
    colours = ["#009E73" if series == OURS else "#444444" for series in ROWS]
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, ((split, metric), (title, x_label)) in zip(panels, PANELS.items(), strict=True):
        rows = whole[(whole["split"] == split) & (whole["metric"] == metric)]
        rows = rows.set_index("series").loc[list(ROWS)]
        axes.hlines(list(ROWS.values()), rows["low"], rows["high"], colours)
        axes.scatter(rows["value"], list(ROWS.values()), s=12, c=colours)
        axes.set(title=title, xlabel=x_label, ylim=(len(ROWS) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5, 10)))
        axes.tick_params(axis="y", length=0)
    panels[0].get_yticklabels()[-1].set(color=colours[-1], weight="bold")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("summary", type=Path, help="a report's summary.csv")
    parser.add_argument("out", type=Path, help="a PNG file")
    options = parser.parse_args()
    with house_style():
        draw(pd.read_csv(options.summary)).savefig(options.out)


if __name__ == "__main__":
    main()
