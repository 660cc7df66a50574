"""The facts that `distill` and `prune` give about a run. Accuracies are fractions."""

from typing import Literal, NotRequired, TypedDict

Outcome = Literal["better", "worse", "unclear"]
Measure = Literal["mean", "balanced"]


class Privacy(TypedDict):
    epsilon: float
    delta: float
    unit: Literal["image", "group"]


class Spent(TypedDict):
    epsilon: float  # By this run. It is 0 if a release was used again.
    total: Privacy | None  # By all the releases of this data that the ledger has.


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


class SizeScore(TypedDict):
    examples: int
    accuracy: float


class PruningCheck(TypedDict):
    """On the test split, in the measure that it is judged by."""

    protocol: str
    networks: list[str]
    mirrored: bool
    test_images: int
    judged_by: Measure
    accuracy: float
    random: float  # As many random images, with hard labels.
    soft_random: float | None
    full: float | None  # On all the data.
    kept: float | None  # `accuracy` over `full`.
    random_sizes: list[SizeScore]
    random_needed: int | None  # Random images that do as well. None if the largest of `random_sizes` does not.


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
    spent: Spent
    real: bool  # Whether the set holds real images.
    check: Check | PruningCheck | None
    # Of `prune`.
    verdict: str
    training_images: int
    per_class: dict[str, int]
    keep: float  # The share of the whole data's accuracy that was asked for.
    kept: float  # That share, on the validation images.
    reached: bool
