"""Disguise any image that has become a near-copy of a training image."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor

from boildown.core.contracts import Form
from boildown.core.progress import announce
from boildown.core.randomness import stream
from boildown.core.recipe import cosine
from boildown.data.dataset import Split
from boildown.ops.likeness import CROWD, closest, copy_excess
from boildown.ops.optimiser import Optimiser
from boildown.ops.whitening import dct, inverse_dct

log = logging.getLogger(__name__)
_ROUNDS, _FITTING_STEPS, _MARGIN = 6, 100, 0.02
_FINEST = 8  # Half-waves across the image: a disguised image holds no more than an 8 px thumbnail does.


def _distinct(split: Split, index: Tensor) -> Tensor:
    _, first = np.unique(split.part.hashes[index.numpy()], return_index=True)
    return index[np.sort(first)]


def neighbours(images: Tensor, split: Split, c: int, view: Callable[[Tensor], Tensor] = Tensor.detach) -> Tensor:
    """Each image's nearest distinct images of class `c`, seen through `view` and mirrored where that is nearer.

    A tiny class is padded with others' images, which show how alike unrelated pictures are in this data.
    """
    members = _distinct(split, split.members[c])
    if len(members) < CROWD:
        members = _distinct(split, torch.cat([members, split.spread(512)]))
    position, mirrored = closest(images, map(view, split.chunks(members)))
    near = view(split.images(members[position.flatten()])).unflatten(0, position.shape)
    return torch.where(mirrored[..., None, None, None], near.flip(-1), near)


def _disguised(images: Tensor, near: Tensor, margin: float, rng: Generator) -> Tensor:
    """Strip each near-copy of ever coarser detail until it is one no longer.

    Frequencies past the cut are set to zero, so no sharpening brings them back. If even the outline gives the
    image away, it is blended with clutter.
    """
    level, (height, width) = images.mean((1, 2, 3), keepdim=True), images.shape[2:]
    spectrum, radius = dct(images - level), torch.arange(float(height))[:, None].hypot(torch.arange(float(width)))
    result, waiting = images.clone(), copy_excess(images, near) > 0
    clutter = spectrum.square().mean((1, 2, 3), keepdim=True).sqrt() * torch.randn(images.shape, generator=rng)
    for cut, share in [(cut, 0.0) for cut in range(_FINEST, 2, -1)] + [(3, k / 10) for k in range(1, 11)]:
        outline = inverse_dct(spectrum * (1 - (radius / min(cut, float(radius.max()) / 2)) ** 4).clamp(min=0))
        result[waiting] = (level + outline.lerp(clutter, share))[waiting]
        waiting &= copy_excess(result, near) > -margin
    return result


def _imitate(form: Form, images: Tensor) -> None:
    if form.assign(images):
        return
    optimiser = Optimiser("adam", form.parameter_groups(0.1), momentum=0.8)
    for step in range(_FITTING_STEPS):
        (form.decode(form.codes(), form.task.shape) - images).square().sum().backward(inputs=optimiser.learned)
        optimiser.step(cosine(step / _FITTING_STEPS, 0))


def remove_copies(form: Form, split: Split, pixel_range: tuple[float, float] | None) -> int:
    """Change the form's values until no example is a near-copy. Return how many were."""
    found: list[int] = []
    for attempt in range(_ROUNDS + 1):
        with torch.no_grad():
            by_class = list(form.decode(codes := form.codes(), split.shape).cpu().chunk(len(split.members)))
        view = partial(form.as_stored, codes)
        found.append(0)
        for c, images in enumerate(by_class):
            announce("Looking for near-copies", c / len(by_class))
            near = neighbours(images, split, c, view)
            if count := int((copy_excess(images, near) > 0).sum()):
                found[-1] += count
                margin = _MARGIN * 2**attempt  # A compact form follows only part of each change.
                by_class[c] = _disguised(images, near, margin, stream(form.task.seed, "disguise", attempt, c))
        if not found[-1]:
            return found[0]
        _imitate(form, torch.cat(by_class).to(form.task.hardware.device))
        if pixel_range:
            form.clamp(*pixel_range)
    log.warning("Some images may still resemble single training images. Do not share this set as anonymous.")
    return found[0]
