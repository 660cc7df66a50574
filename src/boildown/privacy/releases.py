"""Spend the budget. These functions reach the data only through a curator, so all that they return is private."""

import math
import time
from functools import partial
from typing import Any

import torch
from torch import Tensor

from boildown.core.progress import announce
from boildown.core.task import Shape
from boildown.privacy.mechanism import Curator
from boildown.privacy.probes import Probe

Release = dict[str, Any]  # Tensors, and lists and dicts of them.
PROBES, _FEWEST_PROBES = 6, 2
_COUNTS, _CENTRES = 0.03, 0.1  # Shares of the budget. The class sums get the rest.
_CENTRE_ERROR = 0.1  # Enough images are looked at for a centre's noise to be about this long.


def of_images(curator: Curator, shape: Shape, device: torch.device, passes: float = math.inf) -> Release:
    """Each class's mean statistic under each probe. `passes` is how many images there is time to show to a probe."""
    counts = _counts(curator)
    total = float(counts.sum())
    probes = int(min(max(passes / total, _FEWEST_PROBES), PROBES))
    rate, found = min(1.0, passes / total / probes), []
    for number in range(probes):
        announce("Releasing", number / probes)
        probe = Probe(shape, number).to(device)
        centre = _centre(curator, probe, total, _CENTRES / probes, rate).to(device)
        view = {"centre": centre, "components": probe.components(centre)}
        sums = curator.sums(partial(probe.statistic, **view), probe.width, (1 - _COUNTS - _CENTRES) / probes, rate)
        found.append({name: part.cpu() for name, part in view.items()} | {"means": sums / counts[:, None]})
    return {"counts": counts, "probes": found}


def noise_length(shape: Shape) -> float:
    """The length of the noise in one probe's class sum of features, at a multiplier of 1."""
    return math.sqrt(Probe(shape, 0).features * PROBES / (1 - _COUNTS - _CENTRES))


def seconds_per_pass(shape: Shape, device: torch.device) -> float:
    """What a release takes for one image and one probe, timed on blank images."""
    probe, images = Probe(shape, 0).to(device), torch.zeros(64, *shape, device=device)
    times = []
    for _ in range(3):
        started = time.monotonic()
        probe(images).cpu()
        times.append(time.monotonic() - started)
    return min(times) / len(images) + 5e-5  # The products and the sum.


def _counts(curator: Curator) -> Tensor:
    """Never less than their noise, as sums are divided by them."""
    return curator.counts(_COUNTS).clamp(min=max(1.0, curator.deviation(_COUNTS)))


def _centre(curator: Curator, probe: Probe, total: float, share: float, most: float) -> Tensor:
    """The mean of all features. Without it, most of each statistic's length would go to what all images share."""
    noise = curator.deviation(share) * math.sqrt(probe.features) / total
    rate = min(most, max(noise / _CENTRE_ERROR, 2000 / total))
    centre = curator.sums(probe, probe.features, share, rate, pooled=True)[0] / total
    return centre * (1 - (noise / rate) ** 2 / centre.square().sum()).clamp(min=0)  # James and Stein's shrinkage.
