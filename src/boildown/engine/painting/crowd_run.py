"""A run that paints for small networks: its teacher, and what it will cost."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, final

from boildown.data.dataset import Data
from boildown.engine.copies import seconds_to_check
from boildown.engine.grow import BRIEF, first_ipc
from boildown.engine.needs import for_crowds
from boildown.engine.painting.crowd_painter import GROWTH, CrowdPainter
from boildown.engine.painting.painter import PaintSettings
from boildown.engine.plan import Draft, Forecast, Plan, Run
from boildown.training.ensemble import Learners
from boildown.training.teacher import Teacher, seconds_per_update, updates_for

_TEACHER_SHARE = 0.3  # Of --time, at most.
# Costs, in updates of the teacher.
_PAINTING, _CHOOSING = 0.9 / 50, 120  # Of one picture in one step, and of one round.


class _Costs(NamedTuple):
    teacher: float
    rounds: float
    step: float


@final
class CrowdRun(Run):
    stepper: CrowdPainter

    def __init__(self, plan: Plan[PaintSettings], data: Data, output: Path | None) -> None:
        task, world = plan.task, plan.task.hardware.world
        self.plan, self.train, self.steps = plan, data.train, plan.settings.steps
        self.needs = for_crowds(task, plan.settings.at_once(task.examples))
        world.each(lambda: self.needs.require(task.hardware, output if world.leads else None))
        self.learners = Learners(data.train, task.protocol.changed(network="vgg"), task.hardware, task.seed, {})
        self.stepper = CrowdPainter(self.learners, task, plan.settings)
        self.closing_seconds = seconds_to_check(task, len(data.train))

    def prepare(self, seconds: float | None) -> None:
        painter, task = self.stepper, self.plan.task
        if seconds is not None:
            cost = painter.world.lead(self._costs)
            left = (1 - painter.chosen / task.examples) or 1
            painter.effort = max(0.02, seconds / left / (cost.teacher + cost.rounds + self.steps * cost.step))
        self.teacher = painter.teacher = Teacher(self.learners, task.examples, seconds and _TEACHER_SHARE * seconds)

    def finish(self) -> Draft:
        return replace(self.stepper.draft(self.stepper.finished(self.train.pixel_range)), originals=self.train)

    def forecast(self, seconds: float | None) -> Forecast:
        cost = self._costs()
        fixed = cost.teacher + cost.rounds
        fixed *= 1 if seconds is None else min(1, seconds / (fixed + self.steps * cost.step))
        return Forecast(self.needs, self.plan.task.examples, fixed + self.closing_seconds, cost.step)

    def _costs(self) -> _Costs:
        """In seconds, if the teacher is not in the cache."""
        task, update = self.plan.task, seconds_per_update(self.learners)
        rounds = max(0, round(math.log(task.ipc / first_ipc(task.ipc), GROWTH)))
        students = sum(BRIEF * self.learners.updates(round(task.examples / GROWTH**i)) for i in range(1, rounds + 1))
        step = _PAINTING * self.plan.settings.at_once(task.examples) / task.hardware.world.size
        teacher = updates_for(self.learners, task.examples)
        return _Costs(update * teacher, update * (students + _CHOOSING * rounds), update * step)
