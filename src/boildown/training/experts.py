"""Expert trajectories for MTT, trained on demand and cached by data and recipe."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from boildown.core import tensorfile
from boildown.core.contracts import RealData
from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.core.progress import announce
from boildown.core.randomness import stream
from boildown.core.recipe import Recipe
from boildown.core.task import Batch, Group, Task
from boildown.training.trainer import Trainer

log = logging.getLogger(__name__)
_KEPT_BYTES = 1 << 30  # Past this, trajectories are read from the cache when they are used.
_TRIAL_UPDATES = 10

Expert = Callable[[], Tensor]  # Returns [snapshots, weights].


def flat_weights(network: torch.nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


@dataclass(frozen=True)
class Experts:
    """Trajectories of `segments` + 1 snapshots, one every `interval` updates, or every epoch if that is 0."""

    real: RealData
    task: Task
    recipe: Recipe
    segments: int
    interval: int

    def gather(self, count: int, seconds: float | None) -> list[Expert]:
        """Return up to `count`. When `seconds` run out there are fewer, or just one that stopped early."""
        world, deadline = self.task.hardware.world, time.monotonic() + (math.inf if seconds is None else seconds)
        own: list[Expert] = []
        counts = world.each(lambda: self._collect(range(count)[world.rank :: world.size], deadline, own))
        if world.size == 1:
            return own
        turns = sorted((i, rank) for rank, made in enumerate(counts) for i in range(made))
        return [world.lead(partial(lambda i: own[i](), i), rank).detach for i, rank in turns]

    def rehearse(self, count: int) -> tuple[Expert, float, int]:
        """Return a placeholder expert, and the seconds and bytes that the uncached ones among `count` will take."""
        brief = replace(self._sized, steps=_TRIAL_UPDATES, epochs=0)
        started, snapshots = time.monotonic(), _train(self.real, self.task, brief, 1, 0, math.inf)
        each = (time.monotonic() - started) / _TRIAL_UPDATES * self._sized.updates(len(self.real))
        missing = sum(not self._path(number).exists() for number in range(count))
        rounds = math.ceil(missing / self.task.hardware.world.size)
        return snapshots.detach, rounds * each, missing * (self.segments + 1) * snapshots[0].nbytes

    @property
    def _sized(self) -> Recipe:
        return replace(self.recipe, steps=self.segments * self.interval, epochs=0 if self.interval else self.segments)

    def _path(self, number: int) -> Path:
        task = self.task
        machine = task.hardware.bf16, task.hardware.device.type
        key = digest(self.real.fingerprint, task.shape, asdict(self._sized), self.segments, machine)
        return cache_folder("experts") / f"{key}-{number}.safetensors"

    def _collect(self, numbers: range, deadline: float, experts: list[Expert]) -> int:
        own_network = self.recipe.network in self.task.factories  # Its name does not say what it is: never cached.
        last_took = 0.0
        for number in numbers:
            read = partial(tensorfile.read, self._path(number), "expert", 1)
            try:
                snapshots = read()["snapshots"]
            except InputError:
                started, limit = time.monotonic(), math.inf if experts else deadline
                if experts and started + last_took > deadline:
                    break
                snapshots = _train(self.real, self.task, self._sized, self.segments, number, limit)
                last_took = time.monotonic() - started
                if len(snapshots) <= self.segments:
                    log.warning("The time allowed only part of one expert's training. A longer --time will do better.")
                    experts.append(snapshots.detach)
                    break
                if not own_network:
                    tensorfile.write(self._path(number), "expert", 1, {"snapshots": snapshots})
            kept = own_network or snapshots.nbytes * (number + 1) <= _KEPT_BYTES
            experts.append(snapshots.detach if kept else partial(lambda read: read()["snapshots"], read))
        return len(experts)


def _train(real: RealData, task: Task, recipe: Recipe, segments: int, number: int, deadline: float) -> Tensor:
    rng = stream(0, "expert", number)  # Not the run's seed, so that runs share their experts.
    trainer = Trainer.for_task(recipe, task, rng)

    def balanced(index: Tensor) -> Batch:
        return real.draw(Group(range(task.classes), len(index), "balanced"), rng)[0]

    total = recipe.updates(len(real))
    snapshots = [flat_weights(trainer.network)]
    for done in trainer.updates(real.take if recipe.epochs else balanced, len(real), rng):
        announce("Experts", done / total, f"expert {number + 1}")
        late = time.monotonic() > deadline
        if done % (total // segments) == 0 or (late and len(snapshots) == 1):
            snapshots.append(flat_weights(trainer.network))
        if late:
            break
    trajectory = torch.stack(snapshots).cpu()
    if not trajectory.isfinite().all():
        raise InputError("An expert's training diverged. Lower the setting expert_lr.")
    return trajectory
