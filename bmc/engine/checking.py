"""Whether a fast path gives what the network gives, judged by the effect of the mask itself.

A mask moves the logits by a few percent, which is no more than half precision's rounding. A
comparison of logits alone would therefore pass an engine that ignored the mask altogether.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bmc.engine import networks
from bmc.engine.grid import Grid

Normalise = Callable[[Tensor], Tensor]
Variants = Callable[[Tensor, Tensor, Sequence[int]], Tensor]
"""Images, patches and positions → [N, positions, outputs]"""


class Allowance(NamedTuple):
    """How wrong the mask's effect may be, as a root mean square. The larger of the two counts."""

    of_effect: float
    of_logits: float
    """Rounding, which does not shrink with the effect: about twice the most seen in a network."""


ALLOWANCES = {
    "fp32": Allowance(0.01, 1e-4),
    "tf32": Allowance(0.06, 8e-3),
    "fp16": Allowance(0.05, 5e-3),
    "bf16": Allowance(0.2, 3e-2),
}
CONTRASTS = (1, 4, 16)  # a patch whose effect is lost in rounding is made this much stronger


class MismatchError(Exception):
    """A fast path disagrees with the network."""


def usual_range(pixels: Tensor) -> Tensor:
    """About what ImageNet's and CIFAR's means and deviations make of pixels in 0..1."""
    return (pixels - 0.45) / 0.25


def probe_pixels(channels: int, size: tuple[int, int]) -> Tensor:
    """[2,C,H,W] in 0..1, with structure at every scale, as photographs have."""
    generator = torch.Generator().manual_seed(0)
    coarse = (torch.rand(2, channels, 2 << n, 2 << n, generator=generator) - 0.5 for n in range(6))
    layers = torch.stack([F.interpolate(one, size, mode="bilinear") for one in coarse])
    return (0.5 + 0.55 * layers.sum(0)).clamp(0, 1)


class Probe:
    """Two images with a patch each, and what the network makes of them at the grid's landmarks."""

    def __init__(
        self,
        reference: Variants,
        grid: Grid,
        channels: int,
        normalise: Normalise,
        arithmetic: str,
        device: torch.device,
    ) -> None:
        self.positions, self.arithmetic = grid.landmarks, arithmetic
        generator = torch.Generator().manual_seed(0)
        noise = torch.randint(2, (2, channels, grid.mask, grid.mask), generator=generator).float()
        self.images, black_and_white, grey = (
            normalise(pixels.to(device)).contiguous()
            for pixels in (probe_pixels(channels, grid.size), noise, torch.full_like(noise, 0.5))
        )
        self.unmasked = self._unmasked(reference)
        allowance = ALLOWANCES[arithmetic]
        for contrast in CONTRASTS:
            self.patches = grey.lerp(black_and_white, contrast)
            self.masked = reference(self.images, self.patches, self.positions)
            self.counted = ~(networks.ruled_out(self.masked) | networks.ruled_out(self.unmasked))
            self.effect = self._size(self.masked - self.unmasked)
            rounding = allowance.of_logits * self._size(self.masked)
            self.allowed = max(allowance.of_effect * self.effect, rounding)
            if self.allowed > rounding:
                break

    def check(self, variants: Variants) -> None:
        """Raises `MismatchError` unless `variants` agrees with the network."""
        unmasked = self._unmasked(variants)
        # On a GPU, the second run is the first to use the recorded CUDA graph.
        for _ in range(2 if self.images.is_cuda else 1):
            masked = variants(self.images, self.patches, self.positions)
        if (masked.isfinite() < self.masked.isfinite()).any():
            raise MismatchError("gives NaN or infinity where the network in float32 does not")
        # The rounding of the weights shifts both alike, and so drops out.
        error = self._size((masked - unmasked) - (self.masked - self.unmasked))
        if not error <= self.allowed:
            raise MismatchError(
                f"is off by {error:.2g} where the mask moves the outputs by {self.effect:.2g}"
            )
        difference = networks.relative_error(masked, self.masked)
        if not difference <= networks.ALLOWED_ERROR[self.arithmetic]:
            raise MismatchError(f"is off by {difference:.1e} of the top logit")

    def _unmasked(self, variants: Variants) -> Tensor:
        """[2, 1, outputs] under a mask that shows the image itself."""
        return variants(self.images, self.images, self.positions[:1])

    def _size(self, values: Tensor) -> float:
        return float(values[self.counted].double().square().mean().sqrt())
