"""A DICOM file's first frame, with the values that it stores."""

import io
from typing import Any

import numpy as np
from PIL import Image

from bench.datasets.unread import Unreadable

HEADER = "dicom"  # the key of a picture's `info` that holds pydicom's dataset


def is_dicom(name: str, head: bytes) -> bool:
    """Whether a file has DICOM's mark or, as old ones do, only its suffix and a first tag."""
    unmarked = name.lower().endswith((".dcm", ".dicom")) and head[:2] in (b"\x02\0", b"\x08\0")
    return head[128:132] == b"DICM" or unmarked


def read_dicom(content: bytes) -> tuple[Image.Image, bool]:
    """Return the first frame, and whether more follow."""
    import pydicom
    from pydicom import pixels

    header = pydicom.dcmread(io.BytesIO(content), force=True)
    if not any(key in header for key in ("Rows", "PixelData", "FloatPixelData")):
        sop = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        is_report = sop and sop.keyword and "Image" not in sop.keyword  # or else it is cut short
        raise Unreadable("DICOM with no picture in it", "none" if is_report else "one")
    if header.Rows * header.Columns > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
        raise Image.DecompressionBombError
    if "TransferSyntaxUID" not in header.file_meta:
        header.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    syntax = header.file_meta.TransferSyntaxUID
    try:
        values = pixels.pixel_array(header, index=0)
    except (RuntimeError, NotImplementedError):
        raise Unreadable(
            "DICOM in a compression that needs another decoder: pip install python-gdcm"
            if syntax.is_compressed
            else "DICOM that pydicom cannot decode"
        ) from None
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
        values = values >> 8 if values.max() > 255 else values
    elif values.ndim == 3:
        values = values >> max(0, header.BitsStored - 8)
    kind: Any = {"uint8": np.uint8, "uint16": np.uint16}.get(values.dtype.name, np.int32)
    kind = np.uint8 if values.ndim == 3 else np.float32 if values.dtype.kind == "f" else kind
    image = Image.fromarray(values.astype(kind))
    image.info[HEADER] = header
    return image, int(header.get("NumberOfFrames") or 1) > 1


def displayed(image: Image.Image) -> np.ndarray:
    """Return a DICOM picture's values as a viewer shows them: in its window, with bright high."""
    from pydicom import pixels

    header = image.info[HEADER]
    values = pixels.apply_voi_lut(pixels.apply_modality_lut(np.asarray(image), header), header)
    inverted = header.PhotometricInterpretation == "MONOCHROME1"
    return -values.astype(np.float32) if inverted else values
