"""Batch normalisation over a batch that several processes hold. torch's own works only on GPUs."""

from typing import Any

import torch
from torch import Tensor, nn

from boildown.core.world import ALONE, World
from boildown.networks.winograd import Conv3x3, convolve


class BatchNorm(nn.BatchNorm2d):
    world: World = ALONE

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.world.size == 1:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        with torch.no_grad():
            _, mean, inverse_std = torch.native_batch_norm(x, self.weight, self.bias, None, None, True, 0.0, self.eps)
            mean, variance = mean.double(), inverse_std.double() ** -2 - self.eps
            sums = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (x.numel() // x.shape[1])
            self.world.add_up(sums)
            count, mean = sums[0], sums[1] / sums[0]
            variance = (sums[2] / count - mean**2).clamp(min=0)
            count, mean, variance = (part.to(self.weight.dtype) for part in (count, mean, variance))
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1), self.momentum)
        return _Normalise.apply(x, self.weight, self.bias, mean, variance, count, self)


class NormalisedConv(nn.Module):
    """A convolution and its batch norm. Outside training they are one convolution, which spares a pass over the map."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.convolution = (
            Conv3x3(inputs, outputs, bias=False)
            if (kernel, stride) == (3, 1)
            else nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        )
        self.norm = BatchNorm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        convolution, norm = self.convolution, self.norm
        if self.training:
            return norm(convolution(x))
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - gain * norm.running_mean
        if isinstance(convolution, Conv3x3) and (transformed := convolution.route(x)) is not None:
            return convolve(x, transformed * gain, bias, pooled=False)
        weight = convolution.weight * gain[:, None, None, None]
        return nn.functional.conv2d(x, weight, bias, convolution.stride, convolution.padding)


class _Normalise(torch.autograd.Function):
    """Normalises by given statistics, and differentiates as if it had measured them on all ranks' rows."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        layer: BatchNorm,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance, count)
        ctx.world, ctx.eps = layer.world, layer.eps
        return torch.native_batch_norm(x, weight, bias, mean, variance, False, 0.0, layer.eps)[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        x, weight, mean, variance, count = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        to_x, to_weight, to_bias = torch.ops.aten.native_batch_norm_backward(
            gradients[0], x, weight, mean, variance, mean, inverse_std, False, ctx.eps, [True, True, True]
        )
        totals = torch.stack([to_weight, to_bias])
        ctx.world.add_up(totals)
        slope, shift = totals * (weight * inverse_std / count)
        slope = slope * inverse_std
        slope, shift = (part.to(x.dtype)[:, None, None] for part in (slope, shift - slope * mean))
        return to_x.addcmul_(x, slope, value=-1).sub_(shift), to_weight, to_bias, None, None, None, None
