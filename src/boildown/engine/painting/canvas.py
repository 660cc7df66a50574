"""The values that painting changes. Adam moves each equally far, so they decide what a picture gains first."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import final

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.contracts import ParameterGroup
from boildown.core.hardware import like
from boildown.core.task import Shape
from boildown.ops.whitening import filtered

_FINEST = 320  # On the shorter side. Models see nothing of finer layers.
FINEST_HALVED = 160  # The same, for a model at half its size.
_GRAIN = 0.05  # Without it, a flat start gives every place the same gradient.
# Columns are brightness and two colour contrasts, as large as they are in ImageNet (Olah et al., 2017).
_COLOURS = torch.tensor([[0.26, 0.09, 0.02], [0.27, 0.0, -0.05], [0.27, -0.09, 0.03]]) / 0.462
_MOST_POWER = 10  # Of one frequency, beside the mean. The broadest would otherwise take most of each step.


class Canvas(nn.Module, ABC):
    """A batch of pictures in [0, 1]."""

    start: Tensor

    @abstractmethod
    def begin(self, pictures: Tensor, rng: Generator) -> None: ...

    @abstractmethod
    def parameter_groups(self, lr: float) -> list[ParameterGroup]: ...

    @abstractmethod
    def finished(self) -> Tensor: ...


@final
class SpectralCanvas(Canvas):
    """Changes have the data's own spectrum and colours. A network would learn any other grain in place of the class."""

    reach: Tensor  # A factor on each pixel's changes.
    colours: Tensor
    gains: Tensor

    def __init__(self, count: int, colours: Tensor, power: Tensor) -> None:
        """`power` is that of each colour direction and frequency, for images in [0, 1]."""
        super().__init__()
        capped = power.clamp(max=_MOST_POWER * power.mean())
        self.change = nn.Parameter(torch.zeros(count, *power.shape))
        self.register_buffer("start", torch.zeros(count, *power.shape))
        self.register_buffer("reach", torch.ones(count, 1, *power.shape[1:]))
        self.register_buffer("colours", colours, persistent=False)
        self.register_buffer("gains", (capped * power.mean() / (capped.mean() + 1e-12)).sqrt(), persistent=False)

    @torch.no_grad()
    def begin(self, pictures: Tensor, rng: Generator) -> None:
        self.start.copy_(pictures)
        self.change.copy_(like(_GRAIN * torch.randn(pictures.shape, generator=rng), pictures))

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        return [([self.change], lr)]

    def draft(self, rows: slice) -> Tensor:
        return self.start[rows] + self.reach[rows] * filtered(self.change[rows], self.colours, self.gains)

    @torch.no_grad()
    def settle(self) -> None:
        """Take the change in, within the range. A sigmoid could never reach a black background."""
        self.start.copy_(self.finished())
        self.change.zero_()

    @torch.no_grad()
    def finished(self) -> Tensor:
        return self.draft(slice(None)).clamp(0, 1)


@final
class PyramidCanvas(Canvas):
    """Ever finer layers over a start, behind a sigmoid. The coarse ones give large shapes the lead over noise."""

    colours: Tensor

    def __init__(self, count: int, shape: Shape) -> None:
        super().__init__()
        self.onto_colours: Callable[[Tensor], Tensor] = lambda pictures: pictures
        channels, *sides = shape
        halvings = range(math.ceil(math.log2(max(sides))), -1, -1)
        sizes = [[math.ceil(side / 2**halving) for side in sides] for halving in halvings]
        self.layers = nn.ParameterList(torch.zeros(count, channels, *size) for size in sizes if min(size) <= _FINEST)
        self.register_buffer("start", torch.zeros(count, *shape))
        self.register_buffer("colours", 2 * (_COLOURS if channels == 3 else _COLOURS[:1, :1]), persistent=False)

    @torch.no_grad()
    def begin(self, pictures: Tensor, rng: Generator) -> None:
        self.start.copy_(pictures.clamp(0.02, 0.98).logit())
        for layer in self.layers:
            grain = _GRAIN if 4 < min(layer.shape[2:]) <= 64 else 0.0
            layer.copy_(like(grain * torch.randn(layer.shape, generator=rng), layer))

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        """Models hardly see broad changes of light, or grain. At the full rate, both would drift until they showed."""
        sides = [min(layer.shape[2:]) for layer in self.layers]
        shares = [0.3 if side < 8 else 0.6 if side > FINEST_HALVED else 1 for side in sides]
        return [([layer], share * lr) for layer, share in zip(self.layers, shares, strict=True)]

    def draft(self, rows: slice, halved: bool) -> Tensor:
        """The pictures in [0, 1], no larger than a model can make out."""
        total = self._sum(rows, FINEST_HALVED if halved else _FINEST)
        start = functional.adaptive_avg_pool2d(self.start[rows], (total.shape[2], total.shape[3]))
        return self.onto_colours((total + start).sigmoid())

    @torch.no_grad()
    def finished(self) -> Tensor:
        total = functional.interpolate(self._sum(slice(None), _FINEST), self.start.shape[2:], mode="bicubic")
        return self.onto_colours((total + self.start).sigmoid())

    def _sum(self, rows: slice, finest: int) -> Tensor:
        total, *finer = (layer[rows] for layer in self.layers if min(layer.shape[2:]) <= finest)
        for layer in finer:
            total = functional.interpolate(total, layer.shape[2:], mode="bilinear") + layer
        return torch.einsum("ij,njhw->nihw", self.colours, total)
