"""Find the image that a table names, wherever near the table it lies."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from boildown.data.listing import Listing, folder_of, is_junk, name_of, without_suffix
from boildown.data.readers.images import SUFFIXES, has_image_suffix
from boildown.data.readers.naming import split_in, split_named

_DEEPEST = 3  # Folders below a table that was passed on its own.


class Finder:
    """A name may lack its suffix and its first folders, or have the folders of another machine."""

    def __init__(self, listing: Listing, images: list[str], unlikely: Collection[str]) -> None:
        self.listing, self.images, self.unlikely = listing, list(images), unlikely
        self._unlisted = [""] if listing.alone else []
        self._folders = {name_of(folder_of(file)) for file in images}  # The names of those that hold images.
        self._indexes: dict[int, dict[str, list[str]]] = {}

    def find(self, name: str, table: str) -> list[str]:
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
        while not self._index(len(parts)).get("/".join(parts)) and self._look_deeper():
            pass
        split = split_in(table)
        found = self._ending_in(parts, split if split == "train" else None)
        preferences: tuple[Callable[[str], object], ...] = (
            lambda file: file not in self.unlikely,
            lambda file: without_suffix(file) == exact,
            lambda file: file.startswith(f"{folder_of(table)}/"),
            lambda file: split_in(folder_of(file)) == (split or "train"),
        )
        for prefers in preferences if len(found) > 1 else ():
            found = [file for file in found if prefers(file)] or found
        return found

    def _exists(self, file: str) -> bool:
        return os.path.isfile(self.listing.path(file))

    def _ending_in(self, parts: list[str], split: str | None) -> list[str]:
        """The images that share the longest ending with a name, unless its folder or split shows that it is missing."""
        if found := self._index(len(parts)).get("/".join(parts)):
            return found
        split = split_in("/".join(filter(split_named, parts[:-1]))) or split
        shortest = 2 if self._folders.intersection(parts[-2:-1]) else 1
        for length in range(len(parts) - 1, shortest - 1, -1):
            tails = self._index(length).get("/".join(parts[-length:]), [])
            if found := [file for file in tails if not split or split_in(folder_of(file)) in (split, None)]:
                return found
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
        if self.images and folder_of(self.images[-1]) == folder:
            self._folders.add(name_of(folder))
        self._indexes.clear()
        return inner


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
