"""Keeping `report/` in step with the store, safely when jobs race."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from bmc import __version__
from bmc.errors import BmcError, MissingError
from bmc.files import written_atomically
from bmc.scores.registry import find_all, is_built_in
from bmc.store import Store

RECORD = ".contents.json"
"""What the report was made from, and which files are its own."""
MAX_BINS = 1000
MAX_RESAMPLES = 20_000


@dataclass(frozen=True)
class Report:
    folder: Path
    text: str
    """A summary for the terminal, ending with where the files are."""
    rebuilt: bool


def build_report(
    out: Path | str,
    *,
    scores: Iterable[object] = (),
    bins: int = 15,
    resamples: int = 1000,
    force: bool = False,
) -> Report:
    """Write `out/report` from `out/predictions`, unless it is up to date.

    Args:
        out: The folder that holds `predictions`.
        scores: Scores to add to those that the runs asked for; see `bmc.scores.find`.
        bins: Of ECE.
        resamples: Of the bootstrap. 0 leaves out the intervals.
        force: Rebuild even if nothing has changed.
    """
    wanted = find_all(scores)
    _check_range("bins", bins, 1, MAX_BINS)
    _check_range("resamples", resamples, 0, MAX_RESAMPLES)
    store, folder = Store(Path(out)), Path(out) / "report"
    if not store.series():
        raise MissingError(
            f"{out} holds no predictions. Give the folder that bmc-run had as out=, "
            "which contains predictions/."
        )
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        # Taken before reading, so that rows which arrive meanwhile leave the report out of date.
        asked = {name for series in store.series() for name in series.scores}
        added = sorted(one.name for one in wanted if not (one.name in asked and is_built_in(one)))
        source = [store.fingerprint(), bins, resamples, __version__, added]
        record = _read_record(folder)
        is_whole = all((folder / name).is_file() for name in record["files"])
        # A user's code or file may have changed under the same name.
        is_known = all(map(is_built_in, wanted))
        rebuilt = force or record["source"] != source or not (is_whole and is_known)
        if rebuilt:
            from bmc.report.contents import contents  # matplotlib and pandas load slowly

            files, text = contents(store, bins, resamples, wanted)
            _replace_files(folder, record["files"], files)
            record = _write_record(folder, files, source, text)
    where = f"Tables and figures: {folder}\nAll on one page:    {folder / 'index.html'}"
    return Report(folder, f"{record['text']}\n\n{where}", rebuilt)


def _check_range(name: str, value: int, lowest: int, highest: int) -> None:
    if type(value) is not int or not lowest <= value <= highest:
        raise BmcError(f"{name} must be a whole number from {lowest} to {highest}, not {value!r}")


def _replace_files(folder: Path, old: list[str], new: dict[str, bytes]) -> None:
    # If this is cut short, the next build knows that it must start again, and what to tidy.
    _write_record(folder, {*old, *new})
    for name, content in new.items():
        _write(folder / name, content)
    for path in (folder / name for name in old if name not in new):
        # The record may have come with someone else's results.
        if path.resolve().is_relative_to(folder.resolve()) and path.is_file():
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()


def _read_record(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return {"source": None, "files": []}


def _write_record(
    folder: Path, files: Iterable[str], source: Any = None, text: str = ""
) -> dict[str, Any]:
    record = {"source": source, "files": sorted(files), "text": text}
    _write(folder / RECORD, json.dumps(record, indent=1).encode())
    return record


def _write(path: Path, content: bytes) -> None:
    with written_atomically(path) as draft:
        draft.write_bytes(content)
