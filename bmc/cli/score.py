"""bmc-score: from files and folders of images to one confidence each."""

# Loaded on first use, so that --help and mistakes are answered at once.
__lazy_modules__ = [
    "bmc.cli.score_output",
    "bmc.data.file_sets",
    "bmc.data.formats.samples",
    "bmc.data.listing",
    "bmc.files",
    "bmc.methods.block_masking",
    "bmc.methods.registry",
    "bmc.models.loading",
    "bmc.pipeline",
    "bmc.runner",
    "bmc.sensitivity",
    "bmc.store",
    "filelock",
]

import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bmc import scores
from bmc.cli.exits import plain_errors
from bmc.cli.score_options import MASKING_FLAGS, MODEL_FLAGS, parser
from bmc.cli.score_output import MAP_SUFFIX, listing, map_name, map_title, score_table, write_table
from bmc.data.file_sets import FileSet, hash_at_depth, image_files
from bmc.data.formats.samples import BIT_DEPTHS
from bmc.data.listing import log_skipped
from bmc.errors import BmcError
from bmc.files import file_digest
from bmc.methods.block_masking import BlockMasking
from bmc.methods.registry import method_for
from bmc.models.loading import load_classifier
from bmc.pipeline import Pipeline, build_pipeline
from bmc.prediction import Prediction
from bmc.runner import set_name
from bmc.scores.cards import require_fed
from bmc.scores.score_files import FittedScore
from bmc.sensitivity import save_sensitivity_picture, sensitivity_map
from bmc.store import Results, Store


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser().parse_intermixed_args(arguments)
    if options.explain and not options.maps:
        options.maps = options.out.parent / "maps"
    with plain_errors():
        images = _images(options.paths, options.bit_depth)
        explained = _places(options.explain, images) if options.explain else None
        score = _score(options.score, images)
        _check_output(options)
        pipeline = _pipeline(options, score)
        results = _predict(pipeline, score, images, options)
        _present(options, pipeline, score, images, results, explained)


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


def _score(wanted: str, images: FileSet) -> scores.Score:
    score = scores.find(wanted)
    if score.fit:
        raise BmcError(
            f"{score.name} must be fitted first. Compare it with bmc-run 'scores=[{wanted}]', or "
            "give --score a file from bmc-fit."
        )
    if score.file and (seen := _fitting_images(score.file, images)):
        raise BmcError(
            f"{wanted} was fitted on {len(seen)} of these images, such as {images.path(seen[0])}, "
            "so its confidences for them would flatter. Leave them out, or drop --score."
        )
    return score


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


def _pipeline(options: Namespace, score: scores.Score) -> Pipeline:
    flags, kind = vars(options), method_for(score)
    masking = {name: flags[name] for name in MASKING_FLAGS if flags[name] is not None}
    if not issubclass(kind, BlockMasking) and (masking or options.maps):
        flag = next(iter(masking), "maps")
        raise BmcError(f"'{score.name}' masks nothing, so --{flag} does not apply.")
    # A score file brings its own mask settings; a flag that contradicts them is refused below.
    own = score.file.valid_for if score.file else {}
    settings = {name: own[name] for name in MASKING_FLAGS if name in own} | masking
    pipeline = build_pipeline(
        partial(load_classifier, options.model, **{name: flags[name] for name in MODEL_FLAGS}),
        [partial(kind, **settings)],
        [score],
        **{name: flags[name] for name in ("seed", "device", "precision", "batch_size")},
    )
    (method,) = pipeline.methods
    require_fed([score], [method.card])
    if score.file:
        score.file.check(method)
    return pipeline


def _predict(
    pipeline: Pipeline, score: scores.Score, images: FileSet, options: Namespace
) -> Results:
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
        summary = pipeline.run([images], store, dataset="images", workers=options.workers)

        def measure(prediction: Prediction, _: object) -> dict[str, Any]:
            maps = {"position_probs": prediction["position_probs"]} if options.maps else {}
            return {"confidence": score(prediction), **maps}

        outputs = [*score.needs, "position_probs"] if options.maps else score.needs
        results = Store(store).read(summary.series[0], set_name(images), outputs, measure)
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
    pipeline: Pipeline,
    score: scores.Score,
    images: FileSet,
    results: Results,
    explained: Sequence[int] | None,
) -> None:
    places = {name: index for index, name in enumerate(images.ids)}
    scored = [places[name] for name in results.ids]
    (method,), classifier, name = pipeline.methods, pipeline.classifier, score.name
    confidence = results.measured["confidence"]
    paths = [images.path(index) for index in scored]
    table = score_table(paths, results.prediction, classifier.class_names, confidence, name)
    write_table(table, options.out)
    print(f"Wrote {options.out}, with the score '{name}' as confidence.")
    least = table.nsmallest(options.show, "confidence")
    if len(least):
        print(f"Least trusted:\n{listing(least)}")

    if options.maps:
        position_probs = results.measured["position_probs"]
        assert isinstance(method, BlockMasking)
        rows = [scored.index(i) for i in explained if i in scored] if explained else least.index
        for row in rows:
            picture = options.maps / map_name(results.ids[row])
            save_sensitivity_picture(
                picture,
                images.pixels(scored[row], classifier.preprocessing.fit),
                sensitivity_map(position_probs[row], method.grid),
                map_title(table.loc[row]),
            )
        print(f"Sensitivity maps: {len(rows)} in {options.maps}")
