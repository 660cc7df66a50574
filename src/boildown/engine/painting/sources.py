"""What one class's pictures are blended from: photos, and the pictures of earlier sets."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from boildown.core.past import Past
from boildown.core.randomness import quantiles
from boildown.core.task import Task
from boildown.data.dataset import Split
from boildown.engine.painting.views import as_painted
from boildown.training.describing import Describer

_MOST_TIMES = 5  # Rows for each photo of the sample. With a longer past, fewer photos are used.
_CHUNK_VALUES = 1 << 22


class Sources(NamedTuple):
    """A row for each photo, and then as many for each earlier picture as the photos that it stands for."""

    split: Split
    photos: Tensor
    earlier: Tensor
    repeats: Tensor  # Into `earlier`.
    task: Task
    known: dict[tuple[Describer, bool], Tensor]  # Descriptions of `earlier`.

    @staticmethod
    def of(split: Split, c: int, past: Past | None, task: Task) -> Sources:
        photos = split.members[c]
        if not (past and past.counts[c]):
            return Sources(split, photos, torch.empty(0, *split.shape), torch.arange(0), task, {})
        own, share = past.examples[past.rows_of(c)], float(past.shares[c])
        rows = len(photos) / max(1 - share, 1 / _MOST_TIMES)
        repeats = max(len(own), round(share * rows))
        places = quantiles(own.weight, (torch.arange(repeats, dtype=torch.float64) + 0.5) / repeats)
        return Sources(split, photos[: round((1 - share) * rows)], own.x, places, task, {})

    @property
    def fresh(self) -> float:
        """The share of the rows that are photos."""
        return len(self.photos) / (len(self.photos) + len(self.repeats))

    def described(self, describer: Describer, halved: bool = False) -> Tensor:
        def earlier(pictures: Tensor) -> Tensor:
            if (key := (describer, describer.is_cheaper(halved))) not in self.known:
                self.known[key] = as_painted(pictures, describer, halved, self.task)
            return self.known[key]

        return self.each(partial(describer.rows, halved=halved), earlier)

    def each(self, of_photos: Callable[[Tensor], Tensor], of_earlier: Callable[[Tensor], Tensor]) -> Tensor:
        rows = [of_photos(images) for images in self.split.chunks(self.photos, _CHUNK_VALUES) if len(images)]
        return torch.cat([*rows, of_earlier(self.earlier)[self.repeats]] if len(self.earlier) else rows)

    def weights_of_earlier(self, blends: Tensor) -> Tensor:
        """[blends, earlier pictures], from weights on the rows."""
        weights = blends.new_zeros(len(blends), len(self.earlier))
        return weights.index_add_(1, self.repeats, blends[:, len(self.photos) :])
