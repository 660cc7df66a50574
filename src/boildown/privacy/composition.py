"""What several releases cost together. Each is one Gaussian mechanism, and those compose exactly."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from boildown.core.errors import InputError
from boildown.privacy.mechanism import MOST_EPSILON, epsilon_of, noise_multiplier


class Spend(NamedTuple):
    """The guarantee of a set or a release, and the random names of the releases behind it."""

    privacy: Mapping[str, Any] | None
    names: Collection[str]


def composed(spends: Sequence[Spend], disjoint: bool = False) -> dict[str, Any] | None:
    """The guarantee of all of them together. There is none if one has none, or if their units differ.

    Args:
        disjoint: Whether the user vouches that no unit is behind two of them.
    """
    if not all(spend.privacy for spend in spends):
        return None
    if len({spend.privacy["unit"] for spend in spends if spend.privacy}) != 1:
        return None
    spends = _not_covered(spends)
    parts, names = [dict(spend.privacy or {}) for spend in spends], [name for spend in spends for name in spend.names]
    if disjoint and len(set(names)) < len(names):
        raise InputError("Two of these sets rest on one release, so they have people in common. Leave --disjoint out.")
    epsilons, deltas = ([part[key] for part in parts] for key in ("epsilon", "delta"))
    if disjoint or len(parts) == 1:
        return parts[0] | {"epsilon": max(epsilons), "delta": max(deltas)}
    if math.fsum(epsilons) > MOST_EPSILON:  # Past the accountant's range, the plain sums still hold.
        total = {"epsilon": math.fsum(epsilons), "delta": math.fsum(deltas)}
        return parts[0] | total if total["delta"] < 1 else None
    multiplier = math.fsum(noise_multiplier(*pair) ** -2 for pair in zip(epsilons, deltas, strict=True)) ** -0.5
    return parts[0] | {"epsilon": _rounded_up(epsilon_of(multiplier, max(deltas))), "delta": max(deltas)}


def _not_covered(spends: Sequence[Spend]) -> list[Spend]:
    """One whose releases are all behind another adds nothing to it."""
    kept: list[Spend] = []
    for spend in sorted(spends, key=lambda spend: -len(spend.names)):
        if not (spend.names and any(set(spend.names) <= set(other.names) for other in kept)):
            kept.append(spend)
    return kept


def _rounded_up(epsilon: float) -> float:
    """To four digits."""
    step = 10.0 ** (math.floor(math.log10(epsilon)) - 3)
    return float(f"{math.ceil(epsilon / step) * step:.4g}")
