"""Wide 3 x 3 convolutions with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray (2016)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from boildown.networks.layers import Pool

_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)  # Where polynomials are evaluated, with infinity as the sixth.
_TILE = 4
# The transforms outweigh the saving on narrower maps, and transforming the weights does on fewer images.
_LEAST_CHANNELS, _LEAST_LEARNING_CHANNELS, _LEAST_IMAGES = 64, 32, 16


def _powers(count: int) -> Tensor:
    """[6, count]: evaluates a polynomial with `count` coefficients at the six points."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])


def _on_both_axes(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


_FOR_WEIGHTS, _FOR_OUTPUT = _on_both_axes(_powers(3)), _on_both_axes(_powers(_TILE).T)
_FOR_POOLING = _on_both_axes(torch.eye(2).repeat_interleave(2, dim=1) / 2)


@cache
@torch.inference_mode(False)
def _along(side: int) -> Tensor:
    """[tiles, 6, side]: pads a line of pixels, cuts it into overlapping tiles and transforms each."""
    matrix = torch.zeros(side // _TILE, 6, side + 2)
    for tile, rows in enumerate(matrix):
        rows[:, _TILE * tile : _TILE * tile + 6] = _powers(6).inverse().T
    return matrix[:, :, 1:-1].contiguous()


def transform_weights(weight: Tensor) -> Tensor:
    """From [out, in, 3, 3] to [36, in, out]."""
    return (_FOR_WEIGHTS @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.shape[1], -1)


def convolve(x: Tensor, weights: Tensor, bias: Tensor | None, pooled: bool) -> Tensor:
    """Convolve with padding 1. Both sides of `x` are multiples of 4. If `pooled`, ReLU and 2 x 2 averaging follow."""
    count, channels, height, width = x.shape
    down = _along(height).flatten(0, 1)
    across = _along(width).transpose(0, 1).flatten(0, 1).expand(6, -1, -1)
    done, side = [], _TILE // (1 + pooled)
    # Going through a flat view returns the gradient channels-last, which spares the layer before a far larger copy.
    lines = x.permute(0, 2, 3, 1).reshape(-1).view(count, height, width, -1).permute(1, 2, 0, 3).reshape(height, -1)
    # One row of tiles at a time, so that what passes between the products stays in cache.
    for row in (down @ lines).view(-1, 6, width, count * channels):
        products = torch.bmm(torch.bmm(across, row).view(36, -1, channels), weights).view(36, -1)
        if bias is None:
            y = _FOR_OUTPUT @ products
        else:
            y = torch.addmm(bias.repeat(width // _TILE * count), _FOR_OUTPUT, products)
        y = _FOR_POOLING @ y.relu_() if pooled else y
        done.append(y.view(side, side, width // _TILE, count, -1).permute(3, 0, 2, 1, 4))
    return torch.stack(done, dim=1).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


@dataclass
class _Fixed:
    """What a layer keeps while the chunks of one batch pass through it."""

    images: int
    learning: bool
    transformed: Tensor | None = None
    shared: Tensor | None = None  # What the chunks use. While learning, it is a leaf that adds up their gradients.


class Conv3x3(nn.Conv2d):
    """Keeps the size of its input, and takes Winograd's route where that pays."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)
        self.fixed: _Fixed | None = None

    def route(self, x: Tensor) -> Tensor | None:
        """The transformed weights, or None for the direct route."""
        fixed = self.fixed
        if not self._pays(x, fixed.images if fixed else len(x)):
            return None
        if fixed is None:
            return transform_weights(self.weight)
        if fixed.shared is None:
            fixed.transformed = weights = transform_weights(self.weight)
            fixed.shared = weights.detach().requires_grad_(weights.requires_grad) if fixed.learning else weights
        return fixed.shared

    def _pays(self, x: Tensor, images: int) -> bool:
        """A line's transform costs more the longer it is."""
        if x.dtype != torch.float32 or not _gains(x.device):
            return False
        learning = self.weight.requires_grad and torch.is_grad_enabled()
        wide = self.in_channels >= (_LEAST_LEARNING_CHANNELS if learning else _LEAST_CHANNELS)
        tiled = all(side % _TILE == 0 and side <= self.in_channels for side in x.shape[2:])
        return wide and tiled and images >= _LEAST_IMAGES

    def forward(self, input: Tensor) -> Tensor:
        weights = self.route(input)
        return super().forward(input) if weights is None else convolve(input, weights, self.bias, pooled=False)


class PooledConv(Conv3x3):
    """A convolution, ReLU and `Pool`. Winograd's route pools each tile where it lies, and copies a quarter as much."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.then = nn.Sequential(nn.ReLU(inplace=True), Pool())

    def forward(self, input: Tensor) -> Tensor:
        if (weights := self.route(input)) is None:
            return self.then(nn.Conv2d.forward(self, input))
        return convolve(input, weights, self.bias, pooled=True)


def _gains(device: torch.device) -> bool:
    """With AVX-512, oneDNN's direct convolution was measured to be as fast. Other processors were not measured."""
    exact = not torch.is_autocast_enabled("cpu")  # The transforms amplify rounding too much for bf16.
    here = device.type == "cpu" and not torch.compiler.is_compiling()  # An exported model may run anywhere.
    return here and exact and torch.backends.cpu.get_cpu_capability() == "AVX2"


@contextmanager
def fixed_weights(network: nn.Module, x: Tensor, learning: bool = False) -> Iterator[None]:
    """Transform the weights once for all the chunks of `x`. With `learning`, take their gradients back once too."""
    layers = {layer: _Fixed(len(x), learning) for layer in network.modules() if isinstance(layer, Conv3x3)}
    try:
        for layer, fixed in layers.items():
            layer.fixed = fixed
        yield
        for fixed in layers.values() if learning else ():
            if fixed.transformed is not None and fixed.shared is not None and fixed.shared.grad is not None:
                fixed.transformed.backward(fixed.shared.grad)
    finally:
        for layer in layers:
            layer.fixed = None
