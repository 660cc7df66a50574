"""How much each image of several sets stands for, and which of them to keep."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from boildown.data.classes import positions
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import joint_classes, merge_sets, real_counts

_GOLDEN = 0.618034


class Shares(NamedTuple):
    """Each has a row for every image of the sets in turn."""

    classes: list[str]
    labels: Tensor
    weights: Tensor  # The real images that it stands for.
    places: Tensor  # Within its class. The first n hold each set in proportion to its real images.

    @staticmethod
    def of(sets: Sequence[DistilledSet], ipc: int) -> Shares:
        """Sets that grew have their most useful images first, so a set's turns are spread over its first `ipc`."""
        classes, names = joint_classes(sets)
        labels, weights, claims = [], [], []
        for small, own, counts in zip(sets, names, real_counts(sets), strict=True):
            sizes, place = small.labels.bincount(minlength=len(own)), _places(small.labels, torch.zeros(len(small)))
            turns = _places(small.labels, torch.where(place < ipc, place * _GOLDEN % 1, place))
            behind = torch.tensor(counts or [1] * len(own), dtype=torch.float64).clamp(min=1)[small.labels]
            labels.append(torch.tensor(positions(own, classes))[small.labels])
            weights.append(behind / sizes[small.labels])
            claims.append(behind / (turns + 0.5))  # Sainte-Lague's rule for seats.
        return Shares(classes, joint := torch.cat(labels), torch.cat(weights), _places(joint, -torch.cat(claims)))


def _places(labels: Tensor, keys: Tensor) -> Tensor:
    """Each row's place in its class, by rising key."""
    order = keys.argsort(stable=True)
    order, sizes = order[labels[order].argsort(stable=True)], labels.bincount()
    return order.argsort() - (sizes.cumsum(0) - sizes)[labels]


def thinned(
    sets: Sequence[DistilledSet], ipc: int, classes: Sequence[str] | None = None, disjoint: bool = False
) -> DistilledSet:
    """The sets joined, with at most `ipc` unchanged images in each of `classes`, or in every class."""
    shares = Shares.of(sets, ipc)
    named = torch.tensor(positions(shares.classes if classes is None else classes, shares.classes))
    return merge_sets(sets, (shares.places < ipc) | ~torch.isin(shares.labels, named), disjoint)
