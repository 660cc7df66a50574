"""Real images in a given number of bytes: the baseline of a set whose budget was bytes."""

import math
from bisect import bisect_right
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from boildown.core.protocol import to_levels
from boildown.core.task import Shape

_FORMATS = ("JPEG", "WEBP")
_SHEET_SIDE = 4096
# For images of 32 px, where this quality trained networks better than 1.5 bits did. Larger pictures need fewer.
_BITS_PER_PIXEL = 0.75


def affordable_images(size: int, shape: Shape) -> int:
    """How many real images do best in `size` bytes."""
    pixels = shape[1] * shape[2]
    return round(8 * size / (pixels * _BITS_PER_PIXEL * (32**2 / pixels) ** 0.25))


def compressed(images: Tensor, pixel_range: tuple[float, float], size: int) -> tuple[Tensor, int]:
    """The images after JPEG or WebP at the best quality that fits in `size` bytes, and the bytes that they took.

    They share sheets, as files of their own would spend most of the bytes on headers. Of the two formats, the one
    with less error is taken. If neither fits, the smallest is.
    """
    low, high = pixel_range
    pixels = to_levels(images, pixel_range).permute(0, 2, 3, 1).numpy()
    each = (_SHEET_SIDE // pixels.shape[1]) * (_SHEET_SIDE // pixels.shape[2])
    groups, found = [pixels[start : start + each] for start in range(0, len(pixels), each)], []
    for kind in _FORMATS:
        files = _best_files([_sheet(group) for group in groups], kind, size)
        again = np.concatenate([_cells(file, group.shape) for file, group in zip(files, groups, strict=True)])
        restored = torch.from_numpy(again).permute(0, 3, 1, 2).contiguous() / 255 * (high - low) + low
        found.append((restored, sum(map(len, files))))
    return min(found, key=lambda one: (max(one[1], size), float((one[0] - images).square().sum())))


def _best_files(sheets: list[Image.Image], kind: str, size: int) -> list[bytes]:
    def at(quality: int) -> list[bytes]:
        files = [BytesIO() for _ in sheets]
        for sheet, file in zip(sheets, files, strict=True):
            sheet.save(file, kind, quality=quality, optimize=True)
        return [file.getvalue() for file in files]

    return at(bisect_right(range(1, 101), size, key=lambda quality: sum(map(len, at(quality)))))


def _sheet(cells: np.ndarray) -> Image.Image:
    count, height, width, channels = cells.shape
    across = min(count, _SHEET_SIDE // width, max(math.isqrt(count), -(-count // (_SHEET_SIDE // height))))
    padded = np.pad(cells, [(0, -count % across), (0, 0), (0, 0), (0, 0)])
    sheet = padded.reshape(-1, across, height, width, channels).swapaxes(1, 2).reshape(-1, across * width, channels)
    return Image.fromarray(sheet[..., 0] if channels == 1 else sheet)


def _cells(file: bytes, shape: tuple[int, ...]) -> np.ndarray:
    count, height, width, channels = shape
    sheet = np.asarray(Image.open(BytesIO(file)).convert("L" if channels == 1 else "RGB"))
    cells = sheet.reshape(len(sheet) // height, height, -1, width, channels).swapaxes(1, 2)
    return cells.reshape(-1, height, width, channels)[:count]
