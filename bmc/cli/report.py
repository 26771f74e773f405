"""bmc-report: tables and figures from stored predictions."""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = ["bmc.report"]

import argparse
from collections.abc import Sequence
from pathlib import Path

from bmc.cli.exits import plain_errors
from bmc.report import build_report


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="bmc-report",
        description="Write DIR/report from DIR/predictions: metrics.csv, tables, figures and "
        "index.html. Needs no dataset, weights or GPU.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument(
        "out", metavar="DIR", type=Path, nargs="?", default="outputs", help="bmc-run's out= folder"
    )
    parser.add_argument(
        "--scores",
        metavar="A,B",
        type=lambda text: [name.strip() for name in text.split(",") if name.strip()],
        action="extend",
        default=[],
        help="more scores, from the store alone: built-in names such as product, entropy, energy, "
        "max_logit, temperature and knn, files from bmc-fit, or package.module:name",
    )
    parser.add_argument("--bins", metavar="N", type=int, default=15, help="bins of ECE")
    parser.add_argument(
        "--resamples",
        metavar="N",
        type=int,
        default=1000,
        help="bootstrap resamples; 0 leaves out the intervals",
    )
    parser.add_argument("--force", action="store_true", help="rebuild even if nothing has changed")
    options = parser.parse_args(arguments)

    with plain_errors():
        print(build_report(**vars(options)).text)
