"""Tensors as few bytes, with nothing lost. Only integers take part, so every machine reads the same values.

Whole numbers become planes of flags, which deflate's Huffman codes shrink to near their entropy. A float tensor with
few different values becomes a sorted palette and an index into it.
"""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_DTYPES = {"float32": np.float32, "int32": np.int32, "int64": np.int64}
_BLOCK_VALUES = 1 << 22  # Larger tensors are packed in blocks of whole rows, which bounds the working memory.
_SAMPLE_VALUES = 1 << 18
_MOST_AXES, _MOST_DIFFERENCES, _MOST_PLANES = 8, 3, 64
_OWN_CODE_BYTES = 256  # A plane of this size repays a Huffman code of its own.
_LEAST_FOR_PALETTE, _SMALL_PALETTE, _LEAST_REPEATS = 32, 256, 4  # A larger palette pays only if its values repeat.


class Reader:
    """The bytes of one deflate stream, in turn."""

    def __init__(self, deflated: bytes, most: int) -> None:
        self.content, self.position = np.frombuffer(inflate(deflated, most), np.uint8), 0

    def take(self, count: int) -> np.ndarray:
        if not 0 <= count <= len(self.content) - self.position:
            raise ValueError("its packed values end too soon")
        self.position += count
        return self.content[self.position - count : self.position]

    def flags(self, count: int) -> np.ndarray:
        return np.unpackbits(self.take(-(-count // 8)), count=count).view(bool)


def inflate(deflated: bytes, most: int) -> bytes:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        content = inflater.decompress(deflated, most + 1)
    except zlib.error as error:
        raise ValueError(f"its packed values are broken ({error})") from error
    if len(content) > most:
        raise ValueError(f"it would unpack past the limit of {most:,} bytes")
    if not inflater.eof:
        raise ValueError("its packed values end too soon")
    return content


def deflate(planes: Iterable[bytes]) -> bytes:
    """Flags repeat only in runs, and a search for other matches would cost more bits than it saved."""
    deflater, parts = zlib.compressobj(9, zlib.DEFLATED, -zlib.MAX_WBITS, 5, zlib.Z_RLE), []
    for plane in planes:
        parts.append(deflater.compress(plane))
        if len(plane) >= _OWN_CODE_BYTES:
            parts.append(deflater.flush(zlib.Z_BLOCK))
    return b"".join([*parts, deflater.flush()])


def planes_of(integers: np.ndarray) -> Iterator[bytes]:
    """Which are not zero, and their signs. Then, again and again: which exceed one, and the last bit of those."""
    flat = integers.ravel()
    rest = flat[nonzero := flat != 0]
    yield from (np.packbits(flags).tobytes() for flags in (nonzero, rest < 0))
    rest = np.abs(rest).astype(np.uint64)
    while len(rest):
        rest = rest[more := rest > 1]
        yield from (np.packbits(flags).tobytes() for flags in (more, (rest & 1).astype(bool)))
        rest >>= 1


def _from_planes(reader: Reader, count: int) -> np.ndarray:
    nonzero = reader.flags(count)
    negative = reader.flags(left := int(np.count_nonzero(nonzero)))
    planes: list[tuple[np.ndarray, np.ndarray]] = []
    while left:
        if len(planes) == _MOST_PLANES:
            raise ValueError("a packed number is too long")
        more = reader.flags(left)
        planes.append((more, reader.flags(left := int(np.count_nonzero(more)))))
    sizes = np.zeros(0, np.int64)
    for more, last in reversed(planes):
        longer, sizes = 2 * sizes + last, np.ones(len(more), np.int64)
        sizes[more] = longer
    integers = np.zeros(count, np.int64)
    integers[nonzero] = np.where(negative, -sizes, sizes)
    return integers


def _differenced(integers: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    for axis in axes:
        integers = np.diff(integers, axis=axis, prepend=0)
    return integers


def _bits(integers: np.ndarray) -> float:
    """Roughly what the planes will take."""
    return float(np.log2(1 + np.abs(integers.astype(np.float32))).sum())


def _pack_integers(integers: np.ndarray, planes: list[bytes]) -> list[int]:
    """Return the centre that was subtracted, and then the axes along which neighbours were."""
    sample = integers[: max(2, _SAMPLE_VALUES * len(integers) // integers.size)].astype(np.int64)
    centre, axes = int(np.quantile(sample, 0.5, method="lower")), list[int]()
    sample -= centre
    while len(axes) < _MOST_DIFFERENCES:
        bits, axis = min((_bits(_differenced(sample, [axis])), axis) for axis in range(sample.ndim))
        if bits >= _bits(sample):
            break
        sample, axes = _differenced(sample, [axis]), [*axes, axis]
    planes += planes_of(_differenced(integers.astype(np.int64) - centre, axes))
    return [centre, *axes]


def _unpack_integers(reader: Reader, shape: tuple[int, ...], how: list[int]) -> np.ndarray:
    centre, *axes = how
    if len(axes) > _MOST_DIFFERENCES:
        raise ValueError("a tensor is packed in an unknown way")
    integers = _from_planes(reader, math.prod(shape)).reshape(shape)
    for axis in axes:
        integers.cumsum(axis, out=integers)
    return np.add(integers, np.int64(centre), out=integers)


def _in_order(bits: np.ndarray) -> np.ndarray:
    """The int32 bits of floats, changed so that they sort as the floats do. Doing it again undoes it."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _pack_block(block: np.ndarray, planes: list[bytes]) -> dict[str, Any]:
    if block.dtype != np.float32:
        return {"integers": _pack_integers(block, planes)}
    palette = np.unique(ordered := _in_order(block.view(np.int32)))
    if block.size < _LEAST_FOR_PALETTE or len(palette) > max(_SMALL_PALETTE, block.size // _LEAST_REPEATS):
        planes += [plane.tobytes() for plane in block.astype("<f4").reshape(-1, 1).view(np.uint8).T]
        return {}
    how = {"palette": [len(palette), *_pack_integers(palette, planes)]}
    return how | {"integers": _pack_integers(palette.searchsorted(ordered), planes)}


def _unpack_block(reader: Reader, shape: tuple[int, ...], how: Mapping[str, Any]) -> np.ndarray:
    if not how:
        return reader.take(4 * math.prod(shape)).reshape(4, -1).T.copy().view("<f4").reshape(shape)
    if "palette" not in how:
        return _unpack_integers(reader, shape, how["integers"])
    size, *rest = how["palette"]
    if not 0 < size <= math.prod(shape):
        raise ValueError("a palette is larger than its tensor")
    palette = _in_order(_unpack_integers(reader, (size,), rest).astype(np.int32)).view(np.float32)
    return palette[_unpack_integers(reader, shape, how["integers"])]


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views of the array. An empty one has none."""
    if array.size:
        array = np.atleast_1d(array)
        rows = max(1, _BLOCK_VALUES * len(array) // array.size)
        yield from (array[start : start + rows] for start in range(0, len(array), rows))


def pack(tensors: Mapping[str, Tensor]) -> tuple[list[list[Any]], bytes]:
    """Return a table, which is JSON, and the bytes that it describes. Floats of any kind become float32."""
    table, planes = [], list[bytes]()
    for name, tensor in tensors.items():
        array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        array = array if array.dtype.name in _DTYPES else array.astype(np.int64)
        table.append([name, array.dtype.name, list(array.shape), [_pack_block(one, planes) for one in _blocks(array)]])
    return table, deflate(planes)


def unpack(table: list[list[Any]], packed: bytes, most_bytes: int) -> dict[str, Tensor]:
    """Undo `pack`. Sizes are checked against `most_bytes` before anything is made."""
    shapes = [shape for _, _, shape, _ in table]
    if not all(len(shape) <= _MOST_AXES and all(type(n) is int and n >= 0 for n in shape) for shape in shapes):
        raise ValueError("a tensor's shape is not a few whole numbers")
    total = sum(np.dtype(_DTYPES[kind]).itemsize * math.prod(shape) for _, kind, shape, _ in table)
    if total > most_bytes:
        raise ValueError(f"it would unpack to {total:,} bytes, past the limit of {most_bytes:,}")
    reader, tensors = Reader(packed, min(most_bytes, 3 * total + (1 << 16))), {}
    if sum(map(math.prod, shapes)) > 8 * len(reader.content):  # Every value takes at least a flag.
        raise ValueError("its packed values end too soon")
    for name, kind, shape, hows in table:
        array = np.empty(shape, _DTYPES[kind])
        for block, how in zip(_blocks(array), hows, strict=True):
            np.copyto(block, _unpack_block(reader, block.shape, how), casting="same_kind")
        tensors[name] = torch.from_numpy(array)
    return tensors
