"""The size at which a source is read."""

import re
from collections import Counter
from collections.abc import Sequence

from boildown.core.errors import InputError
from boildown.data.limits import MAX_SIDE, MIN_SIDE

Size = tuple[int, int]  # Height, width.
SizeOption = int | str | tuple[int, int] | None

_KEPT_SIDE, _DEFAULT_SIDE = 128, 32


def parse_size(size: SizeOption) -> Size | None:
    """Read `32`, `"48x32"` (width by height) or a (height, width) pair."""
    if size is None:
        return None
    text = f"{size[1]}x{size[0]}" if isinstance(size, tuple | list) and len(size) == 2 else str(size)
    found = re.fullmatch(r"\s*(\d{1,9})\s*(?:[x\u00d7]\s*(\d{1,9})\s*)?(?:px)?\s*", text, re.IGNORECASE)
    if not found:
        raise InputError(f"Cannot read the size {size!r}. Give a side, such as 32, or WIDTHxHEIGHT, such as 48x32.")
    return checked((int(found[2] or found[1]), int(found[1])))


def checked(size: Size) -> Size:
    if min(size) < MIN_SIDE or max(size) > MAX_SIDE:
        raise InputError(
            f"Images of {size[1]}x{size[0]} pixels are outside the limits of {MIN_SIDE} to {MAX_SIDE} on each side. "
            "Pass a --size within them, such as 32."
        )
    return size


def are_photos(sample: Sequence[Size]) -> bool:
    """Whether most pictures are larger than small networks take."""
    return 2 * sum(max(size) > _KEPT_SIDE for size in sample) > len(sample)


def default_size(sample: Sequence[Size]) -> Size:
    """Keep a small size that nine in ten pictures share; scale anything else to 32 px."""
    (height, width), count = Counter(sample).most_common(1)[0]
    if count < 0.9 * len(sample):
        return _DEFAULT_SIDE, _DEFAULT_SIDE
    scale = 1 if max(height, width) <= _KEPT_SIDE else min(1, _DEFAULT_SIDE / min(height, width))
    return checked((round(height * scale), round(width * scale)))
