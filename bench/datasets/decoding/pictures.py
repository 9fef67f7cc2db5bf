"""Decoding one file, whatever its suffix claims. Pillow does it, or pillow-heif, or pydicom."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, ImageFile

from bench.datasets.decoding.dicom import is_dicom, read_dicom
from bench.datasets.decoding.kinds import ARCHIVES, HEAD, SHARDS, TO_PNG, foreign, is_no_image
from bench.datasets.hashing import Source
from bench.datasets.unread import Unreadable
from bench.limits import MAX_FILE_BYTES

TURNS = {  # for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
HEIC = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1(?!.{0,24}avif))", re.DOTALL)
STARTS = {b"\xff\xd8": "a JPEG", b"\x89PNG": "a PNG", b"II*": "a TIFF", b"MM\0": "a TIFF"}
JPEG_END = b"\xff\xd9"
JPEG_SCAN = b"\xff\xda"
SCANS = {"L": 6, "RGB": 10}  # in a whole progressive JPEG, as libjpeg writes it
MOST_LOST = 0.1  # of a JPEG's pixels: one that lacks more does not count as wholly read
LARGE_JPEG = 4_000_000  # pixels: a smaller one is always decoded in full
LATER_FRAMES = "all but its first frame"
TOO_LARGE = f"past the limit of {MAX_FILE_BYTES >> 30} GiB for one file"

logging.getLogger("PIL").addHandler(logging.NullHandler())  # else it prints why it refuses a file


@dataclass(frozen=True)
class Picture:
    """A file's first frame, with its own values and its alpha."""

    image: Image.Image
    size: tuple[int, int]  # the file's own, which is larger if it was reduced
    turn: Image.Transpose | None = None  # that EXIF asks for
    cut_short: bool = False
    lacking: Unreadable | None = None  # what of the file the image does not show


@contextlib.contextmanager
def _strict_pillow() -> Iterator[None]:
    """Make Pillow report a file that is cut short, even if the user's code has told it not to."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd metadata
            yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def _reduce(image: Image.Image, least: int) -> None:
    """Have a large JPEG decoded at a half, a quarter or an eighth, if no side falls under `least`.

    The scale must divide both sides, so that nothing shifts.
    """
    if image.width * image.height >= LARGE_JPEG:
        for scale in (8, 4, 2):
            if all(side % scale == 0 and side // scale >= least for side in image.size):
                image.draft(None, (image.width // scale, image.height // scale))
                return


def _by_pillow(content: bytes, least: int | None) -> Picture:
    """Decode the first frame. Training reads a file whose metadata or later frames are damaged."""
    image = Image.open(io.BytesIO(content))
    size, turn, more = image.size, None, True
    if least:
        _reduce(image, least)
    image.load()
    if image.mode in ("RGB", "RGBA", "L", "LA") or image.mode.startswith(("I", "F")):
        first = image.copy()
    else:
        first = image.convert("RGBA" if image.has_transparency_data else "RGB")
    with contextlib.suppress(Exception):
        turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    with contextlib.suppress(Exception):
        more = getattr(image, "n_frames", 1) > 1 and image.format != "MPO"
    # The pages of a TIFF may each have been trained on, and the frames of an animation are not.
    lacking = Unreadable(LATER_FRAMES, "one" if image.format == "TIFF" else "none")
    return Picture(first, size, turn, lacking=lacking if more else None)


def _cut_jpeg(content: bytes, least: int | None) -> Picture:
    """Decode a JPEG that lacks its end. What is missing is grey, as it was in training."""
    picture = _by_pillow(content + JPEG_END, least)
    image, lacking = picture.image, None
    if image.info.get("progressive"):
        mostly_whole = content.count(JPEG_SCAN) >= SCANS[image.mode]
    else:
        mostly_whole = (np.atleast_3d(np.asarray(image)) == 128).all(2).mean() <= MOST_LOST
    if not mostly_whole:
        lacking = Unreadable("cut short, so that part of the picture is missing")
    return Picture(image, picture.size, picture.turn, True, lacking)


def _decoded(name: str, content: bytes, least: int | None) -> Picture:
    if is_dicom(name, content):
        image, more = read_dicom(content)
        return Picture(image, image.size, lacking=Unreadable(LATER_FRAMES) if more else None)
    if HEIC.match(content):
        import pillow_heif

        file = pillow_heif.open_heif(io.BytesIO(content))
        if file.size[0] * file.size[1] > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
            raise Image.DecompressionBombError
        lacking = Unreadable(LATER_FRAMES, "none") if len(file) > 1 else None
        image = file.to_pillow()  # which is upright already
        return Picture(image, image.size, lacking=lacking)
    try:
        return _by_pillow(content, least)
    except OSError as error:
        if content.startswith(b"\xff\xd8") and "truncated" in str(error):
            return _cut_jpeg(content, least)
        raise


def _cause(name: str, head: bytes, error: Exception) -> Unreadable:
    """Say why a file was not decoded. A decoder may also refuse a sound one."""
    what = next((kind for start, kind in STARTS.items() if head.startswith(start)), "a file")
    what = "DICOM" if is_dicom(name, head) else "HEIC" if HEIC.match(head) else what
    if isinstance(error, ImportError):
        return Unreadable(f'{what}, which needs pip install "trainrecon[formats]"')
    if isinstance(error, Image.DecompressionBombError):
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        return Unreadable(
            f"past the limit of {most:,} pixels; use magick mogrify -resize 50% FILES"
        )
    if is_no_image(name, head):
        return Unreadable("not an image", "none")
    if not head:
        return Unreadable("empty")
    if "truncated" in str(error).lower():
        return Unreadable("cut short")
    return Unreadable(f"{what} that could not be decoded; if it opens elsewhere, use {TO_PNG}")


def read_bytes(source: Source, most: int) -> bytes:
    """Return up to so many of a file's first bytes."""
    try:
        with source.open("rb") as file:
            return file.read(min(most, file.seek(0, io.SEEK_END) + file.seek(0)))
    except OSError as error:
        raise Unreadable(f"not readable: {error.strerror}") from None


def decode(name: str, source: Source, least: int | None = None) -> Picture:
    """Decode a file, or raise Unreadable. A large JPEG may be reduced, down to sides of `least`."""
    head = read_bytes(source, HEAD)
    if name.lower().endswith((*ARCHIVES, *SHARDS, ".npz")):
        raise Unreadable("an archive in the folder; give its own path, or move it away", "many")
    if not is_dicom(name, head) and (refusal := foreign(name, head)):
        raise refusal
    if len(content := read_bytes(source, MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise Unreadable(TOO_LARGE)
    try:
        with _strict_pillow():
            return _decoded(name, content, least)
    except (Unreadable, MemoryError):
        raise
    except Exception as error:  # a damaged file can raise anything
        raise _cause(name, head, error) from None


def size_and_mode(name: str, source: Source) -> tuple[tuple[int, int], str]:
    """Return a file's size and mode, from its header if Pillow reads that, or raise Unreadable."""
    with contextlib.suppress(Exception), _strict_pillow(), source.open("rb") as file:
        if not foreign(name, file.read(HEAD)):
            image = Image.open(file)
            return image.size, image.mode
    picture = decode(name, source)
    return picture.size, picture.image.mode
