"""Expert trajectories for MTT, trained on demand and cached by data and recipe."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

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

Expert = Callable[[], Tensor]  # Returns [snapshots, weights].


def flat_weights(network: torch.nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def gather_experts(
    real: RealData, task: Task, recipe: Recipe, count: int, segments: int, interval: int, seconds: float | None
) -> list[Expert]:
    """Return up to `count` trajectories with a snapshot every `interval` updates, or every epoch if that is 0.

    When `seconds` run out there are fewer experts, or just one that stopped early.
    """
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    sized = replace(recipe, steps=segments * interval, epochs=0 if interval else segments)
    key = digest(real.fingerprint, task.shape, asdict(sized), segments, task.hardware.bf16, task.hardware.device.type)
    own_network = recipe.network in task.factories  # Its name does not say what it is, so it is never cached.
    experts: list[Expert] = []
    last_took = 0.0
    for number in range(count):
        path = cache_folder("experts") / f"{key}-{number}.safetensors"
        read = partial(tensorfile.read, path, "expert", 1)
        try:
            snapshots = read()["snapshots"]
        except InputError:
            started = time.monotonic()
            if experts and started + last_took > deadline:
                break
            snapshots = _train(real, task, sized, segments, number, math.inf if experts else deadline)
            last_took = time.monotonic() - started
            if len(snapshots) <= segments:
                log.warning("The time allowed only part of one expert's training. A longer --time will do better.")
                return [snapshots.detach]
            if not own_network:
                tensorfile.write(path, "expert", 1, {"snapshots": snapshots})
        kept = own_network or snapshots.nbytes * (number + 1) <= _KEPT_BYTES
        experts.append(snapshots.detach if kept else partial(lambda read: read()["snapshots"], read))
    return experts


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
