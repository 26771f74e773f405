"""Measure bmc-fit's guarantees over random splits of a store's clean labelled images.

    python scripts/check_guarantees.py outputs --where dataset=cifar10

Each split fits rules on --labels images and applies them to the others, and to every
out-of-distribution set in the store. The exit status is 1 if a guarantee is broken by more than
the splits' own scatter explains.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bmc import scores
from bmc.calibration.fitting import series_for
from bmc.cli.exits import plain_errors
from bmc.cli.fit import add_store_arguments
from bmc.decisions import Goals, Rules, Sample
from bmc.decisions.strangeness import OUTPUTS
from bmc.errors import BmcError
from bmc.prediction import Prediction
from bmc.scores.registry import find_ready
from bmc.spreadsheet import write_csv
from bmc.store import CLEAN, Store

FOLDER = 500
"""Images in the folder that is tested as a whole for being unlike the fitting ones."""


def one_split(
    goals: Goals,
    score: scores.Score,
    prediction: Prediction,
    truth: np.ndarray,
    foreign: Mapping[str, Prediction],
    labels: int,
    seed: int,
) -> dict[str, float]:
    """Shares of the images that were not fitted on. A bound that is not proved accepts none."""
    fitting, rest = np.split(np.random.default_rng(seed).permutation(len(truth)), [labels])
    confidence = score(prediction)
    sample = Sample.of(prediction.take(fitting), confidence[fitting], truth[fitting])
    try:
        rules = Rules.fit(goals, sample)
    except BmcError:
        rules = Rules.fit(Goals(None, goals.coverage, goals.false_alarms), sample)
    decided = rules(prediction.take(rest), confidence[rest])
    accepted = np.zeros(len(rest), bool) if decided.accepted is None else decided.accepted
    error = (prediction.label != truth)[rest][accepted].sum() / max(accepted.sum(), 1)
    return {
        "bound proved": decided.accepted is not None,
        "accepted": accepted.mean(),
        "error among accepted": error,
        "error over the bound": error > goals.max_error,
        "coverage": np.mean([k in one for k, one in zip(truth[rest], decided.sets, strict=True)]),
        "classes a set": np.mean(list(map(len, decided.sets))),
        "false alarms": decided.unknown.mean(),
        "folder warned of": rules.look_unlike(
            confidence[rest][:FOLDER], decided.strangeness[:FOLDER]
        ),
        **{f"unknown: {n}": rules(one, score(one)).unknown.mean() for n, one in foreign.items()},
    }


def broken(goals: Goals, splits: pd.DataFrame) -> list[str]:
    over = int(splits["error over the bound"].sum())
    chance = binomtest(over, len(splits), 1 - goals.probability, alternative="greater").pvalue
    mean, slack = splits.mean(), 3 * splits.sem()
    found = {
        "--max-error": chance < 0.001,
        "--coverage": mean["coverage"] + slack["coverage"] < goals.coverage,
        "--false-alarms": mean["false alarms"] - slack["false alarms"] > goals.false_alarms,
    }
    return [flag for flag, is_broken in found.items() if is_broken]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_store_arguments(parser)
    parser.add_argument("--score", default=scores.DEFAULT)
    parser.add_argument("--labels", type=int, default=2000)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--max-error", type=float, default=0.03)
    parser.add_argument("--probability", type=float, default=Goals.probability)
    parser.add_argument("--coverage", type=float, default=0.98)
    parser.add_argument("--false-alarms", type=float, default=Goals.false_alarms)
    parser.add_argument("--out", type=Path, help="a CSV for the printed table")
    options = parser.parse_args(arguments)
    with plain_errors():
        goals = Goals(
            options.max_error, options.coverage, options.false_alarms, options.probability
        )
        goals.require_images(options.labels)
        store, score = Store(options.store), find_ready(options.score)
        series = series_for(store, score, dict(options.where))
        outputs = [*score.needs, *OUTPUTS]
        clean = store.read(series, CLEAN, outputs)
        clean = clean.take(clean.truth >= 0)
        if len(clean.ids) <= options.labels:
            raise BmcError(f"The store has {len(clean.ids):,} labelled images. Lower --labels.")
        others = {
            n.origin: store.read(series, n, outputs) for n in series.asked if n.split == "ood"
        }
        foreign = {name: one.prediction for name, one in others.items() if len(one.ids)}
        splits = pd.DataFrame(
            one_split(goals, score, clean.prediction, clean.truth, foreign, options.labels, seed)
            for seed in range(options.splits)
        ).astype(float)

    table = splits.describe(percentiles=[0.05, 0.95]).T[["mean", "min", "5%", "95%", "max"]]
    print(
        f"{series.model}, {score.name}: {options.splits} splits of {len(clean.ids):,} images, "
        f"{options.labels:,} to fit on. {goals}\n{table.to_string(float_format='{:.4f}'.format)}"
    )
    if options.out:
        write_csv(table.reset_index(names="measure"), options.out, "%.4f")
    if flags := broken(goals, splits):
        sys.exit(f"Broken: {', '.join(flags)}")


if __name__ == "__main__":
    main()
