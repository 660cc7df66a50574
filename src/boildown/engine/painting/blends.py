"""Choose the photos that each picture stands for: a cluster of its class, by the models' features."""

import torch
from torch import Generator, Tensor

from boildown.ops.clustering import kmeans, squared_distances
from boildown.ops.likeness import CROWD

_WHOLE_CLASS = 0.2  # The share of a blend that is spread over its class, beyond its cluster.


def blend_weights(features: Tensor, count: int, rng: Generator) -> Tensor:
    """[count, photos] weights that add up to 1. A cluster that is smaller than a crowd takes in its neighbours."""
    features = features - features.mean(0)
    centres, cluster = kmeans(features, min(count, len(features)), rng)
    nearest = squared_distances(centres, features).topk(min(CROWD, len(features)), largest=False).indices
    members = (cluster == torch.arange(len(centres))[:, None]).float().scatter_(1, nearest, 1)
    weights = (1 - _WHOLE_CLASS) * members / members.sum(1, keepdim=True) + _WHOLE_CLASS / len(features)
    return weights[torch.arange(count) % len(weights)]
