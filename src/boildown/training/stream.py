"""Batches of real images as networks see them, on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Generator, Tensor

from boildown.core.contracts import Sampler
from boildown.core.hardware import onto
from boildown.core.task import Batch, Group, centred_targets
from boildown.data.dataset import Split
from boildown.ops.whitening import Whitening
from boildown.training.backbone import Backbone

Front = Whitening | Backbone  # What stands between pixels and a network.
_RESIDENT_SHARE = 0.25  # Of a GPU's free memory.


def _rows(read: Callable[[np.ndarray], np.ndarray], count: int, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Look rows up by index. They stay on a GPU if they fit, and otherwise stream from the memory map."""
    first = torch.from_numpy(read(np.arange(min(1, count))))
    if device.type != "cuda" or first.nbytes * count > _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
        return lambda index: onto(torch.from_numpy(read(index.numpy())), device)
    resident = first.new_empty((count, *first.shape[1:]), device=device)
    for start in range(0, count, 4096):
        resident[start : start + 4096] = torch.from_numpy(read(np.arange(start, min(count, start + 4096))))
    return lambda index: resident[onto(index, device)]


class Examples:
    """A split behind its whitening or backbone."""

    def __init__(self, split: Split, front: Front, outputs: int | None = None) -> None:
        self.split, self.front, self.outputs = split, front, outputs or len(split.classes)
        if isinstance(front, Backbone):
            self._stored = _rows(front.features_of(split).__getitem__, len(split), front.device)
        else:
            self._stored = _rows(lambda index: split.part.stored(index, split.shape[0]), len(split), front.device)

    def __len__(self) -> int:
        return len(self.split)

    def inputs(self, index: Tensor) -> Tensor:
        stored = self._stored(index)
        return stored if isinstance(self.front, Backbone) else self.front(stored.float().div_(self.split.part.scale))

    def take(self, index: Tensor) -> Batch:
        label = onto(self.split.labels[index], self.front.device)
        return Batch.of(self.inputs(index), label, centred_targets(label, self.outputs))


class RealStream(Examples):
    """The training split, with the sampler that draws from it."""

    def __init__(self, split: Split, front: Front, outputs: int, fingerprint: str, sampler: Sampler) -> None:
        super().__init__(split, front, outputs)
        self.fingerprint, self.sampler = fingerprint, sampler
        self._candidates: dict[tuple[range, bool], tuple[Tensor, Tensor | None]] = {}

    def choose(self, group: Group, rng: Generator) -> tuple[Tensor, Tensor]:
        """Return the indices of a group's batch, and their weights."""
        if not group.real:
            return torch.arange(0), torch.ones(0)
        if group.draw == "per-class":
            draws = [self.sampler.draw(self.split.members[c], None, group.real, rng) for c in group.classes]
        else:
            candidates, prior = self._pool(group.classes, group.draw == "balanced")
            draws = [self.sampler.draw(candidates, prior, min(group.real, len(candidates)), rng)]
        return torch.cat([index for index, _ in draws]), torch.cat([weight for _, weight in draws])

    def weighted(self, index: Tensor, weight: Tensor) -> Batch:
        batch = self.take(index) if len(index) else self.take(torch.arange(1))[:0]
        batch.weight.copy_(onto(weight, self.front.device))
        return batch

    def draw(self, group: Group, rng: Generator) -> tuple[Batch, Tensor]:
        """Return a group's batch, and its indices in the split."""
        index, weight = self.choose(group, rng)
        return self.weighted(index, weight), index

    def _pool(self, classes: range, balanced: bool) -> tuple[Tensor, Tensor | None]:
        if (classes, balanced) not in self._candidates:
            members = [self.split.members[c] for c in classes]
            sizes = torch.tensor([len(rows) for rows in members])
            uneven = balanced and bool(sizes.min() < sizes.max())
            prior = (1 / len(sizes) / sizes.double()).repeat_interleave(sizes) if uneven else None
            self._candidates[classes, balanced] = torch.cat(members), prior
        return self._candidates[classes, balanced]
