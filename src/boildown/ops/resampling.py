"""Change the size of images by matrix products, whose gradients are repeatable on every device."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from boildown.core.hardware import like
from boildown.ops.whitening import dct, inverse_dct

Size = tuple[int, ...]


@cache
def _linear(before: int, after: int) -> Tensor:
    return functional.interpolate(torch.eye(before)[None], after, mode="linear")[0]


def bilinear(images: Tensor, size: Size) -> Tensor:
    rows, columns = (like(_linear(*sides), images) for sides in zip(images.shape[-2:], size, strict=True))
    return rows.T @ (images @ columns)


def band_limited(images: Tensor, size: Size) -> Tensor:
    """Drop, or add as zeros, the highest frequencies. Growing and then shrinking changes nothing."""
    height, width = images.shape[-2:]
    if (height, width) == tuple(size):
        return images
    spectrum = functional.pad(dct(images), (0, size[1] - width, 0, size[0] - height))
    return inverse_dct(spectrum) * math.sqrt(size[0] * size[1] / (height * width))


def at_full_size(change: Callable[[Tensor], Tensor], small: Tensor, size: Size) -> Tensor:
    """Apply to shrunken images a map, such as whitening, that was made for full ones."""
    return band_limited(change(band_limited(small, size)), small.shape[-2:])
