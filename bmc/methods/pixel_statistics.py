"""What can be read from an image's pixels alone, with no network."""

from torch import Tensor

USUAL_MEAN, USUAL_STD = 0.45, 0.24
"""Of a photograph's pixels in 0..1."""
_FLAT = 0.02  # below this spread there is little but rounding to amplify


def roughness(pixels: Tensor) -> Tensor:
    """[N] the mean step between neighbouring pixels of [N,C,H,W]: 0 if blank, 1/3 for noise."""
    down, across = (pixels.diff(dim=axis).abs().flatten(1) for axis in (2, 3))
    return (down.sum(1) + across.sum(1)) / max(1, down.shape[1] + across.shape[1])


def standardised(pixels: Tensor) -> Tensor:
    """[N,C,H,W] in 0..1, each image with a photograph's usual brightness and contrast."""
    mean = pixels.mean((1, 2, 3), keepdim=True)
    std = pixels.std((1, 2, 3), keepdim=True, correction=0).clamp(min=_FLAT)
    return ((pixels - mean) / std * USUAL_STD + USUAL_MEAN).clamp(0, 1)


def stretched(pixels: Tensor) -> Tensor:
    """[N,C,H,W] in 0..1, each image from black to white. One that spans both stays as it is."""
    low, high = pixels.amin((1, 2, 3), keepdim=True), pixels.amax((1, 2, 3), keepdim=True)
    return (pixels - low) / (high - low).clamp(min=4 * _FLAT)
