"""Users' image files: an .npz, or a folder of images by class."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from bench.datasets.arrays import as_pixels, tidy_images, with_channels
from bench.errors import InputError, describe
from bench.limits import MAX_DATASET_BYTES

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def _check_size(path: Path, size: int) -> None:
    if size > MAX_DATASET_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_DATASET_BYTES >> 30} GiB")


def read_npz(path: Path, need_labels: bool) -> tuple[np.ndarray, np.ndarray | None]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path) as arrays:
            for key in ("images", "labels")[: 1 + need_labels]:
                if key not in arrays:
                    raise InputError(f"{path} has no array {key!r}; it has {arrays.files}")
            return arrays["images"], arrays.get("labels")
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable .npz file ({describe(error)})") from None


def _read_image(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    try:
        with Image.open(file) as image:
            if image.size != (shape[2], shape[1]):
                raise InputError(
                    f"it is {image.height}x{image.width}, but the input is {shape[1]}x{shape[2]}"
                )
            deep = image.mode.startswith(("I", "F"))
            pixels = np.asarray(image if deep else image.convert("RGBA"))
        return as_pixels(with_channels(tidy_images(pixels[None]), shape[0]))[0]
    except (OSError, InputError, Image.DecompressionBombError) as error:
        raise InputError(f"{file}: {error}") from None


def read_folder(folder: Path, shape: tuple[int, ...]) -> tuple[np.ndarray, list[str]]:
    """Every image under a folder, and its path there. Other and hidden files are passed over."""
    names = sorted(
        name.as_posix()
        for name in (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
        if name.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in name.parts)
    )
    if not names:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    _check_size(folder, 4 * len(names) * int(np.prod(shape)))
    return np.stack([_read_image(folder / name, shape) for name in names]), names
