"""Round values to a grid, and bring them back to the same bits on every machine.

Pictures are rounded as cosine frequencies of decorrelated colours, each with a step of its own.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from boildown.core.protocol import to_eight_bits
from boildown.core.randomness import stream
from boildown.ops.whitening import Whitening, dct, inverse_dct

# Bits kept of each factor, so that a sum of up to 512 products is exact in float64. They are part of the format.
_VALUE_BITS, _MATRIX_BITS = 27, 16
_CHUNK_VALUES = 1 << 20
_PROBED_VALUES = 1 << 16


def few_digits(positive: Tensor, bits: int) -> Tensor:
    """Round to `bits` binary digits after the first, so that few different values are left."""
    mantissa, exponent = torch.frexp(positive)
    return torch.ldexp((mantissa * (2 << bits)).round() / (2 << bits), exponent)


def spectral_space(space: Callable[[Tensor], Tensor], images: Tensor, device: torch.device) -> Whitening:
    """The gain that `space` gives each frequency of the images' own colours, as a whitening that is quick to apply."""
    pixels = images[:: 1 + images.numel() // _CHUNK_VALUES].transpose(0, 1).flatten(1).double().cpu()
    colours = torch.linalg.eigh(torch.atleast_2d(pixels.cov())).eigenvectors.to(device, images.dtype)
    mean, count = pixels.mean(1).to(colours)[:, None, None], math.ceil(_PROBED_VALUES / images[0].numel())
    signs = torch.randint(2, (count, *images.shape[1:]), generator=stream(0, "gains")).to(colours) * 2 - 1
    response = space(mean + _mixed(colours, inverse_dct(signs))) - space(mean.expand(1, *images.shape[1:]))
    gains = dct(_mixed(colours.T, response)).square().mean(0).sqrt()
    return Whitening({"mean": mean, "std": torch.ones_like(mean), "colours": colours, "gains": gains})


def _mixed(colours: Tensor, pictures: Tensor) -> Tensor:
    return (colours @ pictures.flatten(2)).view(pictures.shape)


def _fixed(values: Tensor, bits: int) -> Tensor:
    """Each row in float64, rounded to `bits` digits of its largest value. Sums of their products are then exact."""
    values = values.double()
    exponents = torch.frexp(values.flatten(1).abs().amax(1)).exponent.clamp(-200, 200).tolist()
    scale = values.new_tensor([math.ldexp(1, bits - exponent) for exponent in exponents])
    scale = scale.view(-1, *[1] * (values.ndim - 1))
    return (values * scale).round_().div_(scale)


def _fixed_matrix(matrix: Tensor) -> Tensor:
    return _fixed(matrix[None], _MATRIX_BITS)[0]


def cosines(side: int) -> Tensor:
    """The matrix of the cosine transform, in float64."""
    return inverse_dct(torch.eye(side, dtype=torch.float64)[:, None])[:, 0]


def _exact_pictures(spectra: Tensor, colours: Tensor) -> Tensor:
    """No sum is rounded, so neither the order of its terms nor fused multiply-adds can change the result."""
    rows, columns = (_fixed_matrix(cosines(side)) for side in spectra.shape[2:])
    pictures = rows.T @ _fixed(_fixed(spectra, _VALUE_BITS) @ columns, _VALUE_BITS)
    return _mixed(_fixed_matrix(colours), _fixed(pictures, _VALUE_BITS))


@cache
def _coarse_to_fine(channels: int, height: int, width: int) -> Tensor:
    radius = (torch.arange(height)[:, None] * width) ** 2 + (torch.arange(width) * height) ** 2
    return (torch.arange(channels)[:, None] * height * width + radius.flatten().argsort(stable=True)).flatten()


@dataclass(frozen=True)
class Grid:
    """The values that the rows of a tensor may take: whole numbers of `unit` x `steps`."""

    steps: Tensor  # Shaped as one row.
    unit: float = 1.0
    colours: Tensor | None = None  # [C, C] for pictures, whose steps are those of frequencies.
    centre: Tensor | None = None  # [C, 1, 1]
    limits: tuple[float, float] | None = None  # Decoded values are clipped to these.
    eight_bit: bool = False  # And rounded to 256 levels between them.

    def in_steps(self, values: Tensor) -> Tensor:
        values = values if self.centre is None else values - self.centre
        return (values if self.colours is None else dct(_mixed(self.colours.T, values))) / (self.unit * self.steps)

    def from_steps(self, counts: Tensor) -> Tensor:
        """Undo `in_steps`, and clip. It has a gradient, but its last bits depend on the machine."""
        values = self._finished(
            counts * (self.unit * self.steps), lambda spectra, colours: _mixed(colours, inverse_dct(spectra))
        )
        return values if self.limits is None else values.clamp(*self.limits)

    def exactly(self, counts: Tensor) -> Tensor:
        """The stored values."""
        values = self._finished(counts.double() * self.steps * self.unit, _exact_pictures).float()
        if self.limits is None:
            return values
        return to_eight_bits(values, self.limits) if self.eight_bit else values.clamp(*self.limits)

    def _finished(self, scaled: Tensor, to_pictures: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        values = scaled if self.colours is None else to_pictures(scaled, self.colours)
        return values if self.centre is None else values + self.centre

    def columns(self, counts: Tensor) -> Tensor:
        """[positions, rows] in which neighbours are of like size, as the entropy coder wants them."""
        return counts.flatten(1).T[self.order()]

    def order(self) -> Tensor:
        return torch.arange(self.steps.numel()) if self.colours is None else _coarse_to_fine(*self.steps.shape)

    def cpu(self) -> Grid:
        parts: dict[str, Any] = {name: part.cpu() for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **parts)


@dataclass(frozen=True)
class Coded:
    """A tensor that lies on a grid."""

    grid: Grid
    columns: Tensor  # int32

    @staticmethod
    def of(values: Tensor, grid: Grid) -> Coded:
        return Coded(grid.cpu(), grid.columns(grid.in_steps(values.detach()).round().int().cpu()))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns.shape[1], *self.grid.steps.shape

    def values(self) -> Tensor:
        values, place = torch.empty(self.shape), self.grid.order().argsort()
        rows = max(1, _CHUNK_VALUES // len(place))
        for part, columns in zip(values.split(rows), self.columns.split(rows, dim=1), strict=True):
            part.copy_(self.grid.exactly(columns[place].T.reshape(part.shape)))
        return values

    def content(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self.grid).items() if part is not None} | {"columns": self.columns}

    @staticmethod
    def stored(content: Mapping[str, Any]) -> Coded:
        """Refuses parts whose shapes would spread to more values than the file holds."""
        grid, columns = Grid(**{name: part for name, part in content.items() if name != "columns"}), content["columns"]
        channels = len(grid.steps)
        wanted = [(columns, (grid.steps.numel(), columns.shape[1])), (grid.centre, (channels, 1, 1))]
        wanted += [(grid.colours, (channels, channels))]
        pictures = grid.colours is not None or grid.centre is not None
        if (pictures and grid.steps.ndim != 3) or any(part is not None and part.shape != to for part, to in wanted):
            raise ValueError("rounded values do not match their grid")
        if not (isinstance(grid.unit, float) and all(isinstance(limit, int | float) for limit in grid.limits or ())):
            raise ValueError("a grid's unit and limits are not numbers")
        return Coded(grid, columns)
