"""DICOM as a viewer first shows it: rescaled, windowed, and with white where the file puts it."""

from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from bmc.data.formats.samples import check_single, check_size, picture

SUFFIXES = (".dcm", ".dicom")
HEAD = 132  # a preamble of 128 bytes, then the signature


def is_dicom(head: bytes) -> bool:
    return head[HEAD - 4 : HEAD] == b"DICM"


def read_dicom(file: BinaryIO, bit_depth: int | None) -> Image.Image:
    import pydicom

    data = pydicom.dcmread(file, force=True)  # old files lack the preamble
    if not data.get("Rows"):
        raise ValueError("it is damaged, or a DICOM file without a picture")
    if "TransferSyntaxUID" not in data.file_meta:
        data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    check_size(data.Columns, data.Rows)
    check_single(int(data.get("NumberOfFrames") or 1), "frames")
    stored = _stored_values(data)
    if data.PhotometricInterpretation.startswith("MONOCHROME"):
        check_single(stored.size // (data.Rows * data.Columns), "frames")
        return _grey(stored, data, bit_depth)
    if data.PhotometricInterpretation == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(stored, data)
        image = picture(colours, 255, 16)  # 8-bit entries may lie in 16-bit words
    else:
        image = picture(stored, 2**data.BitsStored - 1, bit_depth)
    image.info["icc_profile"] = data.get("ICCProfile")
    return image


def _stored_values(data: Any) -> np.ndarray:
    import imagecodecs
    from pydicom import encaps, pixels, uid

    syntax = data.file_meta.TransferSyntaxUID
    # Common in archives, and pydicom has no decoder of its own for them.
    codecs: dict[str, Any] = {
        **dict.fromkeys([uid.JPEGLSLossless, uid.JPEGLSNearLossless], imagecodecs.jpegls_decode),
        **dict.fromkeys(
            [uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit], imagecodecs.jpeg8_decode
        ),
    }
    if syntax in codecs and data.SamplesPerPixel == 1:
        values = codecs[syntax](encaps.get_frame(data.PixelData, 0, number_of_frames=1))
        if not data.PixelRepresentation:
            return values
        spare = 8 * values.itemsize - data.BitsStored
        return (values << spare).view(f"i{values.itemsize}") >> spare  # extends the sign
    if not pixels.get_decoder(syntax).is_available:
        raise ValueError(f"its compression ({syntax.name}) has no decoder; export it uncompressed")
    return data.pixel_array


def _grey(stored: np.ndarray, data: Any, bit_depth: int | None) -> Image.Image:
    from pydicom.pixels import apply_modality_lut, apply_voi

    _lift_functional_groups(data)
    inverted = (
        data.PhotometricInterpretation == "MONOCHROME1"
        or data.get("PresentationLUTShape") == "INVERSE"
    )
    values = apply_modality_lut(stored, data)
    if data.get("WindowCenter") is not None and data.get("WindowWidth"):
        levels = _windowed(values, data)
    elif tables := data.get("VOILUTSequence"):
        white = 2 ** tables[0].LUTDescriptor[2] - 1
        levels = apply_voi(np.rint(values).astype(np.int64), data) * (255 / white)
    elif stored.dtype.kind == "u" and not data.get("ModalityLUTSequence"):
        # Scaling to 0..255 cancels the rescale's slope and intercept, except that a negative slope
        # inverts the picture.
        falling = (data.get("RescaleSlope") or 1) < 0
        # BitsStored is believed only if the values reach an eighth of its range. Darker ones would
        # be nearly black here, whereas a viewer stretches them.
        white = 2**data.BitsStored - 1
        declared = white if stored.max() > white // 8 else None
        return picture(stored, declared, bit_depth, inverted=inverted != falling)
    else:  # signed or table-mapped values have no fixed black, so viewers stretch their range
        values = values.astype(np.float64)
        levels = (values - values.min()) * (255 / (np.ptp(values) or 1))
    if not np.isfinite(levels).all():
        raise ValueError("some of its values are no real numbers; export it with 8 or 16 bits")
    return picture(np.rint(levels.clip(0, 255)).astype(np.uint8), None, None, inverted=inverted)


def _lift_functional_groups(data: Any) -> None:
    """Enhanced files keep the rescaling and the window deeper than pydicom looks."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in data.get(groups, []):
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in group.get(name, [])[:1]:
                    data.update(item)


def _windowed(values: np.ndarray, data: Any) -> np.ndarray:
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    # pydicom maps the window onto the range of the dataset that it is given: here, 0 to 255.
    screen = Dataset()
    screen.PhotometricInterpretation = "MONOCHROME2"
    screen.BitsStored, screen.PixelRepresentation = 8, 0
    screen.WindowCenter, screen.WindowWidth = data.WindowCenter, data.WindowWidth
    screen.VOILUTFunction = data.get("VOILUTFunction") or "LINEAR"
    return apply_windowing(values, screen)
