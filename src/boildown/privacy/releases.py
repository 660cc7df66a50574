"""Spend the budget. These functions reach the data only through a curator, so all that they return is private."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boildown.core.task import Shape
from boildown.privacy.mechanism import Curator
from boildown.privacy.probes import PROBES, Probe
from boildown.training.describing import Describer

Release = dict[str, Any]  # Tensors, and lists and dicts of them.
_FEWEST_PROBES = 2
_COUNTS, _CENTRES = 0.03, 0.1  # Shares of the budget. The class sums get the rest.
_CENTRE_ERROR = 0.1  # Enough images are looked at for a centre's noise to be about this long.
_MEAN_ERROR, _LEAST_PHOTOS = 0.12, 160  # The same for the mean of a class's photos, which are slow to describe.


def of_images(curator: Curator, shape: Shape, device: torch.device, passes: float = math.inf) -> Release:
    """Each class's mean statistic under each probe. `passes` is how many images there is time to show to a probe."""
    noisy, counts = _counts(curator)
    total = float(counts.sum())
    probes = int(min(max(passes / total, _FEWEST_PROBES), PROBES))
    rate, found = min(1.0, passes / total / probes), []
    for number in range(probes):
        probe = Probe(shape, number).to(device)
        centre = _centre(curator, probe, total, _CENTRES / probes, rate).to(device)
        view = {"centre": centre, "components": probe.components(centre)}
        sums = curator.sums(partial(probe.statistic, **view), probe.width, (1 - _COUNTS - _CENTRES) / probes, rate)
        found.append({name: part.cpu() for name, part in view.items()} | {"means": sums / counts[:, None]})
    return {"counts": noisy, "probes": found}


def of_photos(curator: Curator, describers: Sequence[Describer], photos: float = math.inf) -> Release:
    """Each class's mean features under pretrained models, side by side. `photos` is how many there is time for."""
    (noisy, counts), share, width = _counts(curator), 1 - _COUNTS, sum(each.model.features for each in describers)
    enough = max(_LEAST_PHOTOS, curator.deviation(share) * math.sqrt(width) / _MEAN_ERROR)
    rate = min(1.0, enough / float(counts.min()), photos / float(counts.sum()))

    def features(images: Tensor) -> Tensor:
        return torch.cat([describer.features(images) for describer in describers], dim=1)

    # Each model's features have length 1, so clipping has shortened them by this much.
    sums = math.sqrt(len(describers)) * curator.sums(features, width, share, rate)
    return {"counts": noisy, "means": sums / counts[:, None]}


def site_shares(releases: Sequence[Release]) -> Tensor:
    """[releases, classes]: each one's share of a class's units."""
    counts = torch.stack([release["counts"] for release in releases]).clamp(min=1)
    return counts / counts.sum(0)


def pooled_means(releases: Sequence[Release]) -> Tensor:
    """What one release of all their photos would hold, but for its noise."""
    return (site_shares(releases)[..., None] * torch.stack([release["means"] for release in releases])).sum(0)


def noise_length(shape: Shape, describers: Sequence[Describer]) -> float:
    """The length of the noise in a class's sum of features, at a multiplier of 1."""
    if describers:
        return math.sqrt(sum(each.model.features for each in describers) / (1 - _COUNTS))
    return math.sqrt(Probe(shape, 0).features * PROBES / (1 - _COUNTS - _CENTRES))


def _counts(curator: Curator) -> tuple[Tensor, Tensor]:
    """The noisy counts, and the same as divisors, which are never less than their noise."""
    noisy = curator.counts(_COUNTS).clamp(min=0)
    return noisy, noisy.clamp(min=max(1.0, curator.deviation(_COUNTS)))


def _centre(curator: Curator, probe: Probe, total: float, share: float, most: float) -> Tensor:
    """The mean of all features. Without it, most of each statistic's length would go to what all images share."""
    noise = curator.deviation(share) * math.sqrt(probe.features) / total
    rate = min(most, max(noise / _CENTRE_ERROR, 2000 / total))
    centre = curator.sums(probe, probe.features, share, rate, pooled=True)[0] / total
    return centre * (1 - (noise / rate) ** 2 / centre.square().sum()).clamp(min=0)  # James and Stein's shrinkage.
