"""When one image is a near-copy of another.

An image copies a real one when it is far closer to that one than to the next nearest. Closeness is
correlation, with or without mirroring, so brightness and contrast hide nothing.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

CROWD = 8  # What this many different pictures share belongs to none of them.
DISTANCE_RATIO = 0.7
_EXACT = 1e-5  # Rounding alone leaves a copy's correlation this far from 1.
_SAME_PICTURE = 0.99


def unit_rows(images: Tensor) -> Tensor:
    rows = images.flatten(1)
    return functional.normalize(rows - rows.mean(1, keepdim=True), eps=1e-4)


def first_of_each(groups: Tensor) -> Tensor:
    """The position at which each group first appears, in order."""
    return torch.from_numpy(np.unique(groups.numpy(), return_index=True)[1]).sort().values


def best_of_groups(likeness: Tensor, groups: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Like `topk` on [n, m], but with one column of each group. Past a row's last group, the values are -inf."""
    found = []
    for _ in range(count):
        found.append(best := likeness.max(1, keepdim=True))
        likeness = likeness.masked_fill(groups == groups.gather(1, best.indices), -torch.inf)
    return torch.cat([best.values for best in found], 1), torch.cat([best.indices for best in found], 1)


def closest(
    images: Tensor, real: Iterable[Tensor], count: int, groups: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return [n, count] each: the nearest real images' correlations, their positions and whether each is mirrored.

    With `groups`, which has a number for each real image, no two are of one group.
    """
    both = unit_rows(torch.cat([images, images.flip(3)]))
    best, coded, seen = both.new_empty(len(images), 0), torch.empty(len(images), 0, dtype=torch.long), 0
    for chunk in real:
        likeness, mirrored = (both @ unit_rows(chunk).T).view(2, len(images), -1).max(0)
        coded = torch.cat([coded, 2 * torch.arange(seen, seen := seen + len(chunk)) + mirrored], 1)
        best, most = torch.cat([best, likeness], 1), min(count, seen)
        best, order = best.topk(most) if groups is None else best_of_groups(best, groups[coded // 2], most)
        coded = coded.gather(1, order)
    return best, coded // 2, coded % 2 == 1


def _gaps(images: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One less the correlation with the nearest and the next different neighbour, and whether a crowd is as near.

    For unit rows that is half the squared distance.
    """
    near = unit_rows(neighbours.flatten(0, 1)).view(*neighbours.shape[:2], -1)
    likeness = (near @ unit_rows(images)[:, :, None]).squeeze(2)
    first, which = likeness.max(1)
    twins = (near @ near[torch.arange(len(near)), which][:, :, None]).squeeze(2) > _SAME_PICTURE
    return 1 - first, 1 - likeness.masked_fill(twins, 0).amax(1), twins.sum(1) >= CROWD


def copy_excess(images: Tensor, neighbours: Tensor) -> Tensor:
    """Return [n] values that are positive for near-copies, given [n, k, C, H, W] nearest real images."""
    first, second, crowded = _gaps(images, neighbours)
    return (DISTANCE_RATIO**2 * second - first).masked_fill(crowded, -1)


def distance_ratio(images: Tensor, neighbours: Tensor) -> Tensor:
    """The distance to the nearest real image over that to the next different one. An exact copy gets 0."""
    first, second, crowded = _gaps(images, neighbours)
    return (first / second.clamp(min=_EXACT)).sqrt().masked_fill(crowded, 1).masked_fill(first < _EXACT, 0)
