"""Random streams derived from a seed and a purpose, so that no random state is ever saved."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Generator, Tensor

from boildown.core.files import digest


def stream(seed: int, *purpose: str | int) -> Generator:
    """Return a CPU generator that depends on its arguments alone."""
    return Generator().manual_seed(int(digest(seed, *purpose)[:15], 16))


def below(limit: int, rng: Generator) -> int:
    """Draw one integer from 0 to `limit` - 1."""
    return int(torch.randint(limit, (), generator=rng))


@contextmanager
def as_global(rng: Generator) -> Iterator[None]:
    """Seed torch's global CPU generator from `rng` inside the block, for code that takes no generator."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(below(2**62, rng))
        yield


def categorical(probabilities: Tensor, count: int, rng: Generator) -> Tensor:
    """Draw with replacement. Unlike `torch.multinomial`, this takes any number of categories."""
    return quantiles(probabilities, torch.rand(count, generator=rng, dtype=torch.float64))


def quantiles(probabilities: Tensor, points: Tensor) -> Tensor:
    """The category in which each of `points`, from 0 to 1, falls."""
    edges = probabilities.cumsum(0, dtype=torch.float64)
    return torch.searchsorted(edges, points * edges[-1], right=True).clamp_(max=len(edges) - 1)
