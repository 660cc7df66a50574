"""The exact gradient through unrolled SGD, in memory that does not grow with the number of steps."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from boildown.core.world import ALONE, World

StepLoss = Callable[[int, Tensor], Tensor]  # The training loss of step i at flat weights.
_KEPT_BYTES = 64 << 20


def unrolled_gradient(
    step_loss: StepLoss,
    start: Tensor,
    rate: Tensor,
    steps: int,
    final_loss: Callable[[Tensor], Tensor],
    inputs: Sequence[Tensor],
    marks: int | None = None,
    world: World = ALONE,
) -> tuple[Tensor, list[Tensor], Tensor]:
    """Return `final_loss` after `steps` of SGD, and its gradients for `inputs` and for `rate`.

    The backward sweep rebuilds one step's graph at a time. It keeps at most `marks` weight vectors for each
    level of recursion, and recomputes those in between; so `step_loss` must be repeatable.

    In a `world`, `step_loss` is this rank's term of a sum, and so are the gradients returned.
    """
    marks = marks or max(4, _KEPT_BYTES // start.nbytes)
    rate = rate.detach()

    def gradient(step: int, weights: Tensor, graph: bool) -> Tensor:
        (own,) = torch.autograd.grad(step_loss(step, weights), weights, create_graph=graph)
        if not graph:
            world.add_up(own)
        return own

    def backwards(first: int, last: int, weights: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield the weights before each of the steps from `last` down to `first`."""
        stride = math.ceil((last + 1 - first) / marks)
        kept = [(first, weights)]
        for step in range(first, first + (last - first) // stride * stride):
            weights = weights - rate * gradient(step, weights.detach().requires_grad_(), False)
            if (step + 1 - first) % stride == 0:
                kept.append((step + 1, weights))
        while kept:
            step, weights = kept.pop()
            yield from [(step, weights)] if stride == 1 else backwards(step, min(step + stride - 1, last), weights)

    sweep = backwards(0, steps, start.detach())
    end = next(sweep)[1].requires_grad_()
    value = final_loss(end)
    (adjoint,) = torch.autograd.grad(value, end)
    totals, to_rate = [torch.zeros_like(tensor) for tensor in inputs], torch.zeros_like(rate)
    for step, weights in sweep:
        weights = weights.detach().requires_grad_()
        alignment = adjoint @ gradient(step, weights, True)
        to_weights, *to_inputs = torch.autograd.grad(alignment, [weights, *inputs], materialize_grads=True)
        world.add_up(to_weights)
        adjoint = adjoint - rate * to_weights
        to_rate -= alignment.detach()
        for total, part in zip(totals, to_inputs, strict=True):
            total -= rate * part
    return value.detach(), totals, to_rate
