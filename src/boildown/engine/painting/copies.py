"""What the search for near-copies needs beyond pixels, for painted pictures."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from boildown.core.progress import announce
from boildown.core.protocol import to_eight_bits
from boildown.data.dataset import Split
from boildown.engine.copies import neighbours
from boildown.ops.clustering import squared_distances
from boildown.ops.likeness import CROWD, DISTANCE_RATIO, copy_excess, unit_rows
from boildown.training.describing import Describer

_MARGIN = 0.02
_PATCHES = 7  # Across a picture. What they cannot hold is its detail.
_UNRELATED = 0.3  # A correlation of detail that unrelated pictures stay below.


def find_suspects(images: Tensor, photos: Split, describers: Sequence[Describer]) -> Tensor:
    """[n] booleans: the pictures whose features are one photo's. `images` has equally many of each class in turn.

    Pictures that share only their layout with a photo are mended in place.
    """
    suspects = []
    for c, (own, rows) in enumerate(zip(images.chunk(len(photos.members)), photos.members, strict=True)):
        announce("Looking for near-copies", c / len(photos.members))
        own.copy_(to_eight_bits(with_own_layout(own, neighbours(own, photos, c)), photos.pixel_range))
        near = torch.zeros(len(own), dtype=torch.bool)
        for describer in describers if len(rows) >= CROWD else ():
            near |= near_one(describer.features(own), describer.features_of(photos, rows))
        suspects.append(near)
    return torch.cat(suspects)


def with_own_layout(images: Tensor, near: Tensor) -> Tensor:
    """A ball on white may lie just where one photo's does. If it shares no detail, it need only lose some contrast."""
    patches, theirs = _patches(images), near.flatten(0, 1)
    their_detail = unit_rows(theirs - _patches(theirs)).unflatten(0, near.shape[:2])
    unrelated = (their_detail @ unit_rows(images - patches)[:, :, None]).amax((1, 2)) < _UNRELATED
    result, waiting = images.clone(), unrelated & (copy_excess(images, near) > 0)
    for share in (0.2, 0.4, 0.6, 0.8, 1.0) if waiting.any() else ():
        result[waiting] = (images - share * (patches - patches.mean((2, 3), keepdim=True)))[waiting]
        waiting &= copy_excess(result, near) > -_MARGIN
    return result


def _patches(images: Tensor) -> Tensor:
    return functional.interpolate(functional.adaptive_avg_pool2d(images, _PATCHES), images.shape[2:], mode="bilinear")


def near_one(ours: Tensor, theirs: Tensor) -> Tensor:
    """[n] booleans: which rows are far nearer to one of `theirs` than to the next."""
    nearest, second = squared_distances(ours, theirs).topk(2, largest=False).values.T
    return nearest < DISTANCE_RATIO**2 * second
