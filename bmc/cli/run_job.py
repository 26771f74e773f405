"""One job of bmc-run: from settings to a classifier, methods and a benchmark, and their run."""

import itertools
from typing import Any

from hydra.utils import instantiate
from torch import nn

from bmc.cli.absences import absences as absences_of
from bmc.cli.run_settings import RunSettings, as_list
from bmc.data.benchmark import Benchmark
from bmc.errors import BmcError, MissingError
from bmc.evaluation import run_benchmark
from bmc.methods.base import Method
from bmc.methods.ensemble import Ensemble
from bmc.models.classifier import Classifier
from bmc.models.loading import default_size, missing_weights, pending_downloads
from bmc.models.preprocessing import Preprocessing, height_and_width
from bmc.runner.progress import say
from bmc.runtime import resolve_device


def run_job(settings: RunSettings) -> float:
    """Returns the seconds spent in the methods."""
    classifier, methods, benchmark = build(settings)
    summary = run_benchmark(
        classifier,
        methods,
        benchmark,
        settings.folder,
        settings.splits,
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
        f"{benchmark.name}, {classifier.name}{shard}: {summary.computed:,} images run, "
        f"{summary.reused:,} already stored."
    )
    return summary.method_seconds


def build(settings: RunSettings) -> tuple[Classifier, list[Method | Ensemble], Benchmark]:
    resolve_device(settings.device)
    # No weights are fetched for a run that its data would stop.
    if pending_downloads(*_weights(settings)) and (problems := absences(settings)[0]):
        raise MissingError("\n".join(problems))
    benchmark = _benchmark(settings)
    classifier = instantiate(settings.model, _convert_="all")
    return classifier, _methods(settings, classifier), benchmark


def rehearse(settings: RunSettings) -> None:
    """Raise what a run would raise for these settings, as far as that needs no download."""
    resolve_device(settings.device)
    name, weights = _weights(settings)
    if missing_weights(name, weights) or pending_downloads(name, weights):
        _methods(settings, _stand_in(settings))
        return
    classifier, methods, benchmark = build(settings)
    for method in methods:
        getattr(method, "settings", None)  # which finds where dropout can go
    if present := [split for split in settings.splits if not benchmark.missing([split])]:
        benchmark.sets(present, model=classifier, skip=settings.skip, limit=settings.limit)


def _stand_in(settings: RunSettings) -> Classifier:
    """Takes the place of absent weights, for methods to check their settings against. Never run."""
    size = settings.model.get("input_size") or default_size(settings.model.get("name"))
    if size is None:  # then no mask is known to be too large
        size = max([1, *(one for one in as_list(settings.method["mask"]) if isinstance(one, int))])
    return Classifier(nn.Identity(), Preprocessing(height_and_width(size)))


def absences(settings: RunSettings) -> tuple[list[str], list[str]]:
    """What would stop this job, and what it would download. Loads and downloads nothing."""
    return absences_of(_benchmark(settings), settings.splits, *_weights(settings))


def _weights(settings: RunSettings) -> tuple[Any, Any]:
    return settings.model.get("name"), settings.model.get("weights")


def _benchmark(settings: RunSettings) -> Benchmark:
    # A dataset's mask and hop are defaults for the method, and no concern of its reader.
    config = {key: value for key, value in settings.dataset.items() if key not in ("mask", "hop")}
    return instantiate(config, _convert_="all")


def _methods(settings: RunSettings, classifier: Classifier) -> list[Method | Ensemble]:
    common = {key: getattr(settings, key) for key in ("seed", "device", "precision", "batch_size")}
    variants = {
        name: [
            instantiate(config, _partial_=True)(classifier, **common)
            for config in _combinations(member)
        ]
        for name, member in settings.method["members"].items()
    }
    methods = [method for group in variants.values() for method in group]
    if settings.method["ensemble"]:
        if not {"bmc", "mc_dropout"} <= variants.keys():
            raise BmcError("The ensemble needs BMC and MC dropout: use method=ensemble.")
        methods += [Ensemble(masking, variants["mc_dropout"][0]) for masking in variants["bmc"]]
    return methods


def _combinations(config: dict[str, Any]) -> list[dict[str, Any]]:
    """One configuration for each combination of the values given as lists."""
    choices = [as_list(value) or [value] for value in config.values()]
    return [dict(zip(config, values, strict=True)) for values in itertools.product(*choices)]
