"""Find the image that a table names, wherever beside the table it lies."""

import os
import unicodedata
from functools import cached_property
from pathlib import Path

from boildown.core.errors import InputError, first_few
from boildown.data.layout import split_named
from boildown.data.listing import is_junk
from boildown.data.readers.folders import has_image_suffix


class Finder:
    """Names are relative to the table's folder or to one folder inside it, and may lack their suffix."""

    def __init__(self, table: Path) -> None:
        self.table, self.root = table.name, str(table.parent)
        self._indexes: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str, split: str, line: int) -> str:
        relative = name.replace("\\", "/")
        found = self._in(self.root, relative)
        if not found:
            places = [(folder, self._in(folder, relative)) for folder in self._folders]
            own = [paths for folder, paths in places if paths and split_named(os.path.basename(folder)) == split]
            found = own[0] if own else [path for _, paths in places for path in paths]
        if len(found) == 1:
            return found[0]
        where = f"Line {line} of {self.table} names {name!r}, which"
        if found:
            options = first_few(os.path.relpath(path, self.root) for path in found)
            raise InputError(f"{where} could be any of {options}. Write the full name.")
        raise InputError(f"{where} is not an image in {self.root} or a folder inside it. Correct or remove the line.")

    @cached_property
    def _folders(self) -> list[str]:
        with os.scandir(self.root) as entries:
            return sorted(entry.path for entry in entries if entry.is_dir() and not is_junk(entry.name))

    def _in(self, base: str, relative: str) -> list[str]:
        folder, name = os.path.split(os.path.normpath(os.path.join(base, relative)))
        if folder not in self._indexes:
            self._indexes[folder] = _index(folder)
        return self._indexes[folder].get(unicodedata.normalize("NFC", name), [])


def _index(folder: str) -> dict[str, list[str]]:
    """Map each name, and each image's name without its suffix, to the files that it could mean."""
    index: dict[str, list[str]] = {}
    if os.path.isdir(folder) and os.access(folder, os.R_OK):
        with os.scandir(folder) as entries:
            for entry in entries:
                name = unicodedata.normalize("NFC", entry.name)
                if entry.is_file():
                    for key in (name, name.rpartition(".")[0]) if has_image_suffix(name) else (name,):
                        index.setdefault(key, []).append(entry.path)
    return index
