"""Pass on what a set teaches its own network to a network that it was not made for.

After Zhong and Liu (2023): a teacher fitted on the set labels every augmented image that the student sees.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Generator, Tensor

from boildown.core.protocol import Protocol
from boildown.core.task import Batch
from boildown.ops.augment import augment_variously, mixed
from boildown.training.model import Model, temperature

_BATCH, _LEAST_UPDATES = 32, 1200  # Deep networks gain more from many small updates than from few large ones.
_RATE = 4  # Times the teacher's.


def needs_teacher(own: Protocol, wanted: Protocol) -> bool:
    """Sets for Adam on squared error fit their own network so closely that others learn little from them."""
    recipe = own.recipe
    close_fit = (recipe.loss, recipe.optimiser) == ("mse", "adam") and not own.ridge_head
    at_hand = not recipe.networks[0].startswith("own:")  # A user's network cannot be built from its name.
    return close_fit and at_hand and not wanted.pretrained_model and wanted.recipe.networks[0] not in recipe.networks


def for_student(protocol: Protocol, count: int) -> Protocol:
    """It sees as many images as the protocol would show it. `lessons` does the augmenting."""
    recipe = protocol.recipe
    updates = max(
        min(_LEAST_UPDATES, 3 * recipe.updates(count)), recipe.updates(count) * min(count, recipe.batch) // _BATCH
    )
    length = {"steps": updates, "epochs": 0, "steps_by_size": False, "steps_grow": False}
    descent = {"optimiser": "adamw", "lr": _RATE * recipe.lr, "weight_decay": 0.05}
    return protocol.changed(**length, **descent, warmup=updates // 10, batch=_BATCH, loss="soft-ce", augment="none")


def lessons(teacher: Model, examples: Batch, protocol: Protocol, rng: Generator) -> Callable[[Tensor], Batch]:
    """Batches in which each image is mixed with another, and has the teacher's probabilities as its target."""
    recipe, softness = protocol.recipe, temperature(teacher, examples)

    @torch.no_grad()
    def take(index: Tensor) -> Batch:
        batch, others = examples[index], examples[torch.randint(len(examples), index.shape, generator=rng)]
        first, second = (augment_variously(some.x, recipe.augment, recipe.flip, rng) for some in (batch, others))
        x = mixed(first, second, rng)
        shares = (teacher(x) / softness).softmax(1)
        return replace(batch, x=x, target=shares - 1 / shares.shape[1])

    return take
