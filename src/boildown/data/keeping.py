"""Arrays in the cache that a run can do without."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from boildown.core.files import atomic


def keep(path: Path, array: np.ndarray) -> None:
    """Save `array`, unless its folder is gone or cannot be written."""
    if path.parent.is_dir():
        with suppress(OSError), atomic(path) as temporary, temporary.open("wb") as file:
            np.save(file, array)


def kept(path: Path) -> np.ndarray | None:
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):
        return None
