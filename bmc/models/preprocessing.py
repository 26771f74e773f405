"""From an image to a network's input in two steps, so that masks and corruptions act on pixels."""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from bmc.data.decoding import as_displayed
from bmc.draws import generator
from bmc.errors import BmcError
from bmc.models.mean_image import MeanImage, crop_start, cropped

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
LUMA = (0.299, 0.587, 0.114)
# Above any std that is meant for pixels in 0..1, and below any that is measured in 0..255.
_LARGEST_STD = 2
_CHOICES = {
    "resize_mode": ("shorter", "squash", "pad"),
    "interpolation": ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"),
    "colours": ("rgb", "bgr", "grey"),
}


@dataclass(frozen=True)
class Preprocessing:
    """`fit` resizes and crops to pixels; `normalise` takes pixels to the network's input space."""

    size: tuple[int, int]
    """Height and width of the network's input."""
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    """Both on the 0..1 scale and in RGB order; their length is the channel count."""
    crop_fraction: float = 1.0
    """The share of the resized image's side that the centre crop keeps: 224/256 = 0.875."""
    resize_mode: str = "shorter"
    """Match the `shorter` side, `squash` both, or match the longer and `pad` with the mean."""
    interpolation: str = "bilinear"
    colours: str = "rgb"
    """What a three-channel network is fed: `rgb`, `bgr`, or `grey` three times."""
    transform: Callable[[Image.Image], Any] | None = None
    """A user's own function, which then does the resizing; see `bmc.models.user_transform`."""
    timm_rounding: bool = False
    """Round the resized sides, and split a border, as timm does."""
    mean_image: MeanImage | None = None
    """Subtracted from whole images in place of `mean`, which then serves the noise patches."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", height_and_width(self.size))
        object.__setattr__(self, "mean", per_channel(self.mean))
        object.__setattr__(self, "std", per_channel(self.std))
        if len(self.mean) != len(self.std) or self.channels not in (1, 3):
            raise BmcError(
                f"mean and std need one value each (grey) or three each (RGB), "
                f"not {self.mean} and {self.std}."
            )
        if not np.isfinite(self.mean + self.std).all() or 0 in self.std:
            raise BmcError(f"mean {self.mean} and std {self.std} must be finite, and std not 0.")
        if self.transform is None:
            self._check_scale()
        if not isinstance(self.crop_fraction, int | float) or not 0 < self.crop_fraction <= 2:
            raise BmcError(
                f"crop_fraction is a share, such as 0.875 for 224/256, not {self.crop_fraction}."
            )
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise BmcError(f"{name} is one of {', '.join(choices)}, not {value!r}.")

    def _check_scale(self) -> None:
        limits = (("mean", self.mean, 1), ("std", self.std, _LARGEST_STD))
        if large := [f"{n} {values}" for n, values, top in limits if max(map(abs, values)) > top]:
            raise BmcError(
                f"{' and '.join(large)}: that is the 0..255 scale, but pixels here are in 0..1. "
                "Divide both mean and std by 255. A network that takes 0..255 less a mean, as "
                "Caffe's do, has a std of 1/255 = 0.003921569."
            )

    @property
    def channels(self) -> int:
        return len(self.mean)

    def fit(self, image: Image.Image) -> np.ndarray:
        """Resize and crop to [H,W,C] uint8 pixels (float32 in 0..1 with a user's transform).

        Args:
            image: In mode RGB, of any size.
        """
        if self.transform is not None:
            return self._pixels_behind(torch.as_tensor(self.transform(image)))
        height, width = self.size
        image = self._resized(image)
        top, left = crop_start(image.height - height), crop_start(image.width - width)
        image = image.crop((left, top, left + width, top + height))
        if self.channels == 1:
            image = image.convert("L")
        return np.array(image).reshape(height, width, self.channels)

    def pixels(self, images: Image.Image | Iterable[Image.Image]) -> Tensor:
        """The [N,C,H,W] batch that every method takes, resized and cropped but not normalised.

        Args:
            images: One PIL image or several, of any size and mode.
        """
        is_one = isinstance(images, str | bytes) or not isinstance(images, Iterable)
        many: Any = [images] if is_one or hasattr(images, "dtype") else images
        fitted = [self.fit(_displayed(image)) for image in many]
        if not fitted:
            raise BmcError("There are no images to make a batch of.")
        return torch.from_numpy(np.stack(fitted)).permute(0, 3, 1, 2)

    def normalise(self, pixels: Tensor) -> Tensor:
        """The same shape as float32, in the network's input space.

        Args:
            pixels: [N,C,h,w] whole images or patches, as uint8 or as floats in 0..1.
        """
        values = pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()
        if self.colours == "grey" and self.channels == 3:
            values = (values * _column(LUMA, values.device)).sum(-3, keepdim=True)
        values = (values - self._subtracted(values)) / _column(self.std, values.device)
        return values.flip(-3) if self.colours == "bgr" else values

    def restore(self, inputs: Tensor) -> Tensor:
        """The pixels in 0..1 that `normalise` takes to these [N,C,H,W] inputs."""
        values = inputs.flip(-3) if self.colours == "bgr" else inputs
        return values * _column(self.std, values.device) + self._subtracted(values)

    def _subtracted(self, values: Tensor) -> Tensor:
        if self.mean_image is not None and values.shape[-2:] == self.size:
            return cropped(self.mean_image, self._scaled_size(), self.size, values.device)
        return _column(self.mean, values.device)

    def describe(self) -> dict[str, Any]:
        """As JSON. A user's transform is known by what it does to two fixed images."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        # The next three entries appear only where they change pixels, so that models which do
        # without them keep their keys in the store.
        del values["timm_rounding"], values["mean_image"]
        if self.transform is None and self._rounds_otherwise():
            values["timm_rounding"] = True
        if self.mean_image is not None:
            values["mean_image"] = self.mean_image.digest
        if self.transform is None and self.crop_fraction > 1:
            values["border"] = "odd pixel last"
        if self.transform is not None:
            height, width = self.size
            digest = hashlib.sha256()
            for shape in ((height, width), (2 * height + 1, 3 * width)):
                output = torch.as_tensor(self.transform(noise_image(*shape)))
                levels = output.float() * _column(self.std, output.device) * 255
                digest.update(levels.round().int().numpy().tobytes())
            values["transform"] = digest.hexdigest()[:16]
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    def _scaled_size(self) -> tuple[int, int]:
        # 224 / (224 / 232) may come out just under 232, and the slack keeps that from being rounded
        # down to 231. timm does round it down.
        slack = 0 if self.timm_rounding else 1e-9
        height, width = (math.floor(side / self.crop_fraction + slack) for side in self.size)
        return height, width

    def _keeps_ratio_as_timm(self) -> bool:
        height, width = self._scaled_size()
        is_oblong = self.resize_mode == "shorter" and height != width
        return self.timm_rounding and (self.resize_mode == "pad" or is_oblong)

    def _rounds_otherwise(self) -> bool:
        usual = replace(self, timm_rounding=False)
        return self._keeps_ratio_as_timm() or self._scaled_size() != usual._scaled_size()

    def _resized(self, image: Image.Image) -> Image.Image:
        height, width = self._scaled_size()
        resample = Image.Resampling[self.interpolation.upper()]
        if self._keeps_ratio_as_timm():
            choose = max if self.resize_mode == "pad" else min
            ratio = choose(image.height / height, image.width / width)
            height, width = (max(1, round(side / ratio)) for side in (image.height, image.width))
            image = image.resize((width, height), resample)
            return self._bordered(image) if self.resize_mode == "pad" else image
        if self.resize_mode == "pad":
            image = ImageOps.pad(image, (width, height), resample, color=self._fill())
            return self._bordered(image)
        if self.resize_mode == "shorter":
            # Rounds down, as torchvision's Resize does.
            height, width = (
                max(height, width * image.height // image.width),
                max(width, height * image.width // image.height),
            )
        return image.resize((width, height), resample)

    def _fill(self) -> tuple[int, ...]:
        return tuple(round(255 * mean) for mean in self.mean * (3 // self.channels))

    def _bordered(self, image: Image.Image) -> Image.Image:
        """At least as large as the crop."""
        rows, columns = max(0, self.size[0] - image.height), max(0, self.size[1] - image.width)
        border = (columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2)
        return ImageOps.expand(image, border, self._fill())

    def _pixels_behind(self, output: Tensor) -> np.ndarray:
        """Undo the normalisation in a user's transform."""
        if output.shape != (self.channels, *self.size):
            raise BmcError(
                f"The transform gave shape {list(output.shape)} for one image and "
                f"{[self.channels, *self.size]} for another. Make it resize or crop to one size."
            )
        values = output.flip(0) if self.colours == "bgr" else output
        values = values.float() * _column(self.std, output.device)
        return (values + _column(self.mean, output.device)).permute(1, 2, 0).numpy()


def _displayed(image: object) -> Image.Image:
    if not isinstance(image, Image.Image):
        raise BmcError(
            f"pixels() takes a PIL image or a list of them, not {type(image).__name__}. Open a "
            "file with PIL.Image.open, or convert an array of bytes with PIL.Image.fromarray. A "
            "batch that already has the network's size goes straight to the method."
        )
    try:
        return as_displayed(image)
    except (OSError, ValueError) as error:
        raise BmcError(f"An image cannot be read: {error}") from error


def height_and_width(size: Any) -> tuple[int, int]:
    sides = np.atleast_1d(size)
    if sides.shape not in ((1,), (2,)) or sides.dtype.kind != "i" or sides.min() < 1:
        raise BmcError(f"input_size is a side or [height, width] in pixels, not {size!r}.")
    return int(sides[0]), int(sides[-1])


def per_channel(values: Any) -> tuple[float, ...]:
    try:
        return tuple(float(value) for value in np.atleast_1d(values))
    except (TypeError, ValueError) as error:
        raise BmcError(f"mean and std are numbers, one a channel, not {values!r}.") from error


def noise_image(height: int, width: int) -> Image.Image:
    """The same image on every call, for finding out what a transform or a network does."""
    return Image.fromarray(generator(0, "", "probe").integers(0, 256, (height, width, 3), np.uint8))


@lru_cache(maxsize=64)
def _column(values: tuple[float, ...], device: torch.device) -> Tensor:
    """[C,1,1], kept so that a GPU is sent it once. Usable in training, whoever asked first."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)
