"""From a plan and its data to a finished set, or to a dry run's forecast."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from boildown.core.hardware import keep_freed_memory
from boildown.engine.checkpoint import Checkpoint, refuse_unfinished
from boildown.engine.ending import Ending
from boildown.engine.memory import is_remade
from boildown.engine.plan import Plan, Run, Source
from boildown.engine.schedule import Diverged, Pace, take_steps
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    small: DistilledSet
    steps: int = 0
    seconds_per_step: float = 0.0
    copies_removed: int = 0
    kernel_predictor: Callable[[Tensor], Tensor] | None = None  # Takes plain images.


def run(plan: Plan[Any], source: Source, output: Path | None) -> Outcome:
    """With an `output`, the run can be resumed."""
    keep_freed_memory()
    work, ending, world = plan.maker.start(plan, source.data, output), Ending(plan, source), plan.task.hardware.world
    stepper, checkpoint, progress = work.stepper, None, 0.0
    if output and stepper:
        checkpoint = Checkpoint(output, _identity(plan, source, work))
        progress = checkpoint.restore(stepper, world)
        if stepper.steps:
            log.info("Resuming from step %d.", stepper.steps)
    elif output:
        world.lead(lambda: refuse_unfinished(output))

    deadline = None
    if plan.choices.seconds is not None:
        seconds = source.time_share * plan.choices.seconds
        deadline = source.started + (1 - progress) * seconds - min(work.closing_seconds, seconds / 2)
    work.prepare(_left(deadline))
    ending.prepare(_left(deadline), work.teacher)
    if stepper and deadline is not None and not progress and time.monotonic() > deadline:
        log.warning("Reading and set-up used all of --time, so only one step is taken. Give it longer.")
    try:
        pace = take_steps(stepper, work.steps, deadline, progress, checkpoint) if stepper else Pace()
        draft = work.finish()
    except Diverged:
        # It would only diverge again, and would stand in the way of a run with a lower rate.
        if checkpoint and world.leads:
            checkpoint.path.unlink(missing_ok=True)
        raise
    steps = stepper.steps if stepper else 0
    small, removed = ending.finish(draft, steps)
    return Outcome(small, steps, pace.seconds_per_step, removed, work.kernel_predictor(small))


def rehearse(plan: Plan[Any], source: Source, output: Path | None) -> dict[str, Any]:
    """A dry run: predict the time up to the saved file, the peak memory and the disk."""
    keep_freed_memory()
    work, ending, limit = plan.maker.start(plan, source.data, output), Ending(plan, source), plan.choices.seconds
    spent = time.monotonic() - source.started
    forecast = work.forecast(limit)
    seconds, pace, needs = spent + ending.forecast(limit) + forecast.seconds, forecast.seconds_per_step, forecast.needs
    steps = work.steps if limit is None or not pace else max(1, round((limit - seconds) / pace))
    memory = plan.choices.memory
    if plan.budget:
        needs = needs._replace(file=plan.budget.total)
    elif forecast.draft:
        needs = needs._replace(file=ending.file_size(forecast.draft))
    return {
        "dry_run": True,
        "path": output and str(output),
        "protocol": plan.task.protocol.name,
        "method": plan.maker.name,
        "shape": list(plan.task.shape),
        "steps": steps,
        "seconds": seconds + steps * pace,
        "seconds_per_step": pace,
        "examples": forecast.examples + (int((~is_remade(memory, source.data.classes)).sum()) if memory else 0),
        "stored_values": plan.task.examples * plan.task.values,
        "memory_bytes": needs.peak,
        "disk_bytes": needs.disk + forecast.cache_bytes,
        "file_bytes": needs.file,
    }


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.monotonic()


def _identity(plan: Plan[Any], source: Source, work: Run) -> dict[str, Any]:
    """All that must not change between two sittings of one run."""
    record = {key: value for key, value in asdict(plan.record()).items() if key not in ("changed", "steps")}
    data, memory = source.data, plan.choices.memory
    record |= {"data": data.train.fingerprint, "size": list(data.shape), "memory": memory and memory.digest()}
    return record.pop("settings") | record | {"preparation": work.fingerprint}
