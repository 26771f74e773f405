"""Hendrycks and Dietterich's corruptions, seeded per image, at the strength for its size."""

import importlib
import importlib.metadata
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import numpy as np

from bmc.data.sets import Fit, ImageSet, digest, pixel_digest
from bmc.data.strengths import SMALL, origin_for
from bmc.draws import generator
from bmc.errors import MissingError

CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur"),
    *("snow", "frost", "fog", "spatter"),
    *("brightness", "contrast", "saturate"),
    *("elastic_transform", "pixelate", "jpeg_compression"),
)
LEFT_OUT_BY_THE_PAPER = ("motion_blur", "snow", "jpeg_compression")
SEVERITIES = (1, 2, 3, 4, 5)

_TAKE_A_SEED = ("impulse_noise", "glass_blur")  # the others draw from NumPy's global generator
_SMALL_VERSION = 1  # raise it with any change to the pixels that `small_corruptions` makes
_GLOBAL_GENERATOR = threading.Lock()


class CorruptedSet(ImageSet):
    """Corrupted copies, made after the model's resize and crop as ImageNet-C's were.

    A published image's draws follow its id. A user's follow its pixels, whatever its name.
    """

    def __init__(self, clean: ImageSet, seed: int) -> None:
        super().__init__(clean.source_ids, clean.labels)
        self.published = clean.published
        self._clean, self._seed = clean, seed

    def content_hash(self, index: int) -> str:
        source = self._clean.content_hash(self.rows[index])
        identity = self.ids[index] if self.published else (self.corruption, self.severity)
        version = (SMALL, _SMALL_VERSION) if self.origin == SMALL else _library_version()
        return digest(source, identity, self._seed, version)

    def pixels(self, index: int, fit: Fit) -> np.ndarray:
        clean = self._clean.pixels(self.rows[index], fit)
        if self.published:
            identity = self.ids[index]
        else:
            identity = digest(pixel_digest(clean), self.corruption, self.severity)
        seed = int(generator(self._seed, identity, "corruption").integers(2**32))
        return corrupt(clean, self.corruption, self.severity, seed)


def corrupted(
    clean: ImageSet, corruption: str, severity: int, seed: int, size: Sequence[int]
) -> ImageSet:
    """A corrupted copy of every image of a set.

    Args:
        clean: The images to copy.
        corruption: One of `CORRUPTIONS`.
        severity: 1 to 5.
        seed: The run's seed.
        size: Height and width of the model's input. It decides the strength, and so the origin.
    """
    return CorruptedSet(clean, seed).as_shift(corruption, severity, origin_for(size))


def corrupt(pixels: np.ndarray, corruption: str, severity: int, seed: int) -> np.ndarray:
    """One image at CIFAR-10-C's strength if it is small, and otherwise at ImageNet-C's.

    Args:
        pixels: [H, W, 1 or 3], uint8 or float in 0..1. The result has the same shape and type.
        corruption: One of `CORRUPTIONS`.
        severity: 1 to 5.
        seed: Decides every random draw; 0 to 2³² − 1.
    """
    if pixels.dtype != np.uint8:
        quantised = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
        return (corrupt(quantised, corruption, severity, seed) / 255).astype(pixels.dtype)

    height, width, channels = pixels.shape
    rgb = np.broadcast_to(pixels, (height, width, 3)).copy()
    make = _call_own if origin_for((height, width)) == SMALL else _call_library
    result = make(rgb, corruption, severity, seed)
    # A grey model gets the green channel, since averaging all three would weaken the noise.
    return np.ascontiguousarray(result if channels == 3 else result[..., 1:2])


def require_opencv() -> None:
    """Fail before a run starts, without paying for the rest of the library's imports."""
    _import("cv2")


def _call_own(pixels: np.ndarray, corruption: str, severity: int, seed: int) -> np.ndarray:
    # Imported late, since clean and OOD sets must work where OpenCV does not load.
    return _import("bmc.data.small_corruptions").corrupt(pixels, corruption, severity, seed)


def _call_library(pixels: np.ndarray, corruption: str, severity: int, seed: int) -> np.ndarray:
    library = _import("imagecorruptions")
    options = {"seed": seed} if corruption in _TAKE_A_SEED else {}
    # When no drop lands, spatter divides 0 by 0 and returns black instead of the image.
    invalid = np.errstate(invalid="raise" if corruption == "spatter" else None)
    with _seeded_globally(seed), invalid, warnings.catch_warnings():
        # Its calls to scikit-image's `gaussian` are deprecated, which a user cannot mend.
        warnings.filterwarnings(
            "ignore", ".skimage.filters.gaussian", PendingDeprecationWarning, "imagecorruptions"
        )
        try:
            return library.corrupt(pixels, severity, corruption, **options)
        except FloatingPointError:
            return pixels


@contextmanager
def _seeded_globally(seed: int) -> Iterator[None]:
    with _GLOBAL_GENERATOR:
        state = np.random.get_state()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            np.random.set_state(state)  # noqa: NPY002


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingError(
            f"Generated corruptions need OpenCV, which did not load ({error}). On a headless "
            "Debian or Ubuntu server: apt-get install libgl1 libglib2.0-0 libxcb1. Without root: "
            "pip uninstall opencv-python && pip install opencv-python-headless. "
            "split=clean and split=ood work without it."
        ) from None


@cache
def _library_version() -> str:
    return importlib.metadata.version("imagecorruptions-imaug")
