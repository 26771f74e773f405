"""Image files to RGB: users' files as a viewer shows them, benchmarks as their authors did."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from bmc.data.formats import deep, dicom, heif, tiff
from bmc.data.formats.profiles import in_srgb
from bmc.data.formats.samples import BIT_DEPTHS, MAX_PIXELS, check_single, check_size, picture
from bmc.errors import BmcError, UnreadableImageError

# Pillow knows more, among them EPS, which it would hand to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_PARTLY_READ = ("PNG", "PPM", "TIFF", "JPEG2000")  # Pillow may drop bits, bands or tags of these
_WITH_A_PRIMARY_IMAGE = ("MPO", "HEIF")  # their other frames are depth maps, previews and such
_REOPEN = "open it with bmc.data.decoding.open_image(path)"


def open_image(path: Path | str, bit_depth: int | None = None) -> Image.Image:
    """A file as a viewer shows it: upright 8-bit sRGB, with transparency laid over white.

    Args:
        path: The file. Its content decides the format.
        bit_depth: How many bits the data uses, in files of more than 8 that do not say.

    Raises:
        UnreadableImageError: It is damaged, or has no single reading.
    """
    check_bit_depth(bit_depth)
    with _reading(path), Path(path).open("rb") as file:
        return _read(file, bit_depth, named_dicom=str(path).lower().endswith(dicom.SUFFIXES))


def open_benchmark_image(path: Path | str) -> Image.Image:
    """The decoding behind published accuracies, which ignores EXIF orientation and alpha."""
    with _reading(path), _opened(path) as image:
        check_size(*image.size)
        return image.convert("RGB")


def as_displayed(image: Image.Image) -> Image.Image:
    """A PIL image as `open_image` would read its file, or an `UnreadableImageError`."""
    with _reading(getattr(image, "filename", None) or "the image"):
        check_size(*image.size)
        if isinstance(image, ImageFile.ImageFile) and (content := _partly_read_file(image)):
            return _read_again(image, content)
        if isinstance(image, ImageFile.ImageFile) and image.tile and not image.fp:
            raise ValueError("its file was closed before the pixels were read; give its path")
        if image.format == "TIFF" and not tiff.pillow_reads_rightly(image):
            raise ValueError(f"Pillow misreads this kind of TIFF; {_REOPEN}")
        _check_still(image)
        return _finished(image)


def check_bit_depth(bit_depth: object) -> None:
    if bit_depth is not None and (type(bit_depth) is not int or bit_depth not in BIT_DEPTHS):
        raise BmcError(
            f"The bit depth (--bit-depth, dataset.bit_depth) is a whole number from "
            f"{BIT_DEPTHS[0]} to {BIT_DEPTHS[-1]}, not {bit_depth!r}."
        )


def _read(file: BinaryIO, bit_depth: int | None, named_dicom: bool = False) -> Image.Image:
    head = file.read(dicom.HEAD)
    file.seek(0)
    if dicom.is_dicom(head):
        return _finished(dicom.read_dicom(file, bit_depth))
    if head.startswith(tiff.SIGNATURES):
        return _finished(tiff.read_tiff(file, bit_depth))
    try:
        image = heif.open_heif(file) if heif.is_heif(head) else _opened(file)
    except UnidentifiedImageError:
        if not named_dicom:
            raise
        file.seek(0)
        return _finished(dicom.read_dicom(file, bit_depth))
    check_size(*image.size)
    _check_still(image)
    return _finished(deep.read_deep(image, file, bit_depth) or image, bit_depth)


def _opened(file: BinaryIO | Path | str) -> ImageFile.ImageFile:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _check_still(image: Image.Image) -> None:
    if image.format not in _WITH_A_PRIMARY_IMAGE and getattr(image, "is_animated", False):
        check_single(getattr(image, "n_frames", 1), "frames")


def _finished(image: Image.Image, bit_depth: int | None = None) -> Image.Image:
    heif.check_not_hdr(image)
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _scaled_to_8_bits(image, bit_depth)
    alpha = None
    if image.has_transparency_data:
        grey = Image.getmodebase(image.mode) == "L" and image.mode != "PA"
        image = image.convert("LA" if grey else "RGBA")
        alpha, image = image.getchannel("A"), image.convert("L" if grey else "RGB")
    image = in_srgb(image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB"), profile)
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    image.info = {}  # without its ICC profile, the image cannot be converted twice
    return image


def _scaled_to_8_bits(image: Image.Image, bit_depth: int | None) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit image white.
    values = np.asarray(image)
    if image.mode == "I" and values.min() >= 0 and values.max() <= 65535:
        values = values.astype(np.uint16)  # Pillow's mode for some 16-bit files
    grey = picture(values, None, bit_depth)
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _partly_read_file(image: ImageFile.ImageFile) -> bytes | None:
    """The file behind an image, if it can still be had and Pillow may have lost some of it."""
    if image.format not in _PARTLY_READ:
        return None
    if image.fp and not image.fp.closed:
        position = image.fp.tell()
        image.fp.seek(0)
        content = image.fp.read()
        image.fp.seek(position)
    elif image.filename and (path := Path(os.fsdecode(image.filename))).is_file():
        content = path.read_bytes()
    else:
        return None
    return None if deep.is_shallow_png(content) else content


def _read_again(image: ImageFile.ImageFile, content: bytes) -> Image.Image:
    shown = _read(io.BytesIO(content), None)
    if image.tile:  # Pillow has not loaded the pixels, so the caller cannot have edited them
        return shown
    fresh = _opened(io.BytesIO(content))
    if (fresh.tobytes(), fresh.size, fresh.mode) == (image.tobytes(), image.size, image.mode):
        return shown
    # The caller has edited the pixels. That is usable only if Pillow had read the file rightly.
    if np.abs(np.array(_finished(fresh), np.int16) - np.array(shown)).max() > 1:
        raise ValueError(f"it was edited after Pillow had misread it; {_REOPEN}")
    return _finished(image)


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
        return
    except ImportError as error:
        reason = f"its format needs {error.name}; install it with pip"
    except Image.DecompressionBombError:
        reason = f"it exceeds the limit of {MAX_PIXELS:,} pixels; scale it down"
    except UnidentifiedImageError:
        reason = f"it is damaged, or not a readable kind of {', '.join(_FORMATS)}, HEIC or DICOM"
    except Exception as error:  # decoders raise all sorts on damaged files
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    raise UnreadableImageError(f"Cannot read {name}: {' '.join(reason.split())}")
