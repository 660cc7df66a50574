"""Take steps until the count or the time is used up."""

import logging
import statistics
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial

import torch

from boildown.core.progress import announce
from boildown.engine.checkpoint import Checkpoint, deferred_stop
from boildown.engine.loop import Distiller
from boildown.engine.painting.painter import Painter

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 30.0


@dataclass
class Pace:
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=1000))

    @property
    def seconds_per_step(self) -> float:
        """The mean once the first steps, which warm caches, are past."""
        steady = list(self.durations)[min(3, len(self.durations) // 2) :]
        return statistics.fmean(steady) if steady else 0.0


def take_steps(
    distiller: Distiller | Painter, steps: int, deadline: float | None, progress: float, checkpoint: Checkpoint | None
) -> Pace:
    """Run from `progress` to the end of the schedule, which follows the clock if there is a `deadline`."""
    pace, smooth_loss, world = Pace(), None, distiller.world
    started = saved = now = time.monotonic()
    resumed_at, typical, left = progress, 0.0, 0.0
    with deferred_stop() as stop:
        while True:
            going = distiller.steps < steps if deadline is None else now + typical / 2 < deadline or not distiller.steps
            due = now - saved > CHECKPOINT_SECONDS and left > CHECKPOINT_SECONDS / 15
            # Clocks differ, so the first rank's decides. Any rank can ask to stop.
            votes = [stop.is_set(), *(world.leads * vote for vote in (going, due, progress))]
            world.add_up(tally := torch.tensor(votes, dtype=torch.float64))
            stopping, going, due, progress = tally.tolist()
            if checkpoint and (stopping or due):
                distiller.read_losses()
                world.lead(partial(checkpoint.save, distiller, progress))
                saved = now = time.monotonic()
            if stopping:
                if checkpoint:
                    log.warning("Stopped at step %d. Run the same command to carry on.", distiller.steps)
                raise KeyboardInterrupt
            if not going:
                return pace
            distiller.step(progress)
            before, now = now, time.monotonic()
            pace.durations.append(now - before)
            typical += (now - before - typical) / min(20, len(pace.durations))
            if deadline is None:
                progress, left = distiller.steps / steps, (steps - distiller.steps) * typical
            else:
                left = max(0.0, deadline - now)
                progress = 1 - (1 - resumed_at) * left / max(deadline - started, 1e-9)
            if (loss := distiller.loss) is not None:
                smooth_loss = loss if smooth_loss is None else 0.9 * smooth_loss + 0.1 * loss
            note, point = ("", None) if loss is None else (f"loss {smooth_loss:.4f}", (distiller.steps, loss))
            announce("Distilling", progress, note, seconds_left=left, point=point)
