"""Which real images an audit attacks, and which it sets aside to make references from."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from boildown.core.errors import InputError
from boildown.core.findings import are_members
from boildown.data.dataset import Data, Split
from boildown.ops.likeness import first_of_each
from boildown.sets.origin import Origin

_LEAST_OUTSIDERS = 16
_MOST_CANDIDATES = 10_000  # Of each kind.


def shuffled(rows: Tensor, rng: Generator) -> Tensor:
    return rows[torch.randperm(len(rows), generator=rng)]


def one_of_each(split: Split, rows: Tensor) -> Tensor:
    """The first of `rows` in each group. Frames of one clip are one piece of evidence, not many."""
    return rows[first_of_each(split.groups[rows])]


def matched(members: Split, others: Split, most: int, rng: Generator) -> tuple[Split, Split]:
    """Equally many of each kind in every class, so that an image's class says nothing of its membership."""
    counts = [min(len(left), len(right)) for left, right in zip(members.members, others.members, strict=True)]
    counts = [-(-count * min(most, sum(counts)) // max(1, sum(counts))) for count in counts]
    left, right = (
        split.subset(torch.cat([shuffled(rows, rng)[:n] for rows, n in zip(split.members, counts, strict=True)]))
        for split in (members, others)
    )
    return left, right


@dataclass(frozen=True)
class Candidates:
    """All but `rest` hold one image of each picture."""

    members: Split
    others: Split
    starts: Split  # Members that the set started from.
    aside: Split  # Up to half of each class, in random order. None of these pictures is attacked.
    rest: Split  # Every other training image.
    own: int | None  # How many training images the set was made from, if that can be told.

    @staticmethod
    def of(data: Data, origin: Origin, started_from: Tensor, rng: Generator) -> Candidates:
        train, test = data.train, data.test
        seen, trained = test.also_in(train), origin.trained_on(test.part)
        outsiders = (~(seen if trained is None else seen | torch.from_numpy(trained))).nonzero()[:, 0]
        if len(outsiders) < _LEAST_OUTSIDERS:
            raise InputError(
                f"An audit needs {_LEAST_OUTSIDERS} test images that are not training images, and there are "
                f"{len(outsiders)}. Pass more with --test DATA."
            )
        own = np.ones(len(train), bool) if train.fingerprint in origin.fingerprints else origin.trained_on(train.part)
        count, rows = None if own is None else int(own.sum()), torch.arange(len(train))
        if own is not None and are_members(count, len(train)):
            rows = rows[torch.from_numpy(own)]
        # The set's starts come last, so that they are attacked rather than set aside.
        rows = one_of_each(train, torch.cat([started_from, shuffled(rows, rng)])).flip(0)
        pictures = train.subset(rows)
        aside = rows[shuffled(torch.cat([some[: len(some) // 2] for some in pictures.members]), rng)]
        kept = ~torch.isin(train.groups, train.groups[aside])
        others = test.subset(one_of_each(test, shuffled(outsiders, rng)))
        members, others = matched(train.subset(rows[kept[rows]]), others, _MOST_CANDIDATES, rng)
        if not len(members):
            raise InputError("No class has both members and test images. Pass others with --test DATA.")
        starts = train.subset(one_of_each(train, started_from[kept[started_from]]))
        return Candidates(members, others, starts, train.subset(aside), train.subset(kept.nonzero()[:, 0]), count)
