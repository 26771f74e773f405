"""One job of bmc-run: from Hydra's settings to a pipeline and a benchmark, and their run."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

from hydra.utils import instantiate
from torch import nn

from bmc.cli.absences import absences
from bmc.cli.run_settings import RunSettings, as_list
from bmc.data.benchmark import Benchmark
from bmc.errors import MissingError
from bmc.models.classifier import Classifier
from bmc.models.loading import default_size, missing_weights, pending_downloads
from bmc.models.preprocessing import Preprocessing, height_and_width
from bmc.pipeline import Maker, Pipeline, build_pipeline
from bmc.references import imported
from bmc.runner.progress import say


def run_job(settings: RunSettings) -> float:
    """Returns the seconds spent in the methods."""
    pipeline, benchmark = build(settings)
    summary = pipeline.run_benchmark(
        benchmark,
        settings.splits,
        settings.folder,
        sample_seed=settings.sample_seed,
        skip=settings.skip,
        limit=settings.limit,
        shard=settings.shard,
        shards=settings.shards,
        workers=settings.workers,
        experiment=settings.preset,
    )
    shard = f", shard {settings.shard} of {settings.shards}" if settings.shards > 1 else ""
    say(
        f"{benchmark.name}, {pipeline.classifier.name}{shard}: {summary.computed:,} images run, "
        f"{summary.reused:,} already stored."
    )
    return summary.method_seconds


def build(settings: RunSettings) -> tuple[Pipeline, Benchmark]:
    benchmark = _benchmark(settings)
    pipeline = _pipeline(settings, partial(_classifier, settings))
    if not settings.is_swept:  # where another job may bring the method that feeds a score
        pipeline.require_fed(settings.folder)
    return pipeline, benchmark


def rehearse(settings: RunSettings) -> None:
    """Raise what a run would raise for these settings, as far as that needs no download."""
    if missing_weights(*_weights(settings)) or pending_downloads(*_weights(settings)):
        _pipeline(settings, partial(_stand_in, settings), every_score=False)
        return
    pipeline, benchmark = build(settings)
    for method in pipeline.methods:
        getattr(method, "settings", None)  # which finds where dropout can go
    if present := [split for split in settings.splits if not benchmark.missing([split])]:
        benchmark.sets(present, model=pipeline.classifier, skip=settings.skip, limit=settings.limit)


def job_absences(settings: RunSettings) -> tuple[list[str], list[str]]:
    """What would stop this job, and what it would download."""
    return absences(_benchmark(settings), settings.splits, *_weights(settings))


def _pipeline(settings: RunSettings, model: Callable[[], Classifier], **changes: Any) -> Pipeline:
    makers = [_maker(**config) for method in settings.methods for config in _combinations(method)]
    options = {key: getattr(settings, key) for key in ("seed", "device", "precision", "batch_size")}
    # Only when set, since a user's own method need not take them.
    options |= {"path": settings.path} if settings.path != "auto" else {}
    options |= {"emulate": True} if settings.emulate else {}
    options |= {key: settings.method[key] for key in ("ensemble", "every_score")}
    return build_pipeline(model, makers, as_list(settings.scores), **options | changes)


def _maker(_target_: str, **arguments: Any) -> Maker:
    """Unlike Hydra's own import, this finds a user's module in the current folder."""
    module, _, name = _target_.rpartition(".")
    return partial(imported(f"{module}:{name}"), **arguments)


def _classifier(settings: RunSettings) -> Classifier:
    # No weights are fetched for a run that its data would stop.
    if pending_downloads(*_weights(settings)) and (problems := job_absences(settings)[0]):
        raise MissingError("\n".join(problems))
    return instantiate(settings.model, _convert_="all")


def _stand_in(settings: RunSettings) -> Classifier:
    """Takes the place of absent weights, for methods to check their settings against. Never run."""
    size = settings.model.get("input_size") or default_size(settings.model.get("name"))
    if size is None:  # then no mask is known to be too large
        size = max([1, *(one for one in as_list(settings.method["mask"]) if isinstance(one, int))])
    return Classifier(nn.Identity(), Preprocessing(height_and_width(size)))


def _weights(settings: RunSettings) -> tuple[Any, Any]:
    return settings.model.get("name"), settings.model.get("weights")


def _benchmark(settings: RunSettings) -> Benchmark:
    for_methods = ("mask", "hop", "flip")  # defaults, and no concern of the dataset's reader
    config = {key: value for key, value in settings.dataset.items() if key not in for_methods}
    return instantiate(config, _convert_="all")


def _combinations(config: dict[str, Any]) -> list[dict[str, Any]]:
    """One configuration for each combination of the values given as lists."""
    choices = [as_list(value) or [value] for value in config.values()]
    return [dict(zip(config, values, strict=True)) for values in itertools.product(*choices)]
