"""Words for series, sets and counts. A series' label names just what sets it apart."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bmc.data.strengths import corruptions_text
from bmc.scores import Score
from bmc.store import Series, SetName
from bmc.store.layout import digest

PAPERS_METHODS = ("vanilla", "mc_dropout", "bmc", "ensemble")
"""They come first, in this order."""
SPLITS = {"clean": "clean", "shift": "shifted", "ood": "OOD"}
APPROXIMATE = ("budget", "tolerance")
"""Settings under which BMC runs only some positions."""
_SETTING_ORDER = ("mask", "hop", "fill", "alpha", "sigma_scale", "passes", "rate", "placement")
_SYMBOLS = {"alpha": "α", "sigma_scale": "σ ×"}


def printable(text: str) -> str:
    """Without line breaks or terminal escapes, which a file's name may hold."""
    return "".join(char if char.isprintable() else " " for char in text)


def method_name(series: Series) -> str:
    return series.card.title


def is_approximate(series: Series) -> bool:
    return any(name in series.settings for name in APPROXIMATE)


def reading_order(series: Series) -> tuple[Any, ...]:
    """By method, then by setting with numbers as numbers; seeds last, so they stay together."""
    rank = [*PAPERS_METHODS, series.method].index(series.method)
    settings = [
        (name, value if isinstance(value, int | float) else 0, str(value))
        for name, value in _in_order(series.all_settings)
    ]
    model = (series.weights_name, series.weights_hash, str(series.description))
    return (
        rank,
        series.method,
        model,
        is_approximate(series),
        settings,
        series.precision,
        series.seed,
    )


def score_order(score: Score) -> tuple[bool, bool, bool, str]:
    """Probabilities first, and among those the ones that need no fit."""
    return not score.probability, bool(score.file), bool(score.fit), score.name


def labels(series: Series, peers: Sequence[Series], score: Score | None = None) -> tuple[str, str]:
    """Its label among `peers`, and the label that it shares with its other seeds.

    `score` is given unless it is the method's own.
    """
    fixed = fixed_settings(series.method, peers)
    settings = {name: value for name, value in series.all_settings.items() if name not in fixed}
    shortcuts = {name: settings.pop(name) for name in APPROXIMATE if name in settings}
    parts = [settings_text(settings), *_model_differences(series, peers)]
    if len({peer.precision for peer in peers}) > 1:
        parts.append(series.precision)
    if shortcuts:
        parts.append(f"approximate: {settings_text(shortcuts)}")
    seed = f"seed {series.seed}" if len({peer.seed for peer in peers}) > 1 else ""
    name = f"{method_name(series)} + {score.title}" if score else method_name(series)
    return _label(name, [*parts, seed]), _label(name, parts)


def fixed_settings(method: str, peers: Sequence[Series]) -> dict[str, Any]:
    """The settings that all series of a method share, which notes state once."""
    settings = [peer.all_settings for peer in peers if peer.method == method]
    return {
        name: value
        for name, value in settings[0].items()
        if name not in APPROXIMATE and all(other.get(name) == value for other in settings)
    }


def setting_name(name: str) -> str:
    return _SYMBOLS.get(name, name)


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{setting_name(name)} {value:g}"
        if isinstance(value, float)
        else f"{setting_name(name)} {value}"
        for name, value in _in_order(settings)
    )


def scope_title(scope: SetName) -> str:
    """Names a set, or the shifted sets of one level or all. It always says where they came from."""
    if scope.split == "clean":
        return "clean"
    if scope.split == "ood":
        return printable(f"OOD: {scope.origin}")
    level = f"level {scope.severity}" if scope.severity else ""
    words = (scope.corruption.replace("_", " ").replace("gaussian", "Gaussian"), level)
    return ", ".join([*filter(None, words), corruptions_text(scope.origin)])


def devices_text(devices: Iterable[str]) -> str:
    names = sorted(devices)
    several = "several devices, and so not comparable: " if len(names) > 1 else ""
    return printable(f"on {several}{'; '.join(names)}")


def count_text(counts: Iterable[int]) -> str:
    """One number, or the range where seeds or sets differ."""
    low, *_, high = sorted([*counts] * 2)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _label(name: str, parts: Iterable[str]) -> str:
    details = ", ".join(filter(None, parts))
    return printable(f"{name} ({details})" if details else name)


def _in_order(settings: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return sorted(settings.items(), key=lambda item: [*_SETTING_ORDER, item[0]].index(item[0]))


def _model_differences(series: Series, peers: Sequence[Series]) -> list[str]:
    parts = []
    others = [peer for peer in peers if peer.weights_hash != series.weights_hash]
    if others:
        is_ambiguous = series.weights_name in {"", *(peer.weights_name for peer in others)}
        short_hash = series.weights_hash[:8] if is_ambiguous else ""
        parts.append(f"{series.weights_name} {short_hash}".strip())
    descriptions = [_flat(p.description) for p in peers if p.weights_hash == series.weights_hash]
    for name, value in _flat(series.description).items():
        if any(other.get(name) != value for other in descriptions):
            text = "×".join(map(str, value)) if isinstance(value, list) else str(value)
            parts.append(f"{name} {text if len(text) <= 24 else digest(value)[:6]}")
    return parts


def _flat(description: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in description.items():
        flat |= _flat(value) if isinstance(value, Mapping) else {name: value}
    return flat
