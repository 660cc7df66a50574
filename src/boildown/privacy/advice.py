"""Warn of a budget that the data is too small for. This reads true counts, so it goes to the log and into no file."""

import logging
import math

import numpy as np

from boildown.core.errors import first_few
from boildown.data.dataset import Data
from boildown.data.units import unit_name, units_of
from boildown.privacy.mechanism import noise_multiplier

log = logging.getLogger(__name__)
_SUGGESTED = (0.1, 0.3, 1, 2, 3, 5, 8, 10)


def advise(data: Data, epsilon: float, delta: float, noise_length: float) -> None:
    """`noise_length` is that of a class's sum at a multiplier of 1. A class with fewer units is drowned in it."""
    units, noun = units_of(data.train.part), f"{unit_name(data.corpus)}s"
    counts = np.bincount(data.train.part.labels, 1 / np.bincount(units)[units], len(data.classes))

    def needed(epsilon: float) -> int:
        return math.ceil(noise_length * noise_multiplier(epsilon, delta))

    if len(small := np.flatnonzero(counts < needed(epsilon))):
        enough = next((more for more in _SUGGESTED if needed(more) <= counts.min()), None)
        log.warning(
            "At epsilon %g, noise will outweigh classes of fewer than %s training %s: %s. Add %s, or join or leave out "
            "those classes. %s",
            epsilon,
            f"{needed(epsilon):,}",
            noun,
            first_few([f"{data.classes[c]} ({counts[c]:,.0f})" for c in small]),
            noun,
            f"An epsilon of {enough:g} would be enough." if enough else "No epsilon that means much would be enough.",
        )
    if delta * counts.sum() > 1:
        log.warning(
            "A delta of %g is large for %s %s. Pass a --delta under one over their number.",
            delta,
            f"{counts.sum():,.0f}",
            noun,
        )
