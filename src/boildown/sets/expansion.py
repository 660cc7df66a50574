"""How much a set's file may unpack to. A file of a few bytes must not be able to fill the memory."""

import math

from boildown.data.limits import FREE_EXPANSION, MAX_EXPANSION

_FREE_BYTES = 1 << 26
_MODEST_EXPANSION = 2000  # For sets of up to FREE_EXPANSION bytes, which a small --bytes packs very well.


def most_unpacked(file_bytes: int) -> int:
    return max(_FREE_BYTES, min(FREE_EXPANSION, _MODEST_EXPANSION * file_bytes), MAX_EXPANSION * file_bytes)


def least_file(unpacked: int) -> int:
    """The bytes that a file needs if it is to open."""
    if unpacked <= _FREE_BYTES:
        return 0
    return math.ceil(unpacked / (_MODEST_EXPANSION if unpacked <= FREE_EXPANSION else MAX_EXPANSION))
