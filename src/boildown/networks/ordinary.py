"""The three networks of the `plain` protocol: what people write when they are handed a folder of small images.

Each doubling of the image's side beyond 32 px adds a block, and each halving takes one away.
"""

import math
from itertools import pairwise

from torch import nn

from boildown.core.task import Shape
from boildown.networks.batchnorm import NormalisedConv
from boildown.networks.classics import Residual
from boildown.networks.convs import depth_for
from boildown.networks.maxpool import MaxPoolReLU
from boildown.networks.winograd import Conv3x3


def _widths(first: int, most: int, blocks: int) -> list[int]:
    return [min(first << block, most) for block in range(blocks)]


def cnn(shape: Shape, width: int) -> nn.Module:
    """At 32 px and width 32: convolutions of 32, 64 and 64 channels without a norm, and a hidden layer of 128."""
    channels, height, side = shape
    widths = _widths(width, 2 * width, blocks := depth_for(shape))
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([channels, *widths]):
        layers += [Conv3x3(inputs, outputs), MaxPoolReLU()]
    hidden = nn.Linear(widths[-1] * (height >> blocks) * (side >> blocks), 4 * width)
    return nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU())


def vgg(shape: Shape, width: int) -> nn.Module:
    """At 32 px and width 32: convolutions of 32, 64, 128 and 128 channels with batch norm."""
    blocks = min(depth_for(shape) + 1, int(math.log2(min(shape[1:]))))
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([shape[0], *_widths(width, 4 * width, blocks)]):
        layers += [NormalisedConv(inputs, outputs, 3, 1), MaxPoolReLU()]
    return nn.Sequential(*layers)


def resnet(shape: Shape, width: int) -> nn.Module:
    """At 32 px and width 32: residual blocks of 16, 32, 64 and 128 channels, then the mean over positions."""
    widths = _widths(math.ceil(width / 2), 4 * width, depth_for(shape) + 1)
    stem = NormalisedConv(shape[0], widths[0], 3, 1), nn.ReLU(inplace=True), Residual(widths[0], widths[0], 1)
    blocks = (Residual(inputs, outputs, 2) for inputs, outputs in pairwise(widths))
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1))
