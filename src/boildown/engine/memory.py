"""An earlier set beside new data. Classes that only it has stay fixed, and those that both have are made again."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor

from boildown.core.errors import InputError
from boildown.core.hardware import like, onto
from boildown.core.past import Past
from boildown.core.task import Batch, Task, centred_targets
from boildown.data.corpus import Corpus
from boildown.data.dataset import Data
from boildown.data.generated import Surrogate, as_part
from boildown.ops.augment import augment
from boildown.ops.likeness import CROWD
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import matched_names, merge_sets, on_scale_of, real_counts, warn_of_numbers, widened
from boildown.sets.shares import Shares
from boildown.training.preparation import Preparation

_LEAST_RECALLED = 100
_REPEATED_SHARE = 0.7


def all_classes(new: list[str], memory: DistilledSet | None) -> list[str]:
    """The data's classes, then those that only the memory has."""
    return list(dict.fromkeys(new + (memory.classes if memory else [])))


def is_remade(memory: DistilledSet, classes: Sequence[str]) -> Tensor:
    """[n] booleans: the memory's images that are of these classes."""
    wanted = set(classes)
    return torch.tensor([name in wanted for name in memory.classes])[memory.labels]


def fixed_part(memory: DistilledSet, new: list[str], preparation: Preparation) -> Batch | None:
    """The images of the classes that only the memory has."""
    if not (rows := ~is_remade(memory, new)).any():
        return None
    parts = memory.images, *widened(memory, all_classes(new, memory))
    images, labels, targets = (part[rows].to(preparation.device) for part in parts)
    return Batch.of(preparation(images), labels, targets)


def past_of(sets: Sequence[DistilledSet], classes: list[str], new: Sequence[int] | None, ipc: int) -> Past:
    """The sets' images of `classes`, numbered as those are. `new` counts the data's images, if there is any data."""
    counted = zip(sets, real_counts(sets, new or ()), strict=True)
    sets = [replace(small, origin=replace(small.origin, counts=counts)) for small, counts in counted]
    shares, merged = Shares.of(sets, ipc), merge_sets(sets)
    labels, targets = widened(merged, all_classes(classes, merged))
    in_merged = shares.labels.argsort(stable=True)
    order = (labels * len(labels) + shares.places[in_merged]).argsort()[: int((labels < len(classes)).sum())]
    labels, weights = labels[order], shares.weights[in_merged][order]
    totals = weights.new_zeros(len(classes)).index_add_(0, labels, weights)
    examples = Batch(merged.images[order], targets[order], labels, (weights / totals[labels]).float())
    together = totals + (0 if new is None else torch.tensor(new).clamp(min=1))
    return Past(examples, labels.bincount(minlength=len(classes)), (totals / together).float())


def stand_in(past: Past, classes: list[str], memory: DistilledSet) -> Surrogate:
    """Data for a run that has only the past. It gives the run its shapes and colours."""
    images = past.examples.x[past.leading(max(2 * CROWD, int(past.counts.max())))]
    return Surrogate(as_part(images[:, None].numpy()), classes, pixel_range=memory.pixel_range)


def prepared(past: Past, preparation: Preparation, task: Task) -> Past:
    x, target, label, weight = (part.to(preparation.device) for part in past.examples.tensors)
    target = centred_targets(label, task.outputs) if task.protocol.hard_labels else target[:, : task.outputs]
    return replace(past, examples=Batch(preparation(x), target - target.mean(1, keepdim=True), label, weight))


def carried_on(fresh: Tensor, earlier: Tensor, past: Past) -> Tensor:
    """Rows for the start of a run: the past's `earlier` where a class has any, and else `fresh`.

    Repeats would get equal gradients and never part, so they keep a little of `fresh`.
    """
    each, counts = len(fresh) // len(past.counts), past.counts[:, None]
    share = torch.where(torch.arange(each) < counts, 1.0, _REPEATED_SHARE * (counts > 0))
    return fresh.lerp(earlier[past.leading(each).flatten()], like(share, fresh).view(-1, *[1] * (fresh.ndim - 1)))


def with_replays(real: Batch, past: Past, rates: Tensor, task: Task, rng: Generator) -> Batch:
    """Each real example gives way, at its class's rate, to an augmented one from the past."""
    chosen = onto(torch.rand(len(real), generator=rng) < rates[real.label.cpu()], real.x.device)
    x = _varied(past.drawn(real.label, rng).x, task, rng)
    return replace(real, x=torch.where(chosen[:, None, None, None], x, real.x))


def _varied(x: Tensor, task: Task, rng: Generator) -> Tensor:
    return augment(augment(x, "frepo", task.mirror, rng), "frepo", task.mirror, rng)


def some_of(memory: Batch, new: int, rng: Generator) -> Batch:
    """No more of the memory than there are new examples, so that a step's cost does not grow with the stages."""
    return memory[torch.randperm(len(memory), generator=rng)[: max(new, _LEAST_RECALLED)]]


def replayed(memory: Batch, task: Task, real: int, rng: Generator) -> Batch:
    """Augmented copies of the memory, in place of its classes' real images. Without them, new classes take over."""
    drawn = memory[torch.randint(len(memory), (max(1, real // 2),), generator=rng)]
    return replace(drawn, x=_varied(drawn.x, task, rng), target=centred_targets(drawn.label, task.outputs))


def as_in_memory(corpus: Corpus, memory: DistilledSet) -> Data:
    """New data on the memory's scale, with its spelling of the classes that both have."""
    if memory.shape != corpus.shape:
        raise InputError(
            f"The memory's images have shape {list(memory.shape)}, but the data's have {list(corpus.shape)}. "
            "Leave --size out, and give data with the same channels."
        )
    classes = matched_names(corpus.classes, memory.classes)
    warn_of_numbers([name for name in classes if name in memory.classes])
    return on_scale_of(memory, Data(replace(corpus, classes=classes)))
