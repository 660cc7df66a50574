"""`grow`: add, in rounds, the real images that a student on the picks gets wrong and a teacher finds learnable."""

import math
import time
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Selection
from boildown.core.progress import announce
from boildown.core.randomness import stream
from boildown.core.task import Task
from boildown.data.dataset import Split
from boildown.inits.greedy import kernel_herding, nearest_to_centres
from boildown.training.ensemble import Ensemble
from boildown.training.teacher import Teacher, learners_for, seconds_per_update

GROWTH = 1.35  # Of the set in one round.
TEACHER_SHARE = 0.4  # Of --time, at most.
_FIRST_IPC = 10
_EASIEST = 0.7  # The share of a class from which its first picks come.
_SHORTLIST = 4  # Images for each pick. The most typical of them are taken, so that picks differ.
_LEAST_WEIGHT = 0.2  # Of a photo that the student already knows, beside its gap.
_DOUBTFUL = 0.3  # A label may be wrong if the teacher gives it less than this share of its best guess's probability.
BRIEF = 0.3  # Of the protocol's updates, for a student that only shows what is missing.
_LEAST_LOOKED_AT, _USUAL_LOOKED_AT = 5000, 15_000  # Images in one round, which bounds its time and memory.


class Ranked(NamedTuple):
    """Some of one class's images, with those first that the student lacks most."""

    rows: Tensor
    gaps: Tensor  # The teacher's probability of the label, less the student's.
    trusted: int  # After so many, the labels may be wrong.


def easier_first(teacher: Teacher, rows: Tensor, least: int) -> Tensor:
    """Those of one class's images that the teacher finds easier, and at least `least`."""
    own, highest = teacher.confidence(rows)
    easiest = min(round(_EASIEST * len(rows)), int((own >= _DOUBTFUL * highest).sum()))
    return rows[own.argsort(descending=True, stable=True)[: max(least, easiest)]]


def by_gap(teacher: Teacher, student: Ensemble, rows: Tensor) -> Ranked:
    own, highest = teacher.confidence(rows)
    gaps, trusted = own - student.confidence(teacher.learners.train, rows)[0], own >= _DOUBTFUL * highest
    order = gaps.where(trusted, own - 2).argsort(descending=True, stable=True)
    return Ranked(rows[order], gaps[order], int(trusted.sum()))


class Grower:
    """The picks so far. A round depends on them and the seed alone, so they are all that resuming needs."""

    def __init__(self, teacher: Teacher, soft: bool = False, most_in_class: float = math.inf) -> None:
        self.teacher, self.learners, self.soft, self.most_in_class = teacher, teacher.learners, soft, most_in_class
        self.split = self.learners.train.split
        self.picks = torch.arange(0)

    def start(self, ipc: int) -> None:
        """Typical images among the easier ones of each class."""
        rng, picks = self._rng(), []
        for rows in self._candidates(ipc * len(self.split.members), rng):
            picks.append(self._typical(easier_first(self.teacher, rows, ipc), ipc, rng))
        self.picks = torch.cat(picks)

    def student(self, brief: bool = True, size: int | None = None, network: str | None = None) -> Ensemble:
        """Trained on the picks, or on the first `size` of them."""
        picks = self.picks[:size]
        updates = math.ceil(BRIEF * self.learners.updates(len(picks))) if brief else None
        soft = torch.cat(list(map(self.teacher.soft_labels, self.split.chunks(picks)))) if self.soft else None
        return self.learners.fit(picks, f"a student of {len(picks):,} images", updates, soft, network)

    def add(self, count: int, student: Ensemble) -> None:
        """Add up to `count` images. The classes take turns, so that any first part of the picks is a fair set too."""
        rng = self._rng()
        candidates = [by_gap(self.teacher, student, rows) for rows in self._candidates(count, rng)]
        owners, choose = self._turns(candidates, count), self._herded if self.learners.are_heads else self._hardest
        added = torch.empty_like(owners)
        for c in owners.unique().tolist():
            added[owners == c] = choose(candidates[c], int((owners == c).sum()), rng)
        self.picks = torch.cat([self.picks, added])

    def _turns(self, candidates: list[Ranked], count: int) -> Tensor:
        """The class of each new pick. A class gets its share by how far the student is behind the teacher on it.

        A head on few images favours its larger classes, so there they stay equal.
        """
        have, priorities = self.split.labels[self.picks].bincount(minlength=len(candidates)), []
        for c, (rows, gaps, trusted) in enumerate(candidates):
            turns = torch.arange(int(min(self.most_in_class - int(have[c]), len(rows))))
            if self.learners.are_heads:
                priority = 1 / (have[c] + turns + 0.5)
            else:
                priority = (1.0 if self.most_in_class < math.inf else gaps.clamp(min=1e-3).mean()) / (turns + 0.5)
            priorities.append(priority.where(turns < trusted, -turns - 1.0))
        owners = torch.cat([torch.full((len(own),), c) for c, own in enumerate(priorities)])
        return owners[torch.cat(priorities).argsort(descending=True, stable=True)[:count]]

    def _hardest(self, ranked: Ranked, count: int, rng: Generator) -> Tensor:
        return self._typical(ranked.rows[: max(count, min(_SHORTLIST * count, ranked.trusted // 2))], count, rng)

    def _herded(self, ranked: Ranked, count: int, rng: Generator) -> Tensor:
        """What is hard for one pretrained model says little of another, so these picks mainly cover their class."""
        rows, gaps = (part[: max(count, ranked.trusted)] for part in (ranked.rows, ranked.gaps))
        taken = self.picks[self.split.labels[self.picks] == self.split.labels[rows[0]]]
        features = self.teacher.ensemble.features(self.learners.train, torch.cat([taken, rows]))
        bandwidth = math.sqrt(len(self.learners.protocols))  # The features' spread.
        weights = torch.cat([torch.zeros(len(taken)), gaps.clamp(min=0) + _LEAST_WEIGHT])
        chosen = kernel_herding(features, count, rng, bandwidth, weights, len(taken))
        return rows[chosen.indices - len(taken)]

    def grow_to(self, size: int, deadline: float = math.inf) -> None:
        """One round towards `size`. With too little time left for more rounds, it goes all the way.

        The protocol's networks take turns as the student, ending with the first. Picks for one serve others less.
        """
        started, have, networks = time.monotonic(), len(self.picks), self.learners.networks
        rounds = math.ceil(math.log(size / have) / math.log(GROWTH))
        student = self.student(network=None if self.learners.are_heads else networks[(rounds - 1) % len(networks)])
        if (took := time.monotonic() - started) > 0 and deadline < math.inf:
            rounds = max(1, min(rounds, int((deadline - started) / (3 * took))))
        self.add(max(1, round(have * (size / have) ** (1 / rounds)) - have), student)

    @property
    def left(self) -> int:
        """How many more images could be picked."""
        return int(self._free().sum())

    def _free(self) -> Tensor:
        free = torch.zeros(len(self.split), dtype=torch.bool).index_fill_(0, self.teacher.rows, True)
        return free.index_fill_(0, self.picks, False)

    def _candidates(self, count: int, rng: Generator) -> list[Tensor]:
        """A sample of each class's images that are not picked yet."""
        free = self._free()
        looked_at = max(min(max(_LEAST_LOOKED_AT, 150 * count), _USUAL_LOOKED_AT), 10 * count)
        each = math.ceil(looked_at / len(self.split.members))
        rests = (rows[free[rows]] for rows in self.split.members)
        return [rows[torch.randperm(len(rows), generator=rng)[:each]] for rows in rests]

    def _typical(self, rows: Tensor, count: int, rng: Generator) -> Tensor:
        if count >= len(rows) or not count:
            return rows[:count]
        features = self.teacher.ensemble.features(self.learners.train, rows)
        return rows[nearest_to_centres(features, count, rng).indices]

    def _rng(self) -> Generator:
        return stream(self.learners.seed, "grow", len(self.picks))


def first_ipc(ipc: int) -> int:
    """Where growing to `ipc` starts."""
    return max(1, min(_FIRST_IPC, math.ceil(ipc / 3)))


def grown(train: Split, task: Task, ipc: int, seconds: float | None = None) -> Selection:
    """Up to `ipc` images of each class in turn."""
    deadline, size = time.monotonic() + (seconds or math.inf), sum(min(ipc, count) for count in task.counts)
    teacher = Teacher(learners_for(train, task), ipc * task.classes, seconds and TEACHER_SHARE * seconds)
    grower = Grower(teacher, most_in_class=ipc)
    grower.start(first_ipc(ipc))
    while len(grower.picks) < size:
        announce("Selecting", len(grower.picks) / size)
        grower.grow_to(size, deadline)
    return weighted(grower.picks[train.labels[grower.picks].argsort(stable=True)], train)


def weighted(picks: Tensor, train: Split) -> Selection:
    """Each pick weighs an equal part of its class."""
    labels = train.labels[picks]
    return Selection(picks, (train.labels.bincount().double() / len(train) / labels.bincount())[labels])


def seconds_to_grow(train: Split, task: Task) -> float:
    """The students and their passes over the candidates come to about four trainings on the finished set."""
    learners = learners_for(train, task)
    students = 0 if learners.are_heads else 4 * learners.updates(task.examples) * seconds_per_update(learners)
    return Teacher.seconds_needed(train, task) + students
