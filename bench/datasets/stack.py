"""Images of one shape that wait in a temporary file, so that memory does not grow with them."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bench.errors import InputError

IN_MEMORY = 2**27  # bytes: fewer never reach the disk


def no_room(error: OSError) -> InputError:
    """Explain a failure to write a temporary file."""
    return InputError(
        f"the images do not fit in {tempfile.gettempdir()} ({error.strerror}); "
        "set TMPDIR to a folder with more room"
    )


class _Entry(NamedTuple):
    offset: int
    stored: np.dtype
    given: np.dtype


class Spool:
    """Holds images in a temporary file, which has no name and is gone when nothing uses it."""

    def __init__(self) -> None:
        self.file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self.entries: list[_Entry] = []
        self.size, self.shape = 0, (0,)

    def __del__(self) -> None:
        self.file.close()

    def add(self, image: np.ndarray) -> None:
        """Append an image. Floats that are bytes over 255, as most are, take only those bytes."""
        stored = image
        if image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1:
            whole = (image * 255).round()
            stored = whole.astype(np.uint8) if np.abs(image * 255 - whole).max() < 1e-4 else image
        self.entries.append(_Entry(self.size, stored.dtype, image.dtype))
        try:
            self.file.seek(self.size)
            self.size += self.file.write(stored.tobytes())
        except OSError as error:
            raise no_room(error) from None
        self.shape = image.shape

    def read(self, index: int) -> np.ndarray:
        offset, stored, given = self.entries[index]
        image = np.empty(self.shape, stored)
        self.file.seek(offset)
        self.file.readinto(image.reshape(-1).view(np.uint8).data)
        return image if stored == given else image.astype(given) / given.type(255)

    def stack(self) -> "Stack":
        return Stack(self, np.arange(len(self.entries)))


@dataclass(frozen=True)
class Stack:
    """A lazy view of a spool. Indexing gives an array; `take` and `mapped` read nothing."""

    spool: Spool
    rows: np.ndarray
    steps: tuple[Callable[[np.ndarray], np.ndarray], ...] = ()

    @staticmethod
    def of(batches: Iterable[np.ndarray]) -> "Stack":
        spool = Spool()
        for batch in batches:
            if batch.dtype.kind not in "biuf":
                raise InputError(f"images must be numbers, not {batch.dtype}")
            for image in batch:
                spool.add(image)
        return spool.stack()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> np.ndarray:
        rows = self.rows[which]
        images = np.stack([self.spool.read(row) for row in np.ravel(rows).tolist() or [0]])
        for step in self.steps:
            images = step(images)
        return images[: len(rows)] if np.ndim(rows) else images[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self[:1].shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self[:1].dtype

    def take(self, which: Any) -> "Stack":
        return replace(self, rows=self.rows[which])

    def mapped(self, step: Callable[[np.ndarray], np.ndarray]) -> "Stack":
        """Return a stack that passes each batch through `step` as it is read."""
        return replace(self, steps=(*self.steps, step))


Pixels = np.ndarray | Stack


def some(images: Pixels, which: Any) -> Pixels:
    """Select images, and keep their form: an array or a stack."""
    return images.take(which) if isinstance(images, Stack) else images[which]
