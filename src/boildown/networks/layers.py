"""Layers that compute what torch's own do, by a route that is faster on channels-last CPU tensors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_EPSILON = 1e-5


class Pool(nn.Module):
    """Average 2 x 2 blocks."""

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        if x.requires_grad or channels > 64 or x.device.type != "cpu":
            return functional.avg_pool2d(x, 2)
        # On narrow maps a depthwise convolution is up to four times as fast, but its backward pass is slow.
        return functional.conv2d(x, x.new_full((channels, 1, 2, 2), 0.25), stride=2, groups=channels)


class InstanceNorm(nn.Module):
    """Affine instance normalisation, followed by `then`, which must treat all channels alike.

    On a CPU the batch is folded into the channels, where batch normalisation's fast kernels do the work.
    Running `then` (ReLU and pooling) before unfolding leaves a quarter as much to copy back.
    """

    def __init__(self, channels: int, *then: nn.Module) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.then = nn.Sequential(*then)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        if not x.is_cpu:
            return self.then(functional.group_norm(x, channels, self.weight, self.bias, _EPSILON))
        folded = x.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        y = self.then(_Normalise.apply(folded, self.weight.repeat(count), self.bias.repeat(count)))
        unfolded = y.permute(0, 2, 3, 1).reshape(*y.shape[2:], count, channels).permute(2, 3, 0, 1)
        return unfolded.contiguous(memory_format=torch.channels_last)


class _Normalise(torch.autograd.Function):
    """Batch normalisation whose second derivative is written out: torch's generic one is ten times slower."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y, mean, inverse_std = torch.native_batch_norm(x, weight, bias, None, None, True, 0.0, _EPSILON)
        ctx.save_for_backward(x, weight, mean, inverse_std)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _NormaliseBackward.apply(gradients[0], *ctx.saved_tensors)


def _pull_back(gradient: Tensor, x: Tensor, weight: Tensor, mean: Tensor, inverse_std: Tensor) -> Any:
    """With y the normalised x, return weight B(g), sum(g y) and sum(g), where B(g) is g's pull-back to x."""
    gradient = gradient.to(x.dtype).contiguous(memory_format=torch.channels_last)
    return torch.ops.aten.native_batch_norm_backward(
        gradient, x, weight, None, None, mean, inverse_std, True, _EPSILON, [True, True, True]
    )


class _NormaliseBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, x: Tensor, weight: Tensor, mean: Tensor, inverse_std: Tensor) -> Any:
        ctx.save_for_backward(gradient, x, weight, mean, inverse_std)
        return _pull_back(gradient, x, weight, mean, inverse_std)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        g, x, weight, mean, inverse_std = ctx.saved_tensors
        h, h_weight, h_bias = cotangents
        ones, size = torch.ones_like(weight), x.shape[2] * x.shape[3]
        pulled_g, g_y, _ = _pull_back(g, x, ones, mean, inverse_std)
        pulled_h, h_y, _ = _pull_back(h, x, ones, mean, inverse_std)
        # With a mean of 0 and a scale of 1, the same kernel gives the plain sum of a product.
        _, h_pulled_g, _ = _pull_back(h, pulled_g, ones, torch.zeros_like(mean), ones)

        def each(per_channel: Tensor) -> Tensor:
            return per_channel.to(x.dtype)[:, None, None]

        centred, factor = x - each(mean), -weight * inverse_std / size
        to_g = (pulled_h * each(weight)).addcmul_(centred, each(h_weight * inverse_std)).add_(each(h_bias))
        to_x = pulled_g.mul_(each(factor * h_y + h_weight)).addcmul_(pulled_h, each(factor * g_y))
        to_x.addcmul_(centred, each(factor * h_pulled_g * inverse_std))
        return to_g, to_x, h_pulled_g, None, None
