"""From a plan and data to everything that a run needs."""

from pathlib import Path

from boildown.core.contracts import Method
from boildown.core.hardware import keep_freed_memory
from boildown.data.dataset import Data
from boildown.engine.loop import Distiller
from boildown.engine.memory import all_classes, as_batch
from boildown.engine.needs import estimate, refuse_if_too_large, whitened_bytes
from boildown.engine.plan import Plan
from boildown.engine.starts import Starts
from boildown.samplers import SAMPLERS
from boildown.training.preparation import prepare
from boildown.training.real import RealBatches
from boildown.training.statistics import colour_projection, fit_whitening


def build(plan: Plan, method_type: type[Method], data: Data, output: Path | None = None) -> Distiller:
    """Refuses a run that cannot fit."""
    keep_freed_memory()
    task, settings, device, world = plan.task, plan.settings, plan.task.hardware.device, plan.task.hardware.world
    whitening = fit_whitening(data.train, task.protocol.whitening)
    preparation = prepare(task.protocol, whitening, data.corpus.pixel_range, task.hardware, task.factories)
    method = method_type(settings, task).to(device)
    world.each(lambda: refuse_if_too_large(estimate(plan, method), plan, output if world.leads else None))
    starts = Starts(data.train, task, whitening, preparation, settings.features)
    start = world.lead(lambda: starts.images(settings.init, task.start_images // task.classes))
    real = RealBatches(data.train, preparation, task.outputs, SAMPLERS[settings.sampler](len(data.train)))
    if whitened_bytes(plan, method):
        real.keep(task.hardware.dtype)
    memory = as_batch(plan.memory, all_classes(data.classes, plan.memory), preparation) if plan.memory else None
    colours = colour_projection(data.train) if task.protocol.eight_bit else None
    form = plan.start_form(preparation.space, start, colours)
    return Distiller(method, form, real, settings, data.corpus.pixel_range, memory, colours)
