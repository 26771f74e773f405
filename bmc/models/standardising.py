"""Transforms that standardise each image by its own statistics.

Noise is drawn on pixels, and changes those statistics. So the step is undone after the transform,
and done again, on each masked variant, in front of the network.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from bmc.models.preprocessing import Preprocessing
from bmc.models.trial import probe_images

_FORMS = ("std", "sample_std", "floored_std", "range", "mean")
_AXES = ((-3, -2, -1), (-2, -1))
_EPSILONS = (0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2)
_FLAT = 1e-4  # an image with a smaller spread counts as one flat colour


class Standardise(nn.Module):
    """(x - centre) / (spread + epsilon), over each image or each of its channels."""

    def __init__(self, form: str, axes: tuple[int, ...], epsilon: float) -> None:
        super().__init__()
        self.form, self.axes, self.epsilon = form, axes, epsilon

    def forward(self, pixels: Tensor) -> Tensor:
        centre, spread = self.statistics(pixels)
        return (pixels - centre) / spread

    def statistics(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        centre = pixels.mean(self.axes, keepdim=True)
        if self.form == "mean":
            return centre, torch.ones_like(centre)
        if self.form == "range":
            centre = pixels.amin(self.axes, keepdim=True)
            spread = pixels.amax(self.axes, keepdim=True) - centre
        else:
            spread = pixels.std(self.axes, correction=int(self.form == "sample_std"), keepdim=True)
        if self.form == "floored_std":  # TensorFlow's per_image_standardization
            spread = spread.clamp(min=math.prod(pixels.shape[axis] for axis in self.axes) ** -0.5)
        return centre, (spread + self.epsilon).clamp(min=_FLAT)


@dataclass(frozen=True)
class Unstandardised:
    """A user's transform, with its result given back the brightness and contrast of the picture.

    These are measured on bmc's nearest resize and crop. `step` removes them again, so what the
    network gets for a clean image is the transform's own result, however near they are.
    """

    transform: Callable
    step: Standardise
    geometry: Preprocessing

    def __call__(self, image: Image.Image) -> Tensor:
        centre, spread = self.step.statistics(_fitted(self.geometry, image))
        # Most such transforms divide 0 by 0 for a flat image.
        with np.errstate(invalid="ignore"):
            output = torch.as_tensor(self.transform(image)).float().nan_to_num(0, 0, 0)
        return output * spread + centre


def standardising(
    transform: Callable, output: Tensor, size: tuple[int, int] | None
) -> Preprocessing | None:
    """None unless `transform`, which gave `output` for some image, standardises in a known way."""
    channels, height, width = output.shape
    pictures = probe_images(*size or (3 * height // 2, 2 * width))[1:]
    # A picture of low contrast, on which the transform's epsilon has a visible effect.
    pictures.append(Image.fromarray(np.asarray(pictures[0]) // 4 + 100))
    outputs = torch.stack([torch.as_tensor(transform(one)).float() for one in pictures])
    if not outputs.isfinite().all():
        return None

    def geometry(colours: str, mode: str, fraction: float) -> Preprocessing:
        identity = (0.0,) * channels, (1.0,) * channels
        return Preprocessing((height, width), *identity, fraction, mode, colours=colours)

    def unlikeness(candidate: Preprocessing) -> float:
        step = Standardise("std", (-2, -1), 0)
        return float((step(_fitted(candidate, pictures[1])) - step(outputs[1])).abs().mean())

    modes, fractions = ("shorter", "squash", "pad"), np.linspace(1, 0.5, 21).tolist()
    choices = itertools.product(("rgb", "bgr", "grey")[:channels], modes, fractions)
    nearest = min(itertools.starmap(geometry, choices), key=unlikeness)
    pixels = torch.stack([_fitted(nearest, one) for one in pictures])

    steps = {}
    for step in itertools.starmap(Standardise, itertools.product(_FORMS, _AXES, _EPSILONS)):
        centre, spread = step.statistics(pixels)
        restored = outputs * spread + centre
        error = float((step(restored) - outputs).abs().max() / outputs.abs().max())
        # Stretching each channel to its range is autocontrast, which also rounds and clips, and so
        # cannot be undone.
        is_known = step.form != "range" or len(step.axes) == 3
        if is_known and error < 1e-3 and (restored - pixels).abs().mean() < 0.02:
            # An image standardised per channel also looks standardised as a whole. The right step
            # is the one that restores the pixels best.
            steps[step] = round(float((restored - pixels).abs().mean()), 3), round(error, 5)
    if not steps:
        return None
    undone = Unstandardised(transform, min(steps, key=steps.__getitem__), nearest)
    return Preprocessing(
        nearest.size, nearest.mean, nearest.std, colours=nearest.colours, transform=undone
    )


def _fitted(geometry: Preprocessing, image: Image.Image) -> Tensor:
    return geometry.normalise(geometry.pixels([image]))[0]
