"""Max pooling and ReLU in one layer, which on a CPU in bf16 works on the values' bits.

torch's bf16 kernels convert each value to float32 and back, and keep a 64-bit index for it. Positive floats are in
the same order as their bits read as integers, and negative ones, which ReLU drops, are negative integers too.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class MaxPoolReLU(nn.Module):
    """The largest value of each 2 x 2 block, or zero."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.bfloat16 or torch.compiler.is_compiling():
            return functional.max_pool2d(x, 2).relu()
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = x[:, :, : x.shape[2] // 2 * 2, : x.shape[3] // 2 * 2]
        if x.requires_grad and torch.is_grad_enabled():
            return _Pool.apply(x)
        rows = torch.maximum(*_pairs(_bits(x), 1))
        return _values(torch.maximum(*_pairs(rows, 2)).clamp_(min=0))


def _bits(x: Tensor) -> Tensor:
    """From [n, C, H, W] bf16 to [n, H, W, C] integers."""
    return x.permute(0, 2, 3, 1).contiguous().view(torch.int16)


def _values(bits: Tensor) -> Tensor:
    return bits.view(torch.bfloat16).permute(0, 3, 1, 2)


def _pairs(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Views of the even and the odd positions along `axis`."""
    even, odd = x.unflatten(axis, (-1, 2)).unbind(axis + 1)
    return even, odd


def _at_least(x: Tensor, other: Tensor | int) -> Tensor:
    """A mask of the type of `x`, since arithmetic with booleans is not vectorised."""
    return torch.ge(x, other, out=x.new_empty(x.shape))


def _spread(x: Tensor, to_even: Tensor, axis: int) -> Tensor:
    """Double `axis`. Each value goes to the even or the odd position of its pair, and zero to the other."""
    doubled = x.new_empty([2 * size if i == axis else size for i, size in enumerate(x.shape)])
    even, odd = _pairs(doubled, axis)
    torch.sub(x, torch.mul(x, to_even, out=even), out=odd)
    return doubled


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        upper, lower = _pairs(_bits(x), 1)
        left, right = _pairs(torch.maximum(upper, lower), 2)
        largest = torch.maximum(left, right).clamp_(min=0)
        ctx.save_for_backward(_at_least(upper, lower), _at_least(left, right), _at_least(largest, 1))
        return _values(largest)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _Unpool.apply(gradients[0], *ctx.saved_tensors)


class _Unpool(torch.autograd.Function):
    """Sends each gradient to the position that won. Methods that differentiate twice need its own gradient."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, upper: Tensor, left: Tensor, positive: Tensor) -> Tensor:
        ctx.save_for_backward(upper, left, positive)
        return _values(_spread(_spread(_bits(gradient) * positive, left, 2), upper, 1))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        upper, left, positive = (mask.bool() for mask in ctx.saved_tensors)
        rows = torch.where(upper, *_pairs(cotangents[0].permute(0, 2, 3, 1), 1))
        return (torch.where(left, *_pairs(rows, 2)) * positive).permute(0, 3, 1, 2), None, None, None
