"""Random streams derived from a seed and a purpose, so that no random state is ever saved."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

import torch
from torch import Generator, Tensor

from boildown.core.files import digest
from boildown.core.hardware import copied
from boildown.core.tape import current_tape


def stream(seed: int, *purpose: str | int) -> Generator:
    """Return a CPU generator that depends on its arguments alone."""
    return Generator().manual_seed(int(digest(seed, *purpose)[:15], 16))


def below(limit: int, rng: Generator) -> int:
    """Draw one integer from 0 to `limit` - 1."""
    return _taped(lambda rng: int(torch.randint(limit, (), generator=rng)), rng, lambda choice: choice)


def drawn(draw: Callable[[Generator], Tensor], rng: Generator, device: torch.device) -> Tensor:
    """`draw(rng)` on the device. A replay of the work around it draws again."""
    return _taped(draw, rng, partial(copied, device=device))


def _taped[Drawn: (Tensor, int)](
    draw: Callable[[Generator], Drawn], rng: Generator, place: Callable[[Drawn], Drawn]
) -> Drawn:
    if (tape := current_tape()) and tape.playing:
        return cast(Drawn, next(tape.playing).value)
    value = place(draw(rng))
    if tape:
        tape.note(draw, rng, value)
    return value


@contextmanager
def as_global(rng: Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators, the CPU's and `device`'s, inside the block, for code that takes none."""
    generators, seed = [torch.default_generator], below(2**62, rng)
    if device is not None and device.type == "cuda":
        torch.cuda.init()  # Until then there are no generators.
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def categorical(probabilities: Tensor, count: int, rng: Generator) -> Tensor:
    """Draw with replacement. Unlike `torch.multinomial`, this takes any number of categories."""
    return quantiles(probabilities, torch.rand(count, generator=rng, dtype=torch.float64))


def quantiles(probabilities: Tensor, points: Tensor) -> Tensor:
    """The category in which each of `points`, from 0 to 1, falls."""
    edges = probabilities.cumsum(0, dtype=torch.float64)
    return torch.searchsorted(edges, points * edges[-1], right=True).clamp_(max=len(edges) - 1)
