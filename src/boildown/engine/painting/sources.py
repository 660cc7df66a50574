"""What one class's pictures are blended from: photos, and the pictures of earlier sets."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from boildown.core.past import Past
from boildown.core.randomness import quantiles
from boildown.data.dataset import Split

_MOST_TIMES = 5  # Rows for each photo of the sample. With a longer past, fewer photos are used.
_CHUNK_VALUES = 1 << 22


class Sources(NamedTuple):
    """A row for each photo, and then as many for each earlier picture as the photos that it stands for."""

    split: Split
    photos: Tensor
    earlier: Tensor
    repeats: Tensor  # Into `earlier`.

    @staticmethod
    def of(split: Split, c: int, past: Past | None) -> Sources:
        photos = split.members[c]
        if not (past and past.counts[c]):
            return Sources(split, photos, torch.empty(0, *split.shape), torch.arange(0))
        own, share = past.examples[past.rows_of(c)], float(past.shares[c])
        rows = len(photos) / max(1 - share, 1 / _MOST_TIMES)
        repeats = max(len(own), round(share * rows))
        places = quantiles(own.weight, (torch.arange(repeats, dtype=torch.float64) + 0.5) / repeats)
        return Sources(split, photos[: round((1 - share) * rows)], own.x, places)

    @property
    def fresh(self) -> float:
        """The share of the rows that are photos."""
        return len(self.photos) / (len(self.photos) + len(self.repeats))

    def each(self, describe: Callable[[Tensor], Tensor]) -> Tensor:
        """What `describe` gives for each row's image."""
        rows = [describe(images) for images in self.split.chunks(self.photos, _CHUNK_VALUES) if len(images)]
        return torch.cat([*rows, describe(self.earlier)[self.repeats]] if len(self.earlier) else rows)

    def weights_of_earlier(self, blends: Tensor) -> Tensor:
        """[blends, earlier pictures], from weights on the rows."""
        weights = blends.new_zeros(len(blends), len(self.earlier))
        return weights.index_add_(1, self.repeats, blends[:, len(self.photos) :])
