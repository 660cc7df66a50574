"""The one ending of every run: quantise the values, clear them of near-copies, and pack them within the budget."""

import logging
from dataclasses import asdict, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from boildown.core.contracts import FLOAT_BITS
from boildown.core.errors import first_few
from boildown.core.version import VERSION
from boildown.data.generated import Surrogate
from boildown.engine.copies import remove_copies
from boildown.engine.memory import all_classes, is_remade
from boildown.engine.plan import Draft, Plan, Source
from boildown.ops.codec import few_digits
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import merge_sets
from boildown.sets.origin import Origin
from boildown.sets.shares import thinned
from boildown.sets.storage import Piece, Storage
from boildown.training.statistics import compact_whitening
from boildown.training.teacher import Teacher

log = logging.getLogger(__name__)

_GAIN_DIGITS = 3  # An error of 6% at most, which is less than spectral whitening differs from ZCA.
_LABEL_STEPS = 12  # In the root mean square of learned labels.
_PROBABILITY_STEP = 1 / 4096
_HISTORY_POINTS = 25
_TEACHER_SHARE = 0.4  # Of --time, at most.


class Ending:
    def __init__(self, plan: Plan[Any], source: Source, teacher: Teacher | None = None) -> None:
        self.plan, self.source, self.task = plan, source, plan.task
        self.teacher = teacher  # For soft labels.

    def prepare(self, seconds: float | None, at_hand: Teacher | None) -> None:
        """The teacher is trained before the steps, so that they get exactly the time that it leaves."""
        if self.plan.choices.soft_labels and not self.plan.choices.has_only_past:
            seconds = seconds and _TEACHER_SHARE * seconds
            self.teacher = at_hand or Teacher.for_task(self.source.data.train, self.task, seconds)

    def forecast(self, seconds: float | None) -> float:
        """What `prepare` would take."""
        if not self.plan.choices.soft_labels:
            return 0.0
        needed = Teacher.seconds_needed(self.source.data.train, self.task)
        return needed if seconds is None else min(needed, _TEACHER_SHARE * seconds)

    def finish(self, draft: Draft, steps: int) -> tuple[DistilledSet, int]:
        """The set, with any memory, and how many near-copies had to change."""
        self._quantise(draft)
        package, blurred = partial(self._packaged, draft, steps), []

        def clean() -> None:
            blurred.append(self._without_copies(draft))

        if self.plan.budget:
            small = self.plan.budget.filled(draft.codes, package, clean)
        else:
            clean()
            small = package()
        if blurred[0]:
            names = first_few(dict.fromkeys(self.source.data.classes[c] for c in blurred[0]))
            log.warning("Images that could give a training image away were blurred, and teach little: %s.", names)
        return small, len(blurred[0])

    def file_size(self, draft: Draft) -> int:
        self._quantise(draft)
        return self._packaged(draft, 0).file_size()

    def _quantise(self, draft: Draft) -> None:
        draft.codes.finish(draft.bits)
        if draft.clamp and draft.codes.active:
            draft.codes.clamp(*self.source.data.corpus.pixel_range)

    def _without_copies(self, draft: Draft) -> list[int]:
        """The class of each image that had to change."""
        if draft.originals is None:
            return []
        return remove_copies(draft.codes, draft.originals, draft.clamp, draft.suspects)

    @cached_property
    def _whitening(self) -> Whitening:
        return compact_whitening(self.source.data.train, self.task.protocol.whitening)

    @torch.no_grad()
    def _packaged(self, draft: Draft, steps: int) -> DistilledSet:
        data, privacy, memory = self.source.data, self.source.privacy, self.plan.choices.memory
        made_with = asdict(self.plan.record(steps))
        if privacy:
            made_with["version"] = VERSION
        elif not isinstance(data, Surrogate):
            made_with["source_bytes"] = len(data.train) * data.train.part.pixels[0].nbytes
        whitening = dict(self._whitening.state_dict())
        if "gains" in whitening and draft.bits != FLOAT_BITS:
            whitening["gains"] = few_digits(whitening["gains"], _GAIN_DIGITS)
        origin = self.source.origin or Origin.of(data)
        small = DistilledSet(
            classes=all_classes(data.classes, memory)[: self.task.outputs],
            shape=data.shape,
            storage=Storage([self._piece(draft)]),
            labels=draft.labels,
            learned=self._learned(draft),
            whitening=whitening,
            pixel_range=data.corpus.pixel_range,
            protocol=replace(self.task.protocol, recipe=draft.recipe),
            origin=origin.with_unseen(self.task.remembered),
            made_with=made_with,
        )
        small.history, small.privacy = _shortened(draft.history), privacy
        if draft.picks:
            small.real, small.indices, small.weights = True, *draft.picks
        if self.plan.choices.soft_labels:
            small = with_soft_labels(small, self._soft_labels(small, draft))
        if memory is None:
            return small
        if not draft.has_past:
            return thinned([memory, small], self.task.ipc, data.classes, self.plan.choices.disjoint)
        kept = torch.cat([~is_remade(memory, data.classes), torch.ones(len(small), dtype=torch.bool)])
        return merge_sets([memory, small], kept, self.plan.choices.disjoint)

    def _soft_labels(self, small: DistilledSet, draft: Draft) -> Tensor:
        """The teacher knows only the new data, so an image keeps the past's share of the row that it started with."""
        past, classes = self.plan.choices.past, self.task.classes
        rows = self.teacher.soft_labels(small.images) if self.teacher else torch.zeros(len(small), classes)
        if not (past and draft.has_past):
            return rows
        targets = past.examples.target[past.leading(len(small) // classes).flatten()]
        earlier = functional.normalize((targets + 1 / targets.shape[1]).clamp(min=0)[:, :classes], p=1)
        return rows.lerp(earlier, past.shares[small.labels, None])

    def _piece(self, draft: Draft) -> Piece:
        protocol, pixel_range, codes = self.task.protocol, self.source.data.corpus.pixel_range, draft.codes.coded()
        if draft.picks:  # Real images stay exactly as they are.
            return Piece("pixels", codes)
        if not (draft.codes.active or draft.codes.form.compact):
            images = draft.codes.images().cpu().contiguous()
            # Undoing the whitening leaves rounding errors, which may lie just out of range.
            codes = {"images": protocol.as_kept(images.clamp(*pixel_range) if draft.clamp else images, pixel_range)}
        return Piece(self.plan.choices.form, codes, pixel_range if protocol.eight_bit else None)

    def _learned(self, draft: Draft) -> Tensor | None:
        if (rows := draft.learned_labels()) is None:
            return None
        rows = rows - rows.mean(1, keepdim=True)  # A shift that all classes share decides nothing.
        if draft.bits == FLOAT_BITS:
            return rows
        return _quantised_rows(rows, few_digits(rows.square().mean().sqrt().clamp(min=1e-12) / _LABEL_STEPS, 1))


def with_soft_labels(small: DistilledSet, probabilities: Tensor) -> DistilledSet:
    """Change `small` to train on these rows, which may have fewer columns than it has classes."""
    rows = _quantised_rows(probabilities, _PROBABILITY_STEP)
    small.learned = functional.pad(rows, (0, len(small.classes) - rows.shape[1])) - 1 / len(small.classes)
    small.protocol = small.protocol.with_soft_labels()
    return small


def _quantised_rows(rows: Tensor, step: Tensor | float) -> Tensor:
    """Running sums are rounded, so that each row keeps its total."""
    return (rows.double().cumsum(1) / step).round().float().diff(prepend=torch.zeros(len(rows), 1)) * step + 0.0


def _shortened(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    each = max(1, -(-len(points) // _HISTORY_POINTS))
    stretches = (points[start : start + each] for start in range(0, len(points), each))
    return [(some[-1][0], float(f"{fmean(loss for _, loss in some):.4g}")) for some in stretches]
