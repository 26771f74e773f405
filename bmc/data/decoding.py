"""Image files to RGB: users' files as a viewer shows them, benchmarks as their authors did."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bmc.errors import UnreadableImageError

MAX_PIXELS = 150_000_000
MAX_ASPECT_RATIO = 1_000  # resizing the short side of a longer strip would take gigabytes

# Pillow knows more, among them EPS, which it would hand to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")


def open_image(path: Path | str) -> Image.Image:
    """Upright 8-bit RGB, with 16 bits scaled and transparency laid over white."""
    return _decode(path, as_displayed)


def open_benchmark_image(path: Path | str) -> Image.Image:
    """The decoding behind published accuracies, which ignores EXIF orientation and alpha."""
    return _decode(path, lambda image: image.convert("RGB"))


def as_displayed(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        image = _scaled_to_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _scaled_to_8_bits(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit image white.
    values = np.asarray(image)
    if values.min() < 0 or values.max() > 65535:
        raise ValueError("its values lie outside 0 to 65535; save it with 8 or 16 bits")
    grey = ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _decode(path: Path | str, to_rgb: Callable[[Image.Image], Image.Image]) -> Image.Image:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=formats) as image,
        ):
            _check_size(*image.size)
            return to_rgb(image)
    except Image.DecompressionBombError:
        reason = f"it exceeds the limit of {MAX_PIXELS:,} pixels; scale it down"
    except UnidentifiedImageError:
        reason = f"it is damaged, or none of {', '.join(formats)}"
    except Exception as error:  # Pillow's decoders raise all sorts on damaged files
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UnreadableImageError(f"Cannot read {path}: {reason}")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(f"{width}×{height} exceeds the aspect ratio limit of {MAX_ASPECT_RATIO}:1")
