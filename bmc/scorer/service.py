"""`Scorer`: the numbers of bmc-score, for a program that keeps running."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from io import IOBase
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from bmc.data.decoding import as_displayed, check_bit_depth, open_image
from bmc.data.formats.samples import check_size, picture
from bmc.errors import BmcError, UnreadableImageError
from bmc.models.classifier import Classifier
from bmc.models.loading import load_classifier
from bmc.scorer.scoring import Scoring, chosen_score, method_settings

Input = str | os.PathLike | Image.Image | np.ndarray

IMAGES_AT_ONCE = 64
# Pillow reads a file's pixels on first use, which two threads must not do at once.
_PILLOW_LOCK = threading.Lock()


@dataclass(frozen=True)
class Result:
    """One image's row of bmc-score. The last three are None without such a rule from bmc-fit."""

    label: int
    class_name: str
    confidence: float
    decision: str | None = None
    """`accept` or `review`."""
    set: list[int] | None = None
    """Class indices: `label`, and then the others from the likeliest."""
    unknown: bool | None = None
    """Whether the image is unlike the fitting ones."""


class Scorer:
    """Classifies images and says how far to trust each. Threads may share one.

    It loads and prepares the model here, so that no call has to, and it writes no files.

    Args:
        model: A `Classifier`, or what `load_classifier` makes one from, such as a timm name.
        score: A score's name, a file from bmc-fit, or a `Score`. By default, bmc-score's.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `fp32`, `bf16` or `fp16`.
        seed: Of every random draw.
        batch_size: The most inputs in one call of the network.
        path: The engine's: `auto`, `sparse`, `dense`, or `plain` for the network as it is.
        emulate: Allow a half precision that the device lacks, though it is far slower.
        bit_depth: How many bits the data uses, in files and arrays of more than 8.
        **options: The method's `flip`, `mask`, `hop`, `fill`, `budget` or `tolerance`, and the
            keywords of `load_classifier`.
    """

    def __init__(
        self,
        model: str | Path | nn.Module | Classifier,
        score: object = None,
        *,
        device: str | torch.device = "auto",
        precision: str = "fp32",
        seed: int = 0,
        batch_size: int | None = None,
        path: str = "auto",
        emulate: bool = False,
        bit_depth: int | None = None,
        **options: Any,
    ) -> None:
        check_bit_depth(bit_depth)
        self._bit_depth = bit_depth
        settings = method_settings(options)
        loading = {k: v for k, v in options.items() if v is not None and k not in settings}
        if isinstance(model, Classifier) and loading:
            raise BmcError(f"A Classifier is used as it is, so drop {', '.join(loading)}.")
        self._scoring = Scoring.build(
            model if isinstance(model, Classifier) else partial(load_classifier, model, **loading),
            chosen_score(score, settings),
            settings,
            device=device,
            precision=precision,
            seed=seed,
            batch_size=batch_size,
            path=path,
            emulate=emulate,
        )
        self._scoring.method.prepare()

    @property
    def classifier(self) -> Classifier:
        return self._scoring.classifier

    @property
    def guarantees(self) -> list[str]:
        """What the rules of its score file promise, in words, and on what condition."""
        rules = self._scoring.rules
        return rules.guarantees() if rules else []

    def __call__(self, images: Input | Iterable[Input]) -> list[Result]:
        """One result an image, in order.

        Args:
            images: Paths, PIL images or arrays, of any size; or one of them. An array is [H, W]
                or [H, W, C] in RGB order, of bytes or of floats in 0..1.

        Raises:
            UnreadableImageError: It names the image.
        """
        is_one = isinstance(images, str | bytes | IOBase) or getattr(images, "ndim", None) in (2, 3)
        many: Any = [images] if is_one or not isinstance(images, Iterable) else images
        pixels = itertools.starmap(self._pixels, enumerate(many))
        batches = itertools.batched(pixels, IMAGES_AT_ONCE)
        return [result for batch in batches for result in self._results(batch)]

    def _pixels(self, place: int, image: Any) -> np.ndarray:
        """[C,H,W]"""
        if isinstance(image, str | os.PathLike):
            shown = open_image(Path(image).expanduser(), self._bit_depth)
        elif isinstance(image, Image.Image):
            with _PILLOW_LOCK:
                shown = as_displayed(image)
        else:
            shown = as_displayed(_from_array(image, place, self._bit_depth))
        return self.classifier.preprocessing.fit(shown).transpose(2, 0, 1)

    def _results(self, pixels: tuple[np.ndarray, ...]) -> Iterator[Result]:
        prediction = self._scoring.method(torch.from_numpy(np.ascontiguousarray(pixels)))
        measured = self._scoring.measure(prediction)
        columns = {f.name: measured[f.name].tolist() for f in fields(Result) if f.name in measured}
        for row, label in enumerate(prediction.label.tolist()):
            values = {name: column[row] for name, column in columns.items()}
            yield Result(label, self._scoring.class_name(label), **values)


def _from_array(array: Any, place: int, bit_depth: int | None) -> Image.Image:
    if not hasattr(array, "shape"):
        raise UnreadableImageError(
            f"Image {place} is a {type(array).__name__}, not a path, a PIL image or an array."
        )
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    values = np.asarray(array)
    values = values.astype(np.float32) if values.dtype == bool else values
    try:
        if not values.size or values.ndim < 2 or values.shape[2:] not in [(), (1,), (3,), (4,)]:
            raise ValueError(f"its shape is {list(values.shape)}, not [H, W] or [H, W, 1, 3 or 4]")
        if values.dtype.kind == "f" and not bit_depth and values.max() > 2:
            raise ValueError("floats must lie in 0..1; divide by 255, or give uint8 or a bit_depth")
        check_size(*values.shape[1::-1])
        return picture(values, None, bit_depth)
    except (ValueError, Image.DecompressionBombError) as error:
        reason = str(error) or "it has too many pixels"
        raise UnreadableImageError(f"Cannot read image {place}, an array: {reason}") from None
