"""The facts that `distill` gives about a run. Accuracies are fractions."""

from typing import Literal, NotRequired, TypedDict

Outcome = Literal["better", "worse", "unclear"]
Measure = Literal["mean", "balanced"]


class Privacy(TypedDict):
    epsilon: float
    delta: float
    unit: Literal["image", "group"]


class NetworkCheck(TypedDict):
    accuracy: float
    random: float
    selector: float | None


class Figures(TypedDict):
    """One network's scores, or their mean, in the measure that the verdict is judged by."""

    network: str
    accuracy: float
    random: float  # The mean of the draws, which have the same kind of labels as the set.
    draws: int
    beaten: int  # Draws that score below the set.
    hard_random: float | None  # For a set with soft labels, the draws without them.
    selector: float | None
    full: float | None  # On all the data.
    kept: float | None  # `accuracy` over `full`.


class Check(TypedDict):
    verdict: str
    outcome: Outcome
    judged_by: Measure
    protocol: str
    networks: list[str]
    mirrored: bool
    shortened: bool
    test_images: int
    accuracy: float
    balanced: float
    random: float
    random_balanced: float
    selector: str
    selector_networks: list[str]
    selector_accuracy: float
    selector_balanced: float
    by_network: dict[str, NetworkCheck]
    figures: list[Figures]
    kernel: NotRequired[float]


class Summary(TypedDict, total=False):
    """It is empty for a set that was loaded."""

    path: str | None
    grid: str | None
    protocol: str
    steps: int
    seconds: float
    seconds_per_step: float
    examples: int
    stored_values: int
    near_copies_moved: int
    privacy: Privacy | None
    check: Check | None
