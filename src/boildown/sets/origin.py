"""What a set remembers of its source."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from boildown.core.files import cache_folder, digest
from boildown.data.classes import spelling_key
from boildown.data.corpus import Part
from boildown.data.dataset import Data
from boildown.data.holdout import rounded_down
from boildown.data.keeping import keep, kept
from boildown.data.rescaling import SourceScale

# How pictures were fitted to the set's size: scaled whole, cut from the centre, or each way for some merged parts.
Fit = Literal["whole", "centre", "mixed"]


@dataclass(frozen=True)
class Origin:
    """Which images a set was made from, so that it is never scored on them, and how they were read.

    No field points to one image.
    """

    fingerprints: list[str]  # Of the training splits. A private set has its releases' random names.
    thresholds: list[int] | None  # No training image's hash is below its class's. None if nothing was held out.
    exact: InitVar[list[int] | None] = None  # Format 1's thresholds, which give hashes away and so are never saved.
    fit: Fit = "whole"
    scale: SourceScale = field(default_factory=SourceScale)
    folders: bool | None = None  # Whether each class was a folder of its own name. None if that is not known.
    counts: list[int] | None = None  # The real images behind each class. A private set has the noisy numbers.

    def __post_init__(self, exact: list[int] | None) -> None:
        object.__setattr__(self, "exact", exact)

    @staticmethod
    def of(data: Data) -> Origin:
        Origin.remember(data.train.fingerprint, data.train.part)
        return Origin(
            [data.train.fingerprint],
            data.corpus.thresholds,
            scale=SourceScale.of(data.train.part, data.corpus.pixel_range),
            folders=_in_named_folders(data),
            counts=data.corpus.counts("train"),
        )

    @staticmethod
    def remember(name: str, part: Part) -> None:
        """The training images' hashes go to the cache, which stays with its owner when the set is shared."""
        keep(_record(name), part.hashes.astype(np.uint32))

    @staticmethod
    def stored(content: Mapping[str, Any]) -> Origin:
        exact = content.get("holdout")
        thresholds = exact and [rounded_down(one) for one in exact] if "holdout" in content else content["thresholds"]
        read = {name: content[name] for name in ("fit", "folders", "counts") if name in content}
        if "scale" in content:
            white, ends = content["scale"]["white"], content["scale"]["ends"]
            read["scale"] = SourceScale(white, ends and tuple(map(tuple, ends)))
        return Origin(content["fingerprints"], thresholds, exact, **read)

    @staticmethod
    def joined(parts: Sequence[tuple[Origin, list[str], list[int]]], classes: list[str]) -> Origin:
        """Each part is a set's origin, its class names and the labels that it has images for. They have one scale.

        An image stays held out only if every set with its class held it out.
        """
        origins, lowest, counts = [origin for origin, _, _ in parts], dict[str, int](), dict.fromkeys(classes, 0)
        for origin, names, labels in parts:
            for c in labels:
                counts[names[c]] += origin.counts[c] if origin.counts else 0
                threshold = origin.thresholds[c] if origin.thresholds else 0
                lowest[names[c]] = min(threshold, lowest.get(names[c], threshold))
        held_out, first = any(origin.thresholds for origin in origins), origins[0]
        return Origin(
            list(dict.fromkeys(mark for origin in origins for mark in origin.fingerprints)),
            [lowest.get(name, 0) for name in classes] if held_out else None,
            fit=first.fit if all(origin.fit == first.fit for origin in origins) else "mixed",
            scale=next((origin.scale for origin in origins if origin.scale.ends is None), first.scale),
            folders=first.folders if all(origin.folders == first.folders for origin in origins) else None,
            counts=list(counts.values()) if all(origin.counts for origin in origins) else None,
        )

    def with_unseen(self, classes: int) -> Origin:
        """With so many more classes, of which the source had no images."""
        none = [0] * classes
        return replace(
            self, thresholds=self.thresholds and self.thresholds + none, counts=self.counts and self.counts + none
        )

    def below_thresholds(self, part: Part) -> np.ndarray:
        """[n] booleans: the images that the file alone proves were not trained on. `part` has the set's labels."""
        thresholds = vars(self)["exact"] or self.thresholds
        return part.hashes < (np.array(thresholds)[part.labels] if thresholds else 0)

    def trained_on(self, part: Part) -> np.ndarray | None:
        """[n] booleans: the very images that the set was made from. None unless this cache saw it made."""
        records = [hashes for mark in self.fingerprints if (hashes := kept(_record(mark))) is not None]
        whole = records and len(records) == len(self.fingerprints)
        return np.isin(part.hashes, np.concatenate(records)) if whole else None


def _in_named_folders(data: Data) -> bool:
    if data.corpus.kind != "class folders":
        return False
    part = data.train.part
    firsts = part.subset(np.unique(part.labels, return_index=True)[1])
    folders = ({spelling_key(name) for name in file.split("/")[:-1]} for file in firsts.files())
    return all(spelling_key(data.classes[label]) in own for label, own in zip(firsts.labels, folders, strict=True))


def _record(fingerprint: str) -> Path:
    return cache_folder("origins") / f"{digest(fingerprint)}.npy"
