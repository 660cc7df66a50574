"""Put the members of zip and tar archives in their place in a listing, within limits."""

import os
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from boildown.core.errors import InputError
from boildown.core.progress import announce
from boildown.data.limits import MAX_ARCHIVE_FILES, check_expansion
from boildown.data.listing import JUNK, Listing, folder_of, is_junk

TAR = r"(.*?)\.(?:tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz))"
PATTERN = rf"{TAR}|(.*)\.zip"
_FILES_IN_A_FOLDER = 10_000

# A name, which ends in a slash for a folder; a size; and a way to open it, which gives None for a link or device.
Member = tuple[str, int, Callable[[], IO[bytes] | None]]


class Unpacker:
    """Members are stored under numbers, so that no name can point outside, or meet another on a disk without case."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.count = scratch, 0
        self.packed = self.total = 0  # Bytes. Archives inside archives draw on the allowance of the outer ones.

    def unpack(self, listing: Listing) -> Listing:
        """Each archive becomes a folder of its name, unless it is the whole source."""
        archives = listing.matching(PATTERN)
        result = replace(listing.without(set(archives)), alone=False)
        self.packed += sum(listing.files[archive] for archive in archives if archive not in listing.unpacked)
        folders = []
        for archive in archives:
            prefix = "" if listing.alone else re.sub(PATTERN, r"\1\2", archive, count=1, flags=re.IGNORECASE) + "/"
            for name, size, open_member in members(listing.path(archive), archive):
                self._admit(archive, size)
                parts = [part for part in name.split("/") if part not in ("", ".")]
                if name.startswith("/") or ".." in parts:
                    raise InputError(f"{archive} holds {name!r}, which points outside the archive. Pack it again.")
                if any(map(is_junk, parts)):
                    result.skipped[JUNK] += not name.endswith("/")
                elif name.endswith("/"):
                    folders += [prefix + "/".join(parts)] if parts else []
                else:
                    self._store(open_member(), prefix + "/".join(parts), size, result)
        filled = {folder_of(file) for file in [*result.files, *folders]}
        result.empty = result.empty + [folder for folder in folders if folder not in filled]
        return result.only(sorted(result.files, key=lambda file: file.split("/")))

    def _admit(self, archive: str, size: int) -> None:
        self.count, self.total = self.count + 1, self.total + size
        check_expansion(Path(archive), self.total, self.packed)
        if self.count > MAX_ARCHIVE_FILES:
            raise InputError(f"{archive} is past the limit of {MAX_ARCHIVE_FILES:,} files. Unpack it yourself.")
        if self.count % 256 == 0:
            announce("Unpacking", None, f"{self.count:,} files")

    def _store(self, source: IO[bytes] | None, name: str, size: int, listing: Listing) -> None:
        if source is None:
            listing.links.append(name)
            return
        folder = f"{self.scratch}/{len(listing.unpacked) // _FILES_IN_A_FOLDER}"
        if not os.path.isdir(folder):
            os.makedirs(folder)
        listing.files[name], listing.unpacked[name] = size, f"{folder}/{self.count}"
        with source, open(listing.unpacked[name], "wb") as file:
            shutil.copyfileobj(source, file)


def members(path: str, name: str) -> Iterator[Member]:
    """Yield an archive's members in their stored order, with forward slashes. Some Windows tools write others."""
    for member, size, open_member in _zipped(path, name) if name.lower().endswith(".zip") else _tarred(path):
        yield member.replace("\\", "/"), size, open_member


def _zipped(path: str, name: str) -> Iterator[Member]:
    with zipfile.ZipFile(path) as zipped:
        check_expansion(Path(name), sum(entry.file_size for entry in zipped.infolist()), os.path.getsize(path))
        for entry in zipped.infolist():
            if entry.flag_bits & 1:
                raise InputError(f"{name} needs a password. Unpack it yourself and pass the folder.")
            member, link = entry.filename, stat.S_ISLNK(entry.external_attr >> 16)
            if not entry.flag_bits & 0x800:  # macOS writes UTF-8 without setting the flag that says so.
                with suppress(UnicodeError):
                    member = member.encode("cp437").decode()
            yield member, entry.file_size, (lambda: None) if link else partial(zipped.open, entry)


def _tarred(path: str) -> Iterator[Member]:
    with tarfile.open(path) as tar:
        for member in tar:
            if member.islnk():  # tar stores a second name of one file as a hard link to the first.
                member.size = tar.getmember(member.linkname).size
            plain = member.isfile() or member.islnk()
            name = f"{member.name}/" if member.isdir() else member.name
            yield name, member.size, partial(tar.extractfile, member) if plain else lambda: None
        # tarfile stops quietly at a cut between members; a whole archive ends with a block of zeros.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends early")
