"""The size at which a source is read."""

import re
from collections import Counter
from typing import NamedTuple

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


def is_photo(size: Size) -> bool:
    """Whether a picture is larger than small networks take."""
    return max(size) > _KEPT_SIDE


class Census(NamedTuple):
    """All that the choice of a size depends on."""

    images: int
    photos: int
    commonest: Size
    commonest_count: int

    @staticmethod
    def of(sizes: Counter[Size]) -> Census:
        photos = sum(count for size, count in sizes.items() if is_photo(size))
        return Census(sizes.total(), photos, *sizes.most_common(1)[0])

    @property
    def large(self) -> bool:
        return 2 * self.photos > self.images

    def default_size(self, arrays: bool, photo_size: Size | None) -> Size:
        """Keep a small size that nine in ten pictures share. Photos get `photo_size`, and anything else 32 px."""
        if arrays and self.commonest_count == self.images:  # Whoever made an array has chosen its size already.
            return self.commonest
        if photo_size and self.large:
            return photo_size
        if self.commonest_count < 0.9 * self.images:
            return _DEFAULT_SIDE, _DEFAULT_SIDE
        height, width = self.commonest
        scale = min(1, _DEFAULT_SIDE / min(height, width)) if is_photo(self.commonest) else 1
        return round(height * scale), round(width * scale)
