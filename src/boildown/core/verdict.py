"""Whether a set beats the average random subset: the outcome, a sentence that says it, and the table behind that."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

lazy from scipy.special import stdtrit

from boildown.core.summary import Figures, Measure

_UNEQUAL = 1.5  # The largest test class over the smallest, from which plain accuracy flatters.
_CONFIDENCE = 0.975  # One-sided, for each of two looks, so that false claims stay under one in twenty.


class Spread(NamedTuple):
    """How much a score varies by luck."""

    variance: float
    degrees: float = math.inf  # Of freedom behind that estimate; 0 if there is none.

    @staticmethod
    def within(groups: Sequence[Sequence[float]]) -> Spread:
        """Each group holds repeats of one training."""
        degrees = sum(len(group) - 1 for group in groups if group)
        squares = sum(len(group) * statistics.pvariance(group) for group in groups if group)
        return Spread(squares / max(1, degrees), degrees)

    def of_mean(self, runs: int) -> Spread:
        return Spread(self.variance / runs, self.degrees)

    def reach(self) -> float:
        """How far this luck alone can move a score."""

        return float(stdtrit(min(self.degrees, 1e9), _CONFIDENCE)) * math.sqrt(self.variance)


def measure_for(test_counts: Sequence[int]) -> Measure:
    """The key of a score to judge by."""
    present = [count for count in test_counts if count]
    return "balanced" if max(present) > _UNEQUAL * min(present) else "mean"


def margin(images: Spread, own: Spread, draws: Spread) -> float:
    """The largest gap that luck can explain: the test split's, that of the set's trainings, and the draws'.

    The first two combine as in Welch's test. That would be too bold for the draws, as their number grows when in doubt.
    """
    if not (own.degrees and draws.degrees):
        return math.inf
    variance, doubt = images.variance + own.variance, own.variance**2 / own.degrees
    return math.hypot(Spread(variance, variance**2 / doubt if doubt else math.inf).reach(), draws.reach())


def judge(
    ours: float, random: float, beaten: int, draws: int, margin: float, measure: Measure, subject: str = "This set"
) -> dict[str, str]:
    """Return `outcome`, `verdict` and `judged_by`. `random` is the mean of `draws` random subsets."""
    gap, kind = ours - random, " balanced accuracy" if measure == "balanced" else ""
    figures = f"{ours:.1%}{kind} against {random:.1%} for the average random subset of the same storage"
    if abs(gap) > margin:
        outcome = "better" if gap > 0 else "worse"
        sentence = f"{subject} is {100 * abs(gap):.1f} points {outcome} than random: {figures}."
    else:
        outcome = "unclear"
        doubt = "luck could explain that gap" if margin < math.inf else "so few runs cannot rule out luck"
        sentence = f"It is unclear whether {uncapitalised(subject)} beats random: {figures}, and {doubt}."
    return {"outcome": outcome, "verdict": f"{sentence} It beats {beaten} of {draws} draws.", "judged_by": measure}


def cost_of_privacy(ours: float, random: float) -> str:
    """Real images are no choice for whoever needs a guarantee, so their lead is a price."""
    return (
        f"Privacy costs {100 * (random - ours):.1f} points at this size: the set scores {ours:.1%}, and the average "
        f"random subset, which has no guarantee, {random:.1%}."
    )


def uncapitalised(text: str) -> str:
    return text[0].lower() + text[1:]


def short_name(network: str) -> str:
    """Without where it comes from."""
    return network.rpartition(":")[2].rpartition("/")[2]


def figure_table(
    figures: Sequence[Figures], measure: Measure, selector: str
) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """The header and rows that hold every figure of a verdict, with a column for each network."""
    soft = any(column["hard_random"] is not None for column in figures)
    lines = {
        "This set": "{accuracy:.1%}",
        "Random subset, soft labels" if soft else "Random subset": "{random:.1%}",
        "Gain in points": "{gain:+.1f}",
        "Draws beaten": "{beaten} of {draws}",
        "Random subset, hard labels": "{hard_random:.1%}",
        f"Picks of {selector}": "{selector:.1%}",
        "All the data": "{full:.1%}",
        "Share of that kept": "{kept:.1%}",
    }
    rows = [(title, *(_cell(template, column) for column in figures)) for title, template in lines.items()]
    corner = "Balanced accuracy" if measure == "balanced" else "Accuracy"
    return (corner, *(short_name(column["network"]) for column in figures)), [row for row in rows if any(row[1:])]


def _cell(template: str, column: Mapping[str, Any]) -> str:
    """It is empty where the figure is not known."""
    known = {name: value for name, value in column.items() if value is not None}
    try:
        return template.format(**known, gain=100 * (column["accuracy"] - column["random"]))
    except KeyError:
        return ""
