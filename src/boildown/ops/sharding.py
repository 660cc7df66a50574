"""Divide a function of independent rows among the ranks, gradients included."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boildown.core.world import World


def shared_rows(world: World, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `function(x)` on every rank, though each computes only its own rows. All ranks must call it.

    A row's gradient, summed over the ranks' losses, reaches `x` on the rank that owns the row.
    """
    world = world.for_rows(len(x))
    return function(x) if world.size == 1 else _Join.apply(function(x[world.rows(len(x))]), len(x), world)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, count: int, world: World) -> Tensor:
        ctx.world, whole = world, own.new_zeros(count, *own.shape[1:])
        whole[world.rows(count)] = own
        world.add_up(whole)
        return whole

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        total = gradients[0].clone()
        ctx.world.add_up(total)
        return total[ctx.world.rows(len(total))], None, None
