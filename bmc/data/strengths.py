"""Which constants corrupt an image of which size, and the origin that tells their sets apart."""

from collections.abc import Sequence

LARGE = "generated"
"""ImageNet-C's constants. Older stores also hold small images under this origin."""
SMALL = "generated_small"
"""CIFAR-10-C's constants."""
_BENCHMARKS = {LARGE: "ImageNet-C", SMALL: "CIFAR-10-C"}

# At 64 px, CIFAR-10-C's constants still fit: the blurs of Tiny-ImageNet-C, which has that size, are
# far nearer to them than to ImageNet-C's.
LARGEST_SMALL_SIDE = 64


def origin_for(size: Sequence[int]) -> str:
    """By the shorter of `size`'s height and width, which decides what a blur leaves."""
    return SMALL if min(size[:2]) <= LARGEST_SMALL_SIDE else LARGE


def corruptions_text(origin: str) -> str:
    """Generated corruptions come in two strengths, so theirs is always named."""
    if origin in _BENCHMARKS:
        return f"{_BENCHMARKS[origin]}-strength generated corruptions"
    return f"{origin} corruptions"
