"""Batches of real training images, whitened, on the device."""

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Sampler
from boildown.core.files import digest
from boildown.core.task import Batch, Group, centred_targets
from boildown.data.dataset import Split
from boildown.ops.whitening import Whitening


def real_batch(split: Split, index: Tensor, whitening: Whitening) -> Batch:
    device = whitening.mean.device
    label = split.labels[index].to(device)
    return Batch.of(whitening(split.images(index, device)), label, centred_targets(label, len(split.classes)))


class RealStream:
    def __init__(self, split: Split, whitening: Whitening, whitening_kind: str, sampler: Sampler) -> None:
        self.split, self.whitening, self.sampler = split, whitening, sampler
        self.fingerprint = digest(split.fingerprint, whitening_kind)
        self._candidates: dict[tuple[range, bool], tuple[Tensor, Tensor | None]] = {}

    def __len__(self) -> int:
        return len(self.split)

    def take(self, index: Tensor) -> Batch:
        return real_batch(self.split, index, self.whitening)

    def draw(self, group: Group, rng: Generator) -> tuple[Batch, Tensor]:
        """Return a group's batch, and its indices in the split."""
        if not group.real:
            return self.take(torch.arange(1))[:0], torch.arange(0)
        if group.draw == "per-class":
            draws = [self.sampler.draw(self.split.members[c], None, group.real, rng) for c in group.classes]
        else:
            candidates, prior = self._pool(group.classes, group.draw == "balanced")
            draws = [self.sampler.draw(candidates, prior, min(group.real, len(candidates)), rng)]
        index, weight = (torch.cat(parts) for parts in zip(*draws, strict=True))
        batch = self.take(index)
        batch.weight.copy_(weight)
        return batch, index

    def _pool(self, classes: range, balanced: bool) -> tuple[Tensor, Tensor | None]:
        if (classes, balanced) not in self._candidates:
            members = [self.split.members[c] for c in classes]
            sizes = torch.tensor([len(rows) for rows in members])
            uneven = balanced and bool(sizes.min() < sizes.max())
            prior = (1 / len(sizes) / sizes.double()).repeat_interleave(sizes) if uneven else None
            self._candidates[classes, balanced] = torch.cat(members), prior
        return self._candidates[classes, balanced]
