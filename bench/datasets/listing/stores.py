"""The files of a folder or an archive, by name.

Nothing is unpacked under its own name, so no name in an archive can lead to a place on the disk.
"""

import io
import lzma
import os
import posixpath
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from bench.datasets.decoding.pictures import TOO_LARGE
from bench.datasets.hashing import Source
from bench.datasets.stack import IN_MEMORY, no_room
from bench.datasets.unread import Unreadable
from bench.errors import InputError, describe
from bench.limits import MAX_FILE_BYTES, MAX_FILES, MAX_STREAMED_BYTES

Files = dict[str, Source]
ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
BROKEN = (
    *(OSError, EOFError, NotImplementedError, UnicodeError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


@dataclass(frozen=True)
class Inside:
    """A file inside another. `read` gives its bytes."""

    read: Callable[[], bytes]

    def open(self, mode: Any) -> IO[bytes]:
        return io.BytesIO(self.read())


@dataclass(frozen=True)
class Refused:
    """A file that is listed, and whose opening says why it cannot be read."""

    why: Unreadable

    def open(self, mode: Any) -> IO[bytes]:
        raise self.why


class Unpacked:
    """Holds what came out of archives and tables in a temporary file with no name, up to limits."""

    def __init__(self, tick: Callable[[], object]) -> None:
        self.file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self.tick, self.size, self.count = tick, 0, 0

    def __del__(self) -> None:
        self.file.close()

    def admit(self, size: int) -> None:
        """Count a file of that size against the limits, before it is unpacked."""
        self.size, self.count = self.size + size, self.count + 1
        if self.size > MAX_STREAMED_BYTES:
            raise InputError(f"it unpacks to more than the limit of {MAX_STREAMED_BYTES >> 30} GiB")
        if self.count > MAX_FILES:
            raise InputError(f"it holds more than the limit of {MAX_FILES:,} files")
        self.tick()

    def keep(self, content: bytes) -> Inside:
        offset, size = self.file.seek(0, io.SEEK_END), len(content)
        try:
            self.file.write(content)
        except OSError as error:
            raise no_room(error) from None

        def read() -> bytes:
            self.file.seek(offset)
            return self.file.read(size)

        return Inside(read)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, Source]]:
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        yield (
            folder,
            Refused(Unreadable(f"a folder that is not readable: {error.strerror}", "many")),
        )
        return
    for entry in entries:
        if os.path.isdir(entry):
            yield from _walk(entry, (*above, real))
        elif os.path.isfile(entry):
            yield entry, entry
        else:
            yield entry, Refused(Unreadable("a broken link, or no ordinary file"))


def files_under(folder: Path) -> Files:
    """List every file under a folder. Links are followed, except those that lead back up."""
    files: Files = {}
    for path, source in _walk(folder):
        files[path.relative_to(folder).as_posix()] = source
        if len(files) > MAX_FILES:
            raise InputError(f"it holds more than the limit of {MAX_FILES:,} files")
    return files


def _zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Source:
    if member.flag_bits & 1:
        raise InputError("it is a zip with a password, which is not read; use unzip FILE")
    # Python would unpack the other methods in one piece, however large that is.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(
            "it is a zip with an unusual compression, which is not read; use 7z x FILE"
        )

    def read() -> bytes:
        try:
            with archive.open(member) as file:
                return file.read(member.file_size)
        except BROKEN:
            raise Unreadable("damaged inside its archive") from None

    return Inside(read) if member.file_size <= MAX_FILE_BYTES else Refused(Unreadable(TOO_LARGE))


def _zip_members(source: Source, unpacked: Unpacked) -> Iterator[tuple[str, Source]]:
    archive = zipfile.ZipFile(source if isinstance(source, Path) else source.open("rb"))
    for member in archive.infolist():
        unpacked.admit(member.file_size)
        if not member.filename.endswith(("/", "\\")):
            yield member.filename.replace("\\", "/"), _zip_member(archive, member)


class _CheckedHeader(tarfile.TarInfo):
    """Reports a damaged or missing header, which Python takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(error) from None


def _tar_members(source: Source, unpacked: Unpacked) -> Iterator[tuple[str, Source]]:
    kept: Files = {}
    links: dict[str, str] = {}
    with source.open("rb") as file, tarfile.open(fileobj=file, tarinfo=_CheckedHeader) as archive:
        for member in archive:
            unpacked.admit(member.size)
            name = posixpath.normpath(member.name)
            if member.islnk() or member.issym():
                folder = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(folder, member.linkname))
            elif member.size > MAX_FILE_BYTES:
                yield name, Refused(Unreadable(TOO_LARGE))
            elif content := archive.extractfile(member):
                kept[name] = unpacked.keep(content.read())
                yield name, kept[name]
    nowhere = Refused(Unreadable("a link to no file of its archive; pack it with tar -h"))
    yield from ((name, kept.get(target, nowhere)) for name, target in links.items())


def files_inside(source: Source, unpacked: Unpacked) -> Files:
    """List the files of a zip or a tar archive, in the order in which a folder would give them."""
    with source.open("rb") as file:
        members = _zip_members if file.read(4) in ZIP_STARTS else _tar_members
    files: Files = {}
    try:
        for given, member in members(source, unpacked):
            name = posixpath.normpath(given).lstrip("/")
            if name.startswith("../"):
                name = name.replace("../", "")
                member = Refused(Unreadable("its path leads out of the archive"))
            while name in files:  # an archive may hold two files of one name
                name += "~"
            files[name] = member
    except BROKEN as error:
        raise InputError(f"the archive is damaged or cut short ({describe(error)})") from None
    return dict(sorted(files.items(), key=lambda item: item[0].split("/")))
