"""Sentences about a study: the settings behind it, and what it lacks."""

from collections import defaultdict
from collections.abc import Iterator

from bmc.data.strengths import LARGE, SMALL, origin_for
from bmc.report import naming, paper
from bmc.report.comparisons import Comparisons
from bmc.report.estimates import Estimates
from bmc.report.studies import Entry, Study
from bmc.store import SetName

NAMED_AT_MOST = 3


def settings_note(entries: list[Entry]) -> str:
    """The settings that labels leave out because they do not vary."""
    peers = [entry.series for entry in entries]
    sentences = {
        f"{naming.method_name(series)}: {naming.settings_text(fixed)}.": None
        for series in peers
        if (fixed := naming.fixed_settings(series.method, peers))
    }
    if len(precisions := {series.precision for series in peers}) == 1:
        sentences[f"Precision {precisions.pop()}."] = None
    if len({series.weights_hash for series in peers}) == 1:
        weights = f"{peers[0].weights_name} {peers[0].weights_hash[:8]}"
        sentences[f"Weights {weights.strip()}."] = None
    return naming.printable(" ".join(sentences))


def score_notes(entries: list[Entry]) -> list[str]:
    """How each fitted score was kept from its own images."""
    return [naming.printable(note) for note in dict.fromkeys(e.note for e in entries) if note]


def gaps(estimates: Estimates) -> list[str]:
    """Everything that makes the numbers cover less than the runs asked for."""
    study = estimates.study
    found = [*_unfinished(study), *_unreadable(study), *_unshared(estimates)]
    found += study.score_gaps + too_strong(study.entries)
    return [naming.printable(sentence) for sentence in found]


def too_strong(entries: list[Entry]) -> list[str]:
    """A sentence if an older release stored small images of these series under `LARGE`."""
    sizes = {
        "×".join(map(str, size))
        for entry in entries
        if (size := entry.series.description.get("preprocessing", {}).get("size"))
        and origin_for(size) == SMALL
        and any((name.split, name.origin) == ("shift", LARGE) for name in entry.sets)
    }
    sentence = (
        f"The sets of origin '{LARGE}' at {' and '.join(sorted(sizes))} px have ImageNet-C's "
        "strength, far above CIFAR-10-C's, and support no claim. They are kept apart from those "
        f"of origin '{SMALL}', which bmc-run now makes."
    )
    return [sentence] if sizes else []


def not_run(study: Study, comparisons: Comparisons) -> list[str]:
    """The parts of the whole evaluation that the store has nothing for."""
    experiments = paper.EXPERIMENTS.get(study.dataset, [])
    methods = {entry.series.method for entry in study.entries}
    found = []
    if absent := [method for method in naming.PAPERS_METHODS if method not in methods]:
        found.append(f"Methods not run: {', '.join(absent)}.")
    if experiments[1:] and "ensemble" not in methods:
        found.append(f"No {_numbered(experiments[1:], *experiments[1].numbers)}: no ensemble.")
    needs = [
        (comparisons.whole("clean"), "labelled clean", ("table", "accuracy_clean")),
        (comparisons.blurred(), "level 3 Gaussian blur", ("accuracy_blur",)),
        (comparisons.whole("shift"), "labelled shifted", ("ece_shift",)),
        (comparisons.whole("ood"), "OOD", ("entropy_ood",)),
    ]
    for present, what, kinds in needs:
        if not present:
            numbered = _numbered(paper.experiments_of(study), *kinds)
            found.append(
                f"No {what} images to compare" + (f", so no {numbered}." if numbered else ".")
            )
    return found


def _numbered(experiments: list[paper.Experiment], *kinds: str) -> str:
    return ", ".join(
        f"{'Table' if kind == 'table' else 'Figure'} {experiment.numbers[kind]}"
        for experiment in experiments
        for kind in kinds
        if kind in experiment.numbers
    )


def _unfinished(study: Study) -> Iterator[str]:
    labels = defaultdict(list)
    for entry in study.entries:
        shortfalls = []
        for split, word in naming.SPLITS.items():
            results = [result for name, result in entry.sets.items() if name.split == split]
            intended = sum(result.intended for result in results)
            left = intended - sum(len(r.images) + len(r.unreadable) for r in results)
            if left > 0:
                shortfalls.append(f"{left:,} of {intended:,} {word}")
        if shortfalls:
            labels[", ".join(shortfalls)].append(entry.label)
    for shortfall, names in labels.items():
        yield f"Unfinished: {shortfall} images are still to run for {'; '.join(names)}."


def _unreadable(study: Study) -> Iterator[str]:
    results = (result for entry in study.entries for result in entry.sets.values())
    ids = sorted({image for result in results for image in result.unreadable})
    if ids:
        named = ", ".join(ids[:NAMED_AT_MOST]) + (", …" if len(ids) > NAMED_AT_MOST else "")
        yield f"Unreadable images, left out: {len(ids):,} ({named})."


def _unshared(estimates: Estimates) -> Iterator[str]:
    study, comparisons = estimates.study, estimates.comparisons
    origins = dict.fromkeys((name.split, name.origin) for name in study.set_names)
    for split, origin in origins:
        scope = SetName(split, origin=origin)
        names = [name for name in study.set_names if (name.split, name.origin) == (split, origin)]
        own = {entry: sum(map(entry.images, names)) for entry in study.entries}
        shared = comparisons[scope].pooled if scope in comparisons else {}
        title = naming.scope_title(scope)
        if any(own.values()) and (absent := [e.label for e, images in own.items() if not images]):
            yield f"No results ({title}) for {'; '.join(absent)}."
        compared = study.compared(scope, estimates.tier)
        if shorter := [e.label for e, images in own.items() if images and e not in compared]:
            yield f"Run on fewer images ({title}), and so compared below: {'; '.join(shorter)}."
        own = {entry: own[entry] for entry in compared} or own
        fullest = max(own, key=lambda entry: own[entry] - len(shared.get(entry, ())))
        if (used := len(shared.get(fullest, ()))) < own[fullest]:
            yield (
                f"The comparison ({title}) uses {used:,} of the {own[fullest]:,} images of "
                f"{fullest.label}: the rest lack a label or another series' result. "
                "metrics.csv covers all."
            )
