"""SVHN's test images, the paper's out-of-distribution set for CIFAR-10."""

from pathlib import Path

import numpy as np

from bmc.data.publications import Publication, parsing
from bmc.data.sets import ArraySet, numbered

_FILE = "test_32x32.mat"
SVHN = Publication(
    title="SVHN",
    folder="svhn",
    setting="dataset.ood.root",
    layout=_FILE,
    advice="Or use noise instead: dataset.ood.source=noise.",
    downloads={
        f"http://ufldl.stanford.edu/housenumbers/{_FILE}": "eb5a983be6a315427106f1b164d9cef3"
    },
)


def test_set(root: Path) -> ArraySet:
    path = SVHN.locate(root, [_FILE]) / _FILE
    from scipy.io import loadmat

    with parsing(path, "SVHN's test set"):
        images = loadmat(path, variable_names=["X"])["X"]  # [32, 32, 3, N]
        if images.dtype != np.uint8 or images.shape[:-1] != (32, 32, 3):
            raise ValueError(f"X is {images.dtype} {images.shape}")
    return ArraySet(np.moveaxis(images, -1, 0), numbered("", images.shape[-1]))
