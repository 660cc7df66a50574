"""Well-known architectures in their small-image versions, for testing transfer."""

import math
from itertools import pairwise

from torch import Tensor, nn

from boildown.core.task import Shape
from boildown.networks.batchnorm import BatchNorm, NormalisedConv
from boildown.networks.winograd import Conv3x3


def mlp(shape: Shape, width: int) -> nn.Module:
    """Two hidden layers."""
    first, second = nn.Linear(math.prod(shape), width), nn.Linear(width, width)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), second, nn.ReLU())


def _stack(channels: int, plan: list[tuple[int, int, bool]], normalised: bool) -> nn.Module:
    """Each entry of `plan` is a convolution's width, its kernel size and whether max pooling follows."""
    layers: list[nn.Module] = []
    for width, kernel, pooled in plan:
        layers.append(
            Conv3x3(channels, width) if kernel == 3 else nn.Conv2d(channels, width, kernel, padding=kernel // 2)
        )
        layers += [BatchNorm(width)] if normalised else []
        layers += [nn.ReLU(inplace=True)] + ([nn.MaxPool2d(2, ceil_mode=True)] if pooled else [])
        channels = width
    return nn.Sequential(*layers)


def alexnet(shape: Shape, width: int) -> nn.Module:
    """At width 128, five convolutions of 128, 192, 256, 192 and 192 channels."""
    wider = 3 * width // 2
    plan = [(width, 5, True), (wider, 5, True), (2 * width, 3, False), (wider, 3, False), (wider, 3, True)]
    return _stack(shape[0], plan, normalised=False)


def vgg11(shape: Shape, width: int) -> nn.Module:
    """VGG-11 with batch norm; the usual 64 to 512 channels at width 128."""
    halves = [(1, True), (2, True), (4, False), (4, True), (8, False), (8, True), (8, False), (8, True)]
    return _stack(shape[0], [(math.ceil(k * width / 2), 3, pooled) for k, pooled in halves], normalised=True)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            NormalisedConv(inputs, outputs, 3, stride), nn.ReLU(inplace=True), NormalisedConv(outputs, outputs, 3, 1)
        )
        self.shortcut = NormalisedConv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + self.shortcut(x)).relu()


def resnet18(shape: Shape, width: int) -> nn.Module:
    """ResNet-18 with batch norm and a 3 x 3 stem; the usual 64 to 512 channels at width 128."""
    base = math.ceil(width / 2)
    widths = [base * k for k in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = (Residual(inputs, outputs, outputs // inputs) for inputs, outputs in pairwise(widths))
    return nn.Sequential(NormalisedConv(shape[0], base, 3, 1), nn.ReLU(inplace=True), *blocks, nn.AdaptiveAvgPool2d(1))
