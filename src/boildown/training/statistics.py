"""Fit whitening, and other facts about the training images."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import torch
from filelock import FileLock
from torch import Tensor
from torch.nn import functional

from boildown.core import tensorfile
from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.core.hardware import like
from boildown.core.progress import announce
from boildown.core.task import Shape
from boildown.data.dataset import Split
from boildown.ops.whitening import ZCA_MAX_VALUES, Whitening, spectrum_of

_SAMPLE = 8192  # Images that settle a few thousand variances.
_SAMPLE_VALUES = 1 << 26  # Fewer will do of large ones.
_COLOUR_SAMPLE = 1024
_NO_COLOUR = 1e-6  # Of the strongest direction's variance: less than rounding to 8 bits would add.
_ZCA_SAMPLE = 100_000
_MIRROR_SIDE = 32
# Shares of the squared distance between class means. For a class and its mirror image it is a quarter.
_LOPSIDED_IN_ALL, _LOPSIDED_IN_ONE = 0.03, 0.15
_CERTAIN = 4  # Standard errors.
_ZCA_KEPT = 8  # Cached matrices, of up to 64 MB each.


def _sample_size(split: Split) -> int:
    return max(64, min(_SAMPLE, _SAMPLE_VALUES // math.prod(split.shape)))


def compact_whitening(split: Split, kind: str) -> Whitening:
    """The whitening that a set's file can hold: spectral wherever `kind` asks for any. Grey is not whitened."""
    sample = split.spread(_sample_size(split))
    standard = Whitening.standardising(split.chunks(sample))
    if kind == "none" or split.shape[0] == 1:
        return standard
    return standard.with_spectral(split.chunks(sample), absolute=kind == "zca-absolute")


def colour_spectrum(split: Split) -> tuple[Tensor, Tensor]:
    """`spectrum_of` the images, as if their range were 0 to 1."""
    (low, high), mean = split.pixel_range, compact_whitening(split, "none").mean
    return spectrum_of((images - mean) / (high - low) for images in split.chunks(split.spread(_sample_size(split))))


def fit_whitening(split: Split, kind: str) -> Whitening:
    if not zca_applies(kind, split.shape):
        return compact_whitening(split, kind)
    folder = cache_folder("whitening")
    path = folder / f"{digest(split.fingerprint, split.shape, kind)}.safetensors"
    with FileLock(folder / "lock"):  # Other runs and ranks read, write and evict here too.
        with suppress(InputError):
            return Whitening(tensorfile.read(path, "whitening", 1))
        announce("Whitening", None)
        sample = split.spread(_ZCA_SAMPLE)
        standard = Whitening.standardising(split.chunks(sample))
        fitted = standard.with_zca(split.chunks(sample, values=1 << 23), absolute=kind == "zca-absolute")
        for stale in sorted(folder.glob("*.safetensors"), key=lambda file: -file.stat().st_mtime)[_ZCA_KEPT:]:
            stale.unlink()
        tensorfile.write(path, "whitening", 1, fitted.state_dict())
        return Whitening(tensorfile.read(path, "whitening", 1))  # As a later run will see it, to the bit.


def colour_projection(split: Split) -> Callable[[Tensor], Tensor] | None:
    """A map onto the colours that the images span, or None if that is all of them.

    Grey scans saved as RGB span one direction, and microscopy often leaves a channel empty. A set's noise in the
    other directions would be all that a network needs to tell its classes apart, and no real image has any.
    """
    if split.shape[0] == 1:
        return None
    each = max(1, min(_COLOUR_SAMPLE, _sample_size(split) // 4) // len(split.members))
    count, total, products = 0, torch.zeros(()), torch.zeros(())
    for images in split.chunks(torch.cat([rows[:: 1 + len(rows) // each] for rows in split.members])):
        colours = images.transpose(0, 1).flatten(1).double()
        count, total, products = count + colours.shape[1], total + colours.sum(1), products + colours @ colours.T
    mean = total / count
    power, directions = torch.linalg.eigh(products / count - mean[:, None] * mean)
    used = directions[:, power > _NO_COLOUR * power.max()]
    if used.shape[1] == len(mean):
        return None
    matrix, centre = used @ used.T, mean[:, None]
    return lambda x: (like(matrix, x) @ (x.flatten(2) - like(centre, x)) + like(centre, x)).view(x.shape)


def zca_applies(kind: str, shape: Shape) -> bool:
    return kind.startswith("zca") and shape[0] == 3 and math.prod(shape) <= ZCA_MAX_VALUES


def is_mirror_safe(split: Split) -> bool:
    """Whether every class looks the same in a mirror, judged by how lopsided its mean image is.

    Digits, arrows and shoes that all point one way do not. Means of two halves are multiplied rather than
    one mean squared, so that sampling noise cancels.
    """
    most = max(64, _SAMPLE // len(split.members))
    classes = [_Symmetry.of(split, rows[:most]) for rows in split.members if len(rows) > 1]
    if len(classes) < 2:
        return False
    means = torch.stack([own.halves for own in classes], dim=1)
    offsets = means - means.mean(1, keepdim=True)
    if not sum(own.lopsided for own in classes) < _LOPSIDED_IN_ALL * float((offsets[0] * offsets[1]).sum()):
        return False
    for c, own in enumerate(classes):
        if own.lopsided > _CERTAIN * own.error:
            apart = (means[0] - means[0, c]).mul_(means[1] - means[1, c]).sum(1)
            apart[c] = torch.inf
            if own.lopsided > _LOPSIDED_IN_ONE * float(apart.min()):
                return False
    return True


class _Symmetry(NamedTuple):
    halves: Tensor  # [2, values]: the mean image of each half of a class.
    lopsided: float  # The squared length of the part of its mean that a mirror reverses.
    error: float  # Of that, if the class were symmetric.

    @staticmethod
    def of(split: Split, rows: Tensor) -> _Symmetry:
        size = (min(split.shape[1], _MIRROR_SIDE), min(split.shape[2], _MIRROR_SIDE))
        images = torch.cat([functional.adaptive_avg_pool2d(chunk, size) for chunk in split.chunks(rows)])
        odd = ((images - images.flip(-1)) / 2).flatten(1)
        products = odd[::2] @ odd[1::2].T
        halves = torch.stack([images[half::2].mean(0).flatten() for half in (0, 1)])
        return _Symmetry(halves, float(products.mean()), float(products.norm()) / products.numel())
