"""The paper's evaluation of one classifier on one dataset, without Hydra."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bmc.data.benchmark import SPLITS, Benchmark
from bmc.data.torch_datasets import FromDataset
from bmc.errors import BmcError
from bmc.methods.base import Method
from bmc.methods.block_masking import BlockMasking
from bmc.methods.ensemble import Ensemble
from bmc.methods.mc_dropout import MCDropout
from bmc.methods.vanilla import Vanilla
from bmc.models.classifier import Classifier
from bmc.runner import RunSummary, run, shared_setup
from bmc.store import Store

if TYPE_CHECKING:
    from bmc.report import Report


def evaluate(
    classifier: Classifier,
    dataset: Any,
    out: str | Path = "outputs",
    *,
    name: str = "dataset",
    methods: Sequence[Method | Ensemble] | None = None,
    splits: Sequence[str] = SPLITS,
    limit: int | None = None,
    shift: Mapping[str, Any] | None = None,
    ood: Mapping[str, Any] | None = None,
    workers: int | None = None,
    bins: int = 15,
) -> "Report":
    """Run methods on a torch `Dataset`, its corrupted copies and OOD images, then report.

    Items are (image, label), with images not normalised. `methods` defaults to all four, on the
    network's own device. `shift` and `ood` take the keys of `dataset.shift` and `dataset.ood`.
    Like `bmc-run`, it adds to `out` and computes only what is missing there; `name` tells
    datasets apart within it.
    """
    from bmc.report import build_report

    if not isinstance(classifier, Classifier):
        raise BmcError("evaluate takes a Classifier; make one with bmc.load_classifier.")
    # A classifier remembers its hash, and prepared methods their weights; a copy hashes anew.
    if replace(classifier).weights_hash != classifier.weights_hash:
        raise BmcError(
            "The network's weights have changed since this classifier was first used. Make a new "
            "one with bmc.load_classifier, and new methods from that."
        )
    if methods is None:
        masking, dropout = BlockMasking(classifier), MCDropout(classifier)
        methods = [Vanilla(classifier), dropout, masking, Ensemble(masking, dropout)]
    benchmark = FromDataset(dataset, name=name, shift=shift, ood=ood)
    splits = [splits] if isinstance(splits, str) else splits
    run_benchmark(classifier, methods, benchmark, Path(out), splits, limit=limit, workers=workers)
    return build_report(Path(out), bins=bins)


def run_benchmark(
    classifier: Classifier,
    methods: Sequence[Method | Ensemble],
    benchmark: Benchmark,
    out: Path,
    splits: Sequence[str],
    *,
    skip: int = 0,
    **options: Any,
) -> RunSummary:
    """Fill the store for `splits`. `options` are those of `bmc.runner.run`."""
    seed = shared_setup(classifier, methods).seed
    sets = benchmark.sets(splits, model=classifier, seed=seed, skip=skip)
    # A changed image or label also concerns the splits that only earlier runs covered.
    store = Store(out)
    stored = [series for series in store.series() if series.dataset == benchmark.name]
    for split in sorted({name.split for one in stored for name in store.sets(one)} - {*splits}):
        if not benchmark.missing([split]):
            with suppress(BmcError):  # a split that was not asked for must not stop the run
                sets += benchmark.sets([split], model=classifier, seed=seed, skip=skip)
    return run(classifier, methods, sets, out, dataset=benchmark.name, splits=splits, **options)
