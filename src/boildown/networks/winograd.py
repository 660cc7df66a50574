"""Wide 3 x 3 convolutions with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray (2016)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)  # Where polynomials are evaluated, with infinity as the sixth.
_TILE = 4
# The transforms outweigh the saving on narrower maps, and transforming the weights does on fewer images.
_LEAST_CHANNELS, _LEAST_IMAGES = 128, 64
_TILES_AT_ONCE = 400  # So that what passes between the three products stays in cache.


def _powers(count: int) -> Tensor:
    """[6, count]: evaluates a polynomial with `count` coefficients at the six points."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])


def _on_both_axes(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


_FOR_WEIGHTS, _FOR_INPUT, _FOR_OUTPUT = map(_on_both_axes, (_powers(3), _powers(6).inverse().T, _powers(_TILE).T))


def transform_weights(weight: Tensor) -> Tensor:
    """From [out, in, 3, 3] to [36, in, out]."""
    return (_FOR_WEIGHTS @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.shape[1], -1)


def convolve(x: Tensor, weights: Tensor) -> Tensor:
    """Convolve with padding 1 and no bias. Both sides of `x` are multiples of 4."""
    count, channels, height, width = x.shape
    padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    tiles = padded.unfold(1, 6, _TILE).unfold(2, 6, _TILE).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
    products = torch.bmm((_FOR_INPUT @ tiles).view(36, -1, channels), weights)
    y = (_FOR_OUTPUT @ products.view(36, -1)).view(_TILE, _TILE, count, height // _TILE, width // _TILE, -1)
    return y.permute(2, 3, 0, 4, 1, 5).reshape(count, height, width, -1).permute(0, 3, 1, 2)


class Conv3x3(nn.Conv2d):
    """Keeps the size of its input, and takes Winograd's route where that pays."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        self.transformed: Tensor | None = None

    def weights_for(self, x: Tensor) -> Tensor | None:
        """The transformed weights, if they pay for as many images as `x` has, of its type."""
        wide = self.in_channels >= _LEAST_CHANNELS and len(x) >= _LEAST_IMAGES
        return transform_weights(self.weight) if wide and x.dtype == torch.float32 and _gains(x.device) else None

    def forward(self, input: Tensor) -> Tensor:
        height, width = input.shape[2:]
        if height % _TILE or width % _TILE or self.bias is None:
            return super().forward(input)
        if (weights := self.weights_for(input) if self.transformed is None else self.transformed) is None:
            return super().forward(input)
        pieces = input.split(max(1, _TILES_AT_ONCE * _TILE**2 // (height * width)))
        done = [convolve(piece, weights) for piece in pieces]
        return (torch.cat(done) if len(done) > 1 else done[0]) + self.bias[:, None, None]


def _gains(device: torch.device) -> bool:
    """With AVX-512, oneDNN's direct convolution was measured to be as fast. Other processors were not measured."""
    exact = not torch.is_autocast_enabled("cpu")  # The transforms amplify rounding too much for bf16.
    return device.type == "cpu" and exact and torch.backends.cpu.get_cpu_capability() == "AVX2"


@contextmanager
def fixed_weights(network: nn.Module, x: Tensor) -> Iterator[None]:
    """Transform the weights once for all the chunks of `x`."""
    layers = [layer for layer in network.modules() if isinstance(layer, Conv3x3)]
    try:
        for layer in layers:
            layer.transformed = layer.weights_for(x)
        yield
    finally:
        for layer in layers:
            layer.transformed = None
