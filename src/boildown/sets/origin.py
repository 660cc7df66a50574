"""What a set remembers of its source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boildown.data.dataset import Data


@dataclass(frozen=True)
class Origin:
    """Which images a set was made from, so that it is never scored on them. It holds no path."""

    fingerprints: list[str]  # Of the training splits.
    holdout: list[int] | None  # Each class's threshold, if the test split was held out.

    @staticmethod
    def of(data: Data, classes: int) -> "Origin":
        """`classes` counts the set's, which are the data's and then those that only a memory has."""
        thresholds = data.corpus.thresholds
        return Origin([data.train.fingerprint], thresholds and thresholds + [0] * (classes - len(thresholds)))

    @staticmethod
    def stored(content: Mapping[str, Any]) -> "Origin":
        return Origin(**content)

    @staticmethod
    def joined(parts: Sequence[tuple["Origin", list[str], list[int]]], classes: list[str]) -> "Origin":
        """Each part is a set's origin, its class names and the labels that it has images for.

        An image stays held out only if every set with its class held it out.
        """
        fingerprints = list(dict.fromkeys(mark for origin, _, _ in parts for mark in origin.fingerprints))
        if all(origin.holdout is None for origin, _, _ in parts):
            return Origin(fingerprints, None)
        lowest: dict[str, int] = {}
        for origin, names, labels in parts:
            for c in labels:
                threshold = origin.holdout[c] if origin.holdout else 0
                lowest[names[c]] = min(threshold, lowest.get(names[c], threshold))
        return Origin(fingerprints, [lowest.get(name, 0) for name in classes])
