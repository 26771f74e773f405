"""From the labels people use (names, WordNet ids, indices) to a model's class indices."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from bmc.data.publications import some
from bmc.errors import BmcError

_SYNONYMS = r",|(?<=^n\d{8}) "  # as in "n01440764 tench, Tinca tinca"


class ModelClasses(Protocol):
    @property
    def num_classes(self) -> int: ...
    @property
    def class_names(self) -> Sequence[str] | None: ...
    @property
    def class_aliases(self) -> Sequence[Sequence[str]] | None: ...


def class_indices(labels: Sequence[str], model: ModelClasses, where: str) -> list[int]:
    """Each label's index among the model's classes. Sorted position is never used."""
    lookup = _Lookup(model)
    matches = {label: lookup.classes_called(label) for label in dict.fromkeys(labels)}
    for label, found in matches.items():
        if len(found) > 1:
            raise BmcError(
                f"{label!r} in {where} names the model's classes {sorted(found)} alike. "
                "Use the index of the one you mean."
            )
    if unknown := [label for label, found in matches.items() if not found]:
        raise BmcError(
            f"{where} has labels that are not among the model's {model.num_classes} classes: "
            f"{some([repr(label) for label in unknown])}. {_advice(unknown[0], model)}"
        )
    return [min(matches[label]) for label in labels]


def contradiction(labels: Mapping[str, int], model: ModelClasses) -> tuple[str, int] | None:
    """A name that the model gives another index than `labels` does, with that index."""
    lookup = _Lookup(model)
    known = {name: found for name in sorted(labels) if (found := lookup.classes_named(name))}
    for name, found in known.items():
        # A folder called 3 may match a class called 3 by chance, so a number is trusted as a name
        # only if every other label is a class's name too.
        if labels[name] not in found and (whole_number(name) is None or len(known) == len(labels)):
            return name, min(found)
    return None


def check_numbered_folders(folders: Collection[str], model: ModelClasses, where: str) -> None:
    """Trained through `ImageFolder`, a network's output 2 is the folder 10, not the folder 2."""
    as_text = sorted(map(str, range(model.num_classes)))
    if model.class_names or not set(folders) <= set(as_text):
        return
    for position, folder in enumerate(as_text):
        if folder in folders and position != int(folder):
            raise BmcError(
                f"The folder {folder} in {where} is the model's output {folder} by its number, but "
                f"{position} if training sorted the folders as text (0, 1, 10, 2), as ImageFolder "
                "does. List the folders in the order of the outputs: model.class_names=FILE, or "
                "--class-names FILE."
            )


class _Lookup:
    def __init__(self, model: ModelClasses) -> None:
        names = [(name, index) for index, name in enumerate(model.class_names or ())]
        others = [
            (part.strip(), index) for name, index in names for part in re.split(_SYNONYMS, name)
        ]
        others += [
            (a, index) for index, known in enumerate(model.class_aliases or ()) for a in known
        ]
        # From strict to loose: ImageNet has both "cardigan" and "Cardigan, Cardigan Welsh corgi".
        self._tables = [
            (spelling, _table(entries, spelling))
            for spelling in (_composed, _loose)
            for entries in (names, others)
        ]
        self._count = model.num_classes
        # Where the classes are themselves called 1, 2, 3, a number is a name and not an index.
        self._takes_indices = not any(whole_number(name) is not None for name, _ in names)

    def classes_named(self, label: str) -> set[int]:
        for spelling, table in self._tables:
            if found := table.get(spelling(label)):
                return found
        return set()

    def classes_called(self, label: str) -> set[int]:
        """By name, or else by index."""
        if found := self.classes_named(label):
            return found
        index = whole_number(label)
        if self._takes_indices and index is not None and index < self._count:
            return {index}
        return set()


def _table(entries: list[tuple[str, int]], spelling: Callable[[str], str]) -> dict[str, set[int]]:
    table = defaultdict(set)
    for name, index in entries:
        table[spelling(name)].add(index)
    return table


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _loose(name: str) -> str:
    number = whole_number(name)
    if number is not None:
        return str(number)
    return re.sub(r"[\s_/]+", " ", _composed(name).casefold()).strip()


def whole_number(text: str) -> int | None:
    """A spreadsheet may save 3 as 3.0 or 3,00, but 3,000 could be three thousand."""
    match = re.fullmatch(r"(\d{1,18})(?:[.,]00?)?", text.strip())
    return int(match[1]) if match else None


def _advice(label: str, model: ModelClasses) -> str:
    indices = f"indices from 0 to {model.num_classes - 1}"
    if not model.class_names:
        return (
            "The model has no class names: give them (model.class_names=FILE or --class-names "
            f"FILE), or use {indices}."
        )
    near = difflib.get_close_matches(label, model.class_names, n=1)
    guess = f"Did you mean {near[0]!r}? " if near else ""
    return f"{guess}Use its names ({some([repr(n) for n in model.class_names], 3)}) or {indices}."
