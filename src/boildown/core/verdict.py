"""Whether a set beats random, in one sentence."""

import math
from collections.abc import Mapping
from typing import Any


def verdict(score: Mapping[str, Any], random: Mapping[str, Any], test_images: int, subject: str = "This set") -> str:
    """A gap counts when it is twice its standard error, from both the runs and the finite test split."""
    variance = sum(s["std"] ** 2 / s["runs"] + s["mean"] * (1 - s["mean"]) / test_images for s in (score, random))
    gap, noise = score["mean"] - random["mean"], 2 * math.sqrt(variance)
    figures = f"{score['mean']:.1%} against {random['mean']:.1%} for a random subset of the same storage"
    if gap > noise:
        return f"{subject} is {100 * gap:.1f} points better than random: {figures}."
    return f"{subject} is no better than random: {figures}" + (", a gap within the noise." if gap > 0 else ".")
