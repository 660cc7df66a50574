"""Whether a set beats a random subset: the outcome, and a sentence that says it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Score = Mapping[str, Any]  # Has `mean` and `balanced`.
_UNEQUAL = 1.5  # The largest test class over the smallest, from which plain accuracy flatters.
_CONFIDENCE = 0.95  # One-sided, so a set with no true gain is called better one time in twenty at most.


class Spread(NamedTuple):
    """How much the score of one network on one random subset varies."""

    variance: float
    degrees: int  # Of freedom behind that estimate; 0 if there is none.

    @staticmethod
    def within(groups: Sequence[Sequence[float]]) -> "Spread":
        """Each group holds repeats of one training, on different subsets."""
        degrees = sum(len(group) - 1 for group in groups if group)
        squares = sum(len(group) * statistics.pvariance(group) for group in groups if group)
        return Spread(squares / max(1, degrees), degrees)


def measure_for(test_counts: Sequence[int]) -> str:
    """The key of a score to judge by."""
    present = [count for count in test_counts if count]
    return "balanced" if max(present) > _UNEQUAL * min(present) else "mean"


def judge(
    ours: Score,
    random: Score,
    spread: Spread,
    test_counts: Sequence[int],
    test_pictures: Sequence[int],
    subject: str = "This set",
) -> dict[str, str]:
    """Return `outcome`, `verdict` and `judged_by`.

    The gap counts if the luck of a draw and of the test split cannot explain it.

    Args:
        random: Averaged over `random["runs"]` draws. The set counts as one more draw, however many networks it trained.
        test_counts: Test images in each class.
        test_pictures: How many different pictures those are.
    """
    measure = measure_for(test_counts)
    gap, present = ours[measure] - random[measure], [count for count in test_pictures if count]
    size = len(present) ** 2 / sum(1 / count for count in present) if measure == "balanced" else sum(present)
    sampling = sum(score[measure] * (1 - score[measure]) for score in (ours, random)) / size
    luck = spread.variance * (1 + 1 / random["runs"])
    margin = math.inf
    if spread.degrees:
        margin = math.hypot(_t(spread.degrees) * math.sqrt(luck), _t(math.inf) * math.sqrt(sampling))
    kind = " balanced accuracy" if measure == "balanced" else ""
    figures = f"{ours[measure]:.1%}{kind} against {random[measure]:.1%} for a random subset of the same storage"
    if abs(gap) > margin:
        outcome = "better" if gap > 0 else "worse"
        sentence = f"{subject} is {100 * abs(gap):.1f} points {outcome} than random: {figures}."
    else:
        outcome, lowered = "unclear", subject[0].lower() + subject[1:]
        doubt = f"luck alone can give {100 * margin:.1f} points" if margin < 1 else "so few runs cannot rule out luck"
        sentence = f"It is unclear whether {lowered} beats random: {figures}, and {doubt}."
    return {"outcome": outcome, "verdict": sentence, "judged_by": measure}


def _t(degrees: float) -> float:
    from scipy.special import stdtrit  # Late, as most commands never need it.

    return float(stdtrit(min(degrees, 1e9), _CONFIDENCE))
