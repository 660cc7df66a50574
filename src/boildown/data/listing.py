"""One walk over a source, which gives both its files and a stamp that changes when they do."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from boildown.core.errors import InputError

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
JUNK = "hidden or system files"


@dataclass
class Listing:
    root: Path
    files: list[str] = field(default_factory=list)  # Relative, with forward slashes, in sorted order.
    skipped: Counter[str] = field(default_factory=Counter)
    stamp: str = ""

    def matching(self, pattern: str) -> list[Path]:
        """Files whose own name matches `pattern`, in any letter case."""
        rule = re.compile(pattern, re.IGNORECASE)
        return [self.root / file for file in self.files if rule.fullmatch(file, file.rfind("/") + 1)]


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def list_source(path: Path) -> Listing:
    if not path.is_dir():
        return Listing(path.parent, [path.name], stamp=stamp_of([str(path)]))
    listing = Listing(path)
    try:
        _walk(str(path), "", frozenset(), listing)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from error
    listing.stamp = stamp_of(f"{path}/{file}" for file in listing.files) + str(listing.skipped.total())
    return listing


def _walk(folder: str, prefix: str, ancestors: frozenset[str], listing: Listing) -> None:
    real = os.path.realpath(folder)
    if real in ancestors:
        listing.skipped["links that loop"] += 1
        return
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        if is_junk(entry.name):
            listing.skipped[JUNK] += 1
        elif entry.is_dir():
            _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real}, listing)
        elif entry.is_file() or not os.path.exists(entry.path):  # A broken link is reported when it is read.
            listing.files.append(prefix + entry.name)


def stamp_of(paths: Iterable[str]) -> str:
    """Hash names, sizes and times. The change time catches edits that restore the modification time."""
    total = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)
            total.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"))
        except OSError:
            total.update(b"missing\n")
    return total.hexdigest()
