"""Files that are refused before they are read: too large, or in a format that has a way out."""

import zipfile
from pathlib import Path

from bench.errors import InputError
from bench.limits import MAX_DATASET_BYTES, MAX_STREAMED_BYTES

FROM_KERAS = 'Export a model to ONNX, as in model.export("model.onnx", format="onnx")'


def check_unpacked_size(path: Path, size: int, streamed: bool = False) -> None:
    """Refuse images that unpack to more bytes than the limit."""
    if size > (most := MAX_STREAMED_BYTES if streamed else MAX_DATASET_BYTES):
        raise InputError(f"{path} unpacks to more than the limit of {most >> 30} GiB")


def is_npz(path: Path) -> bool:
    """Whether a path claims to be NumPy's archive of arrays, or is one under another name."""
    if path.suffix.lower() == ".npz":
        return not path.is_dir()
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (OSError, NotImplementedError, UnicodeError, zipfile.BadZipFile):
        return False
    return bool(names) and all(name.endswith(".npy") for name in names)


def refuse_foreign(path: Path) -> None:
    """Refuse a file in a format that is known and not read, and say how to convert it."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself: run git lfs pull")
    if start.startswith(b"\x89HDF"):
        raise InputError(f"{path} is an HDF5 file, as Keras saves, which is not read. {FROM_KERAS}")
    if path.name == "saved_model.pb" or start[4:8] == b"TFL3":
        raise InputError(f"{path} is a TensorFlow or Keras model, which is not read. {FROM_KERAS}")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if "model.weights.h5" in archive.namelist():
                raise InputError(f"{path} is a Keras model, which is not read. {FROM_KERAS}")
