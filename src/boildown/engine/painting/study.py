"""Give a painter its aims and its starting pictures."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from boildown.core.past import Past
from boildown.core.progress import announce
from boildown.core.protocol import to_levels
from boildown.data.dataset import Split
from boildown.engine.painting.aims import aim_at_blends
from boildown.engine.painting.blends import choose_blends
from boildown.engine.painting.photo_painter import PhotoPainter
from boildown.engine.painting.sources import Sources
from boildown.engine.starts import Starts
from boildown.ops.clustering import class_means
from boildown.training.describing import Describer, sample_photos

_THUMBNAIL = 7
_LEAST_SHARE = 0.1  # Of a blend, from which an earlier picture is a better start.


def photos_of(train: Split, most: int) -> Split:
    return train.subset(torch.cat(sample_photos(train, most)))


def study(
    painter: PhotoPainter, describers: Sequence[Describer], train: Split, most: int, centred: bool, past: Past | None
) -> None:
    """From up to `most` photos of each class. Unless `centred`, more classes will come, so no aim leans on these."""
    photos, task, world = photos_of(train, most), painter.task, painter.world
    sources = [Sources.of(photos, c, past, task) for c in range(task.classes)]

    def of_class(c: int) -> list[Tensor]:
        announce("Studying photos", c / task.classes)
        return [sources[c].described(each)[:, : each.model.features].contiguous() for each in describers]

    features = world.share([partial(of_class, c) for c in range(task.classes)])
    _level(features, sources)
    fresh = [own.fresh for own in sources]
    blends = world.lead(lambda: choose_blends(features, task.ipc, task.seed, centred, fresh))
    aim_at_blends(painter.all_aims(), sources, blends, world, centred)
    painter.pictures.copy_(world.lead(lambda: _starts(painter, train, sources, blends)))
    painter.photos = most


def _level(features: Sequence[Sequence[Tensor]], sources: Sequence[Sources]) -> None:
    """Take away what tells all painted pictures from all photos, or the clusters would follow that."""
    mixed = [(own, len(source.photos)) for own, source in zip(features, sources, strict=True) if 0 < source.fresh < 1]
    for model in range(len(features[0]) if mixed else 0):
        offset = torch.stack([own[model][n:].mean(0) - own[model][:n].mean(0) for own, n in mixed]).mean(0)
        for own, n in mixed:
            own[model][n:] -= offset


def study_means(
    painter: PhotoPainter, describers: Sequence[Describer], features: Tensor, centred: bool, past: Past | None
) -> None:
    """A private run knows only each class's mean `features`. Pictures start grey, and textures are left free."""
    by_model = dict(zip(describers, features.split([each.model.features for each in describers], 1), strict=True))
    for aim in painter.all_aims():
        means = by_model[aim.describer]
        if past:
            _, _, labels, weights = past.examples.tensors
            before = class_means(aim.describer.features(past.examples.x), labels, weights, len(means))
            means = means.lerp(before, past.shares[:, None])
        means = functional.pad(means, (0, sum(aim.sizes[1:])))
        rows = means.repeat_interleave(painter.task.ipc, dim=0)
        aim.take(rows, means.mean(0), torch.full_like(means[0], torch.inf), centred)
    painter.pictures.fill_(128)


def _starts(painter: PhotoPainter, train: Split, sources: Sequence[Sources], blends: Sequence[Tensor]) -> Tensor:
    """By default, the colours of each blend in a few large patches, or the earlier picture that it has most of."""
    settings, task, size = painter.settings, painter.task, train.shape[1:]
    if settings.init != "centres":
        return to_levels(Starts.of(train, task, settings.features).images(settings.init, task.ipc), train.pixel_range)
    starts, thumbnail = [], partial(functional.adaptive_avg_pool2d, output_size=_THUMBNAIL)
    for own, weights in zip(sources, blends, strict=True):
        thumbnails = own.each(thumbnail, thumbnail)
        pictures = functional.interpolate(torch.tensordot(weights, thumbnails, 1), size, mode="bilinear")
        if len(own.earlier):
            share, which = own.weights_of_earlier(weights).max(1)
            pictures[share > _LEAST_SHARE] = own.earlier[which[share > _LEAST_SHARE]]
        starts.append(to_levels(pictures, train.pixel_range))
    return torch.cat(starts)
