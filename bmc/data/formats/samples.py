"""From samples of any depth to an 8-bit picture. A `ValueError` says why a file is refused."""

import numpy as np
from PIL import Image

MAX_PIXELS = 150_000_000
MAX_ASPECT_RATIO = 1_000  # resizing the short side of a longer strip would take gigabytes
BIT_DEPTHS = range(8, 17)

_OVERSHOOT = 0.02  # resampling leaves floats a little outside their range
_DARKEST_FLOAT = 1 / 16  # the brightest that 12-bit data gets when divided by 65,535
_OPTION = (
    "--bit-depth N or dataset.bit_depth=N (in Python, bmc.data.decoding.open_image(path, "
    "bit_depth=N))"
)


def check_size(width: int, height: int) -> None:
    if not width * height:
        raise ValueError("it has no pixels")
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(f"{width}×{height} exceeds the aspect ratio limit of {MAX_ASPECT_RATIO}:1")


def check_single(count: int, what: str) -> None:
    if count > 1:
        raise ValueError(
            f"it is a stack of {count:,} {what}, not one picture; save each as a file of its own"
        )


def picture(
    samples: np.ndarray,
    declared: int | None,
    bit_depth: int | None,
    *,
    inverted: bool = False,
    premultiplied: bool = False,
) -> Image.Image:
    """An image of mode L, LA, RGB or RGBA.

    Args:
        samples: [H, W] or [H, W, C]. With 2 or 4 channels, the last is alpha.
        declared: The value of white, if the file names one.
        bit_depth: The user's word for files that name none.
        inverted: The lowest value is white.
        premultiplied: The colours were multiplied by alpha.
    """
    samples = np.atleast_3d(samples)
    colours, alpha = np.split(samples, [3 if samples.shape[2] >= 3 else 1], axis=2)
    white = _white(colours, declared, bit_depth)
    levels = _levels(colours, white)
    if inverted:
        levels = 255 - levels
    if alpha.size:
        # Alpha may use all 16 bits even where the colours use only 12.
        full = white if alpha.dtype.kind == "f" or alpha.max() <= white else _largest(alpha)
        opacity = _levels(alpha, full)
        if premultiplied:
            levels = _levels(levels / np.maximum(opacity, 1), 1)
        levels = np.concatenate([levels, opacity], axis=2)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)


def _levels(values: np.ndarray, white: float) -> np.ndarray:
    scaled = values.astype(np.float32) * np.float32(255 / white)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _largest(values: np.ndarray) -> int:
    return np.iinfo(values.dtype).max


def _white(values: np.ndarray, declared: int | None, bit_depth: int | None) -> float:
    if values.dtype.kind not in "uif" or not np.isfinite(values).all():
        raise ValueError("some of its values are no real numbers; save it with 8 or 16 bits")
    low, high = values.min().item(), values.max().item()
    span = f"its values run from {low:.6g} to {high:.6g}"
    floats = values.dtype.kind == "f"
    if low < (-_OVERSHOOT * max(high, 1) if floats else 0):
        raise ValueError(f"{span}, and nothing says which is black; save it with 8 or 16 bits")
    if floats and high <= 1 + _OVERSHOOT:
        if 0 < high <= _DARKEST_FLOAT:
            raise ValueError(f"{span}, the bottom of 0 to 1; rescale it, or save it with 8 bits")
        return 1
    # Many writers declare 65,535 for any 16-bit file, so only a smaller value is believed.
    if declared and not floats and high <= declared < _largest(values):
        return declared
    if values.dtype == np.uint8:
        return 255
    if bit_depth is not None:
        if high > (2**bit_depth - 1) * (1 + _OVERSHOOT if floats else 1):
            raise ValueError(f"{span}, more than {bit_depth} bits hold; correct {_OPTION}")
        return 2**bit_depth - 1
    if floats:
        raise ValueError(
            f"{span}, not from 0 to 1; save it with 8 or 16 bits, or give its depth with {_OPTION}"
        )
    # Values that stay below a quarter of the range are probably 14-bit data or less. An all-zero
    # image is exempt, being black at any depth.
    if 0 < high < 2 ** (8 * values.itemsize - 2):
        raise ValueError(
            f"{span}, the bottom of its {8 * values.itemsize} bits, and it would be read as "
            f"nearly black; rescale it, or give its true depth, such as 12, with {_OPTION}"
        )
    return _largest(values)
