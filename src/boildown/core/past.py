"""Earlier sets' images of the classes that a run makes again. They stand for real images that are gone."""

from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor

from boildown.core.task import Batch


@dataclass(frozen=True)
class Past:
    examples: Batch  # Class by class, with those first that best stand for it. A class's weights add up to 1.
    counts: Tensor  # [classes], of examples.
    shares: Tensor  # [classes]: of all the real images behind each class, the part that is gone.

    @property
    def is_alone(self) -> bool:
        """Whether there is no new data, as when sets are merged."""
        return bool((self.shares == 1).all())

    def rows_of(self, c: int) -> slice:
        first = int(self.counts[:c].sum())
        return slice(first, first + int(self.counts[c]))

    def leading(self, each: int) -> Tensor:
        """[classes, each] rows, repeated where a class has too few. Those of a class without any mean nothing."""
        firsts = (self.counts.cumsum(0) - self.counts).clamp(max=len(self.examples) - 1)
        return firsts[:, None] + torch.arange(each) % self.counts.clamp(min=1)[:, None]

    def drawn(self, labels: Tensor, rng: Generator) -> Batch:
        """One example for each label, by weight. Those for a class without any mean nothing."""
        present, labels = (self.counts > 0).double(), labels.cpu()
        points = (present.cumsum(0) - present)[labels] + torch.rand(len(labels), generator=rng, dtype=torch.float64)
        rows = torch.searchsorted(self.examples.weight.cpu().double().cumsum(0), points)
        ends = self.counts.cumsum(0)  # Rounding must not carry a draw into the next class.
        chosen = self.examples[rows.clamp((ends - self.counts)[labels], ends[labels] - 1).clamp(min=0)]
        return Batch.of(chosen.x, chosen.label, chosen.target)

    def sample(self, most: int, weight: float, rng: Generator) -> Batch:
        """All the examples, or `most` of each class if that is fewer. A class's weights add up to `weight`."""
        classes = self.counts.nonzero()[:, 0]
        if len(self.examples) <= most * len(classes):
            return replace(self.examples, weight=weight * self.examples.weight)
        drawn = self.drawn(classes.repeat_interleave(most), rng)
        return replace(drawn, weight=weight / most * drawn.weight)
