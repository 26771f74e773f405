"""bmc-score: from files and folders of images to one confidence each."""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = [
    "bmc.calibration",
    "bmc.cli.score_output",
    "bmc.data.file_sets",
    "bmc.data.formats.samples",
    "bmc.data.listing",
    "bmc.files",
    "bmc.methods.base",
    "bmc.methods.block_masking",
    "bmc.methods.vanilla",
    "bmc.models.loading",
    "bmc.runner",
    "bmc.runtime",
    "bmc.sensitivity",
    "bmc.store",
    "filelock",
]

import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bmc import scores
from bmc.calibration import FittedScore
from bmc.cli.exits import plain_errors
from bmc.cli.score_options import MASKING_FLAGS, MODEL_FLAGS, parser
from bmc.cli.score_output import MAP_SUFFIX, listing, map_name, map_title, score_table, write_table
from bmc.data.file_sets import FileSet, hash_at_depth, image_files
from bmc.data.formats.samples import BIT_DEPTHS
from bmc.data.listing import log_skipped
from bmc.errors import BmcError
from bmc.files import file_digest
from bmc.methods.base import Method
from bmc.methods.block_masking import BlockMasking
from bmc.methods.vanilla import Vanilla
from bmc.models.loading import load_classifier
from bmc.runner import run, set_name
from bmc.runtime import resolve_device
from bmc.sensitivity import save_sensitivity_picture, sensitivity_map
from bmc.store import Results, Store


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_intermixed_args(arguments)
    if options.explain and not options.maps:
        options.maps = options.out.parent / "maps"
    with plain_errors():
        images = _images(options.paths, options.bit_depth)
        explained = _places(options.explain, images) if options.explain else None
        fitted = _fitted_score(options, images)
        _check_output(options)
        method = _method(options, fitted)
        score = fitted or scores.LABEL_FREE[options.score]
        results = _predict(method, score, images, options)
        _present(options, method, images, results, fitted, explained)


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


def _places(wanted: Sequence[Path], images: FileSet) -> list[int]:
    places = {path.resolve(): index for index, path in enumerate(images.paths)}
    for path in wanted:
        if path.resolve() not in places:
            raise BmcError(f"--explain {path} is not among the images to score. Give its path.")
    return [places[path.resolve()] for path in wanted]


def _fitted_score(options: Namespace, images: FileSet) -> FittedScore | None:
    if options.score in scores.LABEL_FREE:
        return None

    path = Path(options.score).expanduser()
    if not path.is_file():
        raise BmcError(
            f"--score is {', '.join(scores.LABEL_FREE)} or a file from bmc-fit, "
            f"but there is no file {path}."
        )
    fitted = FittedScore.load(path)
    masking_flags = [name for name in (*MASKING_FLAGS, "maps") if vars(options)[name] is not None]
    if fitted.valid_for["method"] != "bmc" and masking_flags:
        raise BmcError(f"'{fitted.name}' masks nothing, so --{masking_flags[0]} does not apply.")

    if seen := _fitting_images(fitted, images):
        raise BmcError(
            f"{path} was fitted on {len(seen)} of these images, such as {images.path(seen[0])}, "
            "so its confidences for them would flatter. Leave them out, or drop --score."
        )
    return fitted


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
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise BmcError(f"Cannot write into the folder {folder}: {error.strerror}.") from error


def _method(options: Namespace, fitted: FittedScore | None) -> Method:

    flags = vars(options)
    common = {name: flags[name] for name in ("seed", "precision", "batch_size")}
    common["device"] = resolve_device(options.device)
    classifier = load_classifier(options.model, **{name: flags[name] for name in MODEL_FLAGS})
    # A fitted score brings its own mask settings; a flag that contradicts them is refused below.
    own = fitted.valid_for if fitted else {}
    masking: dict[str, Any] = {
        name: own.get(name) if flags[name] is None else flags[name] for name in MASKING_FLAGS
    }
    method = (
        Vanilla(classifier, **common)
        if own.get("method") == "vanilla"
        else BlockMasking(classifier, **masking, **common)
    )
    if fitted:
        fitted.check(method)
    return method


def _predict(method: Method, score: scores.Score, images: FileSet, options: Namespace) -> Results:

    store = options.store or options.out.parent / "bmc-store"
    store.mkdir(parents=True, exist_ok=True)
    # All runs into a store share one list of images, which is what lets them share predictions.
    lock = FileLock(store / ".score.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run in {store}; --store avoids that.", file=sys.stderr)
        lock.acquire()
    try:
        summary = run(
            method.classifier, [method], [images], store, dataset="images", workers=options.workers
        )
        results = Store(store).read(
            summary.series[0],
            set_name(images),
            bool(options.maps),
            lambda prediction, _: {"confidence": score(prediction)},
        )
    finally:
        lock.release()
    skipped = f", {len(images.skipped):,} skipped" if images.skipped else ""
    print(
        f"{len(results.ids):,} scored ({summary.reused:,} of them from {store}), "
        f"{len(summary.unreadable):,} unreadable{skipped}."
    )
    return results


def _present(
    options: Namespace,
    method: Method,
    images: FileSet,
    results: Results,
    fitted: FittedScore | None,
    explained: Sequence[int] | None,
) -> None:

    places = {name: index for index, name in enumerate(images.ids)}
    scored = [places[name] for name in results.ids]
    name = fitted.name if fitted else options.score
    confidence = results.measured["confidence"]
    paths = [images.path(index) for index in scored]
    table = score_table(paths, results.prediction, method.classifier.class_names, confidence, name)
    write_table(table, options.out)
    print(f"Wrote {options.out}, with the score '{name}' as confidence.")
    least = table.nsmallest(options.show, "confidence")
    if len(least):
        print(f"Least trusted:\n{listing(least)}")

    if options.maps:
        position_probs = results.prediction.position_probs
        assert isinstance(method, BlockMasking) and position_probs is not None
        rows = [scored.index(i) for i in explained if i in scored] if explained else least.index
        for row in rows:
            picture = options.maps / map_name(results.ids[row])
            save_sensitivity_picture(
                picture,
                images.pixels(scored[row], method.classifier.preprocessing.fit),
                sensitivity_map(position_probs[row], method.grid),
                map_title(table.loc[row]),
            )
        print(f"Sensitivity maps: {len(rows)} in {options.maps}")
