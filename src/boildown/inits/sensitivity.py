"""Coresets by sensitivity sampling (Tukan, Maalouf and Osadchy, 2023), in time linear in the rows."""

import math

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Selection

_CHUNK = 4096
_MOST_FREQUENCIES = 32


def priority_sample(scores: Tensor, count: int, rng: Generator) -> Selection:
    """Draw distinct rows, favouring high scores, with weights that make weighted sums unbiased for the mean.

    This is priority sampling (Duffield, Lund and Thorup, 2007). Independent draws would repeat rows.
    """
    scores = scores.double()
    priorities = scores / (1 - torch.rand(len(scores), generator=rng, dtype=torch.float64))
    top = priorities.topk(min(count + 1, len(scores)))
    threshold = top.values[count] if count < len(scores) else 0.0
    picks = top.indices[:count]
    return Selection(picks, (threshold / scores[picks]).clamp(min=1) / len(scores))


def lightweight_scores(rows: Tensor) -> Tensor:
    """Half uniform, half in proportion to squared distance from the mean. `rows` are centred."""
    gaps = rows.norm(dim=1).double().square()
    return 0.5 / len(rows) + (0.5 * gaps / gaps.sum() if gaps.any() else torch.full_like(gaps, 0.5 / len(rows)))


def lightweight_coreset(rows: Tensor, count: int, rng: Generator) -> Selection:
    return priority_sample(lightweight_scores(rows), count, rng)


def median_distance(rows: Tensor, rng: Generator) -> float:
    gaps = torch.pdist(rows[torch.randperm(len(rows), generator=rng)[:512]])
    return float(gaps[gaps > 0].median()) if gaps.any() else 1.0


def fourier_features(rows: Tensor, frequencies: int, bandwidth: float, rng: Generator) -> Tensor:
    """Rows whose products estimate 1 + a Gaussian kernel. The 1 keeps every product non-negative."""
    directions = torch.randn(rows.shape[1], frequencies, generator=rng).to(rows) / bandwidth
    features = rows.new_ones(len(rows), 2 * frequencies + 1)
    for part, into in zip(rows.split(_CHUNK), features.split(_CHUNK), strict=True):
        phase = part @ directions
        into[:, 1:] = torch.cat([phase.cos(), phase.sin()], dim=1) / math.sqrt(frequencies)
    return features


def lewis_weights(matrix: Tensor, rounds: int = 20, tolerance: float = 1e-3) -> Tensor:
    """The l1 Lewis weights: they sum to the rank, and bound each row's share of |matrix @ u|_1 for every u."""
    weights = torch.ones(len(matrix), dtype=torch.float64)
    for _ in range(rounds):
        gram = weights.new_zeros(matrix.shape[1], matrix.shape[1])
        for part, weight in zip(matrix.split(_CHUNK), weights.split(_CHUNK), strict=True):
            scaled = part * weight.rsqrt()[:, None]
            gram.addmm_(scaled.T, scaled)
        values, vectors = torch.linalg.eigh(gram)
        spanned = values > 1e-11 * values[-1]
        root = vectors[:, spanned] * values[spanned].rsqrt()
        before = weights
        weights = torch.cat([(part.double() @ root).norm(dim=1) for part in matrix.split(_CHUNK)]).clamp_(min=1e-100)
        if (weights / before - 1).abs().max() < tolerance:
            break
    return weights


def ntk_coreset(rows: Tensor, count: int, rng: Generator, bandwidth: float | None = None) -> Selection:
    """Sample by the l1 sensitivity of a Gaussian kernel density, through random Fourier features."""
    # With as many features as rows every score would be 1, so keep the features far fewer.
    frequencies = max(1, min(_MOST_FREQUENCIES, len(rows) // 16))
    features = fourier_features(rows, frequencies, bandwidth or median_distance(rows, rng), rng)
    return priority_sample(lewis_weights(features), count, rng)
