"""Grow a subset of real images to a given size, or until it keeps a share of the whole data's accuracy."""

import logging
import math
import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from boildown.core.progress import announce
from boildown.core.verdict import measure_for
from boildown.data.dataset import Data, Split
from boildown.data.holdout import hold_out
from boildown.engine.checkpoint import Checkpoint
from boildown.engine.grow import GROWTH, Grower, first_ipc
from boildown.training.ensemble import Ensemble

log = logging.getLogger(__name__)

_MOST_VALIDATION, _LEAST_VALIDATION = 5000, 50
_VALIDATION_SHARE = 0.4  # Of what the teacher leaves of --time, at most.
_TOLERANCE, _ONE_IN_TWENTY = 0.02, 1.65  # On new images, the share kept is rarely lower than the goal less this.
# Shortfalls of a brief student's share. Within the first, one trains in full. Beyond the second, the set grows fast.
_NEAR, _FAR = 0.12, 0.25
_SLOPE = 0.06  # The share that an e-fold larger set usually adds, near the goal.
_LEAST_GROWTH, _FAST_GROWTH = 1.1, 2.0
_CLOSE_ENOUGH = 1.2  # The ratio of a size that is enough to one that is not.


class Point(NamedTuple):
    """One student's result on the validation images."""

    size: int
    accuracy: float
    brief: bool  # Whether it trained for less than the protocol does, which understates.
    error: float  # Of its gap to the whole data's accuracy.


@dataclass
class Pruning:
    picks: Tensor  # In the order in which they were added.
    sizes: list[int]  # After each round.
    points: list[Point] = field(default_factory=list)
    full: float | None = None  # The accuracy of all the candidates, on the validation images.
    kept: float | None = None
    shortfall: str | None = None  # Why the share is not reached, or not known to be.


def with_validation(data: Data) -> tuple[Tensor, Split]:
    """The rows of the training split that may be picked, and the images that decide when there are enough.

    Those are the source's `val` if it also has a test split, and else whole groups of its training images.
    """
    train, parts = data.train, data.corpus.parts
    if "val" in parts and "test" in parts:
        apart = parts["val"].subset(~parts["val"].also_in(train.part))
        return torch.arange(len(train)), Split(apart, data.corpus)
    held = hold_out(replace(data.corpus, parts={"train": train.part}), _MOST_VALIDATION).parts["test"]
    return torch.from_numpy(np.flatnonzero(~np.isin(train.part.rows, held.rows))), Split(held, data.corpus)


class Search:
    """Its state is the picks and the points so far, which a checkpoint keeps after every round."""

    def __init__(self, grower: Grower, checkpoint: Checkpoint | None, deadline: float) -> None:
        self.grower, self.checkpoint, self.deadline = grower, checkpoint, deadline
        self.sizes: list[int] = []
        self.points: list[Point] = []
        if saved := checkpoint and checkpoint.read():
            grower.picks, self.sizes, self.points = (
                saved["picks"],
                saved["sizes"],
                [Point(*one) for one in saved["points"]],
            )
            log.info("Resuming from %s images.", f"{len(grower.picks):,}")

    def to_size(self, size: int) -> Pruning:
        grower, size = self.grower, min(size, len(self.grower.split))
        self._start(first_ipc(size // len(grower.split.members)))
        while len(grower.picks) < size:
            announce("Pruning", len(grower.picks) / size, f"{len(grower.picks):,} images")
            grower.grow_to(size, self.deadline)
            self._end_round()
        return Pruning(grower.picks, self.sizes)

    def to_share(self, keep: float, validation: Split) -> Pruning:
        grower, learners = self.grower, self.grower.learners
        seconds = _VALIDATION_SHARE * (self.deadline - time.monotonic())
        rows, _ = learners.affordable(learners.inputs(validation), seconds, len(validation.classes))
        judge = _Judge(grower, validation.subset(rows), keep)
        self._start(1)
        took, finished = 0.0, False
        while not finished:
            started, size, due = time.monotonic(), len(grower.picks), self._next_full_size(judge)
            last = not grower.left or started + 3 * took > self.deadline
            point, student = self._measured(judge, size, brief=not (last or learners.are_heads or size >= due))
            if point.brief and due == math.inf and judge.shortfall(point) < _NEAR:
                point, student = self._measured(judge, size, brief=False)
            if not (finished := last or judge.is_enough(point)):
                growth = _FAST_GROWTH if judge.shortfall(point) > _FAR else GROWTH
                grower.add(math.ceil(min(size * growth, self._next_full_size(judge))) - size, student)
                self._end_round()
            took = time.monotonic() - started
        if judge.is_enough(point):
            self._bisect(judge, point.size, self.deadline - took)
        return self._best(judge)

    def _next_full_size(self, judge: _Judge) -> float:
        """Where the last fully trained student says that the goal may be reached."""
        if not (trained := [point for point in self.points if not point.brief]):
            return math.inf
        growth = math.exp(min(1.0, judge.shortfall(trained[-1]) / _SLOPE))
        return trained[-1].size * min(max(growth, _LEAST_GROWTH), _FAST_GROWTH)

    def _bisect(self, judge: _Judge, enough: int, deadline: float) -> None:
        """Try first parts of the picks, between a size that was too small and one that is `enough`."""
        too_few = max([self.sizes[0] - 1, *(one.size for one in self.points if one.size < enough and not one.brief)])
        while enough > max(_CLOSE_ENOUGH * too_few, too_few + 1) and time.monotonic() < deadline:
            size = max(too_few + 1, round(math.sqrt(too_few * enough)))
            if judge.is_enough(self._measured(judge, size, brief=False)[0]):
                enough = size
            else:
                too_few = size

    def _start(self, ipc: int) -> None:
        if not self.sizes:
            self.grower.start(ipc)
            self._end_round()

    def _end_round(self) -> None:
        self.sizes.append(len(self.grower.picks))
        if self.checkpoint:
            self.checkpoint.write({"picks": self.grower.picks, "sizes": self.sizes, "points": self.points})

    def _measured(self, judge: _Judge, size: int, brief: bool) -> tuple[Point, Ensemble]:
        student = self.grower.student(brief, size)
        self.points.append(point := judge.point(student, size, brief))
        share = point.accuracy / judge.full
        announce("Pruning", min(1.0, share / judge.keep), f"{size:,} images keep {share:.1%}")
        if not brief:
            log.info("%s images keep %.1f%% of the accuracy.", f"{size:,}", 100 * share)
        return point, student

    def _best(self, judge: _Judge) -> Pruning:
        """The smallest subset that is enough, or else the most accurate."""
        trained = [point for point in self.points if not point.brief]
        enough = [point for point in trained if judge.is_enough(point)]
        best = min(enough) if enough else max(trained, key=lambda point: (point.accuracy, -point.size))
        shortfall = judge.doubt
        if not (enough or shortfall):
            shortfall = "--time ran out first" if self.grower.left else "no subset did well enough to be sure of it"
        sizes, picks = [*(size for size in self.sizes if size < best.size), best.size], self.grower.picks[: best.size]
        return Pruning(picks, sizes, sorted(self.points), judge.full, best.accuracy / judge.full, shortfall)


class _Judge:
    """Compares students with the teacher, image by image, on the validation images."""

    def __init__(self, grower: Grower, validation: Split, keep: float) -> None:
        self.keep, self.inputs, counts = keep, grower.learners.inputs(validation), validation.labels.bincount()
        balanced = measure_for(counts.tolist()) == "balanced"
        weights = 1 / counts[validation.labels].double() if balanced else torch.ones(len(validation)).double()
        self.weights, self.groups = weights / weights.sum(), validation.groups.unique(return_inverse=True)[1]
        self.teachers = grower.teacher.ensemble.correct(self.inputs).double()
        self.full, pictures = max(float(self.weights @ self.teachers), 1e-9), int(self.groups.max()) + 1
        chance = 1 / int(counts.count_nonzero()) if balanced else float(counts.max() / counts.sum())
        self.doubt = None
        if pictures < _LEAST_VALIDATION:
            self.doubt = f"{pictures} different validation pictures are too few to tell"
        elif self.full < chance + 2 * math.sqrt(chance * (1 - chance) / pictures):
            self.doubt = "even all the data does no better than guessing"
        elif grower.teacher.cut_short:
            self.doubt = "--time was too short to train on all the data, so its accuracy is not known"

    def point(self, student: Ensemble, size: int, brief: bool) -> Point:
        """Images of one group are one piece of evidence. One more difference is assumed, lest there be none."""
        correct = student.correct(self.inputs).double()
        gaps = correct - self.teachers
        by_group = (
            torch.zeros(len(gaps)).double().index_add_(0, self.groups, self.weights * (gaps - self.weights @ gaps))
        )
        error = math.hypot(float(by_group.norm()), 1 / (int(self.groups.max()) + 1))
        return Point(size, float(self.weights @ correct), brief, error)

    def shortfall(self, point: Point) -> float:
        """How much more a student must keep. With few validation images, it needs more than the goal."""
        allowance = 0.0 if self.doubt else max(0.0, _ONE_IN_TWENTY * point.error / self.full - _TOLERANCE)
        return self.keep + allowance - point.accuracy / self.full

    def is_enough(self, point: Point) -> bool:
        return not point.brief and self.shortfall(point) <= 1e-9


def record_of(pruning: Pruning, keep: float | None) -> dict[str, Any]:
    """What a pruned set's file remembers, for its report."""
    points = [[point.size, point.accuracy, point.brief] for point in pruning.points]
    return {"sizes": pruning.sizes, "keep": keep, "points": points, "full": pruning.full}
