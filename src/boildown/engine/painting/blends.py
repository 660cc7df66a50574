"""Choose the photos that each picture stands for: a cluster of its class, weighted so that it tells classes apart."""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from boildown.core.randomness import stream
from boildown.core.task import centred_targets
from boildown.ops.clustering import kmeans, squared_distances
from boildown.ops.likeness import CROWD
from boildown.ops.optimiser import Optimiser
from boildown.ops.ridge import platt_errors, ridge_weights

_WHOLE_CLASS = 0.2  # The share of a first blend that is spread over its class, beyond its cluster.
# A longer fit favours unusual photos, and the pictures then serve other models worse.
_STEPS, _RATE = 20, 0.04
_RIDGE, _SHARPNESS = 1.0, 8.0


def choose_blends(
    features: Sequence[Sequence[Tensor]], count: int, seed: int, fitted: bool, fresh: Sequence[float] | None = None
) -> list[Tensor]:
    """For each class, [count, photos] weights that add up to 1. `features` has each class's, model by model.

    Each model fits the weights alone. Together, the strongest would hide the others' mistakes.

    Args:
        fresh: For each class, the share of its rows that are photos. The rest were blended once already.
    """
    blends = [
        _clusters(torch.cat(list(own), 1), count, _WHOLE_CLASS * (fresh[c] if fresh else 1), stream(seed, "init", c))
        for c, own in enumerate(features)
    ]
    if fitted and len(blends) > 1:
        by_model = [_fitted(blends, own) for own in zip(*features, strict=True)]
        blends = [torch.stack(own).mean(0) for own in zip(*by_model, strict=True)]
    return list(map(_in_a_crowd, blends))


def _clusters(features: Tensor, count: int, spread: float, rng: Generator) -> Tensor:
    """A cluster that is smaller than a crowd takes in its neighbours."""
    features = features - features.mean(0)
    centres, cluster = kmeans(features, min(count, len(features)), rng)
    nearest = squared_distances(centres, features).topk(min(CROWD, len(features)), largest=False).indices
    members = (cluster == torch.arange(len(centres))[:, None]).float().scatter_(1, nearest, 1)
    weights = (1 - spread) * members / members.sum(1, keepdim=True) + spread / len(features)
    return weights[torch.arange(count) % len(weights)]


def _fitted(first: Sequence[Tensor], features: Sequence[Tensor]) -> list[Tensor]:
    """FRePo's loss: a ridge head on the blends should classify the photos. A weight can at most double."""
    classes, sizes = torch.arange(len(first)), torch.tensor([len(own) for own in features])
    photos, labels = torch.cat(list(features)), classes.repeat_interleave(sizes)
    photos, targets = photos - photos.mean(0), centred_targets(classes.repeat_interleave(len(first[0])), len(first))
    changes = [torch.nn.Parameter(torch.zeros_like(own)) for own in first]
    optimiser = Optimiser("adam", [(changes, _RATE)], 0.9)

    def blends() -> list[Tensor]:
        changed = (own * change.sigmoid() for own, change in zip(first, changes, strict=True))
        return [own / own.sum(1, keepdim=True) for own in changed]

    for _ in range(_STEPS):
        support = torch.cat([own @ rows for own, rows in zip(blends(), photos.split(sizes.tolist()), strict=True)])
        predicted = photos @ ridge_weights(support, targets, _RIDGE)
        (platt_errors(predicted, labels, torch.tensor(math.log(_SHARPNESS))) / sizes[labels]).sum().backward()
        optimiser.step(1.0)
    return [own.detach() for own in blends()]


def _in_a_crowd(weights: Tensor) -> Tensor:
    """Move each row towards equal weights, until no photo has more than its share of a crowd."""
    even, largest = 1 / weights.shape[1], weights.amax(1, keepdim=True)
    excess = (largest - 1 / CROWD) / (largest - even).clamp(min=1e-12)
    return weights.lerp(torch.tensor(even), excess.clamp(0, 1))
