"""The page's pictures, as addresses that hold their own data."""

__lazy_modules__ = ["matplotlib"]

import base64
import io

import numpy as np
from matplotlib import colormaps
from PIL import Image

from bmc.sensitivity import colour_span, displayable

SIDE = 176  # pixels, as wide as a card


def thumbnail(image: Image.Image) -> str:
    """The whole image. A small one keeps its pixels exactly, since the page enlarges them."""
    image.thumbnail((SIDE, SIDE))
    is_small = max(image.size) <= SIDE // 4
    options = {"format": "png"} if is_small else {"format": "webp", "quality": 65, "method": 2}
    content = io.BytesIO()
    image.save(content, **options)
    return f"data:image/{options['format']};base64,{base64.b64encode(content.getvalue()).decode()}"


def overlay(pixels: np.ndarray, change: np.ndarray) -> Image.Image:
    """The model's [H,W,C] input in pale grey, tinted by its [H,W] sensitivity map."""
    grey = 0.5 + 0.5 * displayable(pixels).mean(axis=2, keepdims=True)
    share = np.nan_to_num(change) / colour_span(change)
    tint = colormaps["RdBu"](0.5 + 0.4 * share)[..., :3]  # its ends would hide the image
    return Image.fromarray((255 * grey * tint).round().astype(np.uint8))
