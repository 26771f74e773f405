"""Small models and datasets for whole runs, and bmc-run called in this process."""

import logging

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from bmc import BlockMasking, Classifier, Ensemble, MCDropout, Preprocessing, Vanilla
from bmc.cli import run as run_command
from bmc.data.sets import ArraySet, numbered
from bmc.store import Store

CLASSES = ("ant", "bee", "cat")
SIDE = 8
TINY_MODEL = "model.name=tests.support.runs:tiny_classifier"


def tiny_classifier(seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * (SIDE - 2) ** 2, 3)
        )
    preprocessing = Preprocessing((SIDE, SIDE), mean=(0.5,) * 3, std=(0.1,) * 3)
    return Classifier(network.eval(), preprocessing, "tiny", class_names=CLASSES)


def four_methods(classifier, **common):
    masking = BlockMasking(classifier, mask=3, hop=2, **common)
    dropout = MCDropout(classifier, passes=4, **common)
    return [Vanilla(classifier, **common), dropout, masking, Ensemble(masking, dropout)]


def random_pixels(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, SIDE, SIDE, 3), np.uint8)


def array_sets(count=12):
    clean = ArraySet(random_pixels(count), numbered("image", count), np.arange(count) % 3)
    other = ArraySet(random_pixels(count // 2, 1), numbered("other", count // 2))
    return [clean, other.as_ood("other")]


def image_folder(root, count=6):
    """`<class>/<i>.png`, the classes taking turns."""
    for index, pixels in enumerate(random_pixels(count)):
        path = root / CLASSES[index % 3] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return root


def bmc_run(*arguments):
    """Hydra replaces the root logger's handlers, which would outlive the test's streams."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    try:
        run_command.main([str(argument) for argument in arguments])
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)


def read(out, method, split="clean"):
    """The one series of this method, on its one set of this split."""
    store = Store(out)
    (series,) = [one for one in store.series() if one.method == method]
    (name,) = [name for name in store.sets(series) if name.split == split]
    return store.read(series, name)


def folder_arguments(images, out):
    """A whole run that takes a moment: the tiny model on `image_folder`, with no report."""
    return [
        "dataset=folder",
        f"dataset.root={images}",
        "dataset.shift.corruptions=contrast",
        "dataset.shift.count=null",
        "dataset.ood.count=3",
        TINY_MODEL,
        f"out={out}",
        "device=cpu",
        "report=false",
    ]


def failure_of(*arguments):
    """The one message that bmc-run exits with. A traceback would be another exception."""
    with pytest.raises(SystemExit) as stopped:
        bmc_run(*arguments)
    assert stopped.value.code.startswith("error: ")
    return stopped.value.code
