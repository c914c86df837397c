"""Access to a data set's files. A zip, tar or Parquet file is addressed like a directory, as in a.zip/b/c.jpg."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from datamodules.images import File
from datamodules.utils.archives import split_archive_path


class Folder:
    """The files under `path`, a directory or an archive. Methods take names that are relative to it, or absolute."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read_signatures(self, names: Iterable[str]) -> list[tuple[int, int]]:
        """Return each file's size, and a number that changes when the file is modified or replaced."""
        signatures = []
        for path in map(self._join_path, names):
            if member := split_archive_path(path):
                archive, name = member
                signatures.append(archive.get_signature(name))
                continue
            try:
                status = os.stat(path)  # noqa: PTH116 (Path is slow)
                signatures.append((status.st_size, hash((status.st_mtime_ns, status.st_ctime_ns))))
            except OSError:  # such as a broken symbolic link, which is reported when it is decoded
                signatures.append((0, 0))
        return signatures

    def get_storage_order(self, names: Sequence[str]) -> list[int]:
        """Return the indices of `names` in the order that reads each archive sequentially."""

        def get_location(index: int) -> tuple[str, int]:
            if member := split_archive_path(self._join_path(names[index])):
                archive, name = member
                return names[index].removesuffix(name), archive.get_position(name)
            return "", 0

        return sorted(range(len(names)), key=get_location)

    def get_file(self, name: str) -> File:
        """Return a path or a stream that `read_image` accepts."""
        return self._read_member(name) or self.path / name

    def open_file(self, name: str) -> io.RawIOBase | io.BytesIO:
        """Open a file for binary reading.

        Raises:
            UnusableImage: If it is an archive's member, and is corrupt or too large.
        """
        return self._read_member(name) or io.FileIO(self._join_path(name))

    def _read_member(self, name: str) -> io.BytesIO | None:
        if member := split_archive_path(self._join_path(name)):
            archive, member_name = member
            return _NamedBytesIO(archive.read_member(member_name), str(self.path / name))
        return None

    def _join_path(self, name: str) -> str:
        return os.path.join(self.path, name)  # noqa: PTH118 (Path is slow)


class _NamedBytesIO(io.BytesIO):
    """A stream that prints as its path in error messages."""

    def __init__(self, content: bytes, display_path: str) -> None:
        super().__init__(content)
        self.display_path = display_path

    def __str__(self) -> str:
        return self.display_path
