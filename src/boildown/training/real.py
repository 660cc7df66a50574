"""Batches of real images as networks see them, on the device."""

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Sampler
from boildown.core.files import digest
from boildown.core.hardware import onto
from boildown.core.task import Batch, Group, centred_targets
from boildown.data.dataset import Split
from boildown.training.preparation import Preparation

_CHUNK = 1024


class Examples:
    """A split, prepared."""

    def __init__(self, split: Split, preparation: Preparation, outputs: int | None = None) -> None:
        self.split, self.preparation, self.outputs = split, preparation, outputs or len(split.classes)
        self.inputs = preparation.inputs_of(split)

    def __len__(self) -> int:
        return len(self.split)

    def take(self, index: Tensor) -> Batch:
        label = onto(self.split.labels[index], self.preparation.device)
        return Batch.of(self.inputs(index), label, centred_targets(label, self.outputs))

    def keep(self, dtype: torch.dtype) -> None:
        """Prepare every image now, and look them up from then on."""
        kept = torch.empty(len(self), *self.split.shape, dtype=dtype, device=self.preparation.device)
        for rows in torch.arange(len(self)).split(_CHUNK):
            kept[rows] = self.inputs(rows).to(dtype)
        self.inputs = lambda index: kept.index_select(0, index).float()


class RealBatches(Examples):
    """The training split, with the sampler that draws from it."""

    def __init__(self, split: Split, preparation: Preparation, outputs: int, sampler: Sampler) -> None:
        super().__init__(split, preparation, outputs)
        self.fingerprint, self.sampler = digest(split.fingerprint, preparation.fingerprint), sampler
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
        batch.weight.copy_(onto(weight, self.preparation.device))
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
