"""Resolving a path in a table or a list to a file."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from datamodules.images import IMAGE_SUFFIXES

FileIndices = Sequence[int]


class FileIndex:
    """Looks files up by base name or, if base names repeat, by as many trailing path components as a line gives.

    Matching ignores case, the image extension and Unicode normalization.

    Attributes:
        files: The files' relative paths.
        keys: A key for each file that is the same in every layout: its normalized base name, or its normalized path
            if base names repeat.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        paths = [_normalize_path(file) for file in files]
        base_names = [path.rpartition("/")[2] for path in paths]
        self._has_unique_base_names = len(set(base_names)) == len(set(paths))
        self.keys = base_names if self._has_unique_base_names else paths

    def resolve_path(self, listed_path: str) -> FileIndices:
        """Return the indices of the files that match `listed_path`: none, one, or several if it is ambiguous."""
        if listed_path in self._by_exact_path:
            return (self._by_exact_path[listed_path],)
        listed_path = normalize_unicode(listed_path)
        path = _normalize_path(listed_path)
        if self._has_unique_base_names:
            matches = self._by_key.get(path.rpartition("/")[2], [])
        else:
            # The listed path may have more leading directories than the file's, or fewer.
            matches = next((self._by_key[suffix] for suffix in _list_path_suffixes(path) if suffix in self._by_key), [])
            matches = matches or self._by_key_suffix.get(path, [])
        if len(matches) > 1:
            extension = listed_path.lower()[len(path) :]
            return [index for index in matches if self.files[index].lower().endswith(extension)] or matches
        return matches

    @cached_property
    def _by_exact_path(self) -> dict[str, int]:
        return {file: index for index, file in enumerate(self.files)}

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, key in enumerate(self.keys):
            indices[normalize_unicode(key)].append(index)
        return indices

    @cached_property
    def _by_key_suffix(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, key in enumerate(self.keys):
            for suffix in _list_path_suffixes(normalize_unicode(key))[1:]:
                indices[suffix].append(index)
        return indices


def normalize_unicode(name: str) -> str:
    """Return the NFC form of a name, which macOS and its archives store as NFD."""
    return unicodedata.normalize("NFC", name)


def _normalize_path(path: str) -> str:
    """Lowercase a path, use forward slashes, and drop the image extension, because tables often list a .png as .jpg."""
    path = path.replace("\\", "/").lower()
    return path.rpartition(".")[0] if path.endswith(IMAGE_SUFFIXES) else path


def _list_path_suffixes(path: str) -> list[str]:
    """Return ["a/b/c", "b/c", "c"] for "a/b/c"."""
    components = path.split("/")
    return ["/".join(components[start:]) for start in range(len(components))]
