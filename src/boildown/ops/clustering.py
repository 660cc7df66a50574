"""Squared distances and k-means. scikit-learn's takes longer to import than this takes to run."""

import torch
from torch import Generator, Tensor

from boildown.core.randomness import below, categorical

_CHUNK = 1 << 22


def squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """Return [n, m]. Centre the rows first if they lie far from the origin."""
    return torch.addmm(left.square().sum(1)[:, None] + right.square().sum(1), left, right.T, alpha=-2).clamp_(min=0)


def spread_of(rows: Tensor) -> Tensor:
    """The root of their total variance. It is never 0."""
    return rows.var(0, correction=0).sum().sqrt().clamp(min=1e-9)


def class_means(rows: Tensor, labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    """[classes, d] weighted means. That of a class without rows is zero."""
    members = (torch.arange(classes, device=labels.device)[:, None] == labels) * weights.to(rows.dtype)
    return members / members.sum(1, keepdim=True).clamp(min=1e-9) @ rows


def nearest(rows: Tensor, centres: Tensor) -> Tensor:
    """Return the index of each row's nearest centre."""
    lengths, step = centres.square().sum(1), max(1, _CHUNK // len(centres))
    return torch.cat([torch.addmm(lengths, part, centres.T, alpha=-2).argmin(1) for part in rows.split(step)])


def kmeans(rows: Tensor, count: int, rng: Generator, rounds: int = 12) -> tuple[Tensor, Tensor]:
    """Return `count` centres and each row's cluster, by Lloyd's algorithm from a k-means++ start."""
    lengths, gaps = rows.square().sum(1), torch.full((len(rows),), torch.inf, dtype=rows.dtype)
    picks = [below(len(rows), rng)]
    while len(picks) < count:
        gaps = gaps.minimum((lengths - 2 * rows @ rows[picks[-1]] + lengths[picks[-1]]).clamp_(min=1e-30))
        picks.append(int(categorical(gaps, 1, rng)))
    centres = rows[picks]
    for _ in range(rounds):
        cluster = nearest(rows, centres)
        sizes = cluster.bincount(minlength=count)[:, None]
        centres = torch.where(sizes > 0, torch.zeros_like(centres).index_add_(0, cluster, rows) / sizes, centres)
    return centres, nearest(rows, centres)
