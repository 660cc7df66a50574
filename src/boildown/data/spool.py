"""Write one split's pixels to disk as they arrive."""

import zlib
from pathlib import Path

import numpy as np

from boildown.core.errors import InputError
from boildown.data.arrays import with_channels
from boildown.data.layout import BLOCK_BYTES

_DEPTHS = [np.dtype(name) for name in ("uint8", "uint16", "float32")]


def stack(images: list[np.ndarray]) -> np.ndarray:
    """Join [C, H, W] images that may differ in channels and depth."""
    channels, dtype = max(len(image) for image in images), max((image.dtype for image in images), key=_DEPTHS.index)
    return np.concatenate([_widened(image[None], channels, dtype) for image in images])


def _widened(images: np.ndarray, channels: int, dtype: np.dtype) -> np.ndarray:
    if images.dtype != dtype:
        white = 1 if dtype.kind == "f" else np.iinfo(dtype).max
        images = (images * (white / np.iinfo(images.dtype).max)).astype(dtype)
    return with_channels(images, channels)


class Spool:
    """A growing array on disk.

    It starts in the form of its first images, and is rewritten if colour or deeper ones turn up. That happens
    at most three times, and saves opening every file twice.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.count = path, 0
        self.dtype, self.shape = _DEPTHS[0], (1, 0, 0)
        self.hashes: list[int] = []
        path.write_bytes(b"")

    def append(self, images: np.ndarray) -> None:
        channels, dtype = max(images.shape[1], self.shape[0]), max(images.dtype, self.dtype, key=_DEPTHS.index)
        if self.count and (channels, dtype) != (self.shape[0], self.dtype):
            self._rewrite(channels, dtype)
        images = np.ascontiguousarray(_widened(images, channels, dtype))
        if dtype.kind == "f":
            self._check_finite(images)
        self.dtype, self.shape = dtype, (channels, images.shape[2], images.shape[3])
        self.count += len(images)
        self.hashes += map(image_hash, images)
        with self.path.open("ab") as file:
            file.write(images.data)

    def _rewrite(self, channels: int, dtype: np.dtype) -> None:
        narrow = self.path.rename(self.path.with_suffix(".narrow"))
        stored = np.memmap(narrow, self.dtype, "r", shape=(self.count, *self.shape))
        self.count, self.hashes = 0, []
        step = max(1, BLOCK_BYTES // stored[0].nbytes // 4)
        for start in range(0, len(stored), step):
            self.append(_widened(stored[start : start + step], channels, dtype))
        del stored
        narrow.unlink()

    def _check_finite(self, images: np.ndarray) -> None:
        finite = np.isfinite(images).reshape(len(images), -1).all(axis=1)
        if not finite.all():
            raise InputError(
                f"Image {self.count + int(finite.argmin())} of the {self.path.stem} split holds NaN or infinity. "
                "Remove it, or fill in those values."
            )

    def mapped(self) -> np.ndarray:
        return np.memmap(self.path, self.dtype, "r+", shape=(self.count, *self.shape))


def image_hash(image: np.ndarray) -> int:
    """Hash the first channel and the rest apart, so that a grey image keeps its hash when stored as RGB."""
    first = zlib.crc32(image[0].data)
    if len(image) == 3 and not (first == zlib.crc32(image[1].data) == zlib.crc32(image[2].data)):
        return zlib.crc32(image[1:].data, first)
    return first
