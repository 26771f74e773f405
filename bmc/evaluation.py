"""The paper's evaluation of one classifier on one dataset, without Hydra."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bmc.data.benchmark import SPLITS
from bmc.data.torch_datasets import FromDataset
from bmc.errors import BmcError
from bmc.methods.base import Method
from bmc.methods.block_masking import BlockMasking
from bmc.methods.ensemble import Ensemble
from bmc.methods.mc_dropout import MCDropout
from bmc.methods.vanilla import Vanilla
from bmc.models.classifier import Classifier
from bmc.pipeline import build_pipeline

if TYPE_CHECKING:
    from bmc.report import Report


def evaluate(
    classifier: Classifier,
    dataset: Any,
    out: str | Path = "outputs",
    *,
    name: str = "dataset",
    methods: Sequence[Method | Ensemble] | None = None,
    scores: Iterable[object] = (),
    splits: Sequence[str] = SPLITS,
    limit: int | None = None,
    sample_seed: int = 0,
    shift: Mapping[str, Any] | None = None,
    ood: Mapping[str, Any] | None = None,
    workers: int | None = None,
    bins: int = 15,
) -> "Report":
    """Run methods on a torch `Dataset`, its corrupted copies and OOD images, then report.

    Like `bmc-run`, it adds to `out` and computes only what is missing there.

    Args:
        classifier: From `load_classifier`.
        dataset: Of (image, label), with images not normalised.
        out: The folder for `predictions/` and `report/`.
        name: Tells datasets apart within `out`.
        methods: By default the paper's four, on the network's own device.
        scores: Further scores to report: names, files from bmc-fit, or `Score`s.
        splits: Any of `clean`, `shift` and `ood`.
        limit: The most images of each set.
        sample_seed: Chooses those images.
        shift: The keys of bmc-run's `dataset.shift`.
        ood: The keys of `dataset.ood`.
        workers: Processes that decode and corrupt images.
        bins: Of ECE.
    """
    from bmc.report import build_report

    if not isinstance(classifier, Classifier):
        raise BmcError("evaluate takes a Classifier; make one with bmc.load_classifier.")
    makers = [Vanilla, MCDropout, BlockMasking] if methods is None else methods
    pipeline = build_pipeline(classifier, makers, scores, ensemble=methods is None)
    pipeline.require_fed(Path(out))
    pipeline.run_benchmark(
        FromDataset(dataset, name=name, shift=shift, ood=ood),
        [splits] if isinstance(splits, str) else splits,
        Path(out),
        sample_seed=sample_seed,
        limit=limit,
        workers=workers,
    )
    return build_report(Path(out), scores=pipeline.scores, bins=bins)
