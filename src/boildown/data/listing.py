"""One walk over a source, which gives both its files and a stamp that changes when they do."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from boildown.core.errors import InputError
from boildown.data.options import NO_OPTIONS, ReadOptions

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
JUNK = "hidden or system files"


@dataclass
class Listing:
    """Files go by names that are relative and have forward slashes on every system. Only `path` knows the disk."""

    root: str
    files: dict[str, int] = field(default_factory=dict)  # The size of each, in the order of a sorted walk.
    unpacked: dict[str, str] = field(default_factory=dict)  # Where the members of archives were put.
    empty: list[str] = field(default_factory=list)  # Folders
    broken: list[str] = field(default_factory=list)  # Links
    links: list[str] = field(default_factory=list)  # In archives, where they are never followed.
    skipped: Counter[str] = field(default_factory=Counter)
    alone: bool = False  # Whether the source is one file, and not the folder that holds it.
    stamp: str = ""
    options: ReadOptions = NO_OPTIONS

    def path(self, file: str) -> str:
        return self.unpacked.get(file) or (
            f"{self.root}/{file}" if file in self.files else os.path.join(self.root, file)
        )

    def matching(self, pattern: str) -> list[str]:
        """Files whose own name matches `pattern`, in any letter case."""
        rule = re.compile(pattern, re.IGNORECASE)
        return [file for file in self.files if rule.fullmatch(file, file.rfind("/") + 1)]

    def only(self, files: Iterable[str]) -> Listing:
        return replace(self, files={file: self.files[file] for file in files})

    def without(self, files: Set[str]) -> Listing:
        return self.only(file for file in self.files if file not in files) if files else self

    def lines(self, file: str) -> list[str]:
        return [line.strip() for line in Path(self.path(file)).read_text("utf-8-sig").splitlines() if line.strip()]


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


def without_suffix(file: str) -> str:
    return file.rpartition(".")[0] if "." in name_of(file) else file


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def list_source(path: Path) -> Listing:
    if not path.is_dir():
        return Listing(str(path.parent), {path.name: path.stat().st_size}, alone=True, stamp=stamp_of([str(path)]))
    listing, total = Listing(str(path)), hashlib.sha256()
    try:
        _walk(str(path), "", frozenset(), listing, total)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from error
    total.update(repr((listing.empty, listing.broken, listing.skipped.total())).encode())
    listing.stamp = total.hexdigest()
    return listing


def _walk(folder: str, prefix: str, ancestors: frozenset[str], listing: Listing, total: hashlib._Hash) -> None:
    real = os.path.realpath(folder)
    if real in ancestors:
        listing.skipped["links that loop"] += 1
        return
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    if prefix and all(is_junk(entry.name) for entry in entries):
        listing.empty.append(prefix[:-1])
    for entry in entries:
        name = prefix + entry.name
        if is_junk(entry.name):
            listing.skipped[JUNK] += 1
        elif entry.is_dir():
            _walk(entry.path, f"{name}/", ancestors | {real}, listing, total)
        elif entry.is_file():
            listing.files[name] = (status := os.stat(entry.path)).st_size
            total.update(_mark(name, status))
        elif not os.path.exists(entry.path):
            listing.broken.append(name)


def _mark(name: str, status: os.stat_result) -> bytes:
    """The change time catches edits that restore the modification time."""
    return os.fsencode(f"{name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n")


def stamp_of(paths: Iterable[str]) -> str:
    """Hash names, sizes and times."""
    total = hashlib.sha256()
    for path in paths:
        try:
            total.update(_mark(path, os.stat(path)))
        except OSError:
            total.update(b"missing\n")
    return total.hexdigest()
