"""TIFF by its tags: depth, min-is-white, extra bands and stacks."""

import math
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from bmc.data.formats.samples import check_single, check_size, picture

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE = range(4)  # PhotometricInterpretation
_PREMULTIPLIED, _ALPHA = 1, 2  # ExtraSamples
_UNSIGNED = 1  # SampleFormat


def read_tiff(file: BinaryIO, bit_depth: int | None) -> Image.Image:
    import tifffile

    with tifffile.TiffFile(file, name="image.tif") as tiff:
        page = _only_page(tiff)
        check_size(page.imagewidth, page.imagelength)
        if _is_plain(page):
            pages = Image.open(file, formats=["TIFF"])
            pages.seek(page.index)
            return pages.copy()
        image = _picture(page, bit_depth)
        image.info["icc_profile"] = page.iccprofile
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        return image


def pillow_reads_rightly(image: Any) -> bool:
    """For a TIFF that Pillow has opened, where only its tags are left to go by."""
    tags, tag = image.tag_v2, ExifTags.Base
    bits = max(tags.get(tag.BitsPerSample, (1,)))
    if bits > 8:
        grey = tags.get(tag.PhotometricInterpretation) == _MIN_IS_BLACK
        return grey and (bits == 16 or image.mode == "F")
    all_bands = tags.get(tag.SamplesPerPixel, 1) == len(image.getbands())
    return all_bands and (image.mode != "RGBA" or tag.ExtraSamples in tags)


def _only_page(tiff: Any) -> Any:
    """Previews, the levels of a pyramid and masks are no pictures of their own."""
    pages = [page.aspage() for page in tiff.pages]
    if not pages:
        raise ValueError("it is damaged")
    full = [page for page in pages if not (page.is_reduced or page.is_mask)]
    if not full or pages[0].is_dng:
        raise ValueError("it is a camera's raw file or a preview; export it as TIFF, PNG or JPEG")
    check_single(len(full), "pages")
    # ImageJ and tifffile may describe a whole stack in its first page.
    described = math.prod(tiff.series[0].shape) // max(full[0].size, 1)
    check_single(max(described, full[0].imagedepth), "planes")
    return full[0]


def _is_plain(page: Any) -> bool:
    if page.photometric == _PALETTE:
        return False
    if page.photometric > _PALETTE or page.bitspersample == 1:  # CMYK, YCbCr, Lab; faxes
        return True
    bands = 3 if page.photometric == _RGB else 1
    return (page.bitspersample, page.sampleformat, page.samplesperpixel) == (8, _UNSIGNED, bands)


def _picture(page: Any, bit_depth: int | None) -> Image.Image:
    bands = 3 if page.photometric == _RGB else 1
    extras = dict(enumerate(page.extrasamples, start=bands))
    alpha = [band for band, kind in extras.items() if kind in (_PREMULTIPLIED, _ALPHA)][:1]
    if bands == 1 and page.samplesperpixel > 1 + len(alpha):
        raise ValueError(
            f"it has {page.samplesperpixel} bands and does not say which are red, green and blue; "
            "save the ones to score as an RGB or grey file"
        )
    # [planes, depth, H, W, interleaved], with the bands in the first or the last
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.concatenate(list(stored), axis=2)[..., [*range(bands), *alpha]]
    if page.photometric == _PALETTE:
        return _from_palette(samples, page.colormap)
    return picture(
        samples,
        _declared_white(page),
        bit_depth,
        inverted=page.photometric == _MIN_IS_WHITE,
        premultiplied=any(extras[band] == _PREMULTIPLIED for band in alpha),
    )


def _from_palette(samples: np.ndarray, colormap: np.ndarray) -> Image.Image:
    # Some writers put 8-bit colours into the 16-bit map, and viewers allow for it.
    colours = colormap >> 8 if colormap.max() > 255 else colormap
    shown = colours.T.astype(np.uint8)[samples[..., 0].astype(np.intp)]
    return Image.fromarray(np.concatenate([shown, samples[..., 1:].astype(np.uint8)], axis=2))


def _declared_white(page: Any) -> int:
    container = 2**page.bitspersample - 1
    largest = int(np.max(page.tags.valueof("MaxSampleValue", container)))
    # Some writers put the picture's brightest value here, so only 2**n - 1 counts as a depth.
    is_depth = largest >= 255 and (largest + 1).bit_count() == 1
    return min(largest, container) if is_depth else container
