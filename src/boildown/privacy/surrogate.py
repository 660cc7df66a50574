"""Generated data that agrees with a release. A run takes it in place of the real data, which it never sees."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.progress import announce
from boildown.core.protocol import to_levels
from boildown.core.randomness import stream
from boildown.core.task import Shape
from boildown.data.generated import Surrogate, as_part
from boildown.ops.likeness import CROWD
from boildown.privacy.effort import Effort
from boildown.privacy.mechanism import clipped
from boildown.privacy.probes import Probe, clouds, sharpening, spectral_filter
from boildown.privacy.releases import Release, site_shares
from boildown.training.statistics import is_mirror_safe

_RATE = 0.1
_TOGETHER = 200  # Images whose activations are kept at once, unless one class has more.
_MOST_AUGMENTED_VALUES = 1 << 28


def blank(shape: Shape, classes: list[str]) -> Surrogate:
    """The same noise in every class, and enough of it to plan a run on."""
    part = as_part(to_levels(clouds(shape, 2 * CROWD, stream(0, "blank")))[None, None].numpy())
    label, row = np.indices((len(classes), len(part))).reshape(2, -1)
    return Surrogate(replace(part.subset(row), labels=label), classes)


def fitted(releases: Sequence[Release], effort: Effort, rng: Generator) -> Tensor:
    """uint8 [classes, count, C, H, W]: noise, moved until each class's mean statistics are the released ones.

    Each site centred its statistics in its own way, so each is matched apart. Their pulls add up to that of one mean.
    """
    task, (count, steps), started = effort.task, effort.surrogate(), time.monotonic()
    shape, hardware, device = task.shape, task.hardware, task.hardware.device
    probes = [Probe(shape, number).to(device) for number in range(min(len(one["probes"]) for one in releases))]
    for probe in probes:
        probe.bf16 = hardware.bf16
    smooth = spectral_filter(shape, sharpening(shape)).to(device)  # Undoes the probes' taste for high frequencies.
    images = clouds(shape, task.classes * count, rng, contrast=0.5).unflatten(0, (-1, count)).to(device)
    classes, shares = max(1, _TOGETHER // count), site_shares(releases).to(device)
    optimiser = torch.optim.Adam([images], betas=(0.8, 0.9), eps=0.1)
    for step in itertools.count():
        if (progress := max(step / steps, (time.monotonic() - started) / effort.seconds if step else 0)) >= 1:
            break
        announce("Making a stand-in", progress)
        probe, slopes = probes[step % len(probes)], []
        views = [{name: part.to(device) for name, part in one["probes"][probe.number].items()} for one in releases]
        for first in range(0, task.classes, classes):
            rows = slice(first, first + classes)
            features, loss = probe(x := images[rows].flatten(0, 1).detach().requires_grad_()), x.new_zeros(())
            for view, share in zip(views, shares, strict=True):
                ours = clipped(probe.from_features(features, view["centre"], view["components"]))
                gaps = ours.unflatten(0, (-1, count)).mean(1) - view["means"][rows]
                loss = loss + share[rows] @ gaps.square().sum(1)
            (slope,) = torch.autograd.grad(loss, x)
            # A pixel that cannot follow its slope must not drag its neighbours along.
            slope = smooth(slope * (x.detach() != (slope < 0)))
            slopes.append(functional.normalize(slope.flatten(1), eps=1e-30) * math.sqrt(math.prod(shape)))
        images.grad = torch.cat(slopes).view(images.shape)
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - progress))
        optimiser.step()
        images.clamp_(0, 1)
    return to_levels(images.cpu())


def augmented(levels: Tensor, classes: list[str], mirror: bool | None) -> Surrogate:
    """Each image is also shifted by a pixel each way, and mirrored if the classes allow it."""
    if mirror is None:
        mirror = is_mirror_safe(Surrogate(as_part(levels[:, None].numpy()), classes).train)
    views = [levels, levels.flip(-1)] if mirror else [levels]
    if min(levels.shape[-2:]) >= 24 and 9 * len(views) * levels.numel() <= _MOST_AUGMENTED_VALUES:
        for axis in (-1, -2):
            side = levels.shape[axis]
            shifts = [(torch.arange(side) + shift).clamp(0, side - 1) for shift in (0, -1, 1)]
            views = [view.index_select(axis, shift) for shift in shifts for view in views]
    return Surrogate(as_part(torch.stack(views, dim=1).numpy()), classes)
