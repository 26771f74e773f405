"""PNG, PNM and JPEG 2000 with more than 8 bits a sample, of which Pillow keeps too little."""

import re
import struct
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from bmc.data.formats.samples import picture

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CODESTREAM = b"\xff\x4f\xff\x51"  # JPEG 2000's first two markers
_PRECISION = 42  # bytes from there to the first component's depth


def is_shallow_png(head: bytes) -> bool:
    return head.startswith(_PNG_SIGNATURE) and head[24:25] != b"\x10"


def read_deep(
    image: ImageFile.ImageFile, file: BinaryIO, bit_depth: int | None
) -> Image.Image | None:
    """The picture in `file`, which `image` has just opened. None if Pillow reads it rightly."""
    reader = {"PNG": _png, "PPM": _pnm, "JPEG2000": _jpeg2000}.get(image.format or "")
    found = reader(image, file) if reader else None
    if found is None:
        return None
    result = picture(*found, bit_depth)
    result.info = {"icc_profile": image.info.get("icc_profile"), "exif": image.getexif().tobytes()}
    return result


def _start(file: BinaryIO, size: int = -1) -> bytes:
    file.seek(0)
    return file.read(size)


def _png(image: ImageFile.ImageFile, file: BinaryIO) -> tuple[np.ndarray, int | None] | None:
    if is_shallow_png(_start(file, 25)):
        return None
    import imagecodecs

    content = _start(file)
    samples = np.atleast_3d(imagecodecs.png_decode(content))
    channels = 3 if samples.shape[2] >= 3 else 1
    bits = max(_chunk(content, b"sBIT")[:channels], default=16)
    if not 0 < bits < 16:
        return samples, None
    # The standard puts the significant bits at the top of each sample.
    colours, spare = samples[..., :channels], 16 - bits
    if colours.max() >= 2**bits:
        return samples >> spare, 2**bits - 1
    # Here every value is below 2**bits: either a camera left its data in the low bits, or the
    # picture is very dark. A dark picture that follows the standard has at most 1 in its spare low
    # bits, so more than that is the camera's data. Otherwise the depth stays unknown.
    return samples, (2**bits - 1 if (colours % 2**spare).max() > 1 else None)


def _chunk(content: bytes, wanted: bytes) -> bytes:
    """A chunk from before the pixels. Pillow drops those that it does not use."""
    start = len(_PNG_SIGNATURE)
    while True:
        length, name = struct.unpack_from(">I4s", content, start)
        if name == wanted:
            return content[start + 8 : start + 8 + length]
        if name == b"IDAT":
            return b""
        start += length + 12


def _pnm(image: ImageFile.ImageFile, file: BinaryIO) -> tuple[np.ndarray, int] | None:
    decoder, _, offset, arguments = image.tile[0]
    if image.mode not in ("I", "RGB"):
        return None
    # Pillow names the header's maxval only where it has to scale.
    maxval = arguments[-1] if isinstance(arguments, tuple) else 65535 if image.mode == "I" else 255
    if maxval <= 255:
        return None
    shape = (image.height, image.width, len(image.getbands()))
    body, count = _start(file)[offset:], int(np.prod(shape))
    if decoder == "ppm_plain":
        samples = np.array(re.sub(rb"#.*", b"", body).split()[:count]).astype(np.uint16)
    else:
        samples = np.frombuffer(body, ">u2", min(count, len(body) // 2))
    if samples.size < count:
        raise ValueError("it is truncated")
    return samples.reshape(shape), maxval


def _jpeg2000(image: ImageFile.ImageFile, file: BinaryIO) -> tuple[np.ndarray, int] | None:
    content = _start(file)
    bits = (content[content.index(_CODESTREAM) + _PRECISION] & 0x7F) + 1
    if bits <= 8:
        return None
    import imagecodecs

    return imagecodecs.jpeg2k_decode(content), 2**bits - 1
