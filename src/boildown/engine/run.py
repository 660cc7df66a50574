"""From a plan and data to a finished set."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from boildown.core.files import digest
from boildown.core.randomness import stream
from boildown.data.dataset import Data
from boildown.engine.building import build
from boildown.engine.checkpoint import Checkpoint
from boildown.engine.closing import checks_copies, closed
from boildown.engine.loop import Distiller, Diverged
from boildown.engine.packaging import selected
from boildown.engine.painting.painter import Painter
from boildown.engine.painting.run import Painting
from boildown.engine.plan import Plan
from boildown.engine.schedule import Pace, take_steps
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
    if plan.task.protocol.backbone:
        return _painted(plan, data, started, output)
    distiller = build(plan, plan.method, data, output)
    checkpoint = _checkpoint(plan, data, output, distiller.real.preparation.fingerprint)
    prepare = partial(distiller.method.prepare, distiller.real)
    try:
        pace = _carry_out(plan, distiller, prepare, checkpoint, started, closing_seconds(plan, data))
        distiller.check_finite()
    except Diverged:
        # It would only diverge again, and would stand in the way of a run with a lower rate.
        if checkpoint and distiller.world.leads:
            checkpoint.path.unlink(missing_ok=True)
        raise
    (small, removed), preparation = closed(plan, data, distiller), distiller.real.preparation
    with torch.no_grad():
        predictor = distiller.method.predictor(
            small.batch(preparation, small.protocol), stream(plan.task.seed, "kernel")
        )
    on_pixels = (lambda images: predictor(preparation(images.to(preparation.device)))) if predictor else None
    return Outcome(small, distiller.steps, pace.seconds_per_step, removed, on_pixels)


def _painted(plan: Plan, data: Data, started: float, output: Path | None) -> Outcome:
    painting = Painting.of(plan, data, output)
    checkpoint = _checkpoint(plan, data, output, digest([each.fingerprint for each in painting.describers]))
    pace = _carry_out(plan, painting.painter, painting.prepare, checkpoint, started, painting.forecast(None).closing)
    small, removed = painting.finish()
    return Outcome(small, painting.painter.steps, pace.seconds_per_step, removed)


def _carry_out(
    plan: Plan,
    worker: Distiller | Painter,
    prepare: Callable[[float | None], None],
    checkpoint: Checkpoint | None,
    started: float,
    closing: float,
) -> Pace:
    """`prepare` is told the seconds that are left, and `closing` seconds are kept back from them."""
    progress = checkpoint.restore(worker, worker.world) if checkpoint else 0.0
    if worker.steps:
        log.info("Resuming from step %d.", worker.steps)
    deadline = None
    if plan.seconds is not None:
        deadline = started + (1 - progress) * plan.seconds - min(closing, plan.seconds / 2)
    prepare(None if deadline is None else deadline - time.monotonic())
    if deadline is not None and not progress and time.monotonic() > deadline:
        log.warning("Reading and set-up used all of --time, so only one step is taken. Give it longer.")
    return take_steps(worker, plan.settings.steps, deadline, progress, checkpoint)


def closing_seconds(plan: Plan, data: Data) -> float:
    grouped = min(len(data.train), _GROUPED * (plan.task.start_images + plan.task.classes))
    seconds = (_SECONDS_PER_VALUE * len(data.train) + _SECONDS_PER_GROUPED_VALUE * grouped) * plan.task.values
    return checks_copies(plan, data) * seconds


def _checkpoint(plan: Plan, data: Data, output: Path | None, preparation: str) -> Checkpoint | None:
    record = {key: value for key, value in asdict(plan.record()).items() if key not in ("changed", "steps")}
    record |= {"data": data.train.fingerprint, "size": list(data.shape), "memory": plan.memory and plan.memory.digest()}
    identity = record.pop("settings") | record | {"preparation": preparation}
    return None if output is None else Checkpoint(output, identity)
