"""The attack on a set's images themselves, which needs no network."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boildown.data.dataset import Split
from boildown.data.resemblance import same_picture, sketches
from boildown.engine.copies import neighbours
from boildown.ops.likeness import DISTANCE_RATIO, distance_ratio, unit_rows

_FALSE_DISCOVERIES = 0.01
_BEYOND = 0.5
_CHUNK = 1024
_TRIED = 6  # Members with the nearest sketches, which get a close look.


@dataclass(frozen=True)
class Lookalikes:
    """Compares images with the members of their own class, as `view` would have stored those."""

    members: Split
    view: Callable[[Tensor], Tensor]

    def nearest(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's distance ratio, which is 0 for a copy, and its nearest member."""
        ratios, pictures = torch.ones(len(images)), torch.zeros_like(images)
        for c in labels.unique().tolist():
            for rows in (labels == c).nonzero()[:, 0].split(_CHUNK) if len(self.members.members[c]) else ():
                near = neighbours(images[rows], self.members, c, self.view)
                ratios[rows], pictures[rows] = distance_ratio(images[rows], near), near[:, 0]
        return ratios, pictures

    def same_pictures(self, images: Tensor, labels: Tensor) -> Tensor:
        """For each image, a member that is the same picture, or -1. Correlation misses a frame that has moved."""
        found = torch.full((len(images),), -1)
        for c in labels.unique().tolist():
            if not len(members := self.members.members[c]):
                continue
            sketched = np.concatenate([sketches(self.view(chunk).numpy()) for chunk in self.members.chunks(members)])
            for rows in (labels == c).nonzero()[:, 0].split(_CHUNK):
                likeness = torch.from_numpy(sketches(own := images[rows].numpy()) @ sketched.T)
                for tried in members[likeness.topk(min(_TRIED, len(members))).indices].T.flip(0):
                    same = torch.from_numpy(same_picture(own, self.view(self.members.images(tried)).numpy()))
                    found[rows[same]] = tried[same]
        return found

    def copies(self, images: Tensor, labels: Tensor, innocent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Which images are near-copies, their ratios, and the member that each is most like."""
        (ratios, pictures), same = self.nearest(images, labels), self.same_pictures(images, labels)
        close = near_copies(ratios, innocent)
        if (moved := ~close & (same >= 0)).any():
            pictures[moved] = self.view(self.members.images(same[moved]))
        return close | moved, ratios, pictures

    def innocent_ratios(self, outsiders: Split) -> Tensor:
        """The ratios of real images that are not members. Datasets hold lookalikes by nature."""
        pieces = [rows for own in outsiders.members for rows in own.split(_CHUNK) if len(rows)]
        ratios = [self.nearest(self.view(outsiders.images(rows)), outsiders.labels[rows])[0] for rows in pieces]
        return torch.cat([torch.empty(0), *ratios])

    def closeness(self, candidates: Split, images: Tensor, labels: Tensor) -> Tensor:
        """Each candidate's highest correlation with an image of its class in the set, mirrored or not."""
        best = torch.full((len(candidates),), -1.0)
        for c in labels.unique().tolist():
            own = unit_rows(torch.cat([images[labels == c], images[labels == c].flip(3)]))
            for rows in candidates.members[c].split(_CHUNK) if len(candidates.members[c]) else ():
                best[rows] = (unit_rows(self.view(candidates.images(rows))) @ own.T).amax(1)
        return best


def near_copies(ratios: Tensor, innocent: Tensor) -> Tensor:
    """Which ratios are both small and more than chance explains.

    Chance is ruled out by Benjamini and Hochberg's procedure on each ratio's rank among the innocent ones. That
    cannot find a lone copy among many images, so a ratio far below every innocent one counts too.
    """
    chances = (1 + torch.searchsorted(innocent.sort().values, ratios, right=True)) / (1 + len(innocent))
    ordered = chances.sort().values
    passing = ordered[ordered <= _FALSE_DISCOVERIES * torch.arange(1, len(ratios) + 1) / len(ratios)]
    unlikely = chances <= (passing.max() if len(passing) else 0)
    return (ratios < DISTANCE_RATIO) & (unlikely | (ratios <= _BEYOND * innocent.min()))
