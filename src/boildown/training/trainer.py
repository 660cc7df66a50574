"""The one network trainer: pools, experts, evaluation and `fit` all use it."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.hardware import Hardware, keep_freed_memory
from boildown.core.progress import announce
from boildown.core.recipe import Recipe
from boildown.core.replay import Replayer
from boildown.core.task import Batch, NetworkFactory, Shape, Task
from boildown.core.world import ALONE, World
from boildown.networks.catalogue import build_network
from boildown.networks.network import Network
from boildown.ops.augment import augment
from boildown.ops.optimiser import Optimiser
from boildown.ops.ridge import half_squared_errors


class Trainer(nn.Module):
    """A network with its optimiser. Between updates the network is frozen."""

    def __init__(self, network: Network, recipe: Recipe, body_rate: float = 1.0) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        learned = [parameter for parameter in network.parameters() if parameter.requires_grad]
        head = set(network.head.parameters())
        groups = [([parameter], 1.0 if parameter in head else body_rate) for parameter in learned]
        decay = {"shrinkage" if recipe.optimiser == "adamw" else "l2_penalty": recipe.weight_decay}
        self.optimiser = Optimiser(recipe.optimiser, groups, recipe.momentum_at(0, 1), **decay)
        self.untrained = copy.deepcopy(network).frozen() if recipe.centre else None
        self.whole_batches = network.couples_examples
        self._replayer = Replayer(learned)
        network.frozen()

    @staticmethod
    def fresh(
        recipe: Recipe,
        shape: Shape,
        classes: int,
        hardware: Hardware,
        rng: Generator,
        factories: Mapping[str, NetworkFactory] | None = None,
    ) -> Trainer:
        return Trainer(build_network(recipe.network, recipe.width, shape, classes, hardware, rng, factories), recipe)

    @staticmethod
    def for_task(recipe: Recipe, task: Task, rng: Generator) -> Trainer:
        return Trainer.fresh(recipe, task.shape, task.outputs, task.hardware, rng, task.factories)

    def reset(self, rng: Generator) -> None:
        self.network.reset(rng)
        self.optimiser.reset()

    def forward(self, x: Tensor) -> Tensor:
        """Predict, on the scale of the targets."""
        output = self.network(x) if self.untrained is None else self.network(x) - self.untrained(x)
        return output if self.recipe.label_scale == 1 else output / self.recipe.label_scale

    def update(self, batch: Batch, rate: float, rng: Generator, world: World = ALONE) -> None:
        """Take one step. The ranks of a `world` divide the batch, so all must call this with the same one."""
        # A user's network may hold layers that would behave differently on part of a batch.
        world = ALONE if self.network.users_own else world.for_rows(len(batch) // 2)
        key = None if self.network.users_own or world.size > 1 else ()
        self._replayer(key, partial(self._differentiate, world), batch.tensors, [rng])
        self.optimiser.step(rate)

    def _differentiate(
        self, world: World, x: Tensor, target: Tensor, label: Tensor, weight: Tensor, rng: Generator
    ) -> tuple[()]:
        batch = Batch(x, target, label, weight)
        own = replace(batch, x=augment(batch.x, self.recipe.augment, self.recipe.flip, rng))[world.rows(len(batch))]
        self.network.train().share_statistics(world)
        for parameter in self.optimiser.learned:
            parameter.requires_grad_(True)
        size = len(own) if self.whole_batches else self.network.chunk(own.x, learning=True)
        with torch.enable_grad(), self.network.dropout_from(rng), self.network.fixed_weights(own.x, learning=True):
            for start in range(0, len(own), size):
                part = own[start : start + size]
                (self._errors(self(part.x), part) @ part.weight / len(batch)).backward()
        world.add_up(*self.optimiser.gradients())
        self.network.frozen()
        return ()

    def _errors(self, output: Tensor, batch: Batch) -> Tensor:
        if self.recipe.loss == "mse":
            return half_squared_errors(output, batch.target)
        wanted = batch.target + 1 / batch.target.shape[1] if self.recipe.loss == "soft-ce" else batch.label
        return functional.cross_entropy(output, wanted, reduction="none")

    def updates(self, take: Callable[[Tensor], Batch], examples: int, rng: Generator) -> Iterator[int]:
        """Follow the recipe, yielding the number of updates made after each one."""
        keep_freed_memory()
        recipe = self.recipe
        batches = shuffled_batches(examples, recipe.batch, not recipe.epochs, rng)
        for step, index in zip(range(recipe.updates(examples)), batches, strict=False):
            if recipe.schedule == "drop" and step == recipe.drop_step(examples):
                self.optimiser.reset()
            self.optimiser.momentum = recipe.momentum_at(step, examples)
            if len(index) > 1 or not self.whole_batches:  # Batch norm needs two examples.
                self.update(take(index), recipe.rate(step, examples), rng)
            yield step + 1

    def fit(self, take: Callable[[Tensor], Batch], examples: int, rng: Generator, note: str = "") -> Trainer:
        for done in self.updates(take, examples, rng):
            announce("Training", done / self.recipe.updates(examples), note)
        return self


def shuffled_batches(examples: int, batch: int, always_full: bool, rng: Generator) -> Iterator[Tensor]:
    """Yield indices for ever, a new order in each pass. With `always_full`, a short batch runs on into the next."""
    batch, waiting = min(batch, examples), torch.empty(0, dtype=torch.long)
    while True:
        *full, waiting = torch.cat([waiting, torch.randperm(examples, generator=rng)]).split(batch)
        yield from full
        if len(waiting) == batch or not always_full:
            yield waiting
            waiting = waiting[:0]
