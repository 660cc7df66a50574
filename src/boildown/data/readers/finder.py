"""Find the image that a table names, wherever near the table it lies."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from boildown.data.listing import Listing, folder_of, is_junk, name_of, without_suffix
from boildown.data.readers.images import SUFFIXES, has_image_suffix
from boildown.data.readers.naming import split_in

_DEEPEST = 3  # Folders below a table that was passed on its own.


class Finder:
    """A name may lack its suffix and its first folders, or have more folders than the source does."""

    def __init__(self, listing: Listing, images: list[str], unlikely: Collection[str]) -> None:
        self.listing, self.images, self.unlikely = listing, list(images), unlikely
        self._unlisted = [""] if listing.alone else []
        self._indexes: dict[int, dict[str, list[str]]] = {}

    def find(self, name: str, table: str, label: str | None = None) -> list[str]:
        """The images that `name` could equally well mean."""
        name = posixpath.normpath(name.replace("\\", "/"))
        if os.path.isabs(name):
            exact = name.removeprefix(self.listing.root.replace("\\", "/") + "/")
        else:
            exact = posixpath.normpath(posixpath.join(folder_of(table), name))
        outside = exact.startswith("../") or os.path.isabs(exact)
        if exact in self.listing.files or ((outside or self.listing.alone) and self._exists(exact)):
            return [exact]
        if outside and (found := [file for suffix in sorted(SUFFIXES) if self._exists(file := f"{exact}.{suffix}")]):
            return found
        parts = _composed(name).split("/")
        while not (found := self._ending_in(parts)) and self._look_deeper():
            pass
        split = split_in(table)
        preferences: tuple[Callable[[str], object], ...] = (
            lambda file: file not in self.unlikely,
            lambda file: without_suffix(file) == exact,
            lambda file: file.startswith(f"{folder_of(table)}/"),
            lambda file: split_in(folder_of(file)) == (split or "train"),
            lambda file: name_of(folder_of(file)) == label,
        )
        for prefers in preferences if len(found) > 1 else ():
            found = [file for file in found if prefers(file)] or found
        return found

    def _exists(self, file: str) -> bool:
        return os.path.isfile(self.listing.path(file))

    def _ending_in(self, parts: list[str]) -> list[str]:
        if found := self._index(len(parts)).get("/".join(parts)):
            return found
        for length in range(len(parts) - 1, 0, -1):  # The table was written on another machine.
            tails = self._index(length).get("/".join(parts[-length:]), [])
            if whole := [file for file in tails if file.count("/") < length or length > 2]:
                return whole
        return []

    def _index(self, length: int) -> dict[str, list[str]]:
        if length not in self._indexes:
            index = self._indexes[length] = defaultdict(list)
            for file in self.images:
                tail = _composed("/".join(file.split("/")[-length:]))
                for key in {tail, without_suffix(tail)}:
                    index[key].append(file)
        return self._indexes[length]

    def _look_deeper(self) -> bool:
        folders = self._unlisted
        self._unlisted = [inner for folder in folders for inner in self._list(folder) if inner.count("/") < _DEEPEST]
        return bool(folders)

    def _list(self, folder: str) -> list[str]:
        """Add a folder's images to those known, and return the folders inside it."""
        inner: list[str] = []
        with suppress(OSError), os.scandir(self.listing.path(folder)) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if not is_junk(entry.name) and (entry.is_dir() or has_image_suffix(entry.name)):
                    (inner if entry.is_dir() else self.images).append(posixpath.join(folder, entry.name))
        self._indexes.clear()
        return inner


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
