"""Pure functions on arrays. Higher confidence means more trusted; logarithms are natural.

A metric of a whole set returns a float. Given `weights` of shape [resamples, N], how often each
image counts, it returns one value per resample. `Bootstrap` passes them in a smaller form.
A metric that is undefined, as on no images, is NaN.
"""

from bmc.metrics.bootstrap import Bootstrap, Interval, interval
from bmc.metrics.calibration import (
    accuracy_above,
    bin_index,
    chance_ece,
    ece,
    mean,
    mode,
    reliability,
)
from bmc.metrics.per_image import brier, entropy, nll
from bmc.metrics.ranking import aurc, auroc, fpr95, risk_coverage

__all__ = [
    "Bootstrap",
    "Interval",
    "accuracy_above",
    "aurc",
    "auroc",
    "bin_index",
    "brier",
    "chance_ece",
    "ece",
    "entropy",
    "fpr95",
    "interval",
    "mean",
    "mode",
    "nll",
    "reliability",
    "risk_coverage",
]
