"""Decoding and corrupting images in loader workers, in batches that run across sets."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from bmc.data.sets import ImageSet
from bmc.data.workers import START_METHOD, watched
from bmc.draws import pixel_identity
from bmc.errors import BmcError, UnreadableImageError
from bmc.models.preprocessing import Preprocessing
from bmc.runner.planning import Place
from bmc.runtime import default_workers, power_of_two_below

# A batch has at most this many images, and pixels: 256 images at 224 px.
_MAX_IMAGES = 1024
_MAX_PIXELS = 256 * 224 * 224
# Starting a worker costs more than decoding this many images.
_IMAGES_PER_WORKER = 32


class Batch(NamedTuple):
    group: int
    places: np.ndarray
    """[N, 2] the readable images."""
    pixels: torch.Tensor
    """[N, C, H, W]"""
    identities: list[str]
    """[N] what each image's random draws follow: its id if it is published, else its pixels."""
    unreadable: list[tuple[Place, str]]


def load_batches(
    sets: Sequence[ImageSet],
    groups: Sequence[Sequence[Place]],
    preprocessing: Preprocessing,
    device: torch.device,
    workers: int | None,
) -> Generator[Batch, None, None]:
    """The images of each group in turn; no batch mixes two groups."""
    total = sum(map(len, groups))
    if workers is None:
        workers = min(default_workers(device), total // _IMAGES_PER_WORKER)
    size = min(_MAX_IMAGES, _MAX_PIXELS // math.prod(preprocessing.size), total // max(workers, 1))
    size = power_of_two_below(size if device.type != "cpu" else min(size, 64))
    requests = [
        (group, np.array(places[start : start + size]))
        for group, places in enumerate(groups)
        for start in range(0, len(places), size)
    ]
    loader = DataLoader(
        _Batches(sets, requests, preprocessing),
        batch_size=None,
        collate_fn=_unchanged,
        num_workers=workers,
        multiprocessing_context=START_METHOD if workers else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or it would draw from the caller's random state
    )
    with closing(watched(loader)) as batches:
        for batch in batches:
            if isinstance(batch, BmcError):
                raise batch
            yield batch


def _unchanged(batch: Any) -> Any:
    return batch


class _Batches(Dataset):
    def __init__(
        self,
        sets: Sequence[ImageSet],
        requests: Sequence[tuple[int, np.ndarray]],
        preprocessing: Preprocessing,
    ) -> None:
        self.sets, self.requests, self.preprocessing = sets, requests, preprocessing

    def __len__(self) -> int:
        return len(self.requests)

    def __getitem__(self, request: int) -> Batch | BmcError:
        group, wanted = self.requests[request]
        places, images, identities, unreadable = [], [], [], []
        for number, index in wanted.tolist():
            try:
                image = self.sets[number].pixels(index, self.preprocessing.fit)
            except UnreadableImageError as error:
                unreadable.append(((number, index), str(error)))
            except BmcError as error:
                return error  # raised in a worker, its message would gain a traceback
            else:
                places.append((number, index))
                images.append(image.transpose(2, 0, 1))
                origin = self.sets[number]
                identities.append(
                    origin.ids[index] if origin.published else pixel_identity(images[-1])
                )
        if len({image.dtype for image in images}) > 1:  # noise's bytes among a transform's floats
            images = [one / np.float32(255) if one.dtype == np.uint8 else one for one in images]
        pixels = torch.from_numpy(np.ascontiguousarray(images))
        return Batch(group, np.array(places), pixels, identities, unreadable)
