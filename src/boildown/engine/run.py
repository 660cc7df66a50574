"""From a plan and data to a finished set."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from boildown.core.randomness import stream
from boildown.data.dataset import Data
from boildown.engine.building import build
from boildown.engine.checkpoint import Checkpoint
from boildown.engine.closing import checks_copies, closed
from boildown.engine.loop import Distiller, Diverged
from boildown.engine.packaging import selected
from boildown.engine.plan import Plan
from boildown.engine.schedule import take_steps
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)
# Roughly what the search for near-copies takes, which is kept back from --time. It reads every training image, and
# groups the 16 nearest to each example.
_SECONDS_PER_VALUE, _SECONDS_PER_GROUPED_VALUE, _GROUPED = 2e-9, 5e-8, 16


@dataclass(frozen=True)
class Outcome:
    small: DistilledSet
    steps: int = 0
    seconds_per_step: float = 0.0
    copies_removed: int = 0
    kernel_predictor: Callable[[Tensor], Tensor] | None = None  # Takes plain images.


def run(plan: Plan, data: Data, started: float, output: Path | None) -> Outcome:
    """`started` is when the clock of `plan.seconds` began. With an `output`, the run can be resumed."""
    if plan.method is None:
        return Outcome(selected(plan, data))
    world, distiller = plan.task.hardware.world, build(plan, plan.method, data, output)
    checkpoint = None if output is None else Checkpoint(output, _identity(plan, data, distiller))
    progress = checkpoint.restore(distiller, world) if checkpoint else 0.0
    if distiller.steps:
        log.info("Resuming from step %d.", distiller.steps)
    deadline = None
    if plan.seconds is not None:
        deadline = started + (1 - progress) * plan.seconds - min(closing_seconds(plan, data), plan.seconds / 2)
    distiller.method.prepare(distiller.real, None if deadline is None else deadline - time.monotonic())
    if deadline is not None and not progress and time.monotonic() > deadline:
        log.warning("Reading and set-up used all of --time, so only one step is taken. Give it longer.")
    try:
        pace = take_steps(distiller, plan.settings.steps, deadline, progress, checkpoint)
        distiller.check_finite()
    except Diverged:
        # It would only diverge again, and would stand in the way of a run with a lower rate.
        if checkpoint and world.leads:
            checkpoint.path.unlink(missing_ok=True)
        raise
    (small, removed), preparation = closed(plan, data, distiller), distiller.real.preparation
    with torch.no_grad():
        predictor = distiller.method.predictor(
            small.batch(preparation, small.protocol), stream(plan.task.seed, "kernel")
        )
    on_pixels = (lambda images: predictor(preparation(images.to(preparation.device)))) if predictor else None
    return Outcome(small, distiller.steps, pace.seconds_per_step, removed, on_pixels)


def closing_seconds(plan: Plan, data: Data) -> float:
    grouped = min(len(data.train), _GROUPED * (plan.task.start_images + plan.task.classes))
    seconds = (_SECONDS_PER_VALUE * len(data.train) + _SECONDS_PER_GROUPED_VALUE * grouped) * plan.task.values
    return checks_copies(plan, data) * seconds


def _identity(plan: Plan, data: Data, distiller: Distiller) -> dict[str, Any]:
    record = {key: value for key, value in asdict(plan.record()).items() if key not in ("changed", "steps")}
    record |= {"data": data.train.fingerprint, "size": list(data.shape), "memory": plan.memory and plan.memory.digest()}
    return record.pop("settings") | record | {"preparation": distiller.real.preparation.fingerprint}
