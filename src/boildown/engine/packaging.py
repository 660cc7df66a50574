"""Turn a finished run, or a selector's picks, into a set."""

from dataclasses import asdict, replace

import torch
from torch import Tensor

from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import centred_targets
from boildown.data.dataset import Data
from boildown.engine.loop import Distiller
from boildown.engine.memory import all_classes
from boildown.engine.plan import Plan
from boildown.engine.starts import Starts
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.training.preparation import prepare
from boildown.training.statistics import compact_whitening


def selected(plan: Plan, data: Data) -> DistilledSet:
    task, whitening = plan.task, compact_whitening(data.train, plan.task.protocol.whitening)
    preparation = prepare(task.protocol, whitening, data.corpus.pixel_range, task.hardware, task.factories)
    starts = Starts(data.train, task, whitening, preparation, plan.settings.features)
    indices, weights = task.hardware.world.lead(lambda: starts.selected(plan.method_name, task.ipc))
    codes, labels = {"images": data.train.images(indices)}, data.train.labels[indices]
    small = _as_set(plan, data, codes, labels, task.protocol, whitening, 0)
    small.indices, small.weights = indices, weights
    return small


@torch.no_grad()
def finished(plan: Plan, data: Data, distiller: Distiller) -> DistilledSet:
    protocol, examples, pixel_range = plan.task.protocol, distiller.synthetic(), data.corpus.pixel_range

    def keep(images: Tensor) -> Tensor:
        """Undoing the whitening leaves rounding errors, which may lie just out of range."""
        return protocol.as_kept(images.clamp(*pixel_range) if plan.settings.clamp else images, pixel_range)

    codes = {name: code.detach().cpu().contiguous() for name, code in distiller.form.final_codes(keep).items()}
    protocol = replace(protocol, recipe=distiller.method.recipe(len(examples)))
    whitening = compact_whitening(data.train, protocol.whitening)
    small = _as_set(plan, data, codes, examples.label.cpu(), protocol, whitening, distiller.steps)
    small.history, small.rounded = distiller.history.points(), protocol.eight_bit
    seen = replace(examples, x=distiller.seen(examples.x))
    targets = distiller.method.final_targets(seen, distiller.real, stream(plan.task.seed, "labels"))
    if not (protocol.hard_labels or torch.equal(targets, centred_targets(examples.label, plan.task.outputs))):
        rows = targets.unflatten(0, (-1, distiller.form.examples_per_label())).mean(1).cpu()
        small.learned = rows - rows.mean(1, keepdim=True)  # A shift that all classes share decides nothing.
    return small


def _as_set(
    plan: Plan,
    data: Data,
    codes: dict[str, Tensor],
    labels: Tensor,
    protocol: Protocol,
    whitening: Whitening,
    steps: int,
) -> DistilledSet:
    return DistilledSet(
        classes=all_classes(data.classes, plan.memory),
        shape=data.shape,
        form=plan.form_name,
        codes=codes,
        labels=labels,
        learned=None,
        whitening=dict(whitening.state_dict()),
        pixel_range=data.corpus.pixel_range,
        protocol=protocol,
        origin=Origin.of(data, plan.task.outputs),
        made_with=asdict(plan.record(steps)) | {"source_bytes": len(data.train) * data.train.part.pixels[0].nbytes},
    )
