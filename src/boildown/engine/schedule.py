"""Take steps until the count or the time is used up."""

import logging
import statistics
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import nn

from boildown.core.errors import InputError
from boildown.core.progress import announce
from boildown.core.world import World
from boildown.engine.checkpoint import Checkpoint, deferred_stop
from boildown.engine.history import History

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 30.0


class Diverged(InputError):
    """The gradient or the set is no longer finite."""


class Stepper(nn.Module, ABC):
    """All the state of a run. Random numbers derive from the step, so `state_dict` is enough to resume."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world, self.steps, self.history = world, 0, History()
        self.loss: float | None = None  # The latest finite one that the host has seen.

    @abstractmethod
    def step(self, progress: float) -> None:
        """Take one step at `progress`, from 0 to 1, through the schedule."""

    def read_losses(self) -> None:
        """Fetch any losses that are still on the device."""


@dataclass
class Pace:
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=1000))

    @property
    def seconds_per_step(self) -> float:
        """The mean once the first steps, which warm caches, are past."""
        steady = list(self.durations)[min(3, len(self.durations) // 2) :]
        return statistics.fmean(steady) if steady else 0.0


def take_steps(
    stepper: Stepper, steps: int, deadline: float | None, progress: float, checkpoint: Checkpoint | None
) -> Pace:
    """Run from `progress` to the end of the schedule, which follows the clock if there is a `deadline`."""
    pace, smooth_loss, world = Pace(), None, stepper.world
    started = saved = now = time.monotonic()
    resumed_at, typical, left = progress, 0.0, 0.0
    with deferred_stop() as stop:
        while True:
            going = stepper.steps < steps if deadline is None else now + typical / 2 < deadline or not stepper.steps
            due = now - saved > CHECKPOINT_SECONDS and left > CHECKPOINT_SECONDS / 15
            # Clocks differ, so the first rank's decides. Any rank can ask to stop.
            votes = [stop.is_set(), *((going, due, progress) if world.leads else (0, 0, 0))]
            world.add_up(tally := torch.tensor(votes, dtype=torch.float64))
            stopping, going, due, progress = tally.tolist()
            if checkpoint and (stopping or due):
                stepper.read_losses()
                world.lead(partial(checkpoint.save, stepper, progress))
                saved = now = time.monotonic()
            if stopping:
                if checkpoint:
                    log.warning("Stopped at step %d. Run the same command to carry on.", stepper.steps)
                raise KeyboardInterrupt
            if not going:
                return pace
            stepper.step(progress)
            before, now = now, time.monotonic()
            pace.durations.append(now - before)
            typical += (now - before - typical) / min(20, len(pace.durations))
            if deadline is None:
                progress, left = stepper.steps / steps, (steps - stepper.steps) * typical
            else:
                left = max(0.0, deadline - now)
                progress = 1 - (1 - resumed_at) * left / max(deadline - started, 1e-9)
            if (loss := stepper.loss) is not None:
                smooth_loss = loss if smooth_loss is None else 0.9 * smooth_loss + 0.1 * loss
            note, point = ("", None) if loss is None else (f"loss {smooth_loss:.4f}", (stepper.steps, loss))
            announce("Distilling", progress, note, seconds_left=left, point=point)
