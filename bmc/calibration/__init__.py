"""Scores fitted to labelled predictions, and the comparison of all scores. No torch here."""

from bmc.calibration.fitted import FittedScore

__all__ = ["FittedScore"]
