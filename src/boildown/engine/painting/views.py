"""The random views through which pictures are painted. What survives them is what other models can see too."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.hardware import like
from boildown.core.randomness import stream
from boildown.core.task import Task
from boildown.engine.painting.canvas import FINEST_HALVED
from boildown.networks.framing import Frame
from boildown.training.describing import Describer

_ZOOMS = (0.63, 1.14)  # The side of a view, beside that of the model's own crop.
_STRETCH, _NOISE = 0.15, 0.04
_AVERAGED = 8


class Views(NamedTuple):
    grid: Tensor  # Where to sample each picture.
    noise: Tensor

    @staticmethod
    def drawn(frame: Frame, count: int, task: Task, rng: Generator) -> Views:
        zoom, stretch, across, down, flip, loudness = torch.rand(6, count, generator=rng)
        zoom, stretch = _ZOOMS[0] + (_ZOOMS[1] - _ZOOMS[0]) * zoom, (_STRETCH * (2 * stretch - 1)).exp()
        height = (zoom / stretch * frame.size[0] / frame.scaled[0]).clamp(max=1)
        width = (zoom * stretch * frame.size[1] / frame.scaled[1]).clamp(max=1)
        sign, zero = torch.where((flip < 0.5) & task.mirror, -1, 1), torch.zeros(count)
        matrix = [sign * width, zero, (1 - width) * (2 * across - 1), zero, height, (1 - height) * (2 * down - 1)]
        size = [count, task.shape[0], *frame.size]
        grid = functional.affine_grid(torch.stack(matrix, 1).view(count, 2, 3), size, align_corners=False)
        return Views(grid, _NOISE * loudness[:, None, None, None] * torch.randn(size, generator=rng))

    def of(self, pictures: Tensor, rows: slice = slice(None)) -> Tensor:
        seen = functional.grid_sample(pictures, like(self.grid[rows], pictures), "bilinear", "reflection", False)
        return seen + like(self.noise[rows], seen)


@torch.no_grad()
def as_painted(pictures: Tensor, describer: Describer, halved: bool, task: Task) -> Tensor:
    """Descriptions of earlier pictures, averaged over views.

    That is what painting brought to their aims. An aim from one view would move them further off at every update.
    """
    (low, high), frame, rows = describer.pixel_range, describer.model.frame(*task.shape[1:], halved), []
    for i, picture in enumerate((pictures - low) / (high - low)):
        picture = picture[None].to(describer.device)
        if describer.is_cheaper(halved) and min(task.shape[1:]) > FINEST_HALVED:
            picture = functional.avg_pool2d(picture, 2, ceil_mode=True)
        views = Views.drawn(frame, _AVERAGED, task, stream(task.seed, "earlier", i))
        rows.append(torch.cat(describer.parts(views.of(picture.expand(_AVERAGED, -1, -1, -1))), 1).mean(0).cpu())
    return torch.stack(rows)
