"""Choose the crowd of real images that each small picture stands for."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.data.dataset import Split
from boildown.engine.grow import by_gap, easier_first
from boildown.inits.greedy import nearest_to_centres
from boildown.ops.clustering import spread_of, squared_distances
from boildown.ops.likeness import CROWD, first_of_each
from boildown.training.ensemble import Ensemble
from boildown.training.teacher import Teacher

_SHORTLIST = 12  # Images for each picture.
_FIRST_SHORTLIST = 50
_THUMBNAIL = 16
_LOOKED_AT = 20_000  # Images in one round, unless the shortlists need more.


class Crowds(NamedTuple):
    rows: Tensor  # [n, CROWD], in the split.
    mirrored: Tensor  # Whether each looks more like its crowd in a mirror.

    def images(self, split: Split) -> Tensor:
        images = split.images(self.rows.flatten())
        return torch.where(self.mirrored.flatten()[:, None, None, None], images.flip(3), images)


def choose_crowds(teacher: Teacher, student: Ensemble | None, labels: Tensor, effort: float, rng: Generator) -> Crowds:
    """One for each of `labels`: similar images that the student gets wrong, or at first typical and easy ones.

    The neighbours of a hard image are mostly easy, so a whole crowd must come from among the hard ones.
    """
    split = teacher.learners.train.split
    rows = torch.empty(len(labels), CROWD, dtype=torch.long)
    crowds = Crowds(rows, torch.empty_like(rows, dtype=torch.bool))
    for c in labels.unique().tolist():
        count, members = int((labels == c).sum()), split.members[c]
        members, share = members[torch.randperm(len(members), generator=rng)], min(1, effort)
        if student is None:
            shortlist = easier_first(teacher, members[: math.ceil(share * _FIRST_SHORTLIST * count) + CROWD], CROWD)
        else:
            sample = math.ceil(share * max(_LOOKED_AT / len(split.members), 3 * _SHORTLIST * count))
            ranked = by_gap(teacher, student, members[: max(sample, _SHORTLIST * count)])
            shortlist = ranked.rows[: max(CROWD, min(_SHORTLIST * count, ranked.trusted))]
        own = _around_typical(teacher, _different(split, shortlist, members), count, rng)
        crowds.rows[labels == c], crowds.mirrored[labels == c] = own
    return crowds


def _different(split: Split, shortlist: Tensor, members: Tensor) -> Tensor:
    """One image of each group. If that leaves no crowd, the rest of the class joins them."""
    if len(different := shortlist[first_of_each(split.groups_among(shortlist))]) >= CROWD:
        return different
    rows = torch.cat([shortlist, members])
    return rows[first_of_each(split.groups[rows])][: _FIRST_SHORTLIST * CROWD]


def _around_typical(teacher: Teacher, rows: Tensor, count: int, rng: Generator) -> Crowds:
    """A class with too few pictures has to repeat them, and the search for near-copies will blur what they give."""
    split, mirror = teacher.learners.train.split, teacher.learners.protocols[0].recipe.flip
    views = _likenesses(teacher, split, rows, mirror)
    centres = nearest_to_centres(views[0], min(count, len(rows)), rng).indices
    centres = views[0][centres[torch.arange(count) % len(centres)]]
    distances, mirrored = torch.stack([squared_distances(centres, view) for view in views]).min(0)
    nearest = distances.topk(min(CROWD, len(rows)), largest=False).indices[:, torch.arange(CROWD) % len(rows)]
    return Crowds(rows[nearest], mirrored.gather(1, nearest).bool())


def _likenesses(teacher: Teacher, split: Split, rows: Tensor, mirror: bool) -> list[Tensor]:
    """The images, and then their mirror images. Features and pixels weigh the same, so that a crowd lines up."""

    def view(flipped: bool) -> list[Tensor]:
        chunks = (images.flip(3) if flipped else images for images in split.chunks(rows))
        parts = [(teacher.features(x), functional.adaptive_avg_pool2d(x, _THUMBNAIL).flatten(1)) for x in chunks]
        return [torch.cat(own) for own in zip(*parts, strict=True)]

    views = [view(flipped) for flipped in ((False, True) if mirror else (False,))]
    spreads = list(map(spread_of, views[0]))
    return [torch.cat([part / spread for part, spread in zip(own, spreads, strict=True)], 1) for own in views]
