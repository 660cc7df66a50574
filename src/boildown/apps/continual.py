"""Class-incremental learning in GDumb's way: a growing memory, and a fresh network on it after each stage."""

import logging
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from boildown.core.hardware import Hardware
from boildown.data.dataset import Data
from boildown.evaluation.protocols import protocol_for
from boildown.evaluation.scoring import Scorer
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)
Remember = Callable[[Data, DistilledSet | None, int], DistilledSet]  # A stage's data, the memory so far and a seed.


def class_stages(classes: int, stages: int, seed: int) -> list[list[int]]:
    """The published benchmark's orders are NumPy's legacy permutations, with seeds from 0."""
    return [part.tolist() for part in np.array_split(np.random.RandomState(seed).permutation(classes), stages)]


def only(data: Data, classes: list[int]) -> Data:
    """The images of some classes, numbered in the order given."""
    names, corpus = [data.classes[c] for c in classes], data.corpus
    parts = {
        name: split.part.subset(np.isin(split.part.labels, classes)).relabelled(data.classes, names, "The data")
        for name, split in (("train", data.train), ("test", data.test))
    }
    thresholds = corpus.thresholds and [corpus.thresholds[c] for c in classes]
    return Data(replace(corpus, classes=names, parts=parts, thresholds=thresholds))


def follow_order(
    data: Data,
    stages: list[list[int]],
    memories: Mapping[str, Remember],
    protocol: str,
    runs: int,
    hardware: Hardware,
    seed: int,
) -> dict[str, list[float]]:
    """Return each memory's accuracy on all the classes seen, after each stage."""
    sets: dict[str, DistilledSet] = {}
    accuracies: dict[str, list[float]] = {name: [] for name in memories}
    seen: list[int] = []
    scorer = None
    for number, classes in enumerate(stages, 1):
        new, seen = only(data, classes), seen + classes
        sets = {name: remember(new, sets.get(name), seed) for name, remember in memories.items()}
        first = next(iter(sets.values()))
        ruler = protocol_for(protocol, first).suited_to(first)  # One ruler for every memory.
        # Whitening is fitted on the first stage and then kept: later data is not there yet, and earlier data is gone.
        scorer = (scorer or Scorer.of(new, ruler, hardware, seed, {})).on(only(data, seen))
        for name, small in sets.items():
            accuracies[name].append(scorer.score_set(small, ruler, runs)["mean"])
        scores = ", ".join(f"{name} {values[-1]:.1%}" for name, values in accuracies.items())
        log.info("Stage %d of %d, %d classes: %s.", number, len(stages), len(seen), scores)
    return accuracies


def over_orders(curves: list[list[float]]) -> list[dict[str, Any]]:
    """For each stage, the mean and spread over class orders."""
    return [
        {
            "accuracy": statistics.fmean(values),
            "std": statistics.stdev(values) if len(values) > 1 else 0.0,
            "accuracies": list(values),
        }
        for values in zip(*curves, strict=True)
    ]
