"""Set up a painted run, say what it will cost, and make its set."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from boildown.core.hardware import keep_freed_memory
from boildown.core.progress import clock
from boildown.data.dataset import Data
from boildown.data.generated import StandIn
from boildown.engine.needs import estimate_painting, refuse_if_too_large
from boildown.engine.packaging import pictured
from boildown.engine.painting.painter import Painter
from boildown.engine.painting.study import study, study_means, without_copies
from boildown.engine.plan import Plan
from boildown.ops.likeness import CROWD
from boildown.sets.distilled import DistilledSet
from boildown.training.describing import Describer, pass_seconds, sample_size
from boildown.training.statistics import colour_projection

log = logging.getLogger(__name__)
# Costs, in passes of one picture through all the models.
_STUDY_PASSES, _STEP_PASSES = 1.8, 2.5
_STUDY_SHARE = 0.3  # Of --time, at most.
_LEAST_STEPS = 12  # Below this, a picture has not formed.


class Forecast(NamedTuple):
    photos: int  # The most from one class.
    studying: float  # Seconds, if none of the photos is in the cache.
    step: float
    closing: float


@dataclass(frozen=True)
class Painting:
    plan: Plan
    data: Data
    describers: list[Describer]
    painter: Painter
    pass_seconds: float

    @staticmethod
    def of(plan: Plan, data: Data, output: Path | None) -> "Painting":
        keep_freed_memory()
        task, world = plan.task, plan.task.hardware.world
        world.each(lambda: refuse_if_too_large(estimate_painting(plan), plan, output if world.leads else None))
        describers = Describer.all_for(task, data.corpus.pixel_range)
        painter = Painter(describers, task, plan.settings)
        if onto_colours := colour_projection(data.train):
            low, high = data.corpus.pixel_range
            painter.onto_colours = lambda x: (onto_colours(x * (high - low) + low) - low) / (high - low)
        return Painting(plan, data, describers, painter, world.lead(lambda: sum(map(pass_seconds, describers))))

    def forecast(self, seconds: float | None) -> Forecast:
        """With few `seconds`, fewer photos are studied."""
        task, painter = self.plan.task, self.painter
        shared = self.pass_seconds / task.hardware.world.size

        def studying(photos: int) -> float:
            return _STUDY_PASSES * shared * sum(min(count, photos) for count in task.counts)

        photos = painter.photos or sample_size(task.classes, task.ipc)
        while (
            seconds is not None and not painter.photos and photos > CROWD and studying(photos) > _STUDY_SHARE * seconds
        ):
            photos = max(CROWD, photos * 9 // 10)
        step = _STEP_PASSES * shared * task.examples / painter.batches
        closing = self.pass_seconds * task.classes * max(task.ipc, self.describers[0].chunk)
        if isinstance(self.data, StandIn):
            return Forecast(photos, 0.0, step, 0.0)
        return Forecast(photos, 0.0 if painter.photos else studying(photos), step, closing)

    def prepare(self, seconds: float | None) -> None:
        plan, painter = self.plan, self.painter
        cost = painter.world.lead(lambda: self.forecast(seconds))
        steps = plan.settings.steps - painter.steps if seconds is None else (seconds - cost.studying) / cost.step
        if seconds is None:
            painting = steps * cost.step + cost.closing
            studied = f", or {clock(painting)} if these photos were studied before" * bool(cost.studying)
            expected = clock(cost.studying + painting) + studied
            log.info(
                "Painting %d pictures will take about %s. --time sets another length.", len(painter.pictures), expected
            )
        if not painter.photos:
            if steps < _LEAST_STEPS * painter.batches:
                least = _LEAST_STEPS * painter.batches
                length = f"{least} steps, or {clock(1 + cost.studying + least * cost.step + cost.closing)}"
                log.warning("The run is too short for pictures to form. Give it at least %s.", length)
            if isinstance(self.data, StandIn):
                study_means(painter, self.describers, plan, self.data)
            else:
                study(painter, self.describers, plan, self.data.train, cost.photos)

    def finish(self) -> tuple[DistilledSet, int]:
        """The set, and how many near-copies had to change."""
        plan, painter = self.plan, self.painter
        painter.put_down()
        images, removed = without_copies(painter, self.describers, plan, self.data)
        labels = torch.arange(plan.task.classes).repeat_interleave(plan.task.ipc)
        return pictured(plan, self.data, images, labels, painter.steps, painter.history.points()), removed
