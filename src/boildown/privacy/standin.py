"""Generated data that agrees with a release. A run takes it in place of the real data, which it never sees."""

import itertools
import math
import time

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.hardware import Hardware
from boildown.core.progress import announce
from boildown.core.task import Shape
from boildown.data.dataset import Data
from boildown.data.generated import generated
from boildown.privacy.mechanism import clipped
from boildown.privacy.probes import Probe, clouds, sharpening, spectral_filter
from boildown.privacy.releases import Release
from boildown.training.statistics import is_mirror_safe

_IMAGES, _STEPS = 1600, 150  # At full effort, and at 32 px.
_FEWEST_IMAGES, _FEWEST_STEPS = 16, 6  # Images are for each class.
_RATE = 0.1
_TOGETHER = 200  # Images whose activations are kept at once, unless one class has more.
_MOST_GROWN_VALUES = 1 << 27


def sized(shape: Shape, classes: int, ipc: int, effort: float) -> tuple[int, int]:
    """Images in each class, and steps, for a share of the full work."""
    images = _IMAGES * math.sqrt(effort) * min(1, 32 * 32 / math.prod(shape[1:]))
    return max(_FEWEST_IMAGES, 2 * ipc, round(images / classes)), max(_FEWEST_STEPS, round(_STEPS * math.sqrt(effort)))


def first_images(shape: Shape, classes: int, count: int, rng: Generator) -> Tensor:
    """uint8 [classes, count, C, H, W] of noise."""
    return _levels(clouds(shape, classes * count, rng, contrast=0.5).unflatten(0, (classes, count)))


def _levels(images: Tensor) -> Tensor:
    return (255 * images).round().to(torch.uint8)


def fitted(release: Release, first: Tensor, steps: int, hardware: Hardware, seconds: float = math.inf) -> Tensor:
    """Move `first` until each class's mean statistics are the released ones. Each step uses one probe."""
    shape, device, started = (first.shape[2], first.shape[3], first.shape[4]), hardware.device, time.monotonic()
    probes = [Probe(shape, number).to(device) for number in range(len(release["probes"]))]
    for probe in probes:
        probe.bf16 = hardware.bf16
    smooth = spectral_filter(shape, sharpening(shape)).to(device)  # Undoes the probes' taste for high frequencies.
    images, classes = first.to(device) / 255, max(1, _TOGETHER // first.shape[1])
    optimiser = torch.optim.Adam([images], betas=(0.8, 0.9), eps=0.1)
    for step in itertools.count():
        if (progress := max(step / steps, (time.monotonic() - started) / seconds if step else 0)) >= 1:
            break
        announce("Making a stand-in", progress)
        view = {name: part.to(device) for name, part in release["probes"][step % len(probes)].items()}
        slopes = []
        for own, means in zip(images.split(classes), view.pop("means").split(classes), strict=True):
            x = own.flatten(0, 1).detach().requires_grad_()
            ours = clipped(probes[step % len(probes)].statistic(x, **view)).unflatten(0, own.shape[:2]).mean(1)
            (slope,) = torch.autograd.grad((ours - means).square().sum(), x)
            # A pixel that cannot follow its slope must not drag its neighbours along.
            slope = smooth(slope * (x.detach() != (slope < 0)))
            slopes.append(functional.normalize(slope.flatten(1), eps=1e-30) * math.sqrt(math.prod(shape)))
        images.grad = torch.cat(slopes).view(images.shape)
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - progress))
        optimiser.step()
        images.clamp_(0, 1)
    return _levels(images.cpu())


def as_data(levels: Tensor, classes: list[str]) -> Data:
    """Each image is also shifted by a pixel each way, and mirrored if the classes allow it."""
    guises = (
        [levels, levels.flip(-1)] if is_mirror_safe(generated(levels[:, None].numpy(), classes).train) else [levels]
    )
    if min(levels.shape[-2:]) >= 24 and 9 * len(guises) * levels.numel() <= _MOST_GROWN_VALUES:
        for axis in (-1, -2):
            side = levels.shape[axis]
            shifts = [(torch.arange(side) + shift).clamp(0, side - 1) for shift in (0, -1, 1)]
            guises = [guise.index_select(axis, shift) for shift in shifts for guise in guises]
    return generated(torch.stack(guises, dim=1).numpy(), classes)
