"""Class-incremental learning in GDumb's way: a growing memory, and a fresh network on it after each stage."""

import logging
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from boildown.core.hardware import Hardware
from boildown.data.dataset import Data
from boildown.evaluation.scores import pooled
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
    runs: int,
    hardware: Hardware,
    seed: int,
    epochs: int | None = None,
) -> dict[str, list[dict[str, Any]]]:
    """Return each memory's score on all the classes seen, after each stage, under the first memory's protocol."""
    sets: dict[str, DistilledSet] = {}
    scores: dict[str, list[dict[str, Any]]] = {name: [] for name in memories}
    seen: list[int] = []
    scorer = None
    for number, classes in enumerate(stages, 1):
        new, seen = only(data, classes), seen + classes
        sets = {name: remember(new, sets.get(name), seed) for name, remember in memories.items()}
        protocol = next(iter(sets.values())).protocol
        protocol = protocol.changed(epochs=epochs) if epochs else protocol
        # Whitening is fitted on the first stage and then kept: later data is not there yet, and earlier data is gone.
        scorer = (scorer or Scorer.of(new, protocol, hardware, seed, {})).on(only(data, seen))
        for name, small in sets.items():
            scores[name].append(pooled([scorer.score_set(small, one, runs) for one in protocol.each_network()]))
        latest = ", ".join(f"{name} {own[-1]['mean']:.1%}" for name, own in scores.items())
        log.info("Stage %d of %d, %d classes: %s.", number, len(stages), len(seen), latest)
    return scores


def over_orders(curves: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    """For each stage, the mean and spread over class orders."""
    stages = []
    for scores in zip(*curves, strict=True):
        values, balanced = ([score[key] for score in scores] for key in ("mean", "balanced"))
        stages.append(
            {
                "accuracy": statistics.fmean(values),
                "std": statistics.stdev(values) if len(values) > 1 else 0.0,
                "accuracies": values,
                "balanced": statistics.fmean(balanced),
                "balanced_accuracies": balanced,
            }
        )
    return stages
