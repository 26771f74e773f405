"""Bringing the manifests up to date, and finding which method still lacks which image."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from bmc.data.sets import ImageSet
from bmc.data.strengths import LARGE, SMALL
from bmc.errors import UnreadableImageError
from bmc.runner.progress import progress_bar
from bmc.store import CLEAN, Inference, Listing, SetName, StoreWriter
from bmc.store.manifests import Lookup, Source

Place = tuple[int, int]
"""A set's index, and an image's index within it."""


@dataclass
class Plan:
    listings: list[Listing] = field(default_factory=list)
    """The images asked for, a prefix of each set."""
    work: dict[tuple[Inference, ...], list[Place]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """Images grouped by what they lack, so that each is decoded once for all its methods."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The reason, by image id."""
    share: int = 0
    """How many images fall to this shard, finished or not."""


def set_name(images: ImageSet) -> SetName:
    return SetName(images.split, images.corruption, int(images.severity), images.origin)


def make_plan(
    writer: StoreWriter,
    inferences: Mapping[Inference, Collection[str]],
    sets: Sequence[ImageSet],
    counts: Sequence[int],
    sources: Sequence[ImageSet],
    shard: int,
    shards: int,
) -> Plan:
    """Plan the first `counts` images of `sets`, which are drawn from the whole sets `sources`.

    `inferences` gives the outputs without which each one's stored rows must be computed again.
    """
    lookups = {set_name(images): _lookup(images) for images in sources}
    writer.follow_sources(lambda name: _lookup_for(name, lookups))
    plan = Plan()
    offset = 0  # shards take turns across sets, so that small sets spread evenly too
    for number, images in enumerate(progress_bar(sets, desc="Listing images", unit="set")):
        name = set_name(images)
        lookup = _lookup_for(name, lookups) or (lambda _: None)
        found = ((source, lookup(source)) for source in images.source_ids[: counts[number]])
        source_hashes = {source: now.content_hash for source, now in found if now}
        # Where a set is its own source, these are its hashes, and no file is read a second time.
        own, copied = (source_hashes, {}) if name in lookups else ({}, source_hashes)
        listing, reasons = _listed(images, counts[number], own)
        writer.update_manifest(name, listing, copied)
        plan.listings.append(listing)
        mine = range((shard - offset) % shards, counts[number], shards)
        offset += counts[number]
        plan.share += len(mine)
        finished = [
            writer.finished(one, name, not images.published, needs)
            for one, needs in inferences.items()
            if mine
        ]
        for index in mine:
            image = listing.ids[index]
            if image in reasons:
                plan.unreadable[image] = reasons[image]
                continue
            identity = image, listing.content_hashes[index]
            pairs = zip(inferences, finished, strict=True)
            if lacking := tuple(one for one, rows in pairs if identity not in rows):
                plan.work[lacking].append((number, index))
    return plan


def _listed(
    images: ImageSet, count: int, known: Mapping[str, str]
) -> tuple[Listing, dict[str, str]]:
    """The first `count` images, and why some cannot be read. `known` hashes are by source id."""
    hashes, reasons = [], {}
    for index in range(count):
        try:
            hashes.append(known.get(images.source_ids[index]) or images.content_hash(index))
        except UnreadableImageError as error:
            hashes.append("")
            reasons[images.ids[index]] = str(error)
    listing = Listing(images.ids[:count], images.source_ids[:count], hashes, images.labels[:count])
    return listing, reasons


def _lookup(images: ImageSet) -> Lookup:
    """It hashes only the images that are looked up, and each of them once."""
    places = {source: index for index, source in enumerate(images.source_ids)}

    @cache
    def find(source: str) -> Source | None:
        if (index := places.get(source)) is None:
            return None
        try:
            return Source(images.content_hash(index), int(images.labels[index]))
        except UnreadableImageError:
            return Source("", int(images.labels[index]))

    return find


def _lookup_for(name: SetName, lookups: Mapping[SetName, Lookup]) -> Lookup | None:
    is_generated = name.split == "shift" and name.origin in (LARGE, SMALL)
    return lookups.get(CLEAN if is_generated else name)
