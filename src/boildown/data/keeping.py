"""Writing to the cache: arrays that a run can do without, and one message for what it cannot."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from boildown.core.errors import InputError
from boildown.core.files import atomic


def keep(path: Path, array: np.ndarray) -> None:
    """Save `array`, unless its folder is gone or cannot be written."""
    if path.parent.is_dir():
        with suppress(OSError), atomic(path) as temporary, temporary.open("wb") as file:
            np.save(file, array)


def kept(path: Path) -> np.ndarray | None:
    try:
        return np.load(path)
    except OSError, ValueError, EOFError:
        return None


def is_unwritable(error: BaseException, folder: Path) -> bool:
    if not isinstance(error, OSError):
        return False
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    denied = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
    return full or (denied and Path(str(error.filename)).absolute().is_relative_to(folder.absolute()))


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """For a folder of the cache."""
    try:
        yield
    except OSError as error:
        if not is_unwritable(error, folder):
            raise
        raise InputError(
            f"Cannot write to the cache folder {folder}: {error.strerror}. "
            "Set BOILDOWN_CACHE to a writable folder with room."
        ) from error
