"""What a file is, by its name and its first bytes, and how to convert one that is not read."""

import re
from pathlib import PurePosixPath

from bench.datasets.unread import Holds, Unreadable

HEAD = 512  # bytes that tell a file's kind
PICTURES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif", ".dcm", ".dicom"),
)
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
SHARDS = (".parquet", ".arrow", ".feather")  # tables that may hold the images themselves
TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
SIDECARS = (".txt", ".md", ".json", ".xml", ".yaml", ".yml", ".ini", ".cls", "thumbs.db", *TABLES)
TO_NPZ = 'numpy.savez("data.npz", images=images, labels=labels)'
TO_PNG = "magick mogrify -format png FILES"

# What is known and not read: a pattern for the first bytes, one for the name's end, what to call
# it, the command that converts it, and how many images one file may hold.
FOREIGN: list[tuple[bytes, str, str, str, Holds]] = [
    (rb"version https://git-lfs", "", "a Git LFS pointer", "git lfs pull", "one"),
    (rb"7z\xbc\xaf", "", "a 7-Zip archive", "7z x FILE", "many"),
    (rb"Rar!\x1a", "", "a RAR archive", "unrar x FILE", "many"),
    (rb"\x28\xb5\x2f\xfd", "", "compressed by Zstandard", "zstd -d FILE", "many"),
    (rb"\x89HDF", "", "HDF5", f"h5py.File(FILE), then {TO_NPZ}", "many"),
    (rb"MATLAB ", "", "MATLAB's format", f"scipy.io.loadmat(FILE), then {TO_NPZ}", "many"),
    (rb"\x93NUMPY", "", "a lone NumPy array", f"numpy.load(FILE), then {TO_NPZ}", "many"),
    (b"", r"tfrecords?(-\d+-of-\d+)?", "TFRecord", f"tf.data, then {TO_NPZ}", "many"),
    (b"", r"l?mdb", "an LMDB database", f"lmdb.open(FOLDER), then {TO_NPZ}", "many"),
    (b"", r"pkl|pickle|pth?", "a pickle", f"load it yourself, then {TO_NPZ}", "many"),
    (b"", r"xlsx?|ods", "a spreadsheet", "soffice --convert-to csv FILE", "none"),
    (b"", r"nii(\.gz)?", "a NIfTI volume", "med2image -i FILE -d FOLDER -t png", "many"),
    (b"", r"mp4|mov|avi|mkv|webm", "a video", "ffmpeg -i FILE %06d.png", "one"),
    (b"", r"cr[23]|nef|arw|dng|orf|raf|rw2", "a camera's raw file", "dcraw -T FILES", "one"),
    (rb"%PDF", "", "PDF", "pdftoppm -png FILE NAME", "one"),
    (rb"%!PS|\xc5\xd0\xd3\xc6", "", "PostScript", TO_PNG, "one"),  # Pillow would run Ghostscript
    (rb"\xff\x0a|\0\0\0\x0cJXL ", "", "JPEG XL", "djxl FILE NAME.png", "one"),
    (rb"v/1\x01", "", "OpenEXR", TO_PNG, "one"),
    (b"", r"svgz?", "SVG", TO_PNG, "one"),
    (b"", r"(csv|tsv|jsonl)\.gz", "a table compressed by gzip", "gunzip FILE", "none"),
]


def ends_with(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def foreign(name: str, head: bytes) -> Unreadable | None:
    """Name a format that is known and not read, with the command that converts it."""
    for start, end, what, command, holds in FOREIGN:
        if start and re.match(start, head) or end and re.search(rf"\.({end})$", name.lower()):
            return Unreadable(f"{what}, which is not read; use {command}", holds)
    return None


def is_no_image(name: str, head: bytes) -> bool:
    """Whether a file is text or a system's own, and does not claim to be a picture."""
    if ends_with(name, PICTURES) or foreign(name, head):
        return False
    return ends_with(name, SIDECARS) or b"\0" not in head


def is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in name.split("/"))


def hidden_holds(name: str) -> Holds:
    """Say whether a hidden file may be an image, which torchvision would have read."""
    is_fork = PurePosixPath(name).name.startswith("._")  # macOS keeps a file's attributes there
    return "one" if ends_with(name, PICTURES) and not is_fork else "none"
