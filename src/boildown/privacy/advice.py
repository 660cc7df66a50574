"""Warn of a budget that the data is too small for.

Users act on advice, and the epsilon that they choose is stated in the file. So it comes from the noisy counts alone.
"""

import logging
import math
from collections.abc import Sequence
from typing import Any

from boildown.core.errors import first_few
from boildown.privacy.composition import Spend, composed
from boildown.privacy.mechanism import noise_multiplier

log = logging.getLogger(__name__)

_SUGGESTED = (0.1, 0.3, 1, 2, 3, 5, 8, 10)


def _needed(epsilon: float, delta: float, noise_length: float) -> int:
    """`noise_length` is that of a class's sum at a multiplier of 1. A class with fewer units is drowned in it."""
    return math.ceil(noise_length * noise_multiplier(epsilon, delta))


def state_need(unit: str, epsilon: float, delta: float, noise_length: float) -> None:
    """What can be said before anything is spent."""
    needed = f"{_needed(epsilon, delta, noise_length):,}"
    log.info("At epsilon %g, a class needs %s training %ss to stand out from the noise.", epsilon, needed, unit)


def state_total(earlier: list[Spend], privacy: dict[str, Any]) -> None:
    """Before more is spent on data that has paid before."""
    if not earlier:
        return
    before, after = composed(earlier), composed([*earlier, Spend(privacy, [])])
    if before and after:
        total = f"They add up to epsilon {before['epsilon']:g}, and this one brings the total to {after['epsilon']:g}"
    else:
        total = "With this one they have no total, as their units differ or their budgets are too large"
    log.warning(
        "Releases of this data so far: %d. %s. With --release FILE, further sets cost nothing.", len(earlier), total
    )


def advise(
    counts: Sequence[float], classes: Sequence[str], unit: str, epsilon: float, delta: float, noise_length: float
) -> None:
    """`counts` are the released numbers of units."""
    needed = _needed(epsilon, delta, noise_length)
    if small := [f"{name} (about {count:,.0f})" for name, count in zip(classes, counts, strict=True) if count < needed]:
        enough = next((more for more in _SUGGESTED if _needed(more, delta, noise_length) <= min(counts)), None)
        log.warning(
            "At epsilon %g, noise will outweigh classes of fewer than %s training %ss: %s. Add %ss, or join or leave "
            "out those classes. %s",
            epsilon,
            f"{needed:,}",
            unit,
            first_few(small),
            unit,
            f"An epsilon of {enough:g} may be enough."
            if enough
            else "No epsilon that means much is likely to be enough.",
        )
    if delta * sum(counts) > 1:
        total = f"{sum(counts):,.0f}"
        log.warning("A delta of %g is large for about %s %ss. Pass a --delta under one over that.", delta, total, unit)
