"""The small convolutional families of the distillation literature."""

import math
from itertools import chain, pairwise

from torch import nn

from boildown.core.task import Shape
from boildown.networks.batchnorm import BatchNorm, NormalisedConv
from boildown.networks.layers import InstanceNorm, Pool
from boildown.networks.winograd import Conv3x3, PooledConv


def depth_for(shape: Shape) -> int:
    """Blocks that bring an image down to about 4 x 4: 3 at 32 px, 4 at 64 px, 5 at 128 px."""
    _, height, width = shape
    wanted = max(2, round(math.log2(height * width) / 2) - 2)
    return min(wanted, int(math.log2(min(height, width))))


def _first_convolution(shape: Shape, width: int) -> nn.Module:
    # The papers pad grey input by 3, which turns 28 px into 32 px. Two of those are added apart, because
    # oneDNN's weight gradient is ten times slower when the padding is as wide as the kernel.
    convolution = nn.Conv2d(shape[0], width, 3, padding=1)
    return nn.Sequential(nn.ZeroPad2d(2), convolution) if shape[0] == 1 else convolution


def frepo_conv(shape: Shape, width: int, norm: str = "none") -> nn.Module:
    """FRePo's Conv: (norm), convolution, ReLU and pooling, doubling the width in each block."""
    layers: list[nn.Module] = [_first_convolution(shape, width), nn.ReLU(inplace=True), Pool()]
    for block in range(depth_for(shape) - 1):
        channels = width << block
        if norm == "batch":
            layers.append(BatchNorm(channels, momentum=0.9))  # The authors' 0.1 is in Flax's convention.
        elif norm == "instance":
            layers.append(InstanceNorm(channels))
        layers.append(PooledConv(channels, 2 * channels))
    return nn.Sequential(*layers)


def dc_convnet(shape: Shape, width: int) -> nn.Module:
    """DC's ConvNet: convolution, instance norm, ReLU and pooling, at one width."""
    layers: list[nn.Module] = []
    for block in range(depth_for(shape)):
        convolution = Conv3x3(width, width) if block else _first_convolution(shape, width)
        layers += [convolution, InstanceNorm(width, nn.ReLU(inplace=True), Pool())]
    return nn.Sequential(*layers)


def averaging_conv(shape: Shape, width: int) -> nn.Module:
    """Ours: convolution, batch norm, ReLU and average pooling. The first block, which costs most, is narrow."""
    widths = [shape[0], math.ceil(width / 2), *(width << min(block, 2) for block in range(1, depth_for(shape)))]
    blocks = ((NormalisedConv(*pair, 3, 1), nn.ReLU(inplace=True), Pool()) for pair in pairwise(widths))
    return nn.Sequential(*chain.from_iterable(blocks))


def rfad_conv(shape: Shape, width: int) -> nn.Module:
    """RFAD's random-feature network: no norm, one width."""
    return nn.Sequential(*(PooledConv(width if block else shape[0], width) for block in range(depth_for(shape))))
