"""What each picture should look like to each model. This is all that painting knows of the photos."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from boildown.core.progress import announce
from boildown.core.world import World
from boildown.engine.painting.sources import Sources
from boildown.training.describing import Describer

_TEXTURES = 2.0  # Weight of the texture loss. Real-looking textures help models that did not paint the set.


class Aim(nn.Module):
    """One model's wanted description of every picture, at one scale."""

    rows: Tensor
    centre: Tensor  # The mean features of all classes.
    variances: Tensor  # Of each part, over the photos.

    def __init__(self, describer: Describer, halved: bool, pictures: int) -> None:
        super().__init__()
        self.describer, self.halved, self.sizes = describer, halved, describer.sizes(halved)
        self.register_buffer("rows", torch.zeros(pictures, sum(self.sizes)))
        self.register_buffer("centre", torch.zeros(self.sizes[0]))
        self.register_buffer("variances", torch.ones(len(self.sizes)))

    def errors(self, framed: Tensor, pictures: slice) -> Tensor:
        """Features need only point the right way from the centre: a mean is shorter than any one picture's can be."""
        features, *textures = self.describer.parts(framed)
        wanted, *wanted_textures = self.rows[pictures].split(self.sizes, 1)
        errors = 1 - functional.cosine_similarity(features - self.centre, wanted - self.centre)
        for ours, theirs, variance in zip(textures, wanted_textures, self.variances[1:], strict=True):
            errors = errors + _TEXTURES / len(textures) * (ours - theirs).square().sum(1) / variance
        return errors

    def take(self, rows: Tensor, mean: Tensor, variance: Tensor, centred: bool) -> None:
        """`mean` and `variance` are those of each value over the photos, with every class weighing the same."""
        self.rows.copy_(rows)
        self.centre.copy_(mean[: self.sizes[0]] if centred else torch.zeros(()))
        floor = 1e-4 * mean.square() + 1e-12  # Photos that are all the same have no variance.
        self.variances.copy_(torch.stack([part.sum() for part in variance.maximum(floor).split(self.sizes)]))


def aim_at_blends(
    aims: Sequence[Aim], sources: Sequence[Sources], blends: Sequence[Tensor], world: World, centred: bool
) -> None:
    """Class by class, so that memory does not grow with the photos."""

    def of_class(c: int) -> list[tuple[Tensor, Tensor, Tensor]]:
        announce("Blending photos", c / len(blends))
        described = (sources[c].described(aim.describer, aim.halved) for aim in aims)
        return [(blends[c] @ rows, rows.double().mean(0), rows.double().square().mean(0)) for rows in described]

    classes = world.share([partial(of_class, c) for c in range(len(blends))])
    for aim, found in zip(aims, zip(*classes, strict=True), strict=True):
        rows, means, squares = zip(*found, strict=True)
        mean = torch.stack(means).mean(0)
        aim.take(torch.cat(rows), mean, torch.stack(squares).mean(0) - mean.square(), centred)
