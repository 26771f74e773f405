"""Picking series, sets and labelled rows out of a store."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bmc.data.corruptions import LEFT_OUT_BY_THE_PAPER
from bmc.data.strengths import corruptions_text
from bmc.errors import BmcError
from bmc.store import CLEAN, Results, Series, SetName, Store
from bmc.store.layout import digest
from bmc.store.reading import nothing

FITTING_CORRUPTIONS = LEFT_OUT_BY_THE_PAPER
"""So that the paper's own 16 remain a test."""


def traits(series: Series) -> dict[str, Any]:
    """Everything by which `where` can choose a series."""
    return {
        "dataset": series.dataset,
        "model": series.model,
        "weights": series.weights_hash[:8],
        "input_size": "x".join(map(str, series.description["preprocessing"]["size"])),
        "seed": series.seed,
        "precision": series.precision,
        "variant": digest(series.description)[:6],
        **_approximations_off(series),
        **series.all_settings,
    }


def chosen_series(store: Store, where: Mapping[str, str]) -> list[Series]:
    """Series that meet every condition which applies to them: `mask=3` also keeps vanilla."""
    everything = store.series()
    if not everything:
        raise BmcError(f"{store.layout.root} holds no predictions. Make some with bmc-run.")
    offered: dict[str, set[str]] = {}
    for series in everything:
        origins = [("origin", name.origin) for name in store.sets(series) if name.split == "shift"]
        for key, value in [*traits(series).items(), *origins]:
            offered.setdefault(key, set()).add(str(value))
    for key, value in where.items():
        if key not in offered:
            raise BmcError(f"--where knows {', '.join(offered)}, but not {key!r}.")
        if value not in offered[key]:
            raise BmcError(f"The store has {key}={' or '.join(sorted(offered[key]))}, not {value}.")
    return [
        series
        for series in everything
        if all(where.get(key, str(value)) == str(value) for key, value in traits(series).items())
    ]


def varying_traits(several: Sequence[Series]) -> list[str]:
    """For each series, the `key=value` pairs that tell it from the others."""
    table = [traits(series) for series in several]
    # The hash of the whole model says little to a reader, so it is the last resort.
    plain = [{key: value for key, value in row.items() if key != "variant"} for row in table]
    if len(set(map(digest, plain))) == len(set(map(digest, table))):
        table = plain
    return [
        " ".join(f"{k}={v}" for k, v in row.items() if any(v != other.get(k) for other in table))
        for row in table
    ]


def shifted_sets(store: Store, series: Series, where: Mapping[str, str]) -> list[SetName]:
    """The series' shifted sets, all of one origin: its only one, or the one that `where` names."""
    names = [name for name in store.sets(series) if name.split == "shift"]
    names = [name for name in names if where.get("origin", name.origin) == name.origin]
    if len(origins := sorted({name.origin for name in names})) > 1:
        choices = "".join(f"\n  --where origin={one}  ({corruptions_text(one)})" for one in origins)
        raise BmcError(
            f"The store has corruptions of {series.dataset} from several origins, which are never "
            f"mixed. Choose one:{choices}"
        )
    return names


def labelled_clean(store: Store, series: Series) -> Results:
    """The clean images, by whose content their corrupted copies are recognised too."""
    results = store.read(series, CLEAN, (), measure=nothing)
    if not (results.truth >= 0).any():
        raise BmcError(
            f"The store has no labelled clean images for {series.method} on {series.dataset}. "
            f"Add them with bmc-run method={series.method} split=clean."
        )
    return results.take(results.truth >= 0)


def of_sources(results: Results, sources: set[str]) -> Results:
    return results.take(np.array([source in sources for source in results.source_ids], dtype=bool))


def _approximations_off(series: Series) -> dict[str, str]:
    """So that `budget=none` can choose the exact series."""
    return {"budget": "none", "tolerance": "none"} if "mask" in series.settings else {}
