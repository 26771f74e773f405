"""bmc-score: from files and folders of images to one confidence each."""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = [
    "bmc.cli.score_output",
    "bmc.cli.score_page",
    "bmc.cli.scored",
    "bmc.data.file_sets",
    "bmc.data.formats.samples",
    "bmc.data.listing",
    "bmc.files",
    "bmc.scorer.scoring",
    "bmc.sensitivity",
]

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from bmc import scores
from bmc.cli.exits import plain_errors
from bmc.cli.score_options import parser, require_writable
from bmc.cli.score_output import (
    MAP_SUFFIX,
    decision_lines,
    listing,
    map_name,
    map_title,
    score_table,
    write_table,
)
from bmc.cli.score_page import check_page, write_review
from bmc.cli.scored import Scored, scoring_of
from bmc.data.file_sets import FileSet, hash_at_depth, image_files
from bmc.data.formats.samples import BIT_DEPTHS
from bmc.data.listing import log_skipped
from bmc.errors import BmcError
from bmc.files import file_digest
from bmc.scorer.scoring import chosen_score, method_settings, settings_of
from bmc.scores.score_files import FittedScore
from bmc.sensitivity import save_sensitivity_picture, sensitivity_map

if TYPE_CHECKING:
    import pandas as pd

MAP_SETTINGS = ("mask", "hop", "fill", "budget")
"""With a score that masks nothing, these are the maps'."""


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_intermixed_args(arguments)
    if options.explain and not options.maps:
        options.maps = options.out.parent / "maps"
    with plain_errors():
        images = _images(options.paths, options.bit_depth)
        explained = _ids(options.explain, images) if options.explain else None
        settings = method_settings(vars(options))
        score = chosen_score(options.score, settings)
        _refuse_fitting_images(score, options.score, images)
        _check_output(options)
        if options.html:
            check_page(options.html, len(images))
        spare = [n for n in MAP_SETTINGS if options.maps and n not in settings_of(score)]
        for_maps = {name: settings.pop(name) for name in spare if name in settings}
        scored = Scored.of(scoring_of(options, score, settings), images, options, for_maps)
        _present(options, scored, explained)
        if options.html:
            write_review(scored, options)


def _images(paths: Sequence[str], bit_depth: int | None) -> FileSet:
    # Maps are never inputs, so they may be kept among the images and cannot overwrite one.
    found = image_files(paths, bit_depth)
    images = found.select([i for i, name in enumerate(found.ids) if not name.endswith(MAP_SUFFIX)])
    if not len(images):
        raise BmcError(f"There are only sensitivity maps (*{MAP_SUFFIX}), which are not scored.")
    maps = {str(path): "sensitivity maps" for path in found.paths if path.name.endswith(MAP_SUFFIX)}
    log_skipped(maps.items())
    images.skipped = {**found.skipped, **maps}
    return images


def _ids(wanted: Sequence[Path], images: FileSet) -> set[str]:
    ids = {path.resolve(): name for path, name in zip(images.paths, images.ids, strict=True)}
    for path in wanted:
        if path.resolve() not in ids:
            raise BmcError(f"--explain {path} is not among the images to score. Give its path.")
    return {ids[path.resolve()] for path in wanted}


def _refuse_fitting_images(score: scores.Score, name: str, images: FileSet) -> None:
    """A file with rules only gets a note, since a trial on the fitting folder is what users do."""
    file = score.file
    if file and file.rules is None and (seen := _fitting_images(file, images)):
        raise BmcError(
            f"{name} was fitted on {len(seen)} of these images, such as {images.path(seen[0])}, "
            "so its confidences for them would flatter. Leave them out, or drop --score."
        )


def _fitting_images(fitted: FittedScore, images: FileSet) -> list[int]:
    # A file is the same image at whatever depth the fit read it.
    candidates: list[tuple[int, str]] = []
    for index, path in enumerate(images.paths):
        with suppress(OSError):  # the run names it
            content = file_digest(path)
            candidates += [(index, hash_at_depth(content, depth)) for depth in (None, *BIT_DEPTHS)]
    flags = fitted.has_seen(content for _, content in candidates)
    return sorted({index for (index, _), flag in zip(candidates, flags, strict=True) if flag})


def _check_output(options: Namespace) -> None:
    """Before the work, and not hours later."""
    out = options.out
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise BmcError(f"--out must be a file that ends in .csv or .parquet, unlike {out}.")
    inputs = [*options.paths, options.weights, options.class_names, options.score]
    for path in (Path(given).expanduser() for given in inputs if given):
        if out.exists() and path.exists() and out.samefile(path):
            raise BmcError(f"--out would overwrite the input {path}. Choose another name.")
    for folder in filter(None, [out.parent, options.maps]):
        require_writable(folder)


def _present(options: Namespace, scored: Scored, explained: set[str] | None) -> None:
    table = score_table(scored)
    write_table(table, options.out)
    print(f"Wrote {options.out}, with the score '{scored.scoring.score.name}' as confidence.")
    for line in decision_lines(scored):
        print(line)
    least = table.nsmallest(options.show, "confidence")
    if len(least):
        print(f"Least trusted:\n{listing(least)}")
    if options.maps:
        chosen = table[[name in explained for name in scored.images.ids]] if explained else least
        _draw_maps(scored, chosen, options.maps)


def _draw_maps(scored: Scored, chosen: "pd.DataFrame", folder: Path) -> None:
    for row, cells in chosen.iterrows():
        save_sensitivity_picture(
            folder / map_name(scored.images.ids[row]),
            scored.pixels(row),
            sensitivity_map(scored.position_probs(row), scored.masking.grid),
            map_title(cells),
        )
    print(f"Sensitivity maps: {len(chosen)} in {folder}")
