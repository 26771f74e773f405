"""Where masking moves a prediction, from the passes that BMC has already made."""

__lazy_modules__ = ["matplotlib.figure"]

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from bmc.files import written_atomically

if TYPE_CHECKING:
    from bmc.engine.grid import Grid

# The colour scale never spans less, so that an unmoved prediction looks unmoved.
SMALLEST_SPAN = 0.05


def sensitivity_map(position_probs: np.ndarray, grid: "Grid") -> np.ndarray:
    """[H, W] change in the class's probability when a pixel is masked; NaN if it never was.

    A pixel's value is the mean over the masks that cover it, less the median over all masks.
    `position_probs` is one image's row of `Prediction.position_probs`.
    """
    probs = np.asarray(position_probs, dtype=np.float64).reshape(grid.shape)
    rows, columns = (axis.double().numpy() for axis in grid.coverage())
    total = rows.T @ np.nan_to_num(probs - np.nanmedian(probs)) @ columns
    masks = rows.T @ np.isfinite(probs) @ columns
    return np.divide(total, masks, out=np.full_like(total, np.nan), where=masks > 0)


def colour_span(change: np.ndarray) -> float:
    """The change, up or down, that a map shows at full colour."""
    return max(float(np.nanmax(np.abs(change))), SMALLEST_SPAN)


def displayable(pixels: np.ndarray) -> np.ndarray:
    """A model's pixels, whether bytes or floats, in 0..1."""
    return pixels / 255 if pixels.dtype == np.uint8 else pixels.clip(0, 1)


def save_sensitivity_picture(
    path: Path, pixels: np.ndarray, change: np.ndarray, title: str = ""
) -> None:
    """Write a PNG of the crop that the model saw ([H, W, C] pixels) beside its map."""
    image, span = displayable(pixels), colour_span(change)

    figure = Figure(figsize=(8, 4.2), layout="compressed")
    seen, masked = figure.subplots(1, 2)
    seen.imshow(np.broadcast_to(image, (*change.shape, 3)), interpolation="nearest")
    seen.set_title("What the model saw", fontsize=10)
    colours = masked.imshow(change, cmap="RdBu", vmin=-span, vmax=span, interpolation="nearest")
    masked.imshow(image.mean(axis=2), cmap="gray", alpha=0.25, interpolation="nearest")
    masked.set(facecolor="0.55", xticks=[], yticks=[])
    unmasked = " (grey: never masked)" if np.isnan(change).any() else ""
    masked.set_title(f"Where masking moves it{unmasked}", fontsize=10)
    seen.set(xticks=[], yticks=[])
    figure.colorbar(colours, label="Change in the class's probability")
    lines = [textwrap.fill(line, 85) for line in title.splitlines()]
    figure.suptitle("\n".join(lines), fontsize=11, parse_math=False)
    with written_atomically(Path(path)) as draft:
        figure.savefig(draft, format="png", dpi=110, bbox_inches="tight")
