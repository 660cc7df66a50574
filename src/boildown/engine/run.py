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
from boildown.core.randomness import stream
from boildown.core.recipe import Recipe, quick_recipe
from boildown.core.task import centred_targets
from boildown.data.dataset import Data
from boildown.engine.checkpoint import Checkpoint
from boildown.engine.copies import remove_copies
from boildown.engine.loop import Distiller, Diverged
from boildown.engine.plan import Plan
from boildown.engine.schedule import take_steps
from boildown.engine.starts import selected, starting_images
from boildown.inits import SELECTORS
from boildown.ops.whitening import Whitening
from boildown.samplers import SAMPLERS
from boildown.sets.distilled import DistilledSet, Origin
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
        return Outcome(_select(plan, data))
    whitening = fit_whitening(data.train, plan.settings.whitening)
    distiller = build(plan, plan.method, data, whitening)
    checkpoint = None if output is None else Checkpoint(output, _identity(plan, data))
    progress = checkpoint.restore(distiller) if checkpoint else 0.0
    if distiller.steps:
        log.info("Resuming from step %d.", distiller.steps)
    guarded = plan.settings.init not in SELECTORS
    deadline = None
    if plan.seconds is not None:
        reserve = guarded * _SECONDS_PER_VALUE * len(data.train) * plan.task.values
        deadline = started + (1 - progress) * plan.seconds - min(reserve, plan.seconds / 2)
    distiller.method.prepare(distiller.real, None if deadline is None else deadline - time.monotonic())
    if deadline is not None and not progress and time.monotonic() > deadline:
        log.warning("Reading and set-up used all of --time, so only one step is taken. Give it longer.")
    try:
        pace = take_steps(distiller, plan.settings.steps, deadline, progress, checkpoint)
        distiller.check_finite()
    except Diverged:
        if checkpoint:  # It would only diverge again, and would stand in the way of a run with a lower rate.
            checkpoint.path.unlink(missing_ok=True)
        raise
    pixel_range = data.corpus.pixel_range if plan.settings.clamp else None
    removed = remove_copies(distiller.form, data.train, pixel_range) if guarded else 0
    with torch.no_grad():
        small = _finished(plan, data, distiller)
        predictor = distiller.method.predictor(small.batch(distiller.real.whitening), stream(plan.task.seed, "kernel"))
    on_pixels = predictor and (lambda images: predictor(distiller.real.whitening(images.to(plan.task.hardware.device))))
    return Outcome(small, distiller.steps, pace.seconds_per_step, removed, on_pixels)


def build(plan: Plan, method_type: type[Method], data: Data, whitening: Whitening) -> Distiller:
    task, settings, device = plan.task, plan.settings, plan.task.hardware.device
    count = plan.form.starts(plan.form_settings, task)
    method = method_type(settings, task).to(device)
    start = starting_images(data.train, task, whitening, settings.init, settings.features, count)
    space = Whitening(whitening.state_dict()).to(device)
    real = RealStream(data.train, space, settings.whitening, SAMPLERS[settings.sampler](len(data.train)))
    form = plan.form(plan.form_settings, task, space, start.to(device)).to(device)
    return Distiller(method, form, real, settings, data.corpus.pixel_range)


def _identity(plan: Plan, data: Data) -> dict[str, Any]:
    record = plan.record()
    del record["changed"]
    return {"data": data.train.fingerprint, "size": list(data.shape), **record.pop("settings"), **record}


def _select(plan: Plan, data: Data) -> DistilledSet:
    whitening = compact_whitening(data.train, plan.settings.whitening)
    indices, weights = selected(data.train, plan.task, whitening, plan.method_name, plan.settings.features)
    recipe = replace(quick_recipe(data.shape[0]), flip=plan.task.mirror_safe)
    small = _as_set(
        plan, data, {"images": data.train.images(indices)}, data.train.labels[indices], whitening, recipe, 0
    )
    small.indices, small.weights = indices, weights
    return small


def _finished(plan: Plan, data: Data, distiller: Distiller) -> DistilledSet:
    examples, kind = distiller.synthetic(), plan.settings.whitening
    targets = distiller.method.final_targets(examples, distiller.real, stream(plan.task.seed, "labels"))
    codes = {name: code.detach().cpu().contiguous() for name, code in distiller.form.codes().items()}
    if plan.settings.clamp and plan.form_name == "pixels":  # Undoing the whitening leaves rounding errors.
        codes["images"] = codes["images"].clamp(*data.corpus.pixel_range)
    stored = compact_whitening(data.train, kind) if kind.startswith("zca") else distiller.real.whitening
    recipe = distiller.method.recipe(len(examples))
    small = _as_set(plan, data, codes, examples.label.cpu(), stored, recipe, distiller.steps)
    small.history = distiller.history.points()
    if not torch.equal(targets, centred_targets(examples.label, plan.task.classes)):
        rows = targets.unflatten(0, (-1, distiller.form.examples_per_label())).mean(1).cpu()
        small.learned = rows - rows.mean(1, keepdim=True)  # A shift that all classes share decides nothing.
    return small


def _as_set(
    plan: Plan, data: Data, codes: dict[str, Tensor], labels: Tensor, whitening: Whitening, recipe: Recipe, steps: int
) -> DistilledSet:
    return DistilledSet(
        classes=list(data.classes),
        shape=data.shape,
        form=plan.form_name,
        codes=codes,
        labels=labels,
        learned=None,
        whitening={name: tensor.cpu() for name, tensor in whitening.state_dict().items()},
        pixel_range=data.corpus.pixel_range,
        recipe=recipe,
        origin=Origin([data.train.fingerprint], data.corpus.thresholds),
        made_with=plan.record() | {"steps": steps, "source_bytes": len(data.train) * data.train.part.pixels[0].nbytes},
    )
