"""Divide a method's work among the ranks, gradients included."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boildown.core.task import Group, Task
from boildown.core.world import ALONE, World


class Sharing:
    """A method's groups, and how its work on each is divided. Alone, nothing is. It keeps ranks out of methods."""

    def __init__(self, groups: list[Group], world: World) -> None:
        self.groups, self._world = groups, world

    @staticmethod
    def one_system(task: Task, real: int, draw: str) -> Sharing:
        """For a loss that fits all classes at once, and is a mean over real examples."""
        return Sharing([Group(range(task.classes), real, draw, split="rows")], task.hardware.world)

    @staticmethod
    def by_class(task: Task, real: int, together: int) -> Sharing:
        """For a sum over classes, `together` in a group. With fewer groups than ranks, they divide each one's rows."""
        classes, world = range(task.classes), task.hardware.world
        ranges = [classes[c : c + together] for c in classes[::together]]
        world, split = (world, "inside") if len(ranges) < world.size else (ALONE, "whole")
        return Sharing([Group(some, real, "per-class", split) for some in ranges], world)

    def rows(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return shared_rows(self._world, function, x)

    def variance(self, real: Tensor) -> Tensor:
        """The total variance of a group's real features, of which `real` holds this rank's rows. It is never 0."""
        sums = torch.cat([real.sum(0), real.square().sum()[None], real.new_full((1,), len(real))])
        self._world.add_up(sums)
        mean, mean_square = sums[:-2] / sums[-1], sums[-2] / sums[-1]
        return (mean_square - mean.square().sum()).clamp(min=1e-6 * mean_square + 1e-20)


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
