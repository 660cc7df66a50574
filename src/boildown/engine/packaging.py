"""Turn a finished run, or a selector's picks, into a set."""

from dataclasses import asdict, replace
from statistics import fmean

import torch
from torch import Tensor

from boildown.core.contracts import FLOAT_BITS, Form
from boildown.core.protocol import Protocol
from boildown.core.randomness import stream
from boildown.core.task import centred_targets
from boildown.data.dataset import Data
from boildown.engine.loop import Distiller
from boildown.engine.memory import all_classes
from boildown.engine.plan import Plan
from boildown.engine.starts import Starts
from boildown.forms.rounded import Rounded
from boildown.ops.codec import few_digits
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.sets.storage import Piece, Storage
from boildown.training.preparation import prepare
from boildown.training.statistics import compact_whitening

_GAIN_DIGITS = 3  # An error of 6% at most, which is less than spectral whitening differs from ZCA.
_LABEL_STEPS = 12  # In the root mean square of the labels.
_HISTORY_POINTS = 25


def selected(plan: Plan, data: Data) -> DistilledSet:
    task, whitening = plan.task, compact_whitening(data.train, plan.task.protocol.whitening)
    preparation = prepare(task.protocol, whitening, data.corpus.pixel_range, task.hardware, task.factories)
    starts = Starts(data.train, task, whitening, preparation, plan.settings.features)
    indices, weights = task.hardware.world.lead(lambda: starts.selected(plan.method_name, task.ipc))
    images, labels = data.train.images(indices), data.train.labels[indices]

    def holding(piece: Piece) -> DistilledSet:
        return _as_set(plan, data, piece, labels, task.protocol, whitening, 0)

    if plan.budget:
        form = plan.start_form(preparation.space, images)
        assert isinstance(form, Rounded)
        form.clamp(*data.corpus.pixel_range)
        small = plan.budget.filled(form, lambda: holding(Piece("pixels", form.coded())))
    else:
        small = holding(Piece("pixels", {"images": images}))
    small.indices, small.weights = indices, weights
    return small


def pictured(
    plan: Plan, data: Data, images: Tensor, labels: Tensor, steps: int, history: list[tuple[int, float]]
) -> DistilledSet:
    """A set of finished 8-bit pictures."""
    piece, protocol = Piece("pixels", {"images": images}, data.corpus.pixel_range), plan.task.protocol
    small = _as_set(plan, data, piece, labels, protocol, compact_whitening(data.train, protocol.whitening), steps)
    return replace(small, history=_thinned(history))


@torch.no_grad()
def finished(plan: Plan, data: Data, distiller: Distiller, whitening: Whitening) -> DistilledSet:
    examples = distiller.synthetic()
    protocol = replace(plan.task.protocol, recipe=distiller.method.recipe(len(examples)))
    piece = _piece(plan, data, distiller.form)
    small = _as_set(plan, data, piece, examples.label.cpu(), protocol, whitening, distiller.steps)
    small.history = _thinned(distiller.history.points())
    targets = distiller.method.final_targets(examples, distiller.real, stream(plan.task.seed, "labels"))
    if not (protocol.hard_labels or torch.equal(targets, centred_targets(examples.label, plan.task.outputs))):
        rows = targets.unflatten(0, (-1, distiller.form.examples_per_label())).mean(1).cpu()
        rows = rows - rows.mean(1, keepdim=True)  # A shift that all classes share decides nothing.
        small.learned = rows if plan.settings.bits == FLOAT_BITS else _rounded_labels(rows)
    return small


def _piece(plan: Plan, data: Data, form: Form) -> Piece:
    protocol, pixel_range = plan.task.protocol, data.corpus.pixel_range
    rounded = pixel_range if protocol.eight_bit else None
    if isinstance(form, Rounded):
        return Piece(plan.form_name, form.coded(), rounded)

    def keep(images: Tensor) -> Tensor:
        """Undoing the whitening leaves rounding errors, which may lie just out of range."""
        return protocol.as_kept(images.clamp(*pixel_range) if plan.settings.clamp else images, pixel_range)

    codes = {name: code.detach().cpu().contiguous() for name, code in form.final_codes(keep).items()}
    return Piece(plan.form_name, codes, rounded)


def _rounded_labels(rows: Tensor) -> Tensor:
    """Running sums are rounded, so that each row still adds up to zero."""
    step = few_digits(rows.square().mean().sqrt().clamp(min=1e-12) / _LABEL_STEPS, 1)
    return (rows.double().cumsum(1) / step).round().float().diff(prepend=torch.zeros(len(rows), 1)) * step + 0.0


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    each = max(1, -(-len(points) // _HISTORY_POINTS))
    stretches = (points[start : start + each] for start in range(0, len(points), each))
    return [(some[-1][0], float(f"{fmean(loss for _, loss in some):.4g}")) for some in stretches]


def _as_set(
    plan: Plan, data: Data, piece: Piece, labels: Tensor, protocol: Protocol, whitening: Whitening, steps: int
) -> DistilledSet:
    parts = dict(whitening.state_dict())
    if "gains" in parts and plan.settings.bits != FLOAT_BITS:
        parts["gains"] = few_digits(parts["gains"], _GAIN_DIGITS)
    return DistilledSet(
        classes=all_classes(data.classes, plan.memory),
        shape=data.shape,
        **Storage([piece]).fields(data.shape),
        labels=labels,
        learned=None,
        whitening=parts,
        pixel_range=data.corpus.pixel_range,
        protocol=protocol,
        origin=Origin.of(data, plan.task.outputs),
        made_with=asdict(plan.record(steps)) | {"source_bytes": len(data.train) * data.train.part.pixels[0].nbytes},
    )
