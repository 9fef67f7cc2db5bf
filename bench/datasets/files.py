"""A user's folder of images, by class or flat. Every file in it is read, or named as not read."""

import contextlib
import math
import random
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from bench.datasets.arrays import as_pixels, check_image_shape, full_scale, scaled
from bench.datasets.fitting import Transform, fitted
from bench.datasets.formats import check_unpacked_size
from bench.datasets.stack import Spool, Stack
from bench.datasets.unread import Unread, some_names
from bench.errors import InputError
from bench.limits import MAX_IMAGE_VALUES

USUAL_SIDE = 64  # of a dataset whose files differ in size
TURNS = {  # for each EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class ImageFiles:
    """What was read of a folder."""

    raw: Stack  # with the files' own values
    names: list[str]
    turned: np.ndarray  # marks the files with an EXIF orientation
    resized: int
    unread: list[Unread]
    skipped: int  # files that there was no time for

    @property
    def classes(self) -> list[str] | None:
        """Each file's top folder, if they all have one."""
        tops = [name.partition("/") for name in self.names]
        return [top for top, _, _ in tops] if all(slash for _, slash, _ in tops) else None


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield every file under a folder. Links are followed, except those that lead back up."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        yield folder
        return
    for entry in entries:
        yield from _files(entry, (*above, real)) if entry.is_dir() else [entry]


def _listed(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} does not exist, or is not a folder")
    return list(_files(folder))


def _opened(
    folder: Path, files: Iterable[Path], unread: list[Unread]
) -> Iterator[tuple[str, Image.Image]]:
    """Yield each image with its name, and add the other files to `unread`.

    Files are told by their content, and not by their suffix.
    """
    for file in files:
        name = file.relative_to(folder)
        if any(part.startswith((".", "__MACOSX")) for part in name.parts):
            unread.append(Unread(name.as_posix(), "hidden", "none"))
        elif not file.is_file():
            unread.append(Unread(name.as_posix(), "a broken link, or not readable"))
        else:
            try:
                with warnings.catch_warnings(action="ignore"):  # of odd metadata
                    image = Image.open(file)
            except Exception:  # a damaged file can raise anything
                text = name.suffix.lower() in ("", ".txt", ".md", ".json", ".xml", ".db", ".ini")
                cause = "not an image that Pillow reads"
                unread.append(Unread(name.as_posix(), cause, "none" if text else "one"))
                continue
            with image:
                if image.format == "EPS":  # Pillow would hand it to Ghostscript
                    unread.append(Unread(name.as_posix(), "PostScript"))
                else:
                    yield name.as_posix(), image


def natural_shape(folder: Path, side: int | None) -> tuple[int, ...]:
    """Choose a shape for a folder's images.

    It has colour if any file does, and the files' own size if they share one and no `side` is
    given.
    """
    opened = _opened(folder, _listed(folder), [])
    kinds = {(image.size, Image.getmodebase(image.mode)) for _, image in opened}
    channels = 1 if all(base == "L" for _, base in kinds) else 3
    sizes = {size for size, _ in kinds}
    width, height = sizes.pop() if len(sizes) == 1 and not side else (side or USUAL_SIDE,) * 2
    if not side and channels * height * width > MAX_IMAGE_VALUES:
        height = width = USUAL_SIDE
    return channels, height, width


def _decoded(image: Image.Image) -> tuple[Image.Image, Image.Transpose | None, bool]:
    """Return the first frame, the turn that EXIF asks for, and whether more frames may follow.

    Training reads a file whose metadata or later frames are damaged, and so does this.
    """
    image.load()
    plain = image.mode in ("RGB", "L") or image.mode.startswith(("I", "F"))
    picture = image.copy() if plain else image.convert("RGBA")
    turn, more = None, True
    with contextlib.suppress(Exception):
        turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    with contextlib.suppress(Exception):
        more = getattr(image, "n_frames", 1) > 1 and image.format != "MPO"
    return picture, turn, more


def read_files(
    folder: Path,
    shape: tuple[int, ...],
    transform: Transform = "crop",
    upright: bool = True,
    tick: Callable[[], object] = lambda: None,
    *,
    only: Iterable[str] | None = None,
    most: int | None = None,
    end: float = math.inf,
    streamed: bool = False,
) -> ImageFiles:
    """Read every image under a folder, at that shape. `upright` obeys EXIF orientations.

    Reading stops after `most` files or at the time `end`, and has then taken a random sample.
    """
    check_image_shape(shape)
    files = _listed(folder) if only is None else [folder / name for name in only]
    whole = math.isinf(end) and not most
    waiting = iter(files if whole else random.Random(0).sample(files, len(files)))
    unread: list[Unread] = []
    images, names, turned, resized = Spool(), [], [], 0
    for name, image in _opened(folder, waiting, unread):
        try:
            with warnings.catch_warnings(action="ignore"):  # of odd metadata
                picture, turn, more = _decoded(image)
        except MemoryError:
            raise
        except Exception:  # a damaged file can raise anything
            unread.append(Unread(name, "damaged"))
            continue
        shown = picture.transpose(turn) if upright and turn is not None else picture
        if more:
            unread.append(Unread(name, "all but its first frame"))
        try:
            images.add(fitted(shown, shape, transform))
        except InputError as error:
            raise InputError(f"a file in {folder}{some_names([name])}: {error}") from None
        names.append(name)
        turned.append(turn is not None)
        resized += (picture.height, picture.width) != shape[1:]
        check_unpacked_size(folder, images.size, streamed)
        tick()
        if time.monotonic() > end or len(names) == most:
            break
    if not names:
        raise InputError(f"{folder} holds no images{some_names(list(map(str, unread)))}")
    return ImageFiles(
        _stacked(images), names, np.array(turned), resized, sorted(unread), len([*waiting])
    )


def _stacked(images: Spool) -> Stack:
    """Stack the images. Files of several depths become floats, each depth by its own scale."""
    stack, kinds = images.stack(), [entry.given for entry in images.entries]
    if len(set(kinds)) == 1:
        return stack
    white = {k: full_scale(stack.take([each == k for each in kinds])) for k in set(kinds)}
    return Stack.of(as_pixels(scaled(stack[[i]], white[kind])) for i, kind in enumerate(kinds))
