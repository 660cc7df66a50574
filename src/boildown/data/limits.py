"""Sizes past which input is refused. All lie above what real datasets need."""

from pathlib import Path

from boildown.core.errors import InputError

MAX_PIXELS = 250_000_000  # In one image file; the largest phone cameras give 200 million.
MIN_SIDE, MAX_SIDE = 4, 512  # Of the images that networks see.
MAX_CLASSES = 25_000
MAX_ARCHIVE_FILES = 20_000_000
MAX_EXPANSION = 200  # Unpacked over packed size, once past FREE_EXPANSION bytes.
FREE_EXPANSION = 1 << 30


def check_expansion(path: Path, unpacked: int, packed: int | None = None) -> None:
    packed = path.stat().st_size if packed is None else packed
    if unpacked > max(FREE_EXPANSION, MAX_EXPANSION * packed):
        raise InputError(
            f"{path.name} would unpack from {packed:,} to at least {unpacked:,} bytes, past the limit of "
            f"{MAX_EXPANSION} times its size. If you trust it, unpack it yourself and pass the result."
        )
