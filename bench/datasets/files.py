"""Reading a user's listed files at one shape. Every file is read, or named as not read."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from bench.datasets.arrays import as_pixels, check_image_shape, full_scale, scaled
from bench.datasets.decoding.pictures import Picture, decode, size_and_mode
from bench.datasets.fitting import ForBytes, Transform, fitted
from bench.datasets.formats import check_unpacked_size
from bench.datasets.listing.finding import list_files
from bench.datasets.listing.labellings import Labelling, sole_labelling
from bench.datasets.listing.listed import Listing
from bench.datasets.looks import Look, as_stored
from bench.datasets.stack import Spool, Stack
from bench.datasets.unread import Unread, Unreadable, count_causes, some_names
from bench.errors import InputError
from bench.limits import MAX_IMAGE_VALUES

USUAL_SIDE = 64  # of a dataset whose files differ in size
REDUCED_MARGIN = 3  # times the input's side: a JPEG is reduced no further, so resizing hides it
KEPT_PIXELS = 100_000_000  # of the few pictures that are read in several ways, and decoded once


@dataclass(frozen=True)
class Way:
    """How a picture becomes an input. `upright` obeys EXIF orientations, and None tries both."""

    transform: Transform = "crop"
    look: Look = as_stored
    upright: bool | None = True

    @property
    def smooths(self) -> bool:
        """Whether it is known to average the pixels that it shrinks."""
        return self.transform in ("crop", "squash") or isinstance(self.transform, ForBytes)


@dataclass(frozen=True)
class ImageFiles:
    """What was read of a listing."""

    raw: Stack  # with the files' own values
    unturned: Stack  # the same, but with EXIF orientations ignored if both ways were tried
    names: list[str]  # as the listing has them
    labellings: list[Labelling]  # those that label every file
    turned: np.ndarray  # marks the files with an EXIF orientation
    resized: int
    cut_short: int
    unread: list[Unread]
    skipped: int  # files that there was no time for

    @property
    def classes(self) -> np.ndarray | None:
        """Each file's likeliest label, if they have labels."""
        return self.labellings[0].targets(self.names) if self.labellings else None


class Decoder:
    """Reads the files of a listing.

    For an audit, which is `streamed`, more of them may be read, and large JPEGs may be `reduced`
    as they are decoded.
    """

    def __init__(
        self,
        path: Path,
        listing: Listing,
        shape: tuple[int, ...],
        tick: Callable[[], object] = lambda: None,
        streamed: bool = False,
        reduced: bool = False,
    ) -> None:
        check_image_shape(shape)
        self.path, self.listing, self.shape, self.tick = path, listing, shape, tick
        self.streamed, self.reduced = streamed, reduced
        self._kept: dict[tuple[str, int | None], Picture] = {}
        self._kept_pixels = 0

    def _picture(self, name: str, way: Way, keep: bool) -> Picture:
        least = REDUCED_MARGIN * max(self.shape[1:]) if self.reduced and way.smooths else None
        if picture := self._kept.get((name, least)):
            return picture
        picture = decode(name, self.listing.files[name], least)
        if name in self.listing.strays:
            raise Unreadable(self.listing.strays[name])
        if keep and self._kept_pixels < KEPT_PIXELS:
            self._kept[name, least] = picture
            self._kept_pixels += math.prod(picture.image.size)
        return picture

    def _add(self, images: Spool, name: str, image: Image.Image, way: Way) -> int:
        """Fit an image to the shape and spool it. Return its row."""
        try:
            images.add(fitted(way.look(image), self.shape, way.transform))
        except InputError as error:
            raise InputError(f"a file in {self.path}{some_names([name])}: {error}") from None
        check_unpacked_size(self.path, images.size, self.streamed)
        return len(images.entries) - 1

    def sample(self, most: int, way: Way) -> dict[str, Image.Image]:
        """Decode a few files at random, and keep them for reading in several ways.

        Return a corner of each, which has its mode and its metadata.
        """
        images = {}
        for name in _shuffled(self.listing.files):
            with contextlib.suppress(Unreadable):
                image = self._picture(name, way, keep=True).image
                images[name] = image.crop((0, 0, 1, 1))
            self.tick()
            if len(images) == most:
                break
        return images

    def read(
        self, way: Way, only: Iterable[str] | None = None, end: float = math.inf
    ) -> ImageFiles:
        """Read every file, or `only` some. At the time `end` it stops, with a random sample."""
        order = list(self.listing.files if only is None else only)
        waiting = iter(order if math.isinf(end) else _shuffled(order))
        images, names, unread = Spool(), [], []
        rows, unturned_rows, turned, resized, cut_short = [], [], [], 0, 0
        for name in waiting:
            try:
                picture = self._picture(name, way, keep=only is not None)
            except Unreadable as why:
                unread.append(Unread(name, why.cause, why.holds))
                continue
            if lacking := picture.lacking:
                unread.append(Unread(name, lacking.cause, lacking.holds))
            image, turn = picture.image, None if way.upright is False else picture.turn
            rows.append(
                self._add(images, name, image if turn is None else image.transpose(turn), way)
            )
            both_ways = turn is not None and way.upright is None
            unturned_rows.append(self._add(images, name, image, way) if both_ways else rows[-1])
            names.append(name)
            turned.append(picture.turn is not None)
            resized += picture.size[::-1] != self.shape[1:]
            cut_short += picture.cut_short
            self.tick()
            if time.monotonic() > end:
                break
        if only is None:  # the trials are over
            self._kept, self._kept_pixels = {}, 0
        if not names:
            raise InputError(f"{self.path} holds no images that can be read{_why_none(unread)}")
        stack = _stacked(images)
        return ImageFiles(
            raw=stack.take(rows),
            unturned=stack.take(unturned_rows),
            names=names,
            labellings=[e for e in self.listing.labellings if e.labels.keys() >= set(names)],
            turned=np.array(turned),
            resized=resized,
            cut_short=cut_short,
            unread=sorted(unread),
            skipped=len([*waiting]),
        )


def _shuffled(names: Iterable[str]) -> list[str]:
    order = list(names)
    return random.Random(0).sample(order, len(order))


def _why_none(unread: list[Unread]) -> str:
    telling = [each for each in unread if each.holds != "none"] or unread
    return f": {count_causes(telling)}" if telling else ""


def _stacked(images: Spool) -> Stack:
    """Stack the images. Files of several depths become floats, each depth by its own scale."""
    stack, kinds = images.stack(), [entry.given for entry in images.entries]
    if len(set(kinds)) == 1:
        return stack
    white = {k: full_scale(stack.take([each == k for each in kinds])) for k in set(kinds)}
    return Stack.of(as_pixels(scaled(stack[[i]], white[kind])) for i, kind in enumerate(kinds))


def natural_shape(listing: Listing, side: int | None) -> tuple[int, ...]:
    """Choose a shape for the listed images.

    It has colour if any file does, and the files' own size if they share one and no `side` is
    given.
    """
    kinds = set()
    for name, source in listing.files.items():
        with contextlib.suppress(Unreadable):
            if name not in listing.strays:
                kinds.add(size_and_mode(name, source))
    channels = 1 if all(Image.getmodebase(mode) == "L" for _, mode in kinds) else 3
    sizes = {size for size, _ in kinds}
    width, height = sizes.pop() if len(sizes) == 1 and not side else (side or USUAL_SIDE,) * 2
    if not side and channels * height * width > MAX_IMAGE_VALUES:
        height = width = USUAL_SIDE
    return channels, height, width


def read_files(
    path: Path, shape: tuple[int, ...], *, only: Iterable[str] | None = None
) -> ImageFiles:
    """Read the images of a folder, an archive or a table, cropped to that shape."""
    return Decoder(path, list_files(path).labelled(), shape).read(Way(), only)


def read_labelled(
    path: Path, side: int | None, transform: Transform, classes: str | None
) -> tuple[ImageFiles, list[str]]:
    """Read a run's dataset, whose labels no model can choose. Return the listing's notes too."""
    listing = list_files(path)
    if labellings := listing.labelled().labellings:
        try:
            chosen = sole_labelling(labellings, classes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        guessed = labellings[1:] and not classes
        notes = [f"the classes are those of {chosen.name!r}"] if guessed else []
        listing = replace(listing, labellings=[chosen], notes=listing.notes + notes)
    listing = listing.labelled()
    files = Decoder(path, listing, natural_shape(listing, side)).read(Way(transform))
    if not files.labellings:
        raise InputError(f"{path} has images without a label; give class folders or a table")
    return files, listing.notes
