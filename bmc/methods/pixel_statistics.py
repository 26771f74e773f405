"""What can be read from an image's pixels alone, with no network."""

from torch import Tensor

USUAL_MEAN, USUAL_STD = 0.45, 0.24
"""Of a photograph's pixels in 0..1."""
_FLAT = 0.02  # below this spread there is little but rounding to amplify


def roughness(pixels: Tensor) -> Tensor:
    """[N] the mean step between neighbouring pixels of [N,C,H,W]: 0 if blank, 1/3 for noise."""
    steps = [pixels.diff(dim=axis).abs().flatten(1) for axis in (2, 3)]
    return sum(one.sum(1) for one in steps) / max(1, sum(one.shape[1] for one in steps))


def standardised(pixels: Tensor) -> Tensor:
    """[N,C,H,W] in 0..1, each image with a photograph's usual brightness and contrast."""
    mean = pixels.mean((1, 2, 3), keepdim=True)
    std = pixels.std((1, 2, 3), keepdim=True, correction=0).clamp(min=_FLAT)
    return ((pixels - mean) / std * USUAL_STD + USUAL_MEAN).clamp(0, 1)
