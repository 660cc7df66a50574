"""Accuracy against size, on the test split: of a pruned set's earlier stages, and of random images."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from boildown.core.hardware import Hardware
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import NetworkFactory
from boildown.data.dataset import Data
from boildown.evaluation.scores import measure_of, pooled
from boildown.evaluation.scoring import Run, Scorer, SoftLabels
from boildown.sets.distilled import DistilledSet
from boildown.sets.storage import Piece, Storage

_MOST_DOUBLINGS, _MOST_STAGES = 4, 5


class SizeScores:
    """Scores are of the networks that pruning follows."""

    def __init__(
        self, data: Data, protocol: Protocol, hardware: Hardware, seed: int, factories: Mapping[str, NetworkFactory]
    ) -> None:
        self.protocols = protocol.for_picking()
        self.scorers = [Scorer.of(data, one, hardware, seed, factories) for one in self.protocols]
        self.train, self.seed, self.measure = data.train, seed, measure_of(data.test)
        self.draws = protocol.scoring.draws

    def of(
        self,
        sets: Sequence[DistilledSet] = (),
        random: Sequence[tuple[int, SoftLabels | None]] = (),
        ceiling: bool = False,
    ) -> list[float]:
        """The accuracy of each set, and then of random subsets of each size and kind of labels.

        They train at once, beside a network on all the data if `ceiling` is set. `known_full` then gives that.
        """
        found = []
        for scorer, protocol in zip(self.scorers, self.protocols, strict=True):
            runs: list[list[Run]] = [scorer.runs_on_set(small, protocol, 1) for small in sets]
            for size, soft in random:
                subsets = [self.train.in_turns(stream(self.seed, "sizes", i))[:size] for i in range(self.draws)]
                runs.append(scorer.runs_on_real(subsets, protocol, f"{size:,} random images", soft=soft))
            waiting = [run for some in runs for run in some] + ([scorer.run_on_all(protocol)] if ceiling else [])
            scorer.answers(sorted(waiting, key=lambda run: -run.size))
            found.append([scorer.score(some) for some in runs])
        return [pooled(scores)[self.measure] for scores in zip(*found, strict=True)]

    def known_full(self) -> float | None:
        """The accuracy of all the data, if a network has been trained on it."""
        scores: list[Any] = [scorer.known_full(one) for scorer, one in zip(self.scorers, self.protocols, strict=True)]
        return pooled(scores)[self.measure] if all(scores) else None

    def as_it_grew(self, small: DistilledSet, ceiling: bool) -> list[dict[str, Any]]:
        """A pruned set at a few of its earlier sizes, each at most half the next, beside as many random images."""
        sizes = [len(small)]
        for size in reversed(small.made_with["pruning"]["sizes"]):
            if 2 * size <= sizes[0] and len(sizes) < _MOST_STAGES:
                sizes.insert(0, size)
        found = self.of([_first_of(small, size) for size in sizes], [(size, None) for size in sizes], ceiling)
        rows = zip(sizes, found, found[len(sizes) :], strict=False)
        return [{"examples": size, "accuracy": ours, "random": random} for size, ours, random in rows]

    def random_until(self, size: int, accuracy: float, full: float | None) -> dict[int, float]:
        """Random subsets' accuracy at `size`, and at doubled sizes until it reaches `accuracy`."""
        curve: dict[int, float] = {}
        for doublings in range(_MOST_DOUBLINGS + 1):
            count = min(size << doublings, len(self.train))
            curve[count] = full if full is not None and count == len(self.train) else self.of(random=[(count, None)])[0]
            if curve[count] >= accuracy or count == len(self.train):
                break
        return curve


def size_matching(curve: Mapping[int, float], accuracy: float) -> int | None:
    """Where a rising curve first reaches `accuracy`, by the logarithm of size. None if it never does."""
    below = None
    for size, reached in sorted(curve.items()):
        if reached >= accuracy:
            if below is None:
                return size
            share = (accuracy - curve[below]) / (reached - curve[below])
            exact = below * (size / below) ** share
            return int(round(exact, 1 - math.floor(math.log10(exact))))  # Two digits are all that is known.
        below = size
    return None


def _first_of(small: DistilledSet, size: int) -> DistilledSet:
    """A pruned set as it was at an earlier size."""
    storage = Storage([Piece("pixels", {"images": small.images[:size]})])
    learned = None if small.learned is None else small.learned[:size]
    return replace(small, storage=storage, labels=small.labels[:size], learned=learned)
