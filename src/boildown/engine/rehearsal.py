"""A dry run: set up, time a few steps, and predict the rest."""

import statistics
import time
from pathlib import Path
from typing import Any

from boildown.data.dataset import Data
from boildown.engine.building import build
from boildown.engine.closing import rounded
from boildown.engine.needs import estimate, estimate_painting
from boildown.engine.packaging import finished, selected
from boildown.engine.painting.run import Painting
from boildown.engine.plan import Plan
from boildown.engine.run import closing_seconds
from boildown.training.statistics import compact_whitening

_STEPS, _ENOUGH_SECONDS = 24, 3.0


def rehearse(plan: Plan, data: Data, output: Path | None, reading_seconds: float) -> dict[str, Any]:
    """Predict the time up to the saved file, the peak memory and the disk."""
    started, world = time.monotonic(), plan.task.hardware.world
    if plan.method is None:
        small = selected(plan, data)
        seconds, steps, pace, cache = time.monotonic() - started + reading_seconds, 0, 0.0, 0
        needs, examples = estimate(plan, None)._replace(file=small.file_size()), len(small)
    elif plan.task.protocol.backbone:
        cost = Painting.of(plan, data, output).forecast(plan.seconds)
        seconds, pace, cache = time.monotonic() - started + reading_seconds + cost.studying + cost.closing, cost.step, 0
        steps = plan.settings.steps if plan.seconds is None else max(1, round((plan.seconds - seconds) / pace))
        needs, examples, seconds = estimate_painting(plan), plan.task.examples, seconds + steps * pace
    else:
        distiller = build(plan, plan.method, data, output)
        seconds = time.monotonic() - started + reading_seconds + closing_seconds(plan, data)
        preparation, cache = distiller.method.rehearse(distiller.real, plan.seconds)
        durations: list[float] = []
        while world.lead(lambda: len(durations) < 3 or (len(durations) < _STEPS and sum(durations) < _ENOUGH_SECONDS)):
            before = time.monotonic()
            distiller.step(0.5)
            distiller.read_losses()
            durations.append(time.monotonic() - before)
        pace, seconds = statistics.fmean(durations[max(1, len(durations) // 4) :]), seconds + preparation
        steps = plan.settings.steps if plan.seconds is None else max(1, round((plan.seconds - seconds) / pace))
        needs, examples, seconds = estimate(plan, distiller.method), len(distiller.labels), seconds + steps * pace
        if not plan.budget:  # Only packing tells what the values take.
            rounded(plan, data, distiller)
            whitening = compact_whitening(data.train, plan.task.protocol.whitening)
            needs = needs._replace(file=finished(plan, data, distiller, whitening).file_size())
    return {
        "dry_run": True,
        "path": output and str(output),
        "steps": steps,
        "seconds": seconds,
        "seconds_per_step": pace,
        "examples": examples,
        "stored_values": plan.task.examples * plan.task.values,
        "memory_bytes": needs.peak,
        "disk_bytes": needs.disk + cache,
        "file_bytes": needs.file,
    }
