"""Differentiate through a few steps of a network's training on the set."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.randomness import below, stream
from boildown.core.task import Batch, Task
from boildown.core.world import ALONE
from boildown.networks.network import Network
from boildown.ops.augment import View
from boildown.ops.unroll import unrolled_gradient


def after_training(
    student: Network,
    start: Tensor,
    rate: Tensor,
    synthetic: Batch,
    lessons: Sequence[tuple[Tensor, View]],
    score: Callable[[Tensor], Tensor],
    task: Task,
    rng: Generator,
) -> Tensor:
    """`score` of the weights that SGD reaches from `start`, with gradients for the images and the rate.

    Each lesson is one batch's rows and its augmentation. The ranks divide every batch, so all must call this.
    """
    x, seed, size = synthetic.x.detach().requires_grad_(), below(2**62, rng), len(lessons[0][0])
    indivisible = student.users_own or student.couples_examples
    world = ALONE if indivisible else task.hardware.world.for_rows(size)

    def step_loss(step: int, weights: Tensor) -> Tensor:
        (rows, view), own = lessons[step], world.rows(size)
        batch = replace(synthetic, x=x)[rows]
        with student.dropout_from(stream(seed, step)), student.twice_differentiable():
            output = student.at(weights, view(batch.x)[own])
        return functional.cross_entropy(output, batch.label[own], reduction="sum") / size

    value, (to_x,), to_rate = unrolled_gradient(step_loss, start, rate, len(lessons), score, [x], world=world)
    # This term adds nothing to the value, and gives autograd the gradients just found. The loop will divide them by
    # the number of ranks, so they are multiplied by it here.
    linear = world.size * ((to_x * synthetic.x).sum() + to_rate * rate)
    return value + (linear - linear.detach())
