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
