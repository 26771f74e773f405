"""Compare the scores of BMC and files from bmc-fit, on the images that no fit has seen.

It prints the report's main table. Unlike bmc-report, it can choose among a store's runs, and it
leaves out the kinds of corruption that bmc-fit uses.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bmc.calibration.selection import FITTING_CORRUPTIONS, chosen_series
from bmc.cli.exits import plain_errors
from bmc.cli.fit import add_store_arguments
from bmc.report import csv_rows, typesetting
from bmc.report.estimates import Estimates
from bmc.report.gathering import read_studies
from bmc.report.main_table import main_table
from bmc.report.studies import Study
from bmc.scores.registry import find_all
from bmc.spreadsheet import write_csv
from bmc.store import Store


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_store_arguments(parser)
    parser.add_argument("--fitted", type=Path, nargs="+", default=[], help="files from bmc-fit")
    parser.add_argument("--out", type=Path, help="a CSV for all values and paired differences")
    options = parser.parse_args(arguments)
    with plain_errors():
        store, records = Store(options.store), []
        chosen = chosen_series(store, dict(options.where))
        label_free = ["mean", "product"] if any(one.method == "bmc" for one in chosen) else []
        for study in read_studies(store, find_all([*label_free, *options.fitted]), chosen):
            # The last tier has every series, on the images that all of them share.
            estimates = Estimates(_held_out(study), bins=15, resamples=1000, tier=study.tiers - 1)
            print(typesetting.as_markdown(main_table(estimates)).decode())
            records += [*csv_rows.summary_records(estimates)]
            records += [*csv_rows.difference_records(estimates)]
        if options.out:
            write_csv(pd.DataFrame(records), options.out, float_format=typesetting.FLOAT_FORMAT)


def _held_out(study: Study) -> Study:
    names = [name for name in study.set_names if name.corruption not in FITTING_CORRUPTIONS]
    entries = [
        replace(entry, sets={name: entry.sets[name] for name in names if name in entry.sets})
        for entry in study.entries
    ]
    return replace(study, entries=entries)


if __name__ == "__main__":
    main()
