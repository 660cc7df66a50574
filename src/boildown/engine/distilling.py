"""Make a set by a method's loss: its settings, and all that its loop needs."""

import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, final

import torch
from torch import Tensor

from boildown.core.contracts import FLOAT_BITS, Method, MethodSettings
from boildown.core.errors import InputError, choose
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import Task, centred_targets
from boildown.data.dataset import Data
from boildown.data.generated import Surrogate
from boildown.engine import needs
from boildown.engine.budget import Budget
from boildown.engine.copies import seconds_to_check
from boildown.engine.loop import Distiller
from boildown.engine.memory import all_classes, carried_on, fixed_part, prepared
from boildown.engine.pairings import paired_with_form, paired_with_method
from boildown.engine.plan import Choices, Draft, Forecast, Maker, Plan, Run, applied
from boildown.engine.quantiser import Quantiser
from boildown.engine.starts import Starts, advise_on_start, check_init, unused_features
from boildown.forms import FORMS
from boildown.inits import REAL_STARTS
from boildown.ops.whitening import Whitening
from boildown.samplers import SAMPLERS
from boildown.sets.distilled import DistilledSet
from boildown.training.preparation import prepare
from boildown.training.real import RealBatches
from boildown.training.statistics import colour_projection, fit_whitening

log = logging.getLogger(__name__)

_REHEARSED_STEPS, _ENOUGH_SECONDS = 24, 3.0


@final
class Distilling(Maker[MethodSettings]):
    def __init__(self, name: str, method: type[Method]) -> None:
        self.name, self.method = name, method

    def authors_protocol(self, preset: str) -> str | None:
        default = self.method.default_protocol(preset)
        return None if (self.name, default) == ("frepo", "plain") else default

    def check(self, choices: Choices, protocol: str) -> None:
        if protocol == "pretrained":
            raise InputError(
                f"Pictures for pretrained models are painted, so {self.name} would have no part. Leave --method out, "
                "or make a set for small networks with --protocol plain."
            )
        if choices.preset == "paper" and self.method.paper.__func__ is Method.paper.__func__:  # type: ignore[attr-defined]
            raise InputError(f"{self.name} has no paper preset. Leave --preset out.")
        if FORMS[choices.form].compact and choices.soft_labels:
            raise InputError(
                f"Soft labels for all the images of {choices.form} would pass the budget. Use --form pixels."
            )
        if self.method.settings_type:
            self._checked(self.method.settings_type(), FORMS[choices.form].settings_type().values(), choices)

    def plan(self, task: Task, choices: Choices, data: Data, budget: Budget | None) -> Plan[MethodSettings]:
        form = FORMS[choices.form]
        if choices.boost:
            boosted = {"init": self.method.boost_init, "sampler": "loss"}
            choices = replace(choices, settings={**boosted, **choices.settings})
        form_settings = form.preset(choices.preset, task).updated(paired_with_form(self.name, choices))
        form_settings = applied(form_settings, choices.settings)
        task = replace(task, start_images=task.classes * form.starts(form_settings, task))
        defaults = self.defaults(task, choices)
        self._checked(defaults, form_settings.values(), choices)
        settings = applied(defaults, choices.settings, self._unused(defaults, task, choices))
        _refuse_lost_work(task.protocol, settings)
        if settings.whitening == "auto":
            settings = replace(settings, whitening=task.protocol.whitening)
        task = replace(task, protocol=replace(task.protocol, whitening=settings.whitening))
        if self.method.fits_kernel and settings.joint:
            task = replace(task, remembered=len(all_classes(data.classes, choices.memory)) - task.classes)
        if self.method.fits_kernel and task.outputs < 2:
            raise InputError(f"{self.name} cannot learn from one class alone. Leave joint on, or use dm.")
        advise_on_start(settings.init, task, data)
        settings = replace(settings, bits=budget.bits) if budget else settings
        return Plan(self, settings, task, choices, form_settings, budget)

    def start(self, plan: Plan[MethodSettings], data: Data, output: Path | None) -> DistillationRun:
        return DistillationRun(plan, self.method(plan.settings, plan.task), data, output)

    def defaults(self, task: Task, choices: Choices) -> MethodSettings:
        """The preset, less whatever the protocol has no room for."""
        protocol = task.protocol
        preset = self.method.paper(task) if choices.preset == "paper" else self.method.fast(task)
        named = {"network": choices.network} if choices.network else {}
        preset = preset.updated(named | paired_with_method(self.name, preset, choices, task))
        if choices.memory or protocol.name != self.method.default_protocol(choices.preset):
            preset = replace(preset, whitening="auto")
        if protocol.eight_bit:
            preset = replace(preset, clamp=True, bits=preset.bits if _quantised(choices) else FLOAT_BITS)
        if protocol.hard_labels or task.classes > task.values:  # Labels would be lost, or would outweigh the images.
            preset = replace(preset, label_lr=0.0)
        return preset

    def _checked(self, defaults: MethodSettings, of_form: dict[str, Any], choices: Choices) -> None:
        """Refuse settings that neither the method nor the form can work with."""
        name, method = self.name, self.method
        choices.require_known(name, defaults.values() | of_form)
        settings = defaults.updated(defaults.own(choices.settings))
        FORMS[choices.form].settings_type().updated(
            {key: choices.settings[key] for key in of_form if key in choices.settings}
        )
        check_init(
            method.boost_init if choices.boost and "init" not in choices.settings else settings.init, choices.private
        )
        choose("sampler", settings.sampler, SAMPLERS)
        if (settings.sampler == "loss" or choices.boost) and not method.gives_scores:
            raise InputError(
                f"{name} draws no real batches that it could score, so the loss sampler (part of --boost) "
                f"has no meaning for it. Use --init {method.boost_init} alone."
            )
        if settings.label_lr and not method.learns_labels:
            raise InputError(f"{name} gives labels no gradient. Leave label_lr at 0.")
        if "," in (choices.network or "") and not method.mixes_networks:
            raise InputError(f"{name} uses one architecture. Name a single network.")

    def _unused(self, defaults: MethodSettings, task: Task, choices: Choices) -> dict[str, str]:
        unused = unused_features(str(choices.settings.get("init", defaults.init)).strip())
        if not self.method.fits_kernel:
            unused["joint"] = f"{self.name} has no kernel for a memory to join"
        elif not choices.growing:
            unused["joint"] = "there is no memory"
        if task.protocol.eight_bit and not _quantised(choices):
            unused["bits"] = f"{task.protocol.name} keeps 8-bit pixels"
        if not task.colour and choices.settings.get("whitening") != "none":
            unused["whitening"] = "grey images are never whitened"
        if defaults.network in task.factories:
            unused["width"] = "your network has its own"
        return unused


def _quantised(choices: Choices) -> bool:
    """Whether even 8-bit pixels are stored in fewer bits."""
    return FORMS[choices.form].compact or choices.bytes is not None


def _refuse_lost_work(protocol: Protocol, settings: MethodSettings) -> None:
    remedy = "Leave that setting out, or pass --protocol quick."
    if protocol.eight_bit and (settings.whitening not in ("auto", "none") or not settings.clamp):
        beyond = f"whitening={settings.whitening}" if settings.clamp else "clamp=false"
        raise InputError(f"{protocol.name} trains on 8-bit pixels as they are, which rules out {beyond}. {remedy}")
    if protocol.hard_labels and settings.changes_labels:
        raise InputError(f"{protocol.name} trains on hard labels, so learned ones would be lost. {remedy}")


@final
class DistillationRun(Run):
    stepper: Distiller

    def __init__(self, plan: Plan[MethodSettings], method: Method, data: Data, output: Path | None) -> None:
        task, settings, train, world = plan.task, plan.settings, data.train, plan.task.hardware.world
        self.plan, self.method, self.steps = plan, method.to(task.hardware.device), settings.steps
        for name, reason in method.idle_terms().items():
            if name in plan.choices.settings:
                raise InputError(f"The setting {name} would have no effect, as {reason}. Leave it out.")
            log.info("The loss has no %s term, as %s.", name, reason)
        # Real starts are meant to stay, and a surrogate holds no real image to copy.
        self.originals = None if settings.init in REAL_STARTS or isinstance(data, Surrogate) else train
        memory = plan.choices.memory if method.fits_kernel and settings.joint else None
        kept = needs.whitened_bytes(task, method, settings.steps, plan.choices.seconds)
        self.needs = needs.for_distilling(task, settings, method, len(memory or ()), kept)
        world.each(lambda: self.needs.require(task.hardware, output if world.leads else None))

        # A method that draws no real images cannot be shown the past's either.
        past = plan.choices.past if any(group.real for group in method.groups) else None
        if past and past.is_alone and plan.choices.memory:
            whitening = Whitening(plan.choices.memory.whitening)  # So few images could not show the data's.
        else:
            whitening = fit_whitening(train, task.protocol.whitening)
        self.preparation = prepare(task.protocol, whitening, train.pixel_range, task.hardware, task.factories)
        self.fingerprint = self.preparation.fingerprint
        starts = Starts(train, task, whitening, self.preparation, settings.features)
        start = world.lead(
            lambda: starts.images(settings.init, task.start_images // task.classes, plan.choices.seconds)
        )
        if past and "init" not in plan.choices.settings:
            start = carried_on(start, past.examples.x, past)
        real = RealBatches(train, self.preparation, task.outputs, SAMPLERS[settings.sampler](len(train)))
        if kept:
            real.keep(task.hardware.dtype)
        colours = colour_projection(train) if task.protocol.eight_bit else None
        form, size = FORMS[plan.choices.form], plan.budget.for_codes if plan.budget else None
        codes = Quantiser.started(
            form, plan.form_settings, task, self.preparation.space, start, colours, settings.bits, size
        )
        fixed = fixed_part(memory, data.classes, self.preparation) if memory else None
        past = past and prepared(past, self.preparation, task)
        self.stepper = Distiller(method, codes, real, settings, train.pixel_range, fixed, past)

        if self.originals:
            self.closing_seconds = seconds_to_check(task, len(train))

    def prepare(self, seconds: float | None) -> None:
        self.method.prepare(self.stepper.real, seconds)

    def finish(self) -> Draft:
        self.stepper.check_finite()
        return self._draft()

    def forecast(self, seconds: float | None) -> Forecast:
        distiller, durations = self.stepper, list[float]()
        preparing, cache = self.method.rehearse(distiller.real, seconds)

        def wants_more() -> bool:
            return len(durations) < 3 or (len(durations) < _REHEARSED_STEPS and sum(durations) < _ENOUGH_SECONDS)

        while distiller.world.lead(wants_more):
            before = time.monotonic()
            distiller.step(0.5)
            distiller.read_losses()
            durations.append(time.monotonic() - before)
        pace = statistics.fmean(durations[max(1, len(durations) // 4) :])
        return Forecast(self.needs, len(distiller.labels), preparing + self.closing_seconds, pace, cache, self._draft())

    @torch.no_grad()
    def kernel_predictor(self, small: DistilledSet) -> Callable[[Tensor], Tensor] | None:
        preparation = self.preparation
        if self.plan.choices.memory:
            return None
        predictor = self.method.predictor(
            small.batch(preparation, small.protocol), stream(self.plan.task.seed, "kernel")
        )
        return (lambda images: predictor(preparation(images.to(preparation.device)))) if predictor else None

    def _draft(self) -> Draft:
        distiller, settings = self.stepper, self.plan.settings
        return Draft(
            codes=distiller.codes,
            labels=distiller.labels.cpu(),
            recipe=self.method.recipe(len(distiller.labels)),
            bits=settings.bits,
            clamp=settings.clamp,
            learned_labels=self._learned_labels,
            history=distiller.history.points(),
            originals=self.originals,
            has_past=distiller.past is not None,
        )

    def _learned_labels(self) -> Tensor | None:
        distiller, task = self.stepper, self.plan.task
        if task.protocol.hard_labels:
            return None
        examples = distiller.synthetic()
        targets = self.method.final_targets(examples, distiller.real, stream(task.seed, "labels"))
        if torch.equal(targets, centred_targets(examples.label, task.outputs)):
            return None
        return targets.unflatten(0, (-1, distiller.codes.form.examples_per_label())).mean(1).cpu()
