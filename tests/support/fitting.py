"""Labelled folders, and bmc-fit and bmc-score called in this process."""

import numpy as np
from PIL import Image

from bmc import Witnesses
from bmc.cli import fit, score
from tests.support.runs import CLASSES, random_pixels, tiny_classifier

TINY = "tests.support.runs:tiny_classifier"


def bmc_score(*arguments, model=TINY):
    score.main(["--model", model, "--device", "cpu", *map(str, arguments)])


def bmc_fit(*arguments, model=TINY):
    fit.main([*(["--model", model, "--device", "cpu"] if model else []), *map(str, arguments)])


def save_images(root, arrays, folders=None):
    """As PNG files, whose sorted names keep the order within a folder."""
    for index, pixels in enumerate(arrays):
        path = root / (folders[index] if folders else "") / f"{index:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return root


def labelled_folder(root, count, seed):
    """Noise that the tiny model classifies rightly, except where it is unsure."""
    arrays, classifier = random_pixels(count, seed), tiny_classifier()
    prediction = Witnesses(classifier)(classifier.pixels(map(Image.fromarray, arrays)))
    unsure = prediction.confidence < np.quantile(prediction.confidence, 0.25)
    truth = (prediction.label + unsure) % len(CLASSES)
    return save_images(root, arrays, [CLASSES[label] for label in truth])
