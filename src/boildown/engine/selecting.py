"""Make a set by picking real images."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import final

from boildown.core.contracts import MethodSettings, Selection, features_setting
from boildown.core.errors import InputError, first_few
from boildown.core.settings import Settings
from boildown.core.task import Task
from boildown.data.dataset import Data, Split
from boildown.engine.budget import Budget
from boildown.engine.grow import seconds_to_grow
from boildown.engine.needs import for_selecting
from boildown.engine.plan import Choices, Draft, Forecast, Maker, Plan, Run, applied
from boildown.engine.quantiser import Quantiser
from boildown.engine.starts import Starts, unused_features
from boildown.forms.pixels import Pixels, PixelSettings
from boildown.training.preparation import prepare
from boildown.training.statistics import compact_whitening

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SelectionSettings(Settings):
    features: str = features_setting("pixels")


@final
class Selecting(Maker[SelectionSettings]):
    def __init__(self, name: str) -> None:
        self.name = name

    def check(self, choices: Choices, protocol: str) -> None:
        if choices.private:
            raise InputError(
                f"{self.name} picks real images, which cannot be private. Leave --method or --epsilon out."
            )
        if choices.bytes and protocol == "pretrained":
            raise InputError("Photos for pretrained models are kept whole. Give --ipc alone, in place of --bytes.")
        taken = ("--bytes", "--time") if self.name == "grow" else ("--bytes",)
        refused = [option for option in choices.options_given() if option not in taken]
        refused += [key for key in choices.settings if key != "features"]
        if refused:
            raise InputError(
                f"{self.name} picks real images and learns nothing, so it has no use for {', '.join(refused)}. "
                f"Leave that out, or start a method from its picks with --init {self.name}."
            )

    def defaults(self, task: Task, choices: Choices) -> SelectionSettings:
        return SelectionSettings(features=task.protocol.scoring.features)

    def plan(self, task: Task, choices: Choices, data: Data, budget: Budget | None) -> Plan[SelectionSettings]:
        settings = applied(self.defaults(task, choices), choices.settings, unused_features(self.name))
        if short := [name for name, count in zip(data.classes, task.counts, strict=True) if count < task.ipc]:
            log.warning("Classes with fewer than %d images keep all they have: %s.", task.ipc, first_few(short))
        return Plan(self, settings, replace(task, start_images=task.examples), choices, budget=budget)

    def start(self, plan: Plan[SelectionSettings], data: Data, output: Path | None) -> Run:
        return SelectionRun(plan, data)


@final
class SelectionRun(Run):
    picks: Selection

    def __init__(self, plan: Plan[SelectionSettings], data: Data) -> None:
        self.plan, self.train, task = plan, data.train, plan.task
        whitening = compact_whitening(data.train, task.protocol.whitening)
        preparation = prepare(task.protocol, whitening, data.corpus.pixel_range, task.hardware, task.factories)
        self.starts = Starts(data.train, task, whitening, preparation, plan.settings.features)

    def prepare(self, seconds: float | None) -> None:
        task = self.plan.task
        self.picks = task.hardware.world.lead(lambda: self.starts.selected(self.plan.maker.name, task.ipc, seconds))

    def finish(self) -> Draft:
        task, budget = self.plan.task, self.plan.budget
        draft = draft_of(self.picks, self.train, task)
        if not budget:
            return draft
        space, images = self.starts.preparation.space, draft.codes.images().detach()
        return replace(
            draft, codes=Quantiser.started(Pixels, PixelSettings(), task, space, images, size=budget.for_codes)
        )

    def forecast(self, seconds: float | None) -> Forecast:
        task, started = self.plan.task, time.monotonic()
        if self.plan.maker.name == "grow":  # It trains networks, so random picks must show what the file takes.
            self.picks = self.starts.selected("random", task.ipc)
            needed = min(seconds_to_grow(self.train, task), seconds or float("inf"))
        else:
            self.prepare(seconds)
            needed = time.monotonic() - started
        return Forecast(for_selecting(task), len(self.picks.indices), needed, draft=self.finish())


def draft_of(picks: Selection, train: Split, task: Task) -> Draft:
    codes = Quantiser.holding(train.images(picks.indices), task)
    return Draft(codes, train.labels[picks.indices], task.protocol.recipe, MethodSettings.bits, picks=picks)
