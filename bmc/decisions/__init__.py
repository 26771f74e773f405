"""From a confidence to what to do about an image, with a guarantee. No torch here."""

from bmc.decisions.rules import Decisions, Goals, Rules, Sample

__all__ = ["Decisions", "Goals", "Rules", "Sample"]
