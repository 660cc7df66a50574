"""Where caches live, and writes that either finish or leave nothing behind."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boildown.core.errors import InputError

PathLike = str | os.PathLike[str]
_LEFTOVER = re.compile(r"\.[0-9a-f]{12}\.[0-9a-f]{8}\.part")  # What `_sibling` names, and a killed write leaves.


def cache_folder(kind: str) -> Path:
    """Return a folder of the cache, which only its owner can read: it holds copies of users' images."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "boildown"
    folder = Path(os.environ.get("BOILDOWN_CACHE") or default).expanduser() / kind
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the cache folder {folder}: {error.strerror}. Set BOILDOWN_CACHE to a writable folder."
        ) from error
    return folder


def digest(*parts: object) -> str:
    """Return a short, stable hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def claim_output(path: PathLike, overwrite: bool, suffix: str = "") -> Path:
    """Check, before any work, that `path` can be written and that nothing would be lost."""
    target = Path(path).expanduser()
    if suffix and (target.is_dir() or target.suffix.lower() != suffix):
        raise InputError(f"The output {target} must be a file whose name ends in {suffix}.")
    if target.is_dir():
        if not all(_LEFTOVER.fullmatch(entry.name) for entry in target.iterdir()):
            raise InputError(f"{target} is a folder that is not empty. Name a new one.")
    elif target.exists() and not overwrite:
        raise InputError(f"{target} already exists. Choose another name, or pass --overwrite to replace it.")
    place = target if target.is_dir() else target.parent
    try:
        place.mkdir(parents=True, exist_ok=True)
        probe = _sibling(place / target.name)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"Cannot write to {place}: {error.strerror}. Choose another place.") from error
    return target


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name to fill with a file or folder, then move it to `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _sibling(path)
    try:
        yield temporary
        if temporary.is_file():
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
        os.replace(temporary, path)
    finally:
        _remove(temporary)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Like `atomic`, but a folder that exists stays: it may be a shell's working folder, a link or a mount."""
    if not folder.is_dir():
        with atomic(folder) as temporary:
            yield temporary
        return
    remove_leftovers(folder / "content")
    temporary = _sibling(folder / "content")
    try:
        yield temporary
        for entry in list(temporary.iterdir()):
            entry.rename(folder / entry.name)
    finally:
        _remove(temporary)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding=encoding, errors="replace", newline="")


def _sibling(path: Path) -> Path:
    return path.parent / f".{digest(path.name)[:12]}.{secrets.token_hex(4)}.part"


def remove_leftovers(path: Path) -> None:
    """Delete what a killed write of `path` left. A write that is still going on would fail."""
    for leftover in path.parent.glob(f".{digest(path.name)[:12]}.*.part"):
        _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
