"""Embedded colour profiles, applied as a viewer on an sRGB screen does."""

import io
import itertools
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_ROUNDING = 1  # levels by which the many sRGB profiles differ


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An L, RGB or CMYK image as RGB."""
    transform = _transform(profile, image.mode) if profile and isinstance(profile, bytes) else None
    if transform:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile changes nothing, so that ordinary photographs cost no more."""
    srgb = ImageCms.createProfile("sRGB")
    # LittleCMS's optimisation samples the curves of dark greys too coarsely.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=flags)
    except ImageCms.PyCMSError:  # damaged, or for other channels: viewers ignore it too
        return None
    colours = list(itertools.product(range(0, 256, 17), repeat=Image.getmodebands(mode)))
    probe = Image.frombytes(mode, (len(colours), 1), np.array(colours, np.uint8).tobytes())
    change = np.array(transform.apply(probe), int) - np.array(probe.convert("RGB"), int)
    return transform if np.abs(change).max() > _ROUNDING else None
