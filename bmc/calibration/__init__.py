"""Scores fitted to labelled predictions, and the comparison of all scores. No torch here."""

from bmc.scores.score_files import FittedScore

__all__ = ["FittedScore"]
