"""Draw one image under each corruption, as in the paper's Figure 3."""

import argparse
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from bmc.cli.exits import plain_errors
from bmc.data.corruptions import CORRUPTIONS, LEFT_OUT_BY_THE_PAPER, SEVERITIES, corrupt
from bmc.data.decoding import open_image

SIDE = 224
COLUMNS = 5
PANEL_INCHES = 1.4


def draw(image: Image.Image, severity: int, seed: int) -> Figure:
    clean = np.array(ImageOps.fit(image, (SIDE, SIDE)))
    panels = {"Clean": clean}
    for name in sorted(CORRUPTIONS, key=LEFT_OUT_BY_THE_PAPER.__contains__):
        title = name.replace("_", " ").capitalize().replace("Jpeg", "JPEG")
        panels[title + "*" * (name in LEFT_OUT_BY_THE_PAPER)] = corrupt(clean, name, severity, seed)

    rows = math.ceil(len(panels) / COLUMNS)
    size = (COLUMNS * PANEL_INCHES, rows * (PANEL_INCHES + 0.2) + 0.2)
    figure = Figure(figsize=size, layout="constrained")
    for place, (title, pixels) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, COLUMNS, place)
        axes.imshow(pixels)
        axes.set_title(title, fontsize=9, pad=3)
        axes.set_axis_off()
    caption = f"Generated corruptions at severity {severity}. *Not among the paper's 16."
    figure.supxlabel(caption, fontsize=9)
    return figure


def sample_photograph() -> Image.Image:
    from skimage.data import chelsea  # CC0, by Stefan van der Walt

    return Image.fromarray(chelsea())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="default: scikit-image's cat")
    parser.add_argument("--severity", type=int, choices=SEVERITIES, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--out", type=Path, default=Path("outputs"), help="folder; default: outputs"
    )
    arguments = parser.parse_args(argv)
    with plain_errors():
        image = open_image(arguments.image) if arguments.image else sample_photograph()
        figure = draw(image, arguments.severity, arguments.seed % 2**32)
        arguments.out.mkdir(parents=True, exist_ok=True)
        for name in ("gallery.pdf", "gallery.png"):
            figure.savefig(arguments.out / name, dpi=200)
            print(arguments.out / name)


if __name__ == "__main__":
    main()
