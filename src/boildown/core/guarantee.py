"""The guarantee that a private set carries: its epsilon, delta and unit. Needs no torch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

_UNITS = {"image": "one image", "group": "one named group of images"}


def composed(parts: Sequence[Mapping[str, Any] | None]) -> dict[str, Any] | None:
    """The guarantee of several sets together. Their sources may share images, so the budgets add up.

    There is none if a part has none, or if their units differ.
    """
    private = [part for part in parts if part]
    if len(private) < len(parts) or len({part["unit"] for part in private}) != 1:
        return None
    total = {key: math.fsum(part[key] for part in private) for key in ("epsilon", "delta")}
    return total | {"unit": private[0]["unit"]} if total["delta"] < 1 else None


def in_words(privacy: Mapping[str, Any]) -> str:
    return (
        f"Differentially private, with epsilon {privacy['epsilon']:g} and delta {privacy['delta']:g}. "
        f"The unit is {_UNITS[privacy['unit']]}. The class names and the image shape are public."
    )


def is_sound(privacy: Mapping[str, Any]) -> bool:
    return 0 < privacy["epsilon"] < math.inf and 0 < privacy["delta"] < 1 and privacy["unit"] in _UNITS
