"""Importance sampling by loss (Tukan, Maalouf and Osadchy, 2023)."""

from typing import final

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Sampler
from boildown.core.randomness import categorical


@final
class ByLoss(Sampler):
    """Draws in proportion to each example's last known loss, mixed equally with the prior.

    The mix caps every weight at 2. Weights use the probabilities really drawn from, so stale scores cost
    variance but never bias. An example not yet seen counts as average.
    """

    listens = True
    scores: Tensor

    def __init__(self, examples: int) -> None:
        super().__init__(examples)
        self.register_buffer("scores", torch.full((examples,), torch.nan))

    def draw(self, candidates: Tensor, prior: Tensor | None, count: int, rng: Generator) -> tuple[Tensor, Tensor]:
        scores = self.scores.index_select(0, candidates)
        scores = scores.nan_to_num_(float(scores.nanmean().nan_to_num(1.0))).add_(1e-12)
        boost = scores.div_(2 * (scores.mean() if prior is None else (prior * scores).sum())).add_(0.5)
        picks = categorical(boost if prior is None else prior * boost, count, rng)
        return candidates[picks], 1 / boost[picks]

    def observe(self, index: Tensor, scores: Tensor) -> None:
        # An example can be drawn twice; taking the larger score keeps the result independent of thread order.
        usable = scores.float().cpu().nan_to_num(0.0, posinf=0.0).clamp(min=0, max=1e30)
        self.scores.scatter_reduce_(0, index, usable, "amax", include_self=False)
