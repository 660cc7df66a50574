"""Make a set by painting: its settings, what it will cost, and its run."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, final

from boildown.core.errors import InputError
from boildown.core.files import digest
from boildown.core.progress import clock
from boildown.core.task import Task
from boildown.data.dataset import Data
from boildown.data.generated import Surrogate
from boildown.engine.budget import Budget
from boildown.engine.needs import for_painting
from boildown.engine.painting.copies import find_suspects
from boildown.engine.painting.crowd_run import CrowdRun
from boildown.engine.painting.painter import PaintSettings
from boildown.engine.painting.photo_painter import PhotoPainter
from boildown.engine.painting.study import photos_of, study, study_means
from boildown.engine.plan import Choices, Draft, Forecast, Maker, Plan, Run, applied
from boildown.engine.starts import advise_on_start, check_init
from boildown.inits import REAL_STARTS, SELECTORS
from boildown.ops.likeness import CROWD
from boildown.training.describing import Describer, pass_seconds, sample_size
from boildown.training.statistics import colour_projection

log = logging.getLogger(__name__)

# Costs, in passes of one picture through all the models.
_STUDY_PASSES, _STEP_PASSES = 1.8, 2.5
_STUDY_SHARE = 0.3  # Of --time, at most.
_FOR_CROWDS = PaintSettings(image_lr=0.12, momentum=0.9, decay=0.0, final_lr=0.0, max_examples=50)
_FOR_GREY_CROWDS = replace(_FOR_CROWDS, image_lr=0.05)  # Their starts are nearly right already.
_STEPS_FOR_CROWDS = 80
_ONLY_FOR_PHOTOS = {"init", "features", "decay"}
_LEAST_STEPS = 12  # Below this, a picture has not formed.


@final
class Painting(Maker[PaintSettings]):
    name = "paint"

    def models(self, task: Task) -> str | None:
        return task.protocol.recipe.network if task.protocol.backbone else None

    def check(self, choices: Choices, protocol: str) -> None:
        if protocol not in ("plain", "pretrained"):
            raise InputError(f"paint makes sets for plain and pretrained, not {protocol}. Leave --method out.")
        taken = ("--time", "--epsilon") if protocol == "pretrained" else ("--time",)
        if refused := [option for option in choices.options_given() if option not in taken]:
            remedy = "make a set for small networks with --protocol plain" if len(taken) > 1 else "use --method frepo"
            raise InputError(
                f"Pictures are painted whole, with no use for {', '.join(refused)}. Give --ipc alone, or {remedy}."
            )
        if protocol == "plain" and (unused := sorted(choices.settings.keys() & _ONLY_FOR_PHOTOS)):
            raise InputError(
                f"Small pictures start from their crowds and move freely, so {unused[0]} would have no effect. "
                "Leave it out, or use --method frepo."
            )
        choices.require_known(self.name, PaintSettings().values())
        init = PaintSettings().updated(choices.settings).init
        check_init(init, choices.private)
        if choices.private and (init != "centres" or choices.soft_labels):
            option = "--soft-labels" if choices.soft_labels else "--init"
            raise InputError(f"A private painting knows only each class's mean features. Leave {option} out.")

    def plan(self, task: Task, choices: Choices, data: Data, budget: Budget | None) -> Plan[PaintSettings]:
        init = str(choices.settings.get("init", "")).strip()
        unused = {} if init in SELECTORS.keys() - {"random"} else {"features": "no init compares images"}
        settings = applied(self.defaults(task, choices), choices.settings, unused)
        advise_on_start(settings.init, task, data)
        return Plan(self, settings, replace(task, start_images=task.examples), choices)

    def start(self, plan: Plan[PaintSettings], data: Data, output: Path | None) -> Run:
        return (PaintingRun if plan.task.protocol.backbone else CrowdRun)(plan, data, output)

    def defaults(self, task: Task, choices: Choices) -> PaintSettings:
        if task.protocol.backbone:
            on_cpu = task.hardware.device.type == "cpu"
            settings = PaintSettings(max_examples=8 if on_cpu else 64)
            if choices.starts_finished:  # Long steps would spoil the finished pictures.
                settings = replace(settings, image_lr=0.04)
            each = (90 if task.hardware.bf16 else 60) if on_cpu else 300
            each = round(each * max(0.3, min(1, (10 / task.examples) ** (1 / 3))))  # Of many, each matters less.
        else:
            settings, each = (_FOR_CROWDS if task.colour else _FOR_GREY_CROWDS), _STEPS_FOR_CROWDS
        return replace(settings, steps=each * settings.updated(choices.settings).batches(task.examples))


class Costs(NamedTuple):
    photos: int  # The most from one class.
    studying: float  # Seconds, if none of the photos is in the cache.
    step: float


@final
class PaintingRun(Run):
    stepper: PhotoPainter

    def __init__(self, plan: Plan[PaintSettings], data: Data, output: Path | None) -> None:
        task, world, (low, high) = plan.task, plan.task.hardware.world, data.corpus.pixel_range
        self.plan, self.data, self.steps = plan, data, plan.settings.steps
        self.needs = for_painting(task, plan.settings.at_once(task.examples))
        world.each(lambda: self.needs.require(task.hardware, output if world.leads else None))
        self.describers = Describer.all_for(task, (low, high))
        self.fingerprint = digest([each.fingerprint for each in self.describers])
        self.stepper = PhotoPainter(self.describers, task, plan.settings)
        if onto_colours := colour_projection(data.train):
            self.stepper.canvas.onto_colours = lambda x: (onto_colours(x * (high - low) + low) - low) / (high - low)
        self.pass_seconds = world.lead(lambda: pass_seconds(*self.describers))
        if not plan.choices.private:
            self.closing_seconds = self.pass_seconds * task.classes * max(task.ipc, self.describers[0].chunk)

    def prepare(self, seconds: float | None) -> None:
        painter, centred = self.stepper, not self.plan.choices.growing  # Later classes will move the centre.
        cost = painter.world.lead(lambda: self._costs(seconds))
        steps = self.steps - painter.steps if seconds is None else (seconds - cost.studying) / cost.step
        if seconds is None:
            painting = steps * cost.step + self.closing_seconds
            expected = clock(cost.studying + painting)
            if cost.studying:
                expected += f", or {clock(painting)} if these photos were studied before"
            log.info(
                "Painting %d pictures will take about %s. --time sets another length.", len(painter.pictures), expected
            )
        if painter.aimed:
            return
        if steps < (least := _LEAST_STEPS * painter.batches):
            length = clock(1 + cost.studying + least * cost.step + self.closing_seconds)
            log.warning("The run is too short for pictures to form. Give it at least %d steps, or %s.", least, length)
        if isinstance(self.data, Surrogate) and self.data.features is not None:
            study_means(painter, self.describers, self.data.features, centred, self.plan.choices.past)
        else:
            study(painter, self.describers, self.data.train, cost.photos, centred, self.plan.choices.past)
        painter.aimed = True

    def finish(self) -> Draft:
        images, originals, suspects = self.stepper.finished(self.data.train.pixel_range), None, None
        # Only studied photos can have been copied.
        if self.stepper.photos and self.plan.settings.init not in REAL_STARTS and not isinstance(self.data, Surrogate):
            originals = photos_of(self.data.train, self.stepper.photos)
            suspects = find_suspects(images, originals, self.describers)
        return replace(self.stepper.draft(images), originals=originals, suspects=suspects, has_past=True)

    def forecast(self, seconds: float | None) -> Forecast:
        cost = self._costs(seconds)
        return Forecast(self.needs, self.plan.task.examples, cost.studying + self.closing_seconds, cost.step)

    def _costs(self, seconds: float | None) -> Costs:
        """With few `seconds`, fewer photos are studied."""
        task, painter = self.plan.task, self.stepper
        shared = self.pass_seconds / task.hardware.world.size
        step = _STEP_PASSES * shared * task.examples / painter.batches
        if painter.aimed or self.plan.choices.private:
            return Costs(painter.photos, 0.0, step)

        def studying(photos: int) -> float:
            return _STUDY_PASSES * shared * sum(min(count, photos) for count in task.counts)

        photos = sample_size(task.classes, task.ipc)
        while seconds is not None and photos > CROWD and studying(photos) > _STUDY_SHARE * seconds:
            photos = max(CROWD, photos * 9 // 10)
        return Costs(photos, studying(photos), step)
