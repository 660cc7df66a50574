"""What a set remembers of its source."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.files import cache_folder, digest
from boildown.data.corpus import Part
from boildown.data.dataset import Data
from boildown.data.holdout import rounded_down
from boildown.data.keeping import keep, kept


@dataclass(frozen=True)
class Origin:
    """Which images a set was made from, so that it is never scored on them. No field points to one image."""

    fingerprints: list[str]  # Of the training splits.
    thresholds: list[int] | None  # No training image's hash is below its class's. None if nothing was held out.
    exact: InitVar[list[int] | None] = None  # Format 1's thresholds, which give hashes away and so are never saved.

    def __post_init__(self, exact: list[int] | None) -> None:
        object.__setattr__(self, "exact", exact)

    @staticmethod
    def of(data: Data, classes: int) -> "Origin":
        """`classes` counts the set's, which are the data's and then those that only a memory has.

        The training images' hashes go to the cache, which stays with its owner when the set is shared.
        """
        keep(_record(data.train.fingerprint), data.train.part.hashes.astype(np.uint32))
        thresholds = data.corpus.thresholds
        return Origin([data.train.fingerprint], thresholds and thresholds + [0] * (classes - len(thresholds)))

    @staticmethod
    def anonymous(data: Data) -> "Origin":
        """For a private set. A random name stands for the fingerprint, and only the owner's cache can resolve it."""
        name = secrets.token_hex(16)
        keep(_record(name), data.train.part.hashes.astype(np.uint32))
        keep(_record(name + data.train.fingerprint), np.zeros(0))
        return Origin([name], data.corpus.thresholds)

    def is_other_than(self, data: Data) -> bool:
        """Whether this cache knows that an anonymous origin had other training images or labels."""
        (name,) = self.fingerprints
        return _record(name).exists() and not _record(name + data.train.fingerprint).exists()

    @staticmethod
    def stored(content: Mapping[str, Any]) -> "Origin":
        if "holdout" not in content:
            return Origin(content["fingerprints"], content["thresholds"])
        exact = content["holdout"]
        return Origin(content["fingerprints"], exact and [rounded_down(threshold) for threshold in exact], exact)

    @staticmethod
    def joined(parts: Sequence[tuple["Origin", list[str], list[int]]], classes: list[str]) -> "Origin":
        """Each part is a set's origin, its class names and the labels that it has images for.

        An image stays held out only if every set with its class held it out.
        """
        fingerprints = list(dict.fromkeys(mark for origin, _, _ in parts for mark in origin.fingerprints))
        if all(origin.thresholds is None for origin, _, _ in parts):
            return Origin(fingerprints, None)
        lowest: dict[str, int] = {}
        for origin, names, labels in parts:
            for c in labels:
                threshold = origin.thresholds[c] if origin.thresholds else 0
                lowest[names[c]] = min(threshold, lowest.get(names[c], threshold))
        return Origin(fingerprints, [lowest.get(name, 0) for name in classes])

    def below_thresholds(self, part: Part) -> np.ndarray:
        """[n] booleans: the images that the file alone proves were not trained on. `part` has the set's labels."""
        thresholds = vars(self)["exact"] or self.thresholds
        return part.hashes < (np.array(thresholds)[part.labels] if thresholds else 0)

    def trained_on(self, part: Part) -> np.ndarray | None:
        """[n] booleans: the very images that the set was made from. None unless this cache saw it made."""
        records = [hashes for mark in self.fingerprints if (hashes := kept(_record(mark))) is not None]
        whole = records and len(records) == len(self.fingerprints)
        return np.isin(part.hashes, np.concatenate(records)) if whole else None


def _record(fingerprint: str) -> Path:
    return cache_folder("origins") / f"{digest(fingerprint)}.npy"
