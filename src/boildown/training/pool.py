"""A pool of networks that train on the synthetic set and are replaced as they age."""

import math
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Generator, Tensor, nn

from boildown.core.randomness import below, stream
from boildown.core.recipe import Recipe
from boildown.core.task import Batch, Task
from boildown.networks.network import Network
from boildown.training.trainer import Trainer, shuffled_batches


class ModelPool(nn.Module):
    """`size` networks, each replaced after `lifetime` rounds of training; 0 means that they never train.

    A round is `recipe.steps` updates, or `recipe.epochs` passes. `recipe.network` may list several
    architectures, separated by commas, which the members take in turn.
    """

    def __init__(self, recipe: Recipe, task: Task, size: int, lifetime: int) -> None:
        super().__init__()
        names = recipe.networks
        if not lifetime:
            recipe = replace(recipe, optimiser="sgd")  # Half the state.
        self.trainers = [
            Trainer.for_task(replace(recipe, network=names[i % len(names)]), task, stream(task.seed, "pool", i))
            for i in range(size)
        ]
        self.members, self.lifetime = nn.ModuleList(self.trainers), lifetime
        self.ages = [i * lifetime // size for i in range(size)]  # Staggered, so that they retire in turn.
        self.chosen, self.world = 0, task.hardware.world

    def get_extra_state(self) -> dict[str, Any]:
        return {"ages": list(self.ages), "chosen": self.chosen}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.ages, self.chosen = list(state["ages"]), state["chosen"]

    @property
    def current(self) -> Network:
        return self.trainers[self.chosen].network

    def joint_features(self, x: Tensor) -> Tensor:
        """All members' features side by side, scaled so that a product of two rows is a mean."""
        features = torch.cat([trainer.network.embed(x) for trainer in self.trainers], dim=1)
        return features.div_(math.sqrt(features.shape[1]))

    def pick(self, rng: Generator) -> None:
        self.chosen = below(len(self.trainers), rng)

    def age(self, synthetic: Batch, rng: Generator) -> None:
        """Give the current member a round of training, or replace it."""
        trainer = self.trainers[self.chosen]
        if self.ages[self.chosen] >= self.lifetime:
            trainer.reset(rng)
            self.ages[self.chosen] = 0
            return
        recipe = trainer.recipe
        batches = shuffled_batches(len(synthetic), recipe.batch, not recipe.epochs, rng)
        for index in islice(batches, recipe.updates(len(synthetic))):
            trainer.update(synthetic[index], recipe.lr, rng, self.world)
        self.ages[self.chosen] += 1

    def redraw(self, rng: Generator) -> None:
        for trainer in self.trainers:
            trainer.network.reset(rng)
