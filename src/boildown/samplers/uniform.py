"""Every real example is equally welcome."""

from typing import final

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Sampler
from boildown.core.randomness import quantiles


@final
class Uniform(Sampler):
    def draw(self, candidates: Tensor, prior: Tensor | None, count: int, rng: Generator) -> tuple[Tensor, Tensor]:
        # One pick from each of `count` equal stretches. Candidates come class by class, so each gets its exact share.
        points = (torch.arange(count) + torch.rand(count, generator=rng, dtype=torch.float64)) / count
        if prior is not None:
            picks = quantiles(prior, points)
        elif len(candidates) > 8 * count:
            picks = (points * len(candidates)).long().clamp(max=len(candidates) - 1)
        else:  # A shuffle costs little here, and repeats no image.
            picks = torch.randperm(len(candidates), generator=rng)[torch.arange(count) % len(candidates)]
        return candidates[picks], torch.ones(count)
