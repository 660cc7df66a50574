"""A stored set of earlier classes, held fixed while new classes are distilled beside it."""

from dataclasses import replace

import torch
from torch import Generator

from boildown.core.task import Batch, Task, centred_targets
from boildown.ops.augment import augment
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import widened
from boildown.training.preparation import Preparation

_LEAST_RECALLED = 100


def all_classes(new: list[str], memory: DistilledSet | None) -> list[str]:
    """The data's classes, then those that only the memory has."""
    return list(dict.fromkeys(new + (memory.classes if memory else [])))


def as_batch(memory: DistilledSet, classes: list[str], preparation: Preparation) -> Batch:
    images, labels, targets = (part.to(preparation.device) for part in (memory.images, *widened(memory, classes)))
    return Batch.of(preparation(images), labels, targets)


def some_of(memory: Batch, new: int, rng: Generator) -> Batch:
    """No more of the memory than there are new examples, so that a step's cost does not grow with the stages."""
    return memory[torch.randperm(len(memory), generator=rng)[: max(new, _LEAST_RECALLED)]]


def replayed(memory: Batch, task: Task, real: int, rng: Generator) -> Batch:
    """Stand-ins for the earlier classes' real images, which are gone. Without them, new classes take over."""
    drawn = memory[torch.randint(len(memory), (max(1, real // 2),), generator=rng)]
    x = augment(augment(drawn.x, "frepo", task.mirror, rng), "frepo", task.mirror, rng)
    return replace(drawn, x=x, target=centred_targets(drawn.label, task.outputs))
