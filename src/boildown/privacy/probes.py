"""The statistics that are released: features of fixed random networks, and products of their main components."""

import math
from collections.abc import Iterator

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.hardware import autocast
from boildown.core.randomness import stream
from boildown.core.task import Shape
from boildown.networks.convs import depth_for
from boildown.ops.whitening import RIDGE, Whitening

PROBES = 6
_GRID = 4  # Features are pooled to at most this many positions on a side.
_COMPONENTS = 64
_PRODUCTS_SHARE = 0.3  # Of a statistic's squared length.
_GAIN = 100.0  # Statistics are this much too long, so that clipping brings all of them to length 1.
_CALIBRATION_IMAGES, _COMPONENT_IMAGES = 64, 400
_CHUNK_PIXELS = 50 * 32 * 32


def spectral_filter(shape: Shape, exponent: float, ridge: float = RIDGE) -> Whitening:
    """Scales each frequency by a power of the variance that photographs usually have there. No data is involved."""
    channels, height, width = shape
    power = (1 + torch.arange(height)[:, None] ** 2 + torch.arange(width) ** 2) ** -1.2
    power = 0.06 * power / power.mean() * torch.tensor([2.7, 0.25, 0.05] if channels == 3 else [1.0])[:, None, None]
    opponents = torch.tensor([[1.0, 1, 1], [1, 0, -2], [1, -1, 1]] if channels == 3 else [[1.0]])
    parts = {"colours": functional.normalize(opponents, dim=0), "gains": (power + ridge * power.mean()) ** exponent}
    return Whitening(parts | {"mean": torch.zeros(()), "std": torch.ones(())})


def sharpening(shape: Shape) -> float:
    """How fully probes whiten their input. Grey images do better with little, as they do under the protocols."""
    return 1.0 if shape[0] == 3 else 0.3


def clouds(shape: Shape, count: int, rng: Generator, contrast: float = 1.0) -> Tensor:
    """Noise with the spectrum of a photograph."""
    return (0.5 + contrast * spectral_filter(shape, 0.5, 0)(torch.randn(count, *shape, generator=rng))).clamp(0, 1)


class Probe(nn.Module):
    """A random convolutional network that depends on its number and the image shape alone."""

    def __init__(self, shape: Shape, number: int) -> None:
        super().__init__()
        self.shape, self.number, self.bf16 = shape, number, False
        self.whiten, self.convolutions = spectral_filter(shape, -sharpening(shape) / 2), nn.ModuleList()
        self.offsets = nn.ParameterList()
        rng = stream(0, "probe", number)
        x = self.whiten(clouds(shape, _CALIBRATION_IMAGES, rng) - 0.5)
        for block in range(depth_for(shape) - number % 2):  # Every other one is shallower, and sees finer things.
            layer = nn.utils.skip_init(nn.Conv2d, x.shape[1], 32 << min(block, 2), 3, padding=1).requires_grad_(False)
            deviation, mean = torch.std_mean(
                functional.conv2d(x, layer.weight.normal_(generator=rng), None, 1, 1), (0, 2, 3)
            )
            layer.weight /= deviation[:, None, None, None]
            layer.bias.copy_(-mean / deviation)
            x = _pooled(layer(x).relu(), 2)
            self.convolutions.append(layer.to(memory_format=torch.channels_last))
            self.offsets.append(nn.Parameter(x.mean((0, 2, 3))[:, None, None], requires_grad=False))
            x = x - self.offsets[-1]
        self.features = _to_grid(x)[0].numel()
        self.width = self.features + _COMPONENTS**2

    def forward(self, images: Tensor) -> Tensor:
        """[n, features], all of one length."""
        return _GAIN * functional.normalize(torch.cat(list(self._chunks(images))).float())

    def components(self, centre: Tensor) -> Tensor:
        """[features, k] directions in which the features of noise vary most, half whitened."""
        images = clouds(self.shape, _COMPONENT_IMAGES, stream(0, "components", self.number)).to(centre.device)
        rows = functional.normalize(self(images) - _GAIN * centre)
        rows = rows - rows.mean(0)
        power, mixtures = torch.linalg.eigh(rows @ rows.T)
        return rows.T @ mixtures[:, -_COMPONENTS:] / power[-_COMPONENTS:].clamp(min=1e-4 * float(power[-1])) ** 0.75

    def statistic(self, images: Tensor, centre: Tensor, components: Tensor) -> Tensor:
        """[n, width]: the centred features, then the products of each pair of their components."""
        return self.from_features(self(images), centre, components)

    @staticmethod
    def from_features(features: Tensor, centre: Tensor, components: Tensor) -> Tensor:
        features = features - _GAIN * centre
        main = functional.normalize(features @ components)
        weighted = main * features.norm(dim=1, keepdim=True) * math.sqrt(_PRODUCTS_SHARE / (1 - _PRODUCTS_SHARE))
        return torch.cat([features, (weighted[:, :, None] * main[:, None]).flatten(1)], dim=1)

    def _chunks(self, images: Tensor) -> Iterator[Tensor]:
        for chunk in images.split(max(1, _CHUNK_PIXELS // math.prod(self.shape[1:]))):
            x = self.whiten(chunk - 0.5).contiguous(memory_format=torch.channels_last)
            with autocast(x.device, self.bf16):
                for layer, offset in zip(self.convolutions, self.offsets, strict=True):
                    x = _pooled(layer(x).relu_(), 2)
                    x = x - offset.to(x.dtype)
            yield _to_grid(x).permute(0, 2, 3, 1).flatten(1)


def _pooled(maps: Tensor, size: int | tuple[int, int]) -> Tensor:
    return functional.avg_pool2d(maps, size, ceil_mode=True)


def _to_grid(maps: Tensor) -> Tensor:
    return _pooled(maps, (math.ceil(maps.shape[2] / _GRID), math.ceil(maps.shape[3] / _GRID)))
