"""The standard selectors. Each takes centred [n, d] rows and a count of at most n."""

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Selection
from boildown.ops.clustering import kmeans, nearest, squared_distances

_TILE = 512  # A tile of the kernel this wide stays in cache.


def _even(indices: Tensor) -> Selection:
    return Selection(indices, torch.full((len(indices),), 1 / len(indices), dtype=torch.float64))


def _by_territory(rows: Tensor, indices: Tensor) -> Selection:
    """Weigh each pick by the share of rows that lie nearest to it."""
    return Selection(indices, nearest(rows, rows[indices]).bincount(minlength=len(indices)).double() / len(rows))


def random(rows: Tensor, count: int, rng: Generator) -> Selection:
    return _even(torch.randperm(len(rows), generator=rng)[:count])


def herding(rows: Tensor, count: int, rng: Generator) -> Selection:
    """Add the row that brings the mean of the picks closest to the mean of all."""
    cost, picks = rows.square().sum(1), []
    for _ in range(count):
        picks.append(pick := int(cost.argmin()))
        cost.addmv_(rows, rows[pick], alpha=2)[pick] = torch.inf
    return _even(torch.tensor(picks))


def kernel_herding(
    rows: Tensor, count: int, rng: Generator, bandwidth: float, weights: Tensor | None = None, taken: int = 0
) -> Selection:
    """Herding in the feature space of a Gaussian kernel: each pick lowers the discrepancy most.

    With `weights`, the aim is the weighted mean. The first `taken` rows count as earlier picks.
    """
    weights = torch.ones_like(rows[:, 0]) if weights is None else weights
    rows = rows / bandwidth
    half_length, ones = rows.square().sum(1, keepdim=True) / 2, torch.ones_like(rows[:, :1])
    # With these two columns added, one matrix product gives -|x - y|^2 / 2.
    left, right = torch.cat([rows, -half_length, ones], 1), torch.cat([rows, ones, -half_length], 1)
    mean_kernel = torch.zeros(len(rows), dtype=torch.float64)
    for i in range(0, len(rows), _TILE):
        for j in range(i, len(rows), _TILE):  # The kernel is symmetric, so half of it will do.
            tile = (left[i : i + _TILE] @ right[j : j + _TILE].T).clamp_(-80, 0).exp_()
            mean_kernel[i : i + _TILE] += tile @ weights[j : j + _TILE]
            if j > i:
                mean_kernel[j : j + _TILE] += weights[i : i + _TILE] @ tile
    mean_kernel /= weights.sum()
    crowding, picks = torch.zeros_like(mean_kernel), []
    for k in range(taken + count):
        picks.append(pick := k if k < taken else int(((k + 1) * mean_kernel - crowding).argmax()))
        crowding.add_((left @ right[pick]).clamp_(-80, 0).exp_())[pick] = torch.inf
    return _even(torch.tensor(picks[taken:]))


def kcenter(rows: Tensor, count: int, rng: Generator) -> Selection:
    """Start nearest the mean, and keep adding the row farthest from all picks."""
    lengths = rows.square().sum(1)
    gaps, picks = torch.full_like(lengths, torch.inf), [int(lengths.argmin())]
    while len(picks) < count:
        gaps = gaps.minimum(torch.addmv(lengths + lengths[picks[-1]], rows, rows[picks[-1]], alpha=-2))
        gaps[picks[-1]] = -torch.inf
        picks.append(int(gaps.argmax()))
    return _by_territory(rows, torch.tensor(picks))


def nearest_to_centres(rows: Tensor, count: int, rng: Generator) -> Selection:
    """The unused row nearest each k-means centre."""
    centres, _ = kmeans(rows, count, rng)
    picks: list[int] = []
    for some in centres.split(64):
        for gaps in squared_distances(some, rows):
            gaps[picks] = torch.inf
            picks.append(int(gaps.argmin()))
    return _by_territory(rows, torch.tensor(picks))
