"""Reading catalogs that were written before methods described themselves in them."""

from collections.abc import Mapping
from typing import Any

_MASKING_DEFAULTS = {"fill": "noise", "sigma_scale": 1}
_CARDS: dict[str, dict[str, Any]] = {
    "vanilla": {"title": "Vanilla", "outputs": ["logits", "features"]},
    "mc_dropout": {"title": "MC dropout"},
    "bmc": {"title": "BMC", "outputs": ["position_probs"], "defaults": _MASKING_DEFAULTS},
    "ensemble": {
        "title": "Ensemble",
        "score": "ensemble",
        "outputs": ["position_probs", "dropout_prob"],
        "defaults": _MASKING_DEFAULTS,
    },
}
"""Every method that existed then. Its outputs are those that a new run would add."""


def with_card(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A catalog's series, with the card that gives it the confidence which it always had."""
    method = entry["method"]
    score = "paper" if "alpha" in entry["settings"] else "softmax"
    card = {"title": method, "score": score, "kinds": [method]} | _CARDS.get(method, {})
    return {"card": card, **entry}
