"""From a plan and data to a finished set."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from boildown.core.contracts import Method
from boildown.core.files import digest
from boildown.core.randomness import stream
from boildown.core.recipe import Recipe, probe_recipe, quick_recipe
from boildown.core.task import centred_targets
from boildown.data.dataset import Data
from boildown.engine.checkpoint import Checkpoint
from boildown.engine.copies import remove_copies
from boildown.engine.loop import Distiller, Diverged
from boildown.engine.memory import all_classes, as_batch
from boildown.engine.needs import estimate, refuse_if_too_large
from boildown.engine.plan import Plan
from boildown.engine.schedule import take_steps
from boildown.engine.starts import Starts
from boildown.inits import SELECTORS
from boildown.networks.pretrained import is_backbone
from boildown.ops.whitening import Whitening
from boildown.samplers import SAMPLERS
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.training.backbone import Backbone
from boildown.training.preprocessing import compact_whitening, fit_whitening
from boildown.training.stream import RealStream

log = logging.getLogger(__name__)
_SECONDS_PER_VALUE = 2e-9  # Roughly what the search for near-copies takes; it is kept back from --time.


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
        return Outcome(select(plan, data))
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
        if (
            checkpoint and world.leads
        ):  # It would only diverge again, and would stand in the way of a run with a lower rate.
            checkpoint.path.unlink(missing_ok=True)
        raise
    pixel_range = data.corpus.pixel_range if plan.settings.clamp else None
    removed = 0 if plan.settings.init in SELECTORS else remove_copies(distiller.form, data.train, pixel_range)
    with torch.no_grad():
        small, front = _finished(plan, data, distiller), distiller.real.front
        predictor = distiller.method.predictor(small.batch(front), stream(plan.task.seed, "kernel"))
    on_pixels = (lambda images: predictor(front(images.to(front.device)))) if predictor else None
    return Outcome(small, distiller.steps, pace.seconds_per_step, removed, on_pixels)


def closing_seconds(plan: Plan, data: Data) -> float:
    return (plan.settings.init not in SELECTORS) * _SECONDS_PER_VALUE * len(data.train) * plan.task.values


def build(plan: Plan, method_type: type[Method], data: Data, output: Path | None = None) -> Distiller:
    """Make everything that a run needs, unless it cannot fit."""
    task, settings, device, world = plan.task, plan.settings, plan.task.hardware.device, plan.task.hardware.world
    backbone = plan.backbone(data.corpus.pixel_range)
    method = method_type(settings, replace(task, shape=backbone.shape) if backbone else task).to(device)
    world.each(lambda: refuse_if_too_large(estimate(plan, method), plan, output if world.leads else None))
    whitening = fit_whitening(data.train, settings.whitening)
    starts = Starts(data.train, task, whitening, settings.features, backbone)
    start = world.lead(lambda: starts.images(settings.init, plan.form.starts(plan.form_settings, task)))
    space = Whitening(whitening.state_dict()).to(device)
    front, sampler = backbone or space, SAMPLERS[settings.sampler](len(data.train))
    fingerprint = digest(data.train.fingerprint, backbone.fingerprint if backbone else settings.whitening)
    real = RealStream(data.train, front, task.outputs, fingerprint, sampler)
    form = plan.form(plan.form_settings, task, space, start.to(device)).to(device)
    memory = as_batch(plan.memory, all_classes(data.classes, plan.memory), front) if plan.memory else None
    return Distiller(method, form, real, settings, data.corpus.pixel_range, memory)


def _identity(plan: Plan, data: Data, distiller: Distiller) -> dict[str, Any]:
    record, front = plan.record(), distiller.real.front
    del record["changed"]
    record |= {"data": data.train.fingerprint, "size": list(data.shape), "memory": plan.memory and plan.memory.digest()}
    return record.pop("settings") | record | {"backbone": front.fingerprint if isinstance(front, Backbone) else None}


def select(plan: Plan, data: Data) -> DistilledSet:
    task, whitening = plan.task, compact_whitening(data.train, plan.settings.whitening)
    starts = Starts(data.train, task, whitening, plan.settings.features, plan.backbone(data.corpus.pixel_range))
    indices, weights = task.hardware.world.lead(lambda: starts.selected(plan.method_name, task.ipc))
    recipe = replace(quick_recipe(data.shape[0]), flip=task.mirror_safe)
    small = _as_set(
        plan, data, {"images": data.train.images(indices)}, data.train.labels[indices], whitening, recipe, 0
    )
    small.indices, small.weights = indices, weights
    return small


def _finished(plan: Plan, data: Data, distiller: Distiller) -> DistilledSet:
    examples = distiller.synthetic()
    seen = replace(examples, x=distiller.encoded(examples.x))
    targets = distiller.method.final_targets(seen, distiller.real, stream(plan.task.seed, "labels"))
    codes = {name: code.detach().cpu().contiguous() for name, code in distiller.form.codes().items()}
    if plan.settings.clamp and plan.form_name == "pixels":  # Undoing the whitening leaves rounding errors.
        codes["images"] = codes["images"].clamp(*data.corpus.pixel_range)
    stored = distiller.real.front
    if isinstance(stored, Backbone) or plan.settings.whitening.startswith("zca"):
        stored = compact_whitening(data.train, plan.settings.whitening)
    recipe = distiller.method.recipe(len(examples))
    small = _as_set(plan, data, codes, examples.label.cpu(), stored, recipe, distiller.steps)
    small.history = distiller.history.points()
    if not torch.equal(targets, centred_targets(examples.label, plan.task.outputs)):
        rows = targets.unflatten(0, (-1, distiller.form.examples_per_label())).mean(1).cpu()
        small.learned = rows - rows.mean(1, keepdim=True)  # A shift that all classes share decides nothing.
    return small


def _as_set(
    plan: Plan, data: Data, codes: dict[str, Tensor], labels: Tensor, whitening: Whitening, recipe: Recipe, steps: int
) -> DistilledSet:
    return DistilledSet(
        classes=all_classes(data.classes, plan.memory),
        shape=data.shape,
        form=plan.form_name,
        codes=codes,
        labels=labels,
        learned=None,
        whitening={name: tensor.cpu() for name, tensor in whitening.state_dict().items()},
        pixel_range=data.corpus.pixel_range,
        recipe=probe_recipe(plan.settings.network) if is_backbone(plan.settings.network) else recipe,
        origin=Origin.of(data, plan.task.outputs),
        made_with=plan.record() | {"steps": steps, "source_bytes": len(data.train) * data.train.part.pixels[0].nbytes},
    )
