"""Writes the page a few images at a time, so that memory does not grow with their pictures."""

__lazy_modules__ = ["jinja2"]

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from bmc.errors import BmcError, UnreadableImageError
from bmc.files import name_as_text, written_atomically
from bmc.prediction import Prediction
from bmc.review.pictures import overlay, thumbnail
from bmc.runner.progress import progress_bar, say
from bmc.sensitivity import colour_span

MOST_IMAGES = 20_000  # about 100 MB of photographs
MOST_CLASSES = 20  # that are listed of one image's set
_THREADS, _CHUNK = 4, 64  # Pillow decodes and encodes outside the interpreter's lock


@dataclass(frozen=True)
class Review:
    """Scored images, row for row.

    Args:
        paths: Their files.
        labels: Their predicted classes.
        columns: `confidence`, and any of `decision`, `set`, `unknown` and `next_classes`.
        class_names: One for each of the model's classes.
        image: From a row to its RGB image. Several threads call it at once.
        sensitivity: From a row to the model's [H,W,C] input and its label's [H,W] map.
        maps: How many of the most doubtful images get a map.
        is_probability: Whether the confidence is one, and so gets a bar.
        facts: What was run, by name, such as the model and the score.
        notes: Sentences to show above the images.
    """

    paths: Sequence[Path]
    labels: np.ndarray
    columns: Mapping[str, np.ndarray]
    class_names: Sequence[str]
    image: Callable[[int], Image.Image]
    sensitivity: Callable[[int], tuple[np.ndarray, np.ndarray]]
    maps: int = 0
    is_probability: bool = True
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def order(self) -> list[int]:
        """The rows that a rule objects to, and then the rest; each from the least confident."""
        passed = np.ones(len(self.paths), bool)
        if "decision" in self.columns:
            passed &= self.columns["decision"] == "accept"
        if "unknown" in self.columns:
            passed &= ~self.columns["unknown"]
        return np.lexsort((self.columns["confidence"], passed)).tolist()


def require_fitting(count: int) -> None:
    """Refuse `count` images if they are more than a page holds."""
    if count > MOST_IMAGES:
        raise BmcError(
            f"A review page holds at most {MOST_IMAGES:,} images, and there are {count:,}. "
            "Give a part of them at a time, or drop --html."
        )


def next_classes(prediction: Prediction) -> np.ndarray:
    """[N, up to 2] the likeliest classes but the predicted one."""
    ranks = -prediction.log_probs
    ranks[np.arange(len(ranks)), prediction.label] = -np.inf
    return np.argsort(ranks, axis=1, kind="stable")[:, 1:3].copy()


def write_page(path: Path, review: Review) -> None:
    """Write `review` to `path`, whole or not at all."""
    require_fitting(len(review.paths))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bmc.review", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    # Users' text enters only as escaped JSON, and the script shows it only as text.
    about = {
        "classNames": list(review.class_names),
        "facts": list(review.facts.items()),
        "notes": list(review.notes),
    }
    stream = environment.get_template("page.html").stream(about=about, entries=_entries(review))
    with written_atomically(path) as draft, draft.open("w", encoding="utf-8") as file:
        stream.dump(file)  # type: ignore[arg-type]


def _entries(review: Review) -> Iterator[dict[str, Any]]:
    order = review.order()
    for row in progress_bar(order[: review.maps], desc="Sensitivity maps", unit="map"):
        entry = _entry(review, row)
        if entry["picture"]:
            pixels, change = review.sensitivity(row)
            entry |= {"map": thumbnail(overlay(pixels, change)), "span": colour_span(change)}
        yield entry
    others = progress_bar(order[review.maps :], desc="Thumbnails", unit="image")
    with ThreadPoolExecutor(_THREADS) as threads:
        for rows in batched(others, _CHUNK):
            yield from threads.map(partial(_entry, review), rows)


def _picture(review: Review, row: int) -> str | None:
    try:
        return thumbnail(review.image(row))
    except UnreadableImageError as error:  # it has changed since it was scored
        say(f"{error}. The page shows it without a picture.")
        return None


def _entry(review: Review, row: int) -> dict[str, Any]:
    cells = {name: values[row] for name, values in review.columns.items()}
    entry = {
        "path": name_as_text(review.paths[row]),
        "link": review.paths[row].absolute().as_uri(),
        "label": int(review.labels[row]),
        "confidence": f"{cells['confidence']:.3f}",
        "bar": review.is_probability,
        "picture": _picture(review, row),
    }
    if "decision" in cells:
        entry["decision"] = str(cells["decision"])
    if "unknown" in cells:
        entry["unknown"] = bool(cells["unknown"])
    if "set" in cells:
        entry |= {"set": list(map(int, cells["set"][:MOST_CLASSES])), "size": len(cells["set"])}
    elif "next_classes" in cells:
        entry["next"] = cells["next_classes"].tolist()
    return entry
