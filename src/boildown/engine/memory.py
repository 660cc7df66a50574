"""A stored set of earlier classes, held fixed while new classes are distilled beside it."""

import logging
from dataclasses import replace

import torch
from torch import Generator

from boildown.core.errors import InputError, first_few
from boildown.core.task import Batch, Task, centred_targets
from boildown.data.corpus import Corpus
from boildown.data.dataset import Data
from boildown.ops.augment import augment
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import matched_names, on_scale_of, widened
from boildown.training.preparation import Preparation

log = logging.getLogger(__name__)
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
    """Augmented copies of the memory, in place of its classes' real images. Without them, new classes take over."""
    drawn = memory[torch.randint(len(memory), (max(1, real // 2),), generator=rng)]
    x = augment(augment(drawn.x, "frepo", task.mirror, rng), "frepo", task.mirror, rng)
    return replace(drawn, x=x, target=centred_targets(drawn.label, task.outputs))


def as_in_memory(corpus: Corpus, memory: DistilledSet) -> Data:
    """New data on the memory's scale, with its spelling of the classes that both have."""
    if memory.shape != corpus.shape:
        raise InputError(
            f"The memory's images have shape {list(memory.shape)}, but the data's have {list(corpus.shape)}. "
            "Leave --size out, and give data with the same channels."
        )
    classes = matched_names(corpus.classes, memory.classes)
    if shared := [name for name in classes if name in memory.classes]:
        log.warning(
            "The memory has the classes %s too, and each will hold the new images beside its old ones. "
            "If these are other classes, rename them.",
            first_few(shared),
        )
    return on_scale_of(memory, Data(replace(corpus, classes=classes)))
