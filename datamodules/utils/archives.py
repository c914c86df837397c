"""Random access to the members of zip archives, tar shards and Parquet files, which are never extracted."""

import os
import re
import tarfile
import threading
import zipfile
import zlib
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.images import IMAGE_SUFFIXES
from datamodules.utils.errors import DataError, UnusableImage, summarize_error

ARCHIVE_SUFFIXES = (".zip", ".tar", ".parquet")
ARCHIVE_COMPONENT_PATTERN = re.compile(r"\.(zip|tar|parquet)(?=[/\\])", re.IGNORECASE)
UNNAMED_IMAGE_SUFFIX = ".img"  # of an image in a Parquet file that stores no file name for it
MAX_MEMBER_BYTES = 2**28
MAX_MEMBER_COUNT = 5_000_000
ROW_GROUP_CACHE_BYTES = 2**29
OPEN_ZIP_FILE_COUNT = 8


class Archive(Protocol):
    """A file that contains other files, called members."""

    def list_members(self) -> list[str]:
        """Return the members' names, in storage order."""

    def get_position(self, name: str) -> int:
        """Return a number by which members sort into storage order."""

    def get_signature(self, name: str) -> tuple[int, int]:
        """Return a member's size, and a number that changes with its content."""

    def read_member(self, name: str) -> bytes:
        """Return a member's content, or raise UnusableImage if it is corrupt or too large."""


class ZipArchive:
    """A zip archive."""

    def __init__(self, path: Path, version: int) -> None:
        self.path = path
        self._version = version
        self._members = {info.filename: info for info in self._get_zip_file().infolist() if not info.is_dir()}
        _check_member_count(path, len(self._members))

    def list_members(self) -> list[str]:
        return list(self._members)

    def get_position(self, name: str) -> int:
        return self._members[name].header_offset

    def get_signature(self, name: str) -> tuple[int, int]:
        return self._members[name].file_size, self._members[name].CRC

    def read_member(self, name: str) -> bytes:
        _check_member_size(self.path, name, self._members[name].file_size)
        try:
            with self._get_zip_file().open(name) as member:
                return member.read(MAX_MEMBER_BYTES)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UnusableImage(f"{self.path}/{name} cannot be decompressed: {error}.") from error

    def _get_zip_file(self) -> zipfile.ZipFile:
        return _open_zip_file(self.path, self._version, os.getpid())


class TarArchive:
    """An uncompressed tar archive, such as a WebDataset shard."""

    def __init__(self, path: Path, version: int) -> None:
        self.path = path
        self._version = version
        self._extents: dict[str, tuple[int, int]] = {}  # each member's offset and size
        with tarfile.open(path, "r:") as archive:
            for info in archive:
                if info.isfile():
                    self._extents[info.name.removeprefix("./")] = (info.offset_data, info.size)
                    _check_member_count(path, len(self._extents))
            # tarfile stops silently at a truncated header, so check for the end-of-archive block.
            if archive.offset + tarfile.BLOCKSIZE > path.stat().st_size:
                raise tarfile.ReadError

    def list_members(self) -> list[str]:
        return list(self._extents)

    def get_position(self, name: str) -> int:
        return self._extents[name][0]

    def get_signature(self, name: str) -> tuple[int, int]:
        return self._extents[name][1], self._version

    def read_member(self, name: str) -> bytes:
        offset, size = self._extents[name]
        _check_member_size(self.path, name, size)
        with self.path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(size)


class ParquetArchive:
    """The images that are embedded in a Parquet file. A member's name is COLUMN/ROW.EXTENSION.

    Attributes:
        original_names: For each image column, the file name that each row stores, or "" if it stores none.
    """

    def __init__(self, path: Path, version: int) -> None:
        self.path = path
        self._version = version
        self.original_names: dict[str, list[str]] = {}
        with pq.ParquetFile(path) as file:
            self._metadata = file.metadata
            _check_member_count(path, self._metadata.num_rows)
            for field in filter(is_image_field, file.schema_arrow):
                names = [None] * self._metadata.num_rows
                if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
                    names = file.read([f"{field.name}.path"]).flatten().column(0).to_pylist()
                self.original_names[field.name] = [name or "" for name in names]
        row_counts = (self._metadata.row_group(index).num_rows for index in range(self._metadata.num_row_groups))
        self._first_rows = [0, *accumulate(row_counts)]

    def list_members(self) -> list[str]:
        return [name for column in self.original_names for name in self.list_column_members(column)]

    def list_column_members(self, column: str) -> list[str]:
        """Return the member name of each row of an image column."""
        suffixes = (
            name[name.rfind(".") :] if name.lower().endswith(IMAGE_SUFFIXES) else UNNAMED_IMAGE_SUFFIX
            for name in self.original_names[column]
        )
        return [f"{column}/{row}{suffix}" for row, suffix in enumerate(suffixes)]

    def get_position(self, name: str) -> int:
        return int(name.rpartition("/")[2].partition(".")[0])

    def get_signature(self, name: str) -> tuple[int, int]:
        return self.get_position(name), self._version

    def read_member(self, name: str) -> bytes:
        row = self.get_position(name)
        group = bisect_right(self._first_rows, row) - 1
        try:
            cells = _get_row_group_cache(os.getpid()).read(self, name.rpartition("/")[0], group)
        except (pa.ArrowException, OSError) as error:
            raise UnusableImage(f"{self.path}/{name} cannot be read: {summarize_error(error)}") from error
        cell = cells[row - self._first_rows[group]].as_py()
        content = cell["bytes"] if isinstance(cell, dict) else cell
        if content is None:
            raise UnusableImage(f"{self.path}/{name} is null: the row embeds no image.")
        return content

    def read_row_group(self, column: str, group: int) -> Any:
        """Return one column of one row group, as a `pyarrow.ChunkedArray`."""
        with pq.ParquetFile(self.path, metadata=self._metadata) as file:
            return file.read_row_group(group, [column], use_threads=False).column(0)


class _RowGroupCache:
    """The most recently read row groups, because Parquet cannot decompress a single row."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: OrderedDict[tuple[ParquetArchive, str, int], Any] = OrderedDict()
        self._byte_count = 0

    def read(self, archive: ParquetArchive, column: str, group: int) -> Any:
        key = (archive, column, group)
        with self._lock:
            if key not in self._groups:
                self._groups[key] = archive.read_row_group(column, group)
                self._byte_count += self._groups[key].nbytes
            self._groups.move_to_end(key)
            # Threads read two adjacent groups at a time, each for an image column and a mask column.
            while self._byte_count > ROW_GROUP_CACHE_BYTES and len(self._groups) > 4:
                self._byte_count -= self._groups.popitem(last=False)[1].nbytes
            return self._groups[key]


@lru_cache(maxsize=1)
def _get_row_group_cache(_process_id: int) -> _RowGroupCache:
    """Return one cache per process, because a forked loader worker could inherit a held lock."""
    return _RowGroupCache()


def release_row_groups() -> None:
    """Free the Parquet row groups that are held in memory."""
    _get_row_group_cache.cache_clear()


def is_image_field(field: Any) -> bool:
    """Return whether a `pyarrow.Field` is binary, or is Hugging Face's struct of `bytes` and `path`."""
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    return pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)


def open_archive(path: Path | str) -> Archive:
    """Return the archive at `path`, whose index is read once unless the file changes.

    Raises:
        DataError: If the file is not a valid archive of the type that its suffix gives, or has too many members.
    """
    if not os.access(path, os.R_OK):
        raise DataError(f"{path} cannot be opened: it is missing, inside another archive, or has no read permission.")
    status = os.stat(path)  # noqa: PTH116 (Path is slow)
    version = hash((status.st_mtime_ns, status.st_ctime_ns, status.st_size))
    return _index_archive(os.path.abspath(path), version)  # noqa: PTH100


def split_archive_path(path: str) -> tuple[Archive, str] | None:
    """Return the archive and the member's name for a path such as a.zip/b/c.jpg, or None for an ordinary path."""
    for match in ARCHIVE_COMPONENT_PATTERN.finditer(path):
        if os.path.isfile(path[: match.end()]):  # noqa: PTH113 (Path is slow)
            return open_archive(path[: match.end()]), path[match.end() + 1 :].replace(os.sep, "/")
    return None


def read_file(path: Path) -> bytes:
    """Return the content of a file, which may be a member of an archive."""
    if member := split_archive_path(str(path)):
        archive, name = member
        return archive.read_member(name)
    return path.read_bytes()


def describe_invalid_content(header: bytes) -> str | None:
    """Identify, by its first bytes, what a failed download saved instead of a file. Return None for other content."""
    header = header[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if header.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml")):
        return "an HTML page, probably a download page or a quota notice"
    if header.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer"
    return None


@lru_cache(maxsize=2**16)
def _index_archive(absolute_path: str, version: int) -> Archive:
    path = Path(absolute_path)
    archive_classes: dict[str, Callable[[Path, int], Archive]] = {
        ".zip": ZipArchive,
        ".tar": TarArchive,
        ".parquet": ParquetArchive,
    }
    try:
        return archive_classes[path.suffix.lower()](path, version)
    except (zipfile.BadZipFile, tarfile.TarError, pa.ArrowException, OSError) as error:
        with path.open("rb") as stream:
            cause = describe_invalid_content(stream.read(512)) or "truncated or corrupt"
        raise DataError(f"{path} is not a valid {path.suffix[1:]} file: it is {cause}. Download it again.") from error


@lru_cache(maxsize=OPEN_ZIP_FILE_COUNT)
def _open_zip_file(path: Path, _version: int, _process_id: int) -> zipfile.ZipFile:
    """Open an archive once per process, because forked loader workers would share a file position."""
    return zipfile.ZipFile(path)


def _check_member_count(path: Path, member_count: int) -> None:
    if member_count > MAX_MEMBER_COUNT:
        raise DataError(f"{path} contains more than {MAX_MEMBER_COUNT:,} files. Divide it into several.")


def _check_member_size(path: Path, name: str, size: int) -> None:
    if size > MAX_MEMBER_BYTES:
        raise UnusableImage(f"{path}/{name} is larger than {MAX_MEMBER_BYTES >> 20} MiB.")
