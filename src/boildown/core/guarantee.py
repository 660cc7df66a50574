"""What a set promises of privacy: an epsilon, a delta and a unit, or nothing. Needs no torch."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from boildown.core.errors import InputError

REAL_IMAGES = "This set holds real images from its source data. Share it only as you would share that data."
USUAL_DELTA = 1e-5
_EPSILONS, _DELTAS = (1e-3, 1e9), (1e-30, 0.1)
UNITS = {"image": "one image", "group": "one named group of images"}


def parse_guarantee(epsilon: Any, delta: Any) -> dict[str, float] | None:
    """The options as numbers, or None if the run is not private."""
    if epsilon is None:
        if delta != USUAL_DELTA:
            raise InputError("--delta alone does not make a run private. Add --epsilon, such as --epsilon 1.")
        return None
    for name, value, limits, usual in (("epsilon", epsilon, _EPSILONS, 1), ("delta", delta, _DELTAS, USUAL_DELTA)):
        if isinstance(value, bool) or not (isinstance(value, Real) and limits[0] <= float(value) <= limits[1]):
            raise InputError(
                f"{name} must be a number from {limits[0]:g} to {limits[1]:g}, not {value!r}. Try {usual:g}."
            )
    return {"epsilon": float(epsilon), "delta": float(delta)}


def in_words(privacy: Mapping[str, Any]) -> str:
    return (
        f"Differentially private, with epsilon {privacy['epsilon']:g} and delta {privacy['delta']:g}. "
        f"The unit is {UNITS[privacy['unit']]}. The class names and the image shape are public."
    )


def is_sound(privacy: Mapping[str, Any]) -> bool:
    return 0 < privacy["epsilon"] < math.inf and 0 < privacy["delta"] < 1 and privacy["unit"] in UNITS
