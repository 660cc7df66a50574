"""The Gaussian mechanism, on sums over the data. The guarantee rests on this file."""

import logging
import math
import os
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
lazy from scipy.optimize import brentq

from boildown.core.progress import announce

# A larger budget gets this one's noise. With the smallest delta it needs tails of 22 deviations, and float64 gives 37.
MOST_EPSILON = 100.0
_MARGIN = 1.0001  # On the noise. It covers the solver's tolerance, and rounding in the sums.
_REDRAWN = 2.0**-12
_GRID = 1024  # Steps in one standard deviation of the noise.
_CHUNK = 64


def noise_multiplier(epsilon: float, delta: float) -> float:
    """The noise that makes one sum of sensitivity 1 (epsilon, delta)-private."""

    delta_eps_mu = _accountant()
    mu = brentq(lambda mu: delta_eps_mu(eps=min(epsilon, MOST_EPSILON), mu=mu) - delta, 1e-300, 100, xtol=1e-300)
    return _MARGIN / mu


def epsilon_of(multiplier: float, delta: float) -> float:
    """Undoes `noise_multiplier`, with its margin, for a noise whose epsilon is in the accountant's range."""
    delta_eps_mu, least = _accountant(), 1e-3

    def excess(epsilon: float) -> float:
        return delta_eps_mu(eps=epsilon, mu=_MARGIN / multiplier) - delta

    return least if excess(least) <= 0 else brentq(excess, least, 4 * MOST_EPSILON)


def _accountant() -> Callable[..., float]:
    """Opacus is slow to import, and would set up the root logger if that had no handler."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        from opacus.accountants.analysis.gdp import delta_eps_mu
    finally:
        logging.root.removeHandler(placeholder)
    return delta_eps_mu


def secure_uniform(count: int) -> Tensor:
    """float64 values strictly between 0 and 1, from the system's source of randomness.

    One draw has 52 bits. A small value is drawn again within its interval, so that there is no least value.
    """
    bits = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)
    values = torch.from_numpy((bits + 0.5) / 2**52)
    if (small := values < _REDRAWN).any():
        values[small] = _REDRAWN * secure_uniform(int(small.sum()))
    return values


def secure_normal(count: int) -> Tensor:
    """Both tails come from the lower one, where floats are dense."""
    return torch.special.ndtri(secure_uniform(count) / 2) * torch.where(secure_uniform(count) < 0.5, 1, -1)


def clipped(rows: Tensor) -> Tensor:
    """Rows of length at most 1. One that is not finite becomes zero."""
    lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return (rows / lengths.clamp(min=1)).where(lengths.isfinite(), 0)


def noised(sums: Tensor, deviation: float) -> Tensor:
    """Rounding to a coarse grid wipes out the low bits, which floating-point noise does not hide."""
    noise = secure_normal(sums.numel()).view(sums.shape)
    return ((sums / deviation + noise) * _GRID).round() * (deviation / _GRID)


class Curator:
    """Answers questions about the data until their shares of the budget add up to 1.

    A share s gets noise of `multiplier` / sqrt(s). Gaussian mechanisms compose so that all the answers together are
    exactly as private as one with `multiplier`, even if each question depends on earlier answers.
    """

    def __init__(
        self, inputs: Callable[[Tensor], Tensor], labels: Tensor, units: Tensor, classes: int, multiplier: float
    ) -> None:
        """`inputs` looks images up by index. `units` numbers them from 0, alike for those that come and go together."""
        self._inputs, self._labels, self._units = inputs, labels, units
        self._weights = 1 / units.bincount().double()[units]  # A unit's images weigh 1 together.
        self.classes, self.multiplier, self.spent = classes, multiplier, 0.0

    def deviation(self, share: float) -> float:
        return self.multiplier / math.sqrt(share)

    def counts(self, share: float) -> Tensor:
        """[classes] noisy numbers of units."""
        return self._released(self._weights.new_zeros(self.classes).index_add_(0, self._labels, self._weights), share)

    def sums(
        self, statistic: Callable[[Tensor], Tensor], width: int, share: float, rate: float = 1.0, pooled: bool = False
    ) -> Tensor:
        """[classes, width] noisy sums of the clipped statistic, or [1, width] if `pooled`.

        Args:
            statistic: Maps inputs to [n, width], each row from its own input alone.
            rate: Each unit's chance of being looked at. It saves time, and no privacy is claimed for it.
        """
        sums = torch.zeros(1 if pooled else self.classes, width, dtype=torch.float64)
        chosen = (secure_uniform(len(self._units)) < rate)[self._units].nonzero()[:, 0]
        for start in range(0, len(chosen), _CHUNK):
            announce("Releasing", self.spent + share * start / len(chosen))
            index = chosen[start : start + _CHUNK]
            rows = clipped(statistic(self._inputs(index)).float()).cpu().double()
            places = torch.zeros_like(index) if pooled else self._labels[index]
            sums.index_add_(0, places, rows.mul_(self._weights[index, None]))
        return self._released(sums, share) / rate

    def _released(self, sums: Tensor, share: float) -> Tensor:
        self.spent += share
        if self.spent > 1 + 1e-9:
            raise RuntimeError("The privacy budget is spent.")
        return noised(sums, self.deviation(share)).float()
