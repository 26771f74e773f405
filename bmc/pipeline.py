"""The one builder: from settings to a classifier with its methods and scores, and their run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bmc import runtime
from bmc.data.benchmark import Benchmark
from bmc.data.sets import ImageSet
from bmc.errors import BmcError
from bmc.methods.base import Method
from bmc.methods.block_masking import BlockMasking
from bmc.methods.ensemble import Ensemble
from bmc.methods.mc_dropout import MCDropout
from bmc.models.classifier import Classifier
from bmc.runner import RunSummary, run, shared_setup
from bmc.scores import Score
from bmc.scores.cards import fed_by, require_fed
from bmc.scores.registry import find_all
from bmc.store import Store

Maker = Callable[..., Method]
"""A method's class, or a `functools.partial` of it that holds its settings."""


@dataclass(frozen=True)
class Pipeline:
    """What `build_pipeline` makes."""

    classifier: Classifier
    methods: list[Method | Ensemble]
    scores: list[Score]
    """Wanted besides each method's own."""

    def require_fed(self, out: Path) -> None:
        """Refuse, before any inference, a score that neither these methods nor `out`'s can feed."""
        if self.scores:
            stored = [series.card for series in Store(out).series()]
            require_fed(self.scores, [*(method.card for method in self.methods), *stored])

    def run(self, sets: Sequence[ImageSet], out: Path, **options: Any) -> RunSummary:
        """Add what `out`'s store lacks of these sets. `options` are those of `bmc.runner.run`."""
        return run(self.classifier, self.methods, sets, out, scores=self.scores, **options)

    def run_benchmark(
        self,
        benchmark: Benchmark,
        splits: Sequence[str],
        out: Path,
        *,
        sample_seed: int = 0,
        skip: int = 0,
        **options: Any,
    ) -> RunSummary:
        """`run` on a benchmark's splits, less the first `skip` images of the seeded order."""
        seed = shared_setup(self.classifier, self.methods).seed
        sets, sources = benchmark.sets_and_sources(
            splits, model=self.classifier, seed=seed, sample_seed=sample_seed, skip=skip
        )
        return self.run(sets, out, dataset=benchmark.name, sources=sources, **options)


def build_pipeline(
    model: Classifier | Callable[[], Classifier],
    methods: Iterable[Maker | Method | Ensemble],
    scores: Iterable[object] = (),
    *,
    ensemble: bool = False,
    every_score: bool = False,
    **common: Any,
) -> Pipeline:
    """Check the cheap things first, then load the model and make its methods.

    Args:
        model: A classifier, or a function that loads one.
        methods: Ready methods, or what makes one from the classifier and `common`.
        scores: Anything that `bmc.scores.find` takes.
        ensemble: Add the paper's ensemble of each BMC with the first MC dropout.
        every_score: Add all built-in scores that the methods can feed.
        **common: Those of every `Method`, such as `seed`, `device` and `precision`.
    """
    wanted = find_all(scores)
    if "device" in common:  # otherwise it is the network's own
        device = runtime.resolve_device(common["device"])
        precision, emulate = common.get("precision", "fp32"), common.get("emulate", False)
        runtime.require_precision(precision, device, emulate)
    classifier = model if isinstance(model, Classifier) else model()
    made = [
        one if isinstance(one, Method | Ensemble) else one(classifier, **common) for one in methods
    ]
    if ensemble:
        made += _ensembles(made)
    if every_score:
        wanted = find_all([*wanted, *fed_by(method.card for method in made)])
    return Pipeline(classifier, made, wanted)


def _ensembles(methods: Sequence[Method | Ensemble]) -> list[Ensemble]:
    masking = [method for method in methods if isinstance(method, BlockMasking)]
    dropout = [method for method in methods if isinstance(method, MCDropout)]
    if not (masking and dropout):
        raise BmcError("The ensemble needs BMC and MC dropout: use method=ensemble.")
    return [Ensemble(one, dropout[0]) for one in masking]
