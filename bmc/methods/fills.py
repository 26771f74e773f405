"""What a mask shows: the paper's noise, grey, the image's mean colour, or the image blurred."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bmc.draws import generator
from bmc.models.preprocessing import Preprocessing

FILLS = ("noise", "grey", "mean", "blur")


def noise_patch(seed: int, image_id: str, channels: int, mask: int) -> np.ndarray:
    """[channels, mask, mask] uniform pixels: the one patch that slides over this image."""
    return generator(seed, image_id, "patch").integers(0, 256, (channels, mask, mask), np.uint8)


def patches_of(
    fill: str,
    inputs: Tensor,
    ids: Sequence[str],
    mask: int,
    seed: int,
    preprocessing: Preprocessing,
) -> Tensor:
    """As `MaskedForward` takes them: [N,C,mask,mask], or [N,C,H,W] for a blur."""
    count, channels = inputs.shape[:2]
    if fill == "blur":
        return blurred(inputs, mask / 2)
    if fill == "mean":
        return inputs.mean((2, 3), keepdim=True).expand(-1, -1, mask, mask)
    if fill == "grey":
        pixels = torch.full((count, channels, mask, mask), 0.5)
    else:
        pixels = torch.from_numpy(np.stack([noise_patch(seed, one, channels, mask) for one in ids]))
    return preprocessing.normalise(pixels.to(inputs.device, non_blocking=True))


def blurred(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian mean of each pixel's surroundings within the image; `sigma` is in pixels."""

    def weights(side: int) -> Tensor:
        places = torch.arange(side, device=images.device)
        return (-((places[:, None] - places) / sigma).square() / 2).softmax(1)

    return weights(images.shape[2]) @ images @ weights(images.shape[3]).T
