"""Starting images that are not real images."""

import math

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Members
from boildown.ops.clustering import kmeans
from boildown.ops.likeness import CROWD


def noise(members: Members, count: int, rng: Generator) -> Tensor:
    shape = members.images(torch.arange(1)).shape[1:]
    return members.space.undo(torch.randn(count, *shape, generator=rng))


def centres(members: Members, count: int, rng: Generator) -> Tensor:
    """k-means centres of large clusters, each given back the texture that averaging removes.

    A bare centre is several times fainter than a real image once whitened, and trains networks badly. White
    noise does not mend that, so the texture is a blend of a crowd of the cluster's images.
    """
    rows = torch.randperm(len(members), generator=rng)[: max(2000, 2 * CROWD * count)]
    features = members.features(rows)
    _, cluster = kmeans(features - features.mean(0), max(1, min(count, len(rows) // (4 * CROWD))), rng)
    groups = [group for c in cluster.unique() if len(group := rows[cluster == c]) >= 2 * CROWD] or [rows]
    means = [members.images(group[:256]).mean(0) for group in groups]
    starts = []
    for i in range(count):
        group, mean = groups[i % len(groups)], means[i % len(groups)]
        crowd = group[torch.randperm(len(group), generator=rng)[: max(CROWD, min(2 * CROWD, len(group) // 2))]]
        starts.append(mean.lerp(members.images(crowd).mean(0), math.sqrt(len(crowd))))
    # Equal starts, which tiny classes give, would get equal gradients and never part.
    return torch.stack(starts).lerp(noise(members, count, rng), 0.02)
