"""Paint small pictures in rounds, each towards a crowd that a student of the earlier pictures gets wrong."""

import math
from typing import Any, final

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.hardware import like
from boildown.core.protocol import to_levels
from boildown.core.randomness import below, stream
from boildown.core.task import Task
from boildown.engine.grow import BRIEF, first_ipc
from boildown.engine.painting.canvas import SpectralCanvas
from boildown.engine.painting.crowds import Crowds, choose_crowds
from boildown.engine.painting.painter import Painter, PaintSettings
from boildown.ops.likeness import CROWD
from boildown.training.ensemble import Ensemble, Learners
from boildown.training.model import Model
from boildown.training.statistics import colour_spectrum
from boildown.training.teacher import Teacher
from boildown.training.untrained import untrained_model

GROWTH = 1.5  # Of the set in one round.
_EXTREMES, _MOST_REACH = 2, 1.5
_SHIFT = 1 / 16  # Of a side.


@final
class CrowdPainter(Painter):
    """The pictures' classes take turns. The teacher and the latest student judge them, also by turns."""

    canvas: SpectralCanvas
    crowd_rows: Tensor
    crowd_mirrored: Tensor
    teacher: Teacher

    def __init__(self, learners: Learners, task: Task, settings: PaintSettings) -> None:
        self.learners, self.split, count = learners, learners.train.split, task.examples
        super().__init__(SpectralCanvas(settings.at_once(count), *colour_spectrum(self.split)), task, settings)
        self.student = untrained_model(learners.protocols[0], task.shape, task.classes, task.hardware, Generator(), {})
        self.register_buffer("crowd_rows", torch.zeros(count, CROWD, dtype=torch.long))
        self.register_buffer("crowd_mirrored", torch.zeros(count, CROWD, dtype=torch.bool))
        self.labels = torch.arange(count) % task.classes
        self.chosen, self.has_student = 0, False  # `chosen` pictures have a crowd.
        self.effort = 1.0  # Scales the students' training.
        self._aims: list[tuple[Model, Tensor, Tensor]] = []

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"chosen": self.chosen, "has_student": self.has_student}

    def in_class_order(self) -> Tensor:
        """All the pictures. If the run ended early, those that it never reached are starts."""
        self.store_batch()
        if self.chosen < len(self.pictures):
            self._choose(len(self.pictures), with_student=False)
        return self.pictures.cpu()[self.labels.argsort(stable=True)]

    def _prepare_batch(self) -> bool:
        self._aims = []
        if new_round := self._rows().stop > self.chosen:
            self._choose(self._end_of_round(), with_student=self.chosen > 0)
        middles = self._middles(self._rows())
        spread = (middles[:, -1] - middles[:, 0]).mean(1, keepdim=True)
        reach = (spread / spread.mean((2, 3), keepdim=True).clamp(min=1e-9)).clamp(max=_MOST_REACH)
        self.canvas.reach[: len(reach)] = like(reach, self.canvas.reach)  # Where a crowd agrees, so must its picture.
        return new_round

    def _middles(self, pictures: Tensor | slice) -> Tensor:
        """Each pixel's values in a crowd, in order and without the extremes. That erases a mark on two images."""
        return self._crowd_images(pictures).unflatten(0, (-1, CROWD)).sort(1).values[:, _EXTREMES:-_EXTREMES]

    def _end_of_round(self) -> int:
        wanted: float = first_ipc(self.task.ipc) * self.task.classes
        if self.chosen:
            times = len(self.pictures) / self.chosen
            wanted = self.chosen * times ** (1 / max(1, round(math.log(times, GROWTH))))
        ends = [self._rows(batch).stop for batch in range(self.batch, self.batches)]
        return min(ends, key=lambda end: abs(end - wanted))

    def _choose(self, until: int, with_student: bool) -> None:
        rows, rng = slice(self.chosen, until), stream(self.task.seed, "crowds", self.chosen)
        if with_student:
            self.student.load_state_dict(self.world.lead(self._trained_student))
            self.has_student = True
        student = Ensemble([self.student]) if with_student else None
        crowds = self.world.lead(lambda: choose_crowds(self.teacher, student, self.labels[rows], self.effort, rng))
        self.crowd_rows[rows], self.crowd_mirrored[rows] = crowds
        for some in torch.arange(rows.start, rows.stop).split(len(self.canvas.start)):
            starts = self._middles(some).mean(1)
            self.pictures[some] = to_levels(starts, self.split.pixel_range).to(self.pictures.device)
        self.chosen = until

    def _trained_student(self) -> dict[str, Tensor]:
        def images(rows: Tensor) -> Tensor:
            return self._on_pixel_scale(self.pictures[rows.to(self.pictures.device)] / 255)

        updates = math.ceil(min(1, BRIEF * self.effort) * self.learners.updates(self.chosen))
        student = self.learners.fit_images(images, self.labels[: self.chosen], updates)
        return {name: values.cpu() for name, values in student.state_dict().items()}

    def _paint(self, progress: float) -> Tensor:
        if not self._aims:
            judges = [*self.teacher.ensemble.models, *([self.student] if self.has_student else [])]
            self._aims = list(map(self._aim, judges))
        model, wanted, weights = self._aims[self.steps % len(self._aims)]
        rng = stream(self.task.seed, self.steps, "view")

        def errors_of(own: slice) -> Tensor:
            ours = self._described(model, self._on_pixel_scale(_shifted(self.canvas.draft(own), rng)))
            return (ours - wanted[own]).square() @ weights

        loss = self._update(errors_of, progress)
        self.canvas.settle()
        return loss

    @torch.no_grad()
    def _aim(self, model: Model) -> tuple[Model, Tensor, Tensor]:
        """Each crowd's mean description, and weights by which the features count as much as all the textures."""
        real = self._described(model, like(self._crowd_images(self._rows()), self.canvas.start))
        sizes = model.network.reader(moments=True)[1]
        variances = real.var(0).maximum(1e-4 * real.mean(0).square() + 1e-12).split(sizes)
        weights = [(1 / (len(sizes) - 1) if i else 1) / own.sum().expand(len(own)) for i, own in enumerate(variances)]
        return model, real.unflatten(0, (-1, CROWD)).mean(1), torch.cat(weights)

    def _described(self, model: Model, images: Tensor) -> Tensor:
        return model.network.reader(moments=True)[0](model.standardise(self.learners.prepared(images)[0]))

    def _crowd_images(self, pictures: Tensor | slice) -> Tensor:
        return Crowds(self.crowd_rows[pictures], self.crowd_mirrored[pictures]).images(self.split)

    def _on_pixel_scale(self, pictures: Tensor) -> Tensor:
        low, high = self.split.pixel_range
        return pictures * (high - low) + low


def _shifted(pictures: Tensor, rng: Generator) -> Tensor:
    height, width = pictures.shape[2:]
    down, across = (round(_SHIFT * side) for side in (height, width))
    top, left = below(2 * down + 1, rng), below(2 * across + 1, rng)
    padded = functional.pad(pictures, (across, across, down, down), mode="reflect")
    return padded[:, :, top : top + height, left : left + width]
