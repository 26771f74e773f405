"""Bringing the manifests up to date, and finding which method still lacks which image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from bmc.data.sets import ImageSet
from bmc.errors import UnreadableImageError
from bmc.runner.progress import progress_bar
from bmc.store import Inference, Listing, SetName, StoreWriter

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
    inferences: Sequence[Inference],
    sets: Sequence[ImageSet],
    counts: Sequence[int],
    shard: int,
    shards: int,
) -> Plan:
    plan = Plan()
    offset = 0  # shards take turns across sets, so that small sets spread evenly too
    for number, images in enumerate(progress_bar(sets, desc="Listing images", unit="set")):
        listing, reasons = _refresh_manifest(writer, images, counts[number])
        plan.listings.append(listing)
        mine = range((shard - offset) % shards, counts[number], shards)
        offset += counts[number]
        plan.share += len(mine)
        finished = [writer.finished(one, set_name(images)) for one in inferences] if mine else []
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


def _refresh_manifest(
    writer: StoreWriter, images: ImageSet, count: int
) -> tuple[Listing, dict[str, str]]:
    """List the first `count` images, and look again at all that earlier runs listed.

    So a smaller limit neither shrinks the report nor leaves changed images in it.
    """
    name, ids = set_name(images), list(images.ids)
    earlier = writer.listed(name)
    indices = [i for i, image in enumerate(ids) if i < count or image in earlier]
    hashes, reasons = [], {}
    for index in indices:
        try:
            hashes.append(images.content_hash(index))
        except UnreadableImageError as error:
            hashes.append("")
            reasons[ids[index]] = str(error)
    sources = list(images.source_ids)
    listing = Listing(
        [ids[i] for i in indices], [sources[i] for i in indices], hashes, images.labels[indices]
    )
    writer.update_manifest(name, listing, available=ids)
    return listing.select(range(count)), reasons
