"""Which shifted and out-of-distribution images go with a dataset: its `shift` and `ood` keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bmc.data.corruptions import CORRUPTIONS, LEFT_OUT_BY_THE_PAPER, SEVERITIES
from bmc.errors import BmcError

_GENERATED = tuple(name for name in CORRUPTIONS if name not in (*LEFT_OUT_BY_THE_PAPER, "frost"))


@dataclass
class Shift:
    """The defaults are those of the paper's experiments III to V."""

    source: str = "generated"
    root: Path | str | None = None  # of the released files
    corruptions: Sequence[str] = _GENERATED
    severities: Sequence[int] = (3,)
    count: int | None = 1000  # images per corruption and severity; None for all

    def __post_init__(self) -> None:
        _check_choice("dataset.shift.source", self.source, ("released", "generated"))
        self.corruptions = _choices("dataset.shift.corruptions", self.corruptions, CORRUPTIONS)
        self.severities = _choices("dataset.shift.severities", self.severities, SEVERITIES)
        check_count("dataset.shift.count", self.count)

    @property
    def pairs(self) -> list[tuple[str, int]]:
        return [(name, severity) for name in self.corruptions for severity in self.severities]


@dataclass
class Ood:
    source: str = "noise"
    root: Path | str | None = None  # of SVHN or the folder
    count: int | None = None  # None for all, which is 1,000 of noise

    def __post_init__(self) -> None:
        _check_choice("dataset.ood.source", self.source, ("noise", "svhn", "folder"))
        check_count("dataset.ood.count", self.count)
        if self.source == "folder" and self.root is None:
            raise BmcError("dataset.ood.source=folder needs dataset.ood.root=DIR.")
        if self.source == "noise" and self.root is not None:
            raise BmcError(
                "dataset.ood.root is set, but noise is in use. Add dataset.ood.source=folder."
            )


def check_count(key: str, count: Any) -> None:
    if count is not None and (type(count) is not int or count < 1):
        raise BmcError(f"{key} is a whole number of at least 1, or null for all, not {count!r}.")


def as_path(value: object) -> Path:
    return Path(str(value)).expanduser()  # Hydra reads a folder called 2018 as a number


def _choices(key: str, given: Any, allowed: Sequence[Any]) -> list[Any]:
    """One value or several, so that a sweep needs no brackets."""
    values = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    for value in values or [values]:
        _check_choice(key, value, allowed)
    return list(dict.fromkeys(values))


def _check_choice(key: str, value: Any, allowed: Sequence[Any]) -> None:
    if type(value) is not type(allowed[0]) or value not in allowed:
        raise BmcError(f"{key} takes {', '.join(map(str, allowed))}; not {value!r}.")
