"""One run: declare its series, plan what is missing, compute it and keep it."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bmc import runtime
from bmc.data.sets import ImageSet
from bmc.errors import BmcError
from bmc.methods.base import Method
from bmc.methods.ensemble import Ensemble
from bmc.models.classifier import Classifier
from bmc.runner.batches import load_batches
from bmc.runner.planning import make_plan, set_name
from bmc.runner.saving import PartBuffer
from bmc.runner.stepping import Stepper
from bmc.scores import Score
from bmc.store import Inference, Series, StoreWriter, Subject

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSummary:
    series: list[Series]
    """One for each method, in order."""
    computed: int
    """Images that went through at least one method."""
    reused: int
    """Images that the store already held for every method."""
    unreadable: dict[str, str]
    """The reason, by image id."""
    method_seconds: float
    """Spent in the methods, their preparation included."""


def run(
    classifier: Classifier,
    methods: Sequence[Method | Ensemble],
    sets: Sequence[ImageSet],
    out: Path,
    *,
    dataset: str,
    limit: int | None = None,
    sources: Sequence[ImageSet] | None = None,
    shard: int = 0,
    shards: int = 1,
    workers: int | None = None,
    experiment: str | None = None,
    scores: Sequence[Score] = (),
) -> RunSummary:
    """Store every method's predictions for the first `limit` images of each set.

    `sources` are the whole sets that those are drawn from; by default, `sets` themselves. A stored
    image stops counting only if its source has changed, or is no longer among them. The report
    will show `scores` too, and stored rows that lack an output for one of them are computed again.
    """
    first = shared_setup(classifier, methods)
    if limit is not None and limit < 1:
        raise BmcError(f"limit must be at least 1, not {limit}.")
    subject = _subject(dataset, classifier, first.seed)
    groups = list(map(_members, methods))
    for group in groups:
        for method in group:
            method.follow(subject.description)
    by_inference = {_inference(method): method for group in groups for method in group}
    counts = [len(images.ids[:limit]) for images in sets]
    asked = {set_name(images): count for images, count in zip(sets, counts, strict=True) if count}
    if not asked:
        raise BmcError(f"{dataset} has no images to run. Check split, skip and limit.")

    needs = {inference: _needs(method, scores) for inference, method in by_inference.items()}
    writer = StoreWriter(out, subject)
    sources = sets if sources is None else sources
    plan = make_plan(writer, needs, sets, counts, sources, shard, shards)
    for reason in plan.unreadable.values():
        log.warning("Left out: %s", reason)
    series = [
        writer.declare(
            list(map(_inference, group)),
            asked,
            method.card,
            method.score_settings,
            experiment,
            [one.name for one in scores],
        )
        for method, group in zip(methods, groups, strict=True)
    ]
    reused = plan.share - len(plan.unreadable) - sum(map(len, plan.work.values()))

    buffer = PartBuffer(writer, sets, plan.listings)
    stepper = Stepper(by_inference, plan, buffer)
    with runtime.selected(first.device):
        if plan.work:
            stepper.prepare(subject.description, {"limit": limit, "shard": [shard, shards]})
            work = list(plan.work.values())
            batches = load_batches(sets, work, classifier.preprocessing, first.device, workers)
            with closing(batches):
                stepper.consume(batches, description=dataset)
    if plan.unreadable:
        if len(plan.unreadable) == sum(counts):
            raise BmcError(f"None of the {sum(counts):,} images of {dataset} can be read.")
        log.warning("Left out as unreadable: %d of %d images.", len(plan.unreadable), plan.share)
    return RunSummary(series, stepper.computed, reused, plan.unreadable, stepper.seconds)


def shared_setup(classifier: Classifier, methods: Sequence[Method | Ensemble]) -> Method:
    """One of the methods, once it is sure that all have its seed and device."""
    members = [member for method in methods for member in _members(method)]
    if len({(member.seed, member.device) for member in members}) != 1:
        raise BmcError("A run needs at least one method, and one seed and device for them all.")
    if any(member.classifier is not classifier for member in members):
        raise BmcError("The methods of a run must be made from the classifier that it is given.")
    return members[0]


def _members(method: Method | Ensemble) -> list[Method]:
    return [method.masking, method.dropout] if isinstance(method, Ensemble) else [method]


def _needs(method: Method, scores: Sequence[Score]) -> set[str]:
    card = method.card
    fed = [card.own_score({}), *filter(card.feeds, scores)]
    return {output for score in fed for output in score.needs}


def _inference(method: Method) -> Inference:
    return Inference(method.name, method.identity, method.arithmetic, method.version)


def _subject(dataset: str, classifier: Classifier, seed: int) -> Subject:
    source = classifier.weights_source
    names = [list(one or ()) for one in (classifier.class_names, classifier.class_aliases)]
    preprocessing, description = classifier.preprocessing, classifier.describe()
    if Path(source).is_file():
        source = str(Path(source).absolute())
    elif classifier.architecture is None:  # two networks of one class are not one's new weights
        source = f"{description['architecture']}/{source}"
    return Subject(
        dataset,
        classifier.name,
        description["weights_hash"],
        seed,
        description,
        source,
        # Labels follow the model's class names, and noise images its input's shape.
        view=[names, preprocessing.size, preprocessing.channels],
        classes=names,
    )
