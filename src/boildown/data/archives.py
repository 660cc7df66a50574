"""Unpack a zip or tar archive, inside one folder and within limits."""

import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from boildown.core.errors import InputError
from boildown.core.progress import announce
from boildown.data.limits import MAX_ARCHIVE_FILES, check_expansion

PATTERN = r".*\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))"

Member = tuple[str, int, Callable[[], IO[bytes] | None]]


def unpack(archive: Path, folder: Path) -> int:
    """Write the archive's plain files under `folder`, and return how many links and devices were left out."""
    left_out = total = 0
    made, inside = set(), os.path.join(folder, "")  # Plain text, as pathlib is slow for so many small files.
    for count, (name, size, open_member) in enumerate(_members(archive), start=1):
        total += size
        check_expansion(archive, total)
        if count > MAX_ARCHIVE_FILES:
            raise InputError(f"{archive.name} is past the limit of {MAX_ARCHIVE_FILES:,} files. Unpack it yourself.")
        parts = name.replace("\\", "/").split("/")  # Some Windows tools write backslashes.
        target = os.path.join(folder, *parts)
        if ".." in parts or not parts[0] or not target.startswith(inside):
            raise InputError(f"{archive.name} holds {name!r}, which points outside the archive. Pack it again.")
        if (source := open_member()) is None:
            left_out += 1
            continue
        if (parent := os.path.dirname(target)) not in made:
            os.makedirs(parent, exist_ok=True)
            made.add(parent)
        with source, open(target, "wb") as file:
            shutil.copyfileobj(source, file)
        if count % 256 == 0:
            announce("Unpacking", None, f"{count:,} files")
    return left_out


def _members(archive: Path) -> Iterator[Member]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            entries = [entry for entry in zipped.infolist() if not entry.filename.endswith(("/", "\\"))]
            check_expansion(archive, sum(entry.file_size for entry in entries))
            for entry in entries:
                if entry.flag_bits & 1:
                    raise InputError(f"{archive.name} needs a password. Unpack it yourself and pass the folder.")
                link = stat.S_ISLNK(entry.external_attr >> 16)
                yield entry.filename, entry.file_size, (lambda: None) if link else partial(zipped.open, entry)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.islnk():  # tar stores a second name of one file as a hard link to the first.
                    member.size = tar.getmember(member.linkname).size
                if not member.isdir():
                    plain = member.isfile() or member.islnk()
                    yield member.name, member.size, partial(tar.extractfile, member) if plain else lambda: None
            # tarfile stops quietly at a cut between members; a whole archive ends with a block of zeros.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends early")
