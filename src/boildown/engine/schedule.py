"""Take steps until the count or the time is used up."""

import logging
import statistics
import time
from collections import deque
from dataclasses import dataclass, field

from boildown.core.progress import announce
from boildown.engine.checkpoint import Checkpoint, deferred_stop
from boildown.engine.loop import Distiller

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
    distiller: Distiller, steps: int, deadline: float | None, progress: float, checkpoint: Checkpoint | None
) -> Pace:
    """Run from `progress` to the end of the schedule, which follows the clock if there is a `deadline`."""
    pace, smooth_loss = Pace(), None
    started = saved = now = time.monotonic()
    resumed_at, typical = progress, 0.0
    with deferred_stop() as stop:
        while distiller.steps < steps if deadline is None else (now + typical / 2 < deadline or not distiller.steps):
            loss = distiller.step(progress)
            before, now = now, time.monotonic()
            pace.durations.append(now - before)
            typical += (now - before - typical) / min(20, len(pace.durations))
            if not distiller.failures:
                smooth_loss = loss if smooth_loss is None else 0.9 * smooth_loss + 0.1 * loss
            if deadline is None:
                progress, left = distiller.steps / steps, (steps - distiller.steps) * typical
            else:
                left = max(0.0, deadline - now)
                progress = 1 - (1 - resumed_at) * left / max(deadline - started, 1e-9)
            note = "" if smooth_loss is None else f"loss {smooth_loss:.4f}"
            announce("Distilling", progress, note, seconds_left=left, point=(distiller.steps, loss))
            stopping = stop.is_set()
            if checkpoint and (stopping or (now - saved > CHECKPOINT_SECONDS and left > 2)):
                checkpoint.save(distiller, progress)
                saved = now = time.monotonic()
            if stopping:
                if checkpoint:
                    log.warning("Stopped at step %d. Run the same command to carry on.", distiller.steps)
                raise KeyboardInterrupt
        if stop.is_set():
            raise KeyboardInterrupt
    return pace
