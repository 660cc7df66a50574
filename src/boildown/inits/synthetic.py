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
    noise does not mend that, so the texture is a blend of a crowd of the cluster's pictures. A group of look-alikes
    counts once, however many frames it has.
    """
    rows = torch.randperm(len(members), generator=rng)[: max(2000, 2 * CROWD * count)]
    groups, order = members.groups(rows).sort(stable=True)
    sizes = groups.unique_consecutive(return_counts=True)[1]
    rows, first = rows[order], sizes.cumsum(0) - sizes

    def frames(pictures: Tensor, wanted: int) -> Tensor:
        """Equally many images of each picture: one, or more if that makes fewer than `wanted`."""
        each = torch.arange(min(-(-wanted // len(pictures)), int(sizes[pictures].max())))[:, None]
        offset = torch.randint(len(rows), pictures.shape, generator=rng) + each
        return members.images(rows[first[pictures] + offset % sizes[pictures]].flatten())

    features, everyone = members.features(rows[first]), torch.randperm(len(first), generator=rng)
    _, cluster = kmeans(features - features.mean(0), max(1, min(count, len(first) // (4 * CROWD))), rng)
    clusters = [own for c in cluster.unique() if len(own := everyone[cluster[everyone] == c]) >= 2 * CROWD]
    clusters = clusters or [everyone]
    means = [frames(own[:256], 8 * CROWD).mean(0) for own in clusters]
    starts = []
    for i in range(count):
        own, mean = clusters[i % len(clusters)], means[i % len(clusters)]
        crowd = frames(own[torch.randperm(len(own), generator=rng)[: max(CROWD, min(2 * CROWD, len(own) // 2))]], CROWD)
        starts.append(mean.lerp(crowd.mean(0), math.sqrt(len(crowd))))
    # Equal starts, which tiny classes give, would get equal gradients and never part.
    return torch.stack(starts).lerp(noise(members, count, rng), 0.02)
