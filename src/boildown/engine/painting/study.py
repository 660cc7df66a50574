"""Everything that a painted set reads of the photos: before painting, and in the search for near-copies after it."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from boildown.core.progress import announce
from boildown.core.protocol import to_levels
from boildown.data.dataset import Data, Split
from boildown.data.generated import StandIn
from boildown.engine.closing import checks_copies
from boildown.engine.painting.aims import aim_at_blends
from boildown.engine.painting.blends import choose_blends
from boildown.engine.painting.copies import remove_copies
from boildown.engine.painting.painter import Painter
from boildown.engine.plan import Plan
from boildown.engine.starts import Starts
from boildown.training.describing import Describer, sample_photos
from boildown.training.statistics import is_mirror_safe

_THUMBNAIL = 7


def photos_of(train: Split, most: int) -> Split:
    return train.subset(torch.cat(sample_photos(train, most)))


def study(painter: Painter, describers: Sequence[Describer], plan: Plan, train: Split, most: int) -> None:
    """Give the painter its aims and starts, from up to `most` photos of each class."""
    photos, world = photos_of(train, most), plan.task.hardware.world

    def of_class(c: int) -> list[Tensor]:
        announce("Studying photos", c / plan.task.classes)
        return [describer.features_of(photos, photos.members[c]) for describer in describers]

    by_class = world.share([partial(of_class, c) for c in range(plan.task.classes)])
    blends = world.lead(lambda: choose_blends(plan, photos, [torch.cat(own) for own in zip(*by_class, strict=True)]))
    aim_at_blends(painter.all_aims(), photos, blends, world, centred=not plan.task.growing)
    painter.pictures.copy_(world.lead(lambda: _starts(plan, train, photos, blends)))
    painter.mirror, painter.photos = is_mirror_safe(train), most


def study_means(painter: Painter, describers: Sequence[Describer], plan: Plan, data: StandIn) -> None:
    """A private run knows only each class's mean features. Pictures start grey, and textures are left free."""
    assert data.features is not None
    by_model = dict(zip(describers, data.features.split([each.model.features for each in describers], 1), strict=True))
    for aim in painter.all_aims():
        means = functional.pad(by_model[aim.describer], (0, sum(aim.sizes[1:])))
        rows = means.repeat_interleave(plan.task.ipc, dim=0)
        aim.take(rows, means.mean(0), torch.full_like(means[0], torch.inf), centred=not plan.task.growing)
    painter.pictures.fill_(128)
    painter.photos = 1


def _starts(plan: Plan, train: Split, photos: Split, blends: Sequence[Tensor]) -> Tensor:
    """By default, the colours of each blend in a few large patches."""
    init, size = plan.settings.init, train.shape[1:]
    if init != "centres":
        return to_levels(
            Starts.of(train, plan.task, plan.settings.features).images(init, plan.task.ipc), train.pixel_range
        )
    starts = []
    for rows, weights in zip(photos.members, blends, strict=True):
        thumbnails = torch.cat([functional.adaptive_avg_pool2d(chunk, _THUMBNAIL) for chunk in photos.chunks(rows)])
        patches = torch.tensordot(weights, thumbnails, 1)
        starts.append(to_levels(functional.interpolate(patches, size, mode="bilinear"), train.pixel_range))
    return torch.cat(starts)


def without_copies(painter: Painter, describers: Sequence[Describer], plan: Plan, data: Data) -> tuple[Tensor, int]:
    """The pictures on the pixel scale, and how many were near-copies.

    Only the photos that were studied can have been copied.
    """
    train, (low, high) = data.train, data.corpus.pixel_range
    images = painter.pictures.cpu().float().div_(255).mul_(high - low).add_(low)
    if not checks_copies(plan, data):
        return images, 0
    return images, remove_copies(images, photos_of(train, painter.photos), describers, plan.task.seed)
