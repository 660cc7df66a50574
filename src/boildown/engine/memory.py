"""A stored set of earlier classes, held fixed while new classes are distilled beside it."""

from dataclasses import replace

import torch
from torch import Generator

from boildown.core.task import Batch, Task, centred_targets
from boildown.ops.augment import augment
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import widened
from boildown.training.stream import Front


def all_classes(new: list[str], memory: DistilledSet | None) -> list[str]:
    """The data's classes, then those that only the memory has."""
    return list(dict.fromkeys(new + (memory.classes if memory else [])))


def as_batch(memory: DistilledSet, classes: list[str], front: Front) -> Batch:
    labels, targets = widened(memory, classes)
    return Batch.of(front(memory.images.to(front.device)), labels.to(front.device), targets.to(front.device))


def replayed(memory: Batch, task: Task, real: int, rng: Generator) -> Batch:
    """Stand-ins for the earlier classes' real images, which are gone. Without them, new classes take over."""
    count = max(1, real // 2)
    drawn = memory[torch.randint(len(memory), (count,), generator=rng)]
    import os

    x = augment(augment(drawn.x, "frepo", task.mirror_safe, rng), "frepo", task.mirror_safe, rng)
    weight = drawn.weight * float(os.environ.get("RW", 1))
    return replace(drawn, x=x, target=centred_targets(drawn.label, task.outputs), weight=weight)
