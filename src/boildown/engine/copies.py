"""Move any image that has become a near-copy of a training image away from it."""

import logging

import numpy as np
import torch
from torch import Tensor

from boildown.core.contracts import Form
from boildown.data.dataset import Split
from boildown.ops.likeness import closest, copy_excess
from boildown.ops.optimiser import Optimiser

log = logging.getLogger(__name__)
_ROUNDS, _NUDGES, _MARGIN = 6, 80, 0.02


def neighbours(images: Tensor, split: Split, c: int) -> Tensor:
    """Each image's nearest distinct images of class `c`, mirrored where that is nearer."""
    members = split.members[c]
    _, distinct = np.unique(split.part.hashes[members.numpy()], return_index=True)
    members = members[np.sort(distinct)]
    position, mirrored = closest(images, split.chunks(members))
    near = split.images(members[position.flatten()]).unflatten(0, position.shape)
    return torch.where(mirrored[..., None, None, None], near.flip(-1), near)


def remove_copies(form: Form, split: Split, pixel_range: tuple[float, float] | None) -> int:
    """Nudge the form's values until no example is a near-copy. Return how many were."""

    def by_class() -> tuple[Tensor, ...]:
        return form.decode(form.codes(), split.shape).cpu().chunk(len(split.members))

    def offenders(classes: list[int]) -> dict[int, tuple[Tensor, int]]:
        with torch.no_grad():
            images = by_class()
        found = {}
        for c in classes:
            near = neighbours(images[c], split, c)
            if count := int((copy_excess(images[c], near) > 0).sum()):
                found[c] = near, count
        return found

    everyone = list(range(len(split.members)))
    guilty = offenders(everyone)
    moved = sum(count for _, count in guilty.values())
    for _ in range(_ROUNDS):
        if not guilty:
            return moved
        optimiser = Optimiser("adam", form.parameter_groups(0.02), momentum=0.5)
        for _ in range(_NUDGES):
            images = by_class()
            excess = torch.cat([copy_excess(images[c], near) for c, (near, _) in guilty.items()])
            if excess.max() <= -_MARGIN / 2:
                break
            (excess + _MARGIN).relu().sum().backward(inputs=optimiser.learned)
            optimiser.step(1.0)
            if pixel_range:
                form.clamp(*pixel_range)
        guilty = offenders(everyone)
    if guilty:
        log.warning("Some images still resemble single training images. Do not share this set as anonymous.")
    return moved
