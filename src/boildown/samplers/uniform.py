"""Every real example is equally welcome."""

from typing import final

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Sampler
from boildown.core.randomness import categorical


@final
class Uniform(Sampler):
    def draw(self, candidates: Tensor, prior: Tensor | None, count: int, rng: Generator) -> tuple[Tensor, Tensor]:
        if prior is not None:
            picks = categorical(prior, count, rng)
        elif len(candidates) > 64 * count:  # Repeats are rare here, and a shuffle would cost more than the batch.
            picks = torch.randint(len(candidates), (count,), generator=rng)
        else:
            picks = torch.randperm(len(candidates), generator=rng)[torch.arange(count) % len(candidates)]
        return candidates[picks], torch.ones(count)
