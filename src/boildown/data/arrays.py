"""Bring arrays of images and labels to one convention."""

import math
import unicodedata
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from boildown.core.errors import InputError
from boildown.data.layout import BLOCK_BYTES, Block

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]


def channels_first(images: np.ndarray) -> np.ndarray:
    """Return [n, 1 or 3, H, W] as uint8, uint16 or float32."""
    if images.dtype.kind not in "buif":
        raise InputError(f"Images must be numbers of one shape, not {images.dtype}. Pass a numeric array.")
    if images.ndim == 2:
        images = images.reshape(len(images), square_side(images.shape[1]), -1)
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] not in (1, 3) and images.shape[3] in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise InputError(
            f"Each image has shape {list(images.shape[1:])}, which is not a grey or RGB picture. "
            "Reshape the images to [n, H, W], [n, 3, H, W] or [n, H, W, 3]."
        )
    if images.dtype.kind == "u" and images.dtype.itemsize <= 2:
        return images.astype(images.dtype.newbyteorder("="), copy=False)
    with np.errstate(over="ignore"):
        return images.astype(np.float32, copy=False)


def whole_numbers(images: np.ndarray) -> np.ndarray:
    """[n] booleans: which of [n, C, H, W] images hold no fractions."""
    return (images == np.rint(images)).all(axis=(1, 2, 3)) if images.dtype.kind == "f" else np.ones(len(images), bool)


def square_side(count: int) -> int:
    if not count or (side := math.isqrt(count)) ** 2 != count:
        raise not_pictures(f"rows of {count:,} numbers make no square")
    return side


def not_pictures(evidence: str) -> InputError:
    return InputError(
        f"This looks like a table of plain features, which is not a picture: {evidence}. boildown distils images "
        "only. If these are pixels, give them as an array of shape [n, H, W] or [n, H, W, 3]."
    )


def check_flat(rows: np.ndarray) -> None:
    """Refuse [n, values] that measure different things, or are signed and unrelated to their neighbours."""
    side = square_side(rows.shape[1])
    if len(rows) < 20 or rows.dtype.kind not in "uif" or not np.isfinite(rows := rows[:2000].astype(float)).all():
        return
    heights = np.quantile(np.abs(rows), 0.95, axis=0)
    if (heights >= heights.max() / 4).sum() < side / 2 + 1 and np.median(heights) > 0:
        raise not_pictures("its columns are on different scales")
    centred = (rows - rows.mean(axis=0)).reshape(-1, side, side)
    if rows.min() < -heights.max() / 4 and (centred[:, 1:] * centred[:, :-1]).mean() < 0.1 * centred.var():
        raise not_pictures("its columns are unrelated to their neighbours")


def with_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Convert [n, C, H, W] between grey and RGB, keeping the type."""
    if images.shape[1] == channels:
        return images
    if channels == 3:
        return images.repeat(3, axis=1)
    return as_type((images * _LUMA).sum(axis=1, keepdims=True), images.dtype)


def as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast floats, rounding and clipping if the type is an integer."""
    return (values if dtype.kind == "f" else values.round().clip(0, np.iinfo(dtype).max)).astype(dtype)


def label_vector(labels: Any) -> np.ndarray:
    """Return one label per image from [n], [n, 1] or one-hot [n, classes] labels."""
    try:
        array = np.asarray(labels)
    except ValueError:
        array = np.empty((0, 0, 0))
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 1):
        return array.reshape(-1)
    if array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        return array.argmax(axis=1)
    raise InputError(
        "The labels are multi-hot, soft or nested, but boildown needs exactly one class for each image. "
        "Pass a vector of class numbers or names."
    )


def label_value(label: Any) -> int | str | None:
    """Return a label as a whole number or tidy text, or None when it is missing."""
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label)  # macOS stores accents in file names decomposed.
    if label is None:
        return None
    if isinstance(label, int | float) and math.isfinite(label) and label == int(label):
        return int(label)
    raise InputError(f"The label {label!r} is not a class. Labels must be whole numbers or text.")


def array_blocks(images: Any, labels: Any, groups: Any = None) -> Iterator[Block]:
    """Cut an array in memory into blocks."""
    for rows, own_labels, own_groups in _cut(len(images), np.asarray(images[:1]).nbytes, labels, groups):
        yield Block(np.asarray(images[rows]), own_labels, own_groups)


def file_blocks(
    file: IO[bytes] | Any, name: str, dtype: np.dtype, shape: tuple[int, ...], labels: Any, groups: Any = None
) -> Iterator[Block]:
    """Stream a row-major array from an open file."""
    row_bytes = dtype.itemsize * math.prod(shape[1:])
    for _, chosen, own_groups in _cut(shape[0] if shape else 0, row_bytes, labels, groups):
        raw = file.read(len(chosen) * row_bytes)
        if len(raw) < len(chosen) * row_bytes:
            raise InputError(f"{name} ends before its {shape[0]:,} images do. Fetch or write it again.")
        yield Block(np.frombuffer(raw, dtype).reshape(len(chosen), *shape[1:]), chosen, own_groups)
    file.read(1)  # A compressed stream checks its CRC only on reaching the end.


def _cut(count: int, row_bytes: int, labels: Any, groups: Any) -> Iterator[tuple[slice, np.ndarray, Any]]:
    labels, groups = label_vector(labels), group_vector(groups, count)
    check_counts(count, len(labels))
    step = max(1, BLOCK_BYTES // max(1, row_bytes))
    for start in range(0, count, step):
        rows = slice(start, start + step)
        yield rows, labels[rows], groups and groups[rows]


def group_vector(groups: Any, count: int) -> list[Any] | None:
    if groups is None:
        return None
    check_counts(count, len(vector := np.asarray(groups).reshape(-1).tolist()), "group")
    return vector


def check_counts(images: int, others: int, what: str = "label") -> None:
    if images != others:
        raise InputError(f"There are {images:,} images but {others:,} {what}s. Give one {what} for each image.")
