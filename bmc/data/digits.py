"""scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak), enlarged from 8×8 to 32×32."""

from functools import cache

import numpy as np
from PIL import Image

from bmc.data.benchmark import Benchmark
from bmc.data.classes import ModelClasses
from bmc.data.sets import ArraySet, numbered

CLASS_NAMES = tuple("0123456789")
_SIDE = 32
_TEST_IMAGES = 500  # the last in the file; the rest are for training


class Digits(Benchmark):
    num_classes = len(CLASS_NAMES)

    def clean(self, model: ModelClasses | None) -> ArraySet:
        return test_set()


def training_set() -> ArraySet:
    digits = _all_digits()
    return digits.select(digits.rows[:-_TEST_IMAGES])


def test_set() -> ArraySet:
    digits = _all_digits()
    return digits.select(digits.rows[-_TEST_IMAGES:])


@cache
def _all_digits() -> ArraySet:
    from sklearn.datasets import load_digits

    digits = load_digits()
    small = np.rint(digits.images * (255 / 16)).astype(np.uint8)  # ink counts run from 0 to 16
    large = [
        Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC).convert("RGB")
        for image in small
    ]
    return ArraySet(np.array(large), numbered("digit/", len(large)), digits.target)
