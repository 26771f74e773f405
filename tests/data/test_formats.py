"""Files that Pillow alone would misread: each gives the picture that went in, or is refused."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image

from bmc.data.decoding import as_displayed, open_image
from bmc.data.file_sets import image_files
from bmc.errors import UnreadableImageError

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)
RGB = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image"


def at_depth(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def assert_shows(image, expected, atol=0):
    assert image.mode == "RGB"
    expected = np.broadcast_to(np.atleast_3d(expected), (*expected.shape[:2], 3))
    np.testing.assert_allclose(np.array(image), expected.astype(int), atol=atol)


def assert_reads(path, expected, atol=0):
    """In the commands, and through Pillow whether or not it has decoded the file yet."""
    assert_shows(open_image(path), expected, atol)
    assert_shows(as_displayed(Image.open(io.BytesIO(path.read_bytes()))), expected, atol)
    with Image.open(path) as image:
        image.load()
        assert_shows(as_displayed(image), expected, atol)


def assert_refused(path, message):
    with pytest.raises(UnreadableImageError, match=f"{path.name}.*{message}"):
        open_image(path)
    with Image.open(path) as image, pytest.raises(UnreadableImageError, match=message):
        as_displayed(image)


def png(samples, significant=None):
    content = bytes(imagecodecs.png_encode(samples))
    if significant is None:
        return content
    chunk = b"sBIT" + bytes([significant] * np.atleast_3d(samples).shape[2])
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content[:33] + framed + content[33:]


def pnm(samples, maxval=65535):
    header = f"P{5 if samples.ndim == 2 else 6} 32 8 {maxval}\n"
    return header.encode() + samples.astype(">u2").tobytes()


def tiff(samples):
    tifffile.imwrite(file := io.BytesIO(), samples)
    return file.getvalue()


def jpeg2000(samples, bits=16):
    return imagecodecs.jpeg2k_encode(samples, reversible=True, bitspersample=bits)


@pytest.mark.parametrize("encode", [png, pnm, tiff, jpeg2000])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "rgb"])
def test_undeclared_depths_are_refused_until_given(path, encode, pixels):
    for bits in (8, 10, 12, 14):
        path.write_bytes(encode(at_depth(pixels, bits)))
        assert_refused(path, "--bit-depth")
        assert_shows(open_image(path, bits), pixels)
    with pytest.raises(UnreadableImageError, match="more than 12 bits"):
        open_image(path, 12)
    path.write_bytes(encode(at_depth(pixels, 16)))
    assert_reads(path, pixels)


@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "rgb"])
def test_declared_depths_are_used(path, pixels):
    samples = at_depth(pixels, 12)
    for content in (png(samples << 4, 12), png(samples, 12), pnm(samples, 4095)):
        path.write_bytes(content)
        assert_reads(path, pixels)
    path.write_bytes(jpeg2000(samples, 12))
    assert_reads(path, pixels)
    tifffile.imwrite(path, samples, extratags=[(281, "H", 1, 4095)])
    assert_reads(path, pixels)
    tifffile.imwrite(path, samples, bitspersample=12)
    assert_shows(open_image(path, 16), pixels)


def test_significant_bits_that_could_lie_at_either_end_are_refused(path):
    path.write_bytes(png(GREY.astype(np.uint16) << 4, 12))
    assert_refused(path, "--bit-depth")


def test_16_bit_transparency_is_laid_over_white(path):
    path.write_bytes(png(at_depth(np.dstack([RGB, (GREY > 9) * 255]), 16)))
    assert_reads(path, np.where(GREY[..., None] > 9, RGB, 255))
    Image.fromarray(at_depth(GREY, 16)).save(path, "PNG", transparency=257)
    assert_reads(path, np.where(GREY == 1, 255, GREY))


@pytest.mark.parametrize("samples", [GREY, at_depth(GREY, 16), GREY / np.float32(255)])
def test_min_is_white(path, samples):
    tifffile.imwrite(path, samples, photometric="miniswhite")
    assert_reads(path, 255 - GREY)


def test_an_image_that_pillow_misread_is_refused_once_edited_or_without_its_file(path):
    tifffile.imwrite(path, at_depth(GREY, 16), photometric="miniswhite")
    with Image.open(path) as edited, Image.open(io.BytesIO(path.read_bytes())) as loaded:
        edited.putpixel((0, 0), 9)
        loaded.load()
        for image in (edited, loaded):
            with pytest.raises(UnreadableImageError, match="open_image"):
                as_displayed(image)
    tifffile.imwrite(path, GREY)
    with Image.open(path) as edited:
        edited.putpixel((0, 0), 9)
        assert as_displayed(edited).getpixel((0, 0)) == (9, 9, 9)


def test_a_fourth_band_is_alpha_only_where_declared(path):
    bands = np.dstack([RGB, np.full_like(GREY, 51)])
    tifffile.imwrite(path, bands, photometric="rgb", extrasamples=["unspecified"])
    assert_reads(path, RGB)
    # Without the tag ExtraSamples, Pillow assumes alpha.
    path.write_bytes(path.read_bytes().replace(b"\x52\x01\x03\x00", b"\x53\xf1\x03\x00", 1))
    assert_reads(path, RGB)
    planes = np.moveaxis(at_depth(bands, 16), 2, 0)
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate", extrasamples=[0])
    assert_shows(open_image(path), RGB)
    tifffile.imwrite(path, bands, photometric="rgb", extrasamples=["unassalpha"])
    assert_reads(path, RGB * 0.2 + 204, atol=1)
    bands[..., :3] //= 5
    tifffile.imwrite(path, bands, photometric="rgb", extrasamples=["assocalpha"])
    assert_reads(path, RGB // 5 + 204, atol=1)
    tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="contig")
    with pytest.raises(UnreadableImageError, match="4 bands"):
        open_image(path)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_tiff_stacks_are_refused(path, options):
    tifffile.imwrite(path, np.stack([GREY] * 5), **options)
    assert_refused(path, "stack of 5")


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_animations_are_refused(path, kind):
    Image.fromarray(RGB).save(path, kind, save_all=True, append_images=[Image.fromarray(~RGB)])
    assert_refused(path, "stack of 2")


def test_previews_are_no_stack(path):
    with tifffile.TiffWriter(path) as file:
        file.write(RGB[::2, ::2], subfiletype=1)
        file.write(RGB)
    assert_reads(path, RGB)
    Image.fromarray(GREY).save(path, "MPO", save_all=True, append_images=[Image.new("L", (8, 8))])
    assert_reads(path, GREY, atol=8)


def test_tiff_palettes_and_orientation(path):
    colours = RGB.reshape(256, 3).T
    for colormap in (at_depth(colours, 16), at_depth(colours, 8)):
        tifffile.imwrite(path, GREY, colormap=colormap)
        assert_reads(path, RGB)
    tifffile.imwrite(path, at_depth(RGB, 16), extratags=[(274, "H", 1, 6)])
    assert_reads(path, np.rot90(RGB, -1))


def test_float_and_signed_tiff(path):
    for dtype in ("f2", "f4", "f8"):
        tifffile.imwrite(path, (RGB / 255).astype(dtype), photometric="rgb", compression="zlib")
        assert_shows(open_image(path), RGB)
    for samples in (GREY.astype("f4"), GREY.astype("i2"), GREY.astype("i4")):
        tifffile.imwrite(path, samples)
        assert_refused(path, "--bit-depth")
        assert_shows(open_image(path, 8), GREY)
    faulty = {"is black": GREY - 99.0, "no real": GREY * np.nan, "bottom of 0 to 1": GREY / 65535}
    for message, samples in faulty.items():
        tifffile.imwrite(path, samples.astype("f4"))
        assert_refused(path, message)


def test_heic_is_read_upright(path):
    pixels, exif = np.kron(GREY, np.ones((4, 2), np.uint8)), Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(path, quality=-1, exif=exif.tobytes())
    assert_shows(open_image(path), np.rot90(pixels, -1), atol=2)
    with pillow_heif.HeifImageFile(path) as image:
        assert_shows(as_displayed(image), np.rot90(pixels, -1), atol=2)
    deep = pillow_heif.from_bytes("I;16", (64, 32), at_depth(pixels, 16).tobytes())
    deep.save(path, quality=-1)
    assert_shows(open_image(path), pixels, atol=2)
    deep.save(path, transfer_characteristics=16)
    with pytest.raises(UnreadableImageError, match="HDR"):
        open_image(path)


def test_colour_profiles_are_applied_once(path):
    linear = imagecodecs.cms_profile("gray", gamma=1.0)
    light = GREY / 255
    expected = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    Image.fromarray(GREY).save(path, "PNG", icc_profile=linear)
    assert_reads(path, np.rint(expected * 255), atol=1)
    assert_shows(as_displayed(open_image(path)), np.rint(expected * 255), atol=1)
    adobe = imagecodecs.cms_profile("adobergb")
    Image.new("RGB", (1, 1), (200, 100, 50)).save(path, "TIFF", icc_profile=adobe)
    assert_reads(path, np.array([[[227, 100, 42]]]), atol=1)
    for harmless in (imagecodecs.cms_profile("srgb"), b"damaged", linear):
        Image.fromarray(RGB).save(path, "PNG", icc_profile=harmless)
        assert_reads(path, RGB)


def dicom(path, samples, kind="MONOCHROME2", bits=12, **elements):
    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    data.set_pixel_data(samples, kind, bits)
    data.update(elements)
    data.save_as(path, enforce_file_format=True)
    return path


def test_dicom_depth_polarity_and_colour(path):
    assert_shows(open_image(dicom(path, at_depth(GREY, 12))), GREY)
    assert image_files([path.parent]).ids == ["image"]
    assert_shows(open_image(dicom(path, at_depth(GREY, 12), "MONOCHROME1")), 255 - GREY)
    assert_shows(open_image(dicom(path, GREY.astype("i2") * 4 - 500, bits=16)), GREY)
    assert_shows(open_image(dicom(path, RGB, "RGB", 8)), RGB)
    for used, stored in ((12, 16), (8, 12)):
        with pytest.raises(UnreadableImageError, match="--bit-depth"):
            open_image(dicom(path, at_depth(GREY, used), bits=stored))
        assert_shows(open_image(path, used), GREY)
    with pytest.raises(UnreadableImageError, match="stack of 2 frames"):
        open_image(dicom(path, np.stack([GREY, GREY]), bits=8))


def test_dicom_is_rescaled_then_windowed(path):
    stored = np.array([[0, 432, 482, 532, 632, 2000]], np.uint16)  # -160, -60, 40 and 240 HU inside
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    window = {"WindowCenter": [40, 600], "WindowWidth": [400, 50]}
    expected = np.array([[0, 0, 64, 128, 255, 255]])
    assert_shows(open_image(dicom(path, stored, **rescale, **window)), expected)
    assert_shows(
        open_image(dicom(path, stored, "MONOCHROME1", **rescale, **window)), 255 - expected
    )

    group, scaling, view = (pydicom.Dataset() for _ in range(3))
    scaling.update(rescale)
    view.update(window)
    group.PixelValueTransformationSequence, group.FrameVOILUTSequence = [scaling], [view]
    assert_shows(open_image(dicom(path, stored, SharedFunctionalGroupsSequence=[group])), expected)


def test_dicom_tables(path):
    palette = {}
    for colour, values in zip(("Red", "Green", "Blue"), RGB.reshape(256, 3).T, strict=True):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = at_depth(values, 16).tobytes()
    assert_shows(open_image(dicom(path, GREY, "PALETTE COLOR", 8, **palette)), RGB)
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 12])
    table.add_new("LUTData", "US", at_depth(255 - GREY, 12).ravel().tolist())
    assert_shows(open_image(dicom(path, GREY, bits=8, VOILUTSequence=[table])), 255 - GREY)


def test_losslessly_compressed_dicom(path):
    samples = at_depth(GREY, 12)
    for syntax, frame in {
        pydicom.uid.JPEGLSLossless: imagecodecs.jpegls_encode(samples),
        pydicom.uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(samples, lossless=True),
    }.items():
        data = pydicom.dcmread(dicom(path, samples))
        data.file_meta.TransferSyntaxUID = syntax
        data.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
        data.save_as(path)
        assert_shows(open_image(path), GREY)
