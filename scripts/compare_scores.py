"""Compare every score on a store: the paper's methods, the label-free ones and fitted files."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from bmc.calibration.comparison import METRICS, compare_scores

from bmc.calibration import FittedScore
from bmc.cli.exits import plain_errors
from bmc.cli.fit import add_store_arguments
from bmc.errors import BmcError
from bmc.spreadsheet import write_csv


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_store_arguments(parser)
    parser.add_argument("--fitted", type=Path, nargs="+", default=[], help="files from bmc-fit")
    parser.add_argument(
        "--leave-out-fitting-images",
        action="store_true",
        help="drop the images that the files were fitted on, instead of refusing them",
    )
    parser.add_argument("--out", type=Path, help="a CSV for all values and paired differences")
    parser.add_argument("--bins", type=int, default=15, help="of ECE; default: 15")
    parser.add_argument("--resamples", type=int, default=1000, help="default: 1000")
    options = parser.parse_args(arguments)
    with plain_errors():
        if options.out and options.out.suffix.lower() != ".csv":
            raise BmcError(f"--out must end in .csv, unlike {options.out}.")
        table = compare_scores(
            options.store,
            [FittedScore.load(path) for path in options.fitted],
            leave_out_fitting_images=options.leave_out_fitting_images,
            where=dict(options.where),
            bins=options.bins,
            resamples=options.resamples,
        )
        print(summary(table))
        if options.out:
            write_csv(table, options.out, float_format="%.6g")
            print(f"Wrote {options.out}")


def summary(table: pd.DataFrame) -> str:
    values = table[table["statistic"] == "value"]
    cells = values.apply("{0[value]:.3f} ({0[low]:.3f}, {0[high]:.3f})".format, axis=1)
    blocks = []
    for subject, rows in values.assign(cell=cells).groupby("subject", sort=False):
        grid = rows.pivot(index="score", columns="metric", values="cell")
        grid = grid.loc[rows["score"].unique(), [m for m in METRICS if m in grid]]
        first = rows.iloc[0]
        shifted = f"{first['shifted_images']:,} shifted {first['corruptions']}".strip()
        blocks.append(
            f"{subject}: {first['clean_images']:,} clean images and {shifted}; 95% intervals\n"
            + grid.rename_axis(index=None, columns=None).to_string()
        )
    return "\n\n".join(blocks)


if __name__ == "__main__":
    main()
