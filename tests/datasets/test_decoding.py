"""One file gives the pixels that its own library gives, or a cause that is true of it."""

import io
import sys

import numpy as np
import pillow_heif
import pydicom
import pytest
import skimage.data
from PIL import Image, ImageFile

from bench.datasets.decoding.pictures import decode
from bench.datasets.fitting import fitted
from bench.datasets.listing.stores import Inside
from bench.datasets.looks import windowed
from bench.datasets.unread import Unreadable

PHOTO = Image.fromarray(skimage.data.chelsea()[:240, 100:420])
GREY = np.asarray(PHOTO.convert("L"))


def decoded(content, name="file", least=None):
    return decode(name, Inside(lambda: content), least)


def saved(image, form, **options):
    image.save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def dicom(values, meaning="MONOCHROME2", bits=8, **tags):
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    header.set_pixel_data(values, meaning, bits)
    header.update(tags)
    header.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def heic():
    pillow_heif.from_pillow(PHOTO.reduce(4)).save(buffer := io.BytesIO(), quality=90)
    return buffer.getvalue()


def test_heic_under_any_name():
    image = decoded(heic(), "holiday.jpg").image
    assert np.abs(np.asarray(image, int) - np.asarray(PHOTO.reduce(4))).mean() < 3


@pytest.mark.parametrize(
    ("values", "meaning", "bits"),
    [
        (GREY, "MONOCHROME2", 8),
        (GREY.astype(np.uint16) * 16, "MONOCHROME1", 12),
        (GREY.astype(np.int16) * 8 - 1024, "MONOCHROME2", 16),
        (np.asarray(PHOTO), "RGB", 8),
    ],
)
def test_dicom_gives_its_stored_values(values, meaning, bits):
    picture = decoded(dicom(values, meaning, bits))
    assert (np.asarray(picture.image) == values).all() and not picture.lacking
    assert fitted(picture.image, (1, 24, 24), "crop").min() >= 0


def test_a_dicom_window_and_frames():
    picture = decoded(dicom(GREY, "MONOCHROME1", WindowCenter=100, WindowWidth=20))
    shown = np.asarray(windowed(picture.image))
    assert (shown[GREY < 90] == 255).all() and (shown[GREY > 110] == 0).all()
    assert decoded(dicom(np.stack([GREY, GREY]))).lacking.holds == "one"


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("kept", "whole"), [(-2, True), (-300, True), (6000, False)])
def test_a_jpeg_that_is_cut_short_has_the_pixels_of_training(monkeypatch, progressive, kept, whole):
    content = saved(PHOTO, "jpeg", progressive=progressive)[:kept]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    picture = decoded(content)
    assert (np.asarray(picture.image) == np.asarray(Image.open(io.BytesIO(content)))).all()
    assert (picture.lacking is None) == whole and ImageFile.LOAD_TRUNCATED_IMAGES


def test_a_large_jpeg_is_reduced_to_nearly_the_same_pixels():
    content = saved(PHOTO.resize((2400, 1800)), "jpeg")
    whole, small = (decoded(content, least=least) for least in (None, 3 * 64))
    assert small.image.size == (300, 225) and small.size == whole.size
    first, second = (fitted(each.image, (3, 64, 64), "crop").astype(int) for each in (whole, small))
    assert np.abs(first - second).mean() < 0.5


@pytest.mark.parametrize(
    ("name", "content", "cause", "holds"),
    [
        ("LICENSE", b"MIT", "not an image", "none"),
        ("1.jpg", b"<html>Not found</html>", "could not be decoded", "one"),
        ("1.jpg", b"", "empty", "one"),
        ("1.png", saved(PHOTO, "png")[:900], "cut short", "one"),
        ("1.nef", saved(PHOTO.reduce(8), "tiff"), "raw file, which is not read; use dcraw", "one"),
        ("1.dcm", dicom(GREY)[:340], "DICOM", "one"),
        ("1.svg", b"<svg/>", "SVG, which is not read; use magick", "one"),
        ("1.nii.gz", b"\x1f\x8b", "NIfTI", "many"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_causes(name, content, cause, holds):
    with pytest.raises(Unreadable, match=cause) as raised:
        decoded(content, name)
    assert raised.value.holds == holds


def test_a_missing_extra_is_named(monkeypatch):
    files = {"HEIC": heic(), "DICOM": dicom(GREY)}
    for module in ("pillow_heif", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
    for name, content in files.items():
        with pytest.raises(
            Unreadable, match=rf'{name}, which needs pip install "trainrecon.formats'
        ):
            decoded(content)
