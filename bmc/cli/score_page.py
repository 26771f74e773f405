"""bmc-score's --html: from its results to a review page."""

import math
from argparse import Namespace
from pathlib import Path

import numpy as np
from PIL import Image

from bmc.cli.score_options import RUNNING_FLAGS, require_writable
from bmc.cli.score_output import decision_lines
from bmc.cli.scored import Scored
from bmc.data.decoding import open_image
from bmc.errors import BmcError
from bmc.files import name_as_text
from bmc.methods.block_masking import BlockMasking
from bmc.models.classifier import Classifier
from bmc.review import Review, require_fitting, write_page
from bmc.scorer.maps import position_probs
from bmc.sensitivity import sensitivity_map

HOPS = 8  # to a side. A mask is two hops wide, so a square image has 7 × 7 positions.
MAP_BATCH = 7  # the engine times its paths on whole batches, which a few maps would not repay
MOST_NAMED = 20  # of the unreadable files


def check_page(path: Path, count: int) -> None:
    """Before the work, refuse a page of `count` images that could not be written to `path`."""
    require_fitting(count)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise BmcError(f"--html must be a file that ends in .html, unlike {path}.")
    require_writable(path.parent)


def write_review(scored: Scored, options: Namespace) -> None:
    scoring, images, labels = scored.scoring, scored.images, scored.results.prediction.label
    masking = _coarse_masking(scoring.classifier, options)

    def image(row: int) -> Image.Image:
        return open_image(images.path(row), images.bit_depth)

    def sensitivity(row: int) -> tuple[np.ndarray, np.ndarray]:
        pixels = scored.pixels(row)
        return pixels, sensitivity_map(position_probs(masking, pixels, labels[row]), masking.grid)

    review = Review(
        images.paths,
        labels,
        scored.results.measured,
        list(map(scoring.class_name, range(scoring.classifier.num_classes))),
        image,
        sensitivity,
        maps=options.html_maps,
        is_probability=scoring.score.probability,
        facts={"Model": scoring.classifier.name, "Confidence": scoring.score.name},
        notes=_notes(scored),
    )
    write_page(options.html, review)
    print(f"Wrote {options.html}; open it in a browser.")


def _notes(scored: Scored) -> list[str]:
    notes = [line.strip() for line in decision_lines(scored)[1:]]  # the page counts for itself
    if paths := scored.left_out:
        names = ", ".join(map(name_as_text, paths[:MOST_NAMED]))
        more = f" and {len(paths) - MOST_NAMED:,} more" if len(paths) > MOST_NAMED else ""
        notes.append(f"Warning: unreadable, and so neither scored nor shown: {names}{more}.")
    return notes


def _coarse_masking(classifier: Classifier, options: Namespace) -> BlockMasking:
    size = classifier.preprocessing.size
    hop = math.ceil(max(size) / HOPS)
    common = {name: vars(options)[name] for name in RUNNING_FLAGS}
    common["batch_size"] = min(MAP_BATCH, options.batch_size or MAP_BATCH)
    # A patch of noise this large would be an object of its own.
    return BlockMasking(classifier, min(2 * hop, *size), hop, fill="mean", **common)
