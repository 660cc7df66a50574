"""Disguise any image that has become a near-copy of a training image."""

import logging
from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor

from boildown.core.progress import announce
from boildown.core.randomness import stream
from boildown.core.recipe import cosine
from boildown.core.task import Task
from boildown.data.dataset import Split
from boildown.engine.quantiser import Quantiser
from boildown.ops.likeness import CROWD, best_of_groups, closest, copy_excess
from boildown.ops.optimiser import Optimiser
from boildown.ops.whitening import dct, inverse_dct

log = logging.getLogger(__name__)
View = Callable[[Tensor], Tensor]
_ROUNDS, _FITTING_STEPS, _MARGIN = 6, 300, 0.02
_FINEST = 8  # Half-waves across the image: a disguised image holds no more than an 8 px thumbnail does.
# The search reads every training image, and groups each example's 16 nearest.
_SECONDS_PER_VALUE, _SECONDS_PER_GROUPED_VALUE, _GROUPED = 2e-9, 5e-8, 16


def seconds_to_check(task: Task, real: int) -> float:
    """Roughly what `remove_copies` takes with so many training images."""
    grouped = min(real, _GROUPED * (task.start_images + task.classes))
    return (_SECONDS_PER_VALUE * real + _SECONDS_PER_GROUPED_VALUE * grouped) * task.values


def _nearest_pictures(images: Tensor, split: Split, c: int, view: View) -> tuple[Tensor, Tensor]:
    """Rows of the split and whether each is mirrored. Only if a shortlist holds no crowd is the whole split grouped."""
    rows = split.members[c]
    likeness, position, mirrored = closest(images, map(view, split.chunks(rows)), 2 * CROWD)
    shortlist, place = rows[position].unique(return_inverse=True)
    likeness, order = best_of_groups(likeness, split.groups_among(shortlist)[place], CROWD)
    if likeness.isfinite().all():
        return rows[position.gather(1, order)], mirrored.gather(1, order)
    if len(split.groups[rows].unique()) < CROWD:
        rows = torch.cat([rows, split.spread(512)])
    count = min(CROWD, len((groups := split.groups[rows]).unique()))
    _, position, mirrored = closest(images, map(view, split.chunks(rows)), count, groups)
    return rows[position], mirrored


def neighbours(images: Tensor, split: Split, c: int, view: View = Tensor.detach) -> Tensor:
    """Each image's nearest different pictures of class `c`, seen through `view` and mirrored where that is nearer.

    A tiny class is padded with others' images, which show how alike unrelated pictures are in this data.
    """
    rows, mirrored = _nearest_pictures(images, split, c, view)
    near = view(split.images(rows.flatten())).unflatten(0, rows.shape)
    return torch.where(mirrored[..., None, None, None], near.flip(-1), near)


def _disguised(images: Tensor, waiting: Tensor, near: Tensor, margin: float, rng: Generator) -> Tensor:
    """Strip each `waiting` image of its fine detail, and then of ever coarser detail while it is a near-copy.

    Frequencies past the cut are set to zero, so no sharpening brings them back. If even the outline gives the
    image away, it is blended with clutter.
    """
    level, (height, width) = images.mean((1, 2, 3), keepdim=True), images.shape[2:]
    spectrum, radius = dct(images - level), torch.arange(float(height))[:, None].hypot(torch.arange(float(width)))
    result = images.clone()
    clutter = spectrum.square().mean((1, 2, 3), keepdim=True).sqrt() * torch.randn(images.shape, generator=rng)
    for cut, share in [(cut, 0.0) for cut in range(_FINEST, 2, -1)] + [(3, k / 10) for k in range(1, 11)]:
        outline = inverse_dct(spectrum * (1 - (radius / min(cut, float(radius.max()) / 2)) ** 4).clamp(min=0))
        result[waiting] = (level + outline.lerp(clutter, share))[waiting]
        waiting = waiting & (copy_excess(result, near) > -margin)
    return result


def _imitate(codes: Quantiser, images: Tensor) -> None:
    if codes.assign(images):
        return
    optimiser = Optimiser("adam", codes.form.parameter_groups(0.1), momentum=0.8)
    for step in range(_FITTING_STEPS):
        (codes.images() - images).square().sum().backward(inputs=optimiser.learned)
        optimiser.step(cosine(step / _FITTING_STEPS, 0))


def remove_copies(codes: Quantiser, split: Split, clamp: bool, suspects: Tensor | None = None) -> list[int]:
    """Change the values until no example is a near-copy. Return the class of each that had to change.

    `suspects` lose their fine detail in any case. So does a class without a crowd: an overlay of a few pictures is
    near none of them, yet shows them all.
    """
    task, classes, changed = codes.task, len(split.members), list[int]()
    exposed = set(split.classes_with_fewer(CROWD))
    for attempt in range(_ROUNDS + 1):
        with torch.no_grad():
            examples, view = codes.images(), partial(codes.form.as_stored, codes.codes())
        by_class, found = list(task.protocol.as_kept(examples.cpu(), split.pixel_range).chunk(classes)), list[int]()
        for c, images in enumerate(by_class):
            announce("Looking for near-copies", c / classes)
            near = neighbours(images, split, c, view)
            copies = copy_excess(images, near) > 0
            if attempt == 0:
                copies |= c in exposed or (False if suspects is None else suspects.chunk(classes)[c])
            if copies.any():
                margin = _MARGIN * 2**attempt  # What is stored may follow only part of each change.
                by_class[c] = _disguised(images, copies, near, margin, stream(task.seed, "disguise", attempt, c))
                found += [c] * int(copies.sum())
        changed = changed or found
        if not found:
            return changed
        _imitate(codes, torch.cat(by_class).to(examples.device))
        if clamp:
            codes.clamp(*split.pixel_range)
    log.warning("Some images may still resemble single training images. Do not share this set as anonymous.")
    return changed
