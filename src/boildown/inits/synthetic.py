"""Starting images that are not real images."""

import math

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Members
from boildown.ops.clustering import kmeans
from boildown.ops.likeness import CROWD, first_of_each
from boildown.ops.whitening import dct, inverse_dct

_MOST_AVERAGED = 256


def noise(members: Members, count: int, rng: Generator) -> Tensor:
    shape = members.images(torch.arange(1)).shape[1:]
    return members.space.undo(torch.randn(count, *shape, generator=rng))


def centres(members: Members, count: int, rng: Generator) -> Tensor:
    """k-means centres of large clusters, each given back the texture that averaging removes.

    A bare centre is several times fainter than a real image once whitened, and trains networks badly. White
    noise does not mend that, so the texture varies as the cluster's pictures do. A group of look-alikes
    counts once, however many frames it has.
    """
    rows = torch.randperm(len(members), generator=rng)[: max(2000, 2 * CROWD * count)]
    rows = rows[first_of_each(members.groups(rows))]
    features = members.features(rows)
    _, cluster = kmeans(features - features.mean(0), max(1, min(count, len(rows) // (4 * CROWD))), rng)
    clusters = [own for c in cluster.unique() if len(own := rows[cluster == c]) >= 2 * CROWD] or [rows]
    starts = torch.empty(count, *members.images(rows[:1]).shape[1:])
    for i, own in enumerate(clusters):
        pictures, wanted = _winsorised(members.images(own[:_MOST_AVERAGED])), starts[i :: len(clusters)]
        mean = pictures.mean(0)
        wanted.copy_(mean + _texture(pictures - mean, len(wanted), rng))
    # Equal starts, which tiny classes give, would get equal gradients and never part.
    return starts.lerp(noise(members, count, rng), 0.02)


def _winsorised(pictures: Tensor) -> Tensor:
    """Clip each pixel's extremes, which erases a name or a mark that less than a crowd of the pictures has."""
    ignored, ordered = min(CROWD - 1, (len(pictures) - 1) // 3), pictures.sort(0).values
    return pictures.clamp(ordered[ignored], ordered[-1 - ignored])


def _texture(deviations: Tensor, count: int, rng: Generator) -> Tensor:
    """Noise that varies as `deviations` do: their sum with random signs, in which none weighs over a sixteenth.

    With few pictures that is too faint. The rest has a random sign for each frequency, so it keeps no shapes.
    """

    def sums() -> Tensor:
        return torch.tensordot(_signs((count, len(deviations)), rng), deviations, 1) / math.sqrt(len(deviations))

    scrambled = inverse_dct(_signs((count, 1, *deviations.shape[2:]), rng) * dct(sums()))
    power, whole = deviations.square().mean((0, 1)), len(deviations) / _MOST_AVERAGED
    scrambled *= (power / power.mean().clamp(min=1e-12)).sqrt()
    return math.sqrt(whole) * sums() + math.sqrt(1 - whole) * scrambled


def _signs(shape: tuple[int, ...], rng: Generator) -> Tensor:
    return 2.0 * torch.randint(2, shape, generator=rng) - 1
