"""Paint pictures for pretrained models, at half size first and through random views."""

from collections.abc import Sequence
from typing import Any, final

import torch
from torch import Generator, Tensor, nn

from boildown.core.randomness import stream
from boildown.core.task import Task
from boildown.engine.painting.aims import Aim
from boildown.engine.painting.canvas import PyramidCanvas
from boildown.engine.painting.painter import Painter, PaintSettings
from boildown.engine.painting.views import Views
from boildown.training.describing import Describer

_HALVED_SHARE = 0.25  # Of a picture's steps.
_HALVED_ROUNDS = 3  # Updates in a step at half size, which then takes as long as a step at full size.


@final
class PhotoPainter(Painter):
    """Every picture has its start and aims before the first step."""

    canvas: PyramidCanvas

    def __init__(self, describers: Sequence[Describer], task: Task, settings: PaintSettings) -> None:
        super().__init__(PyramidCanvas(settings.at_once(task.examples), task.shape), task, settings)
        aims = (Aim(each, halved, task.examples) for halved in (False, True) for each in describers)
        self.aims = nn.ModuleList(aims).to(task.hardware.device)
        self.aimed = False
        self.photos = 0  # The most that a class gave its aims.

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | {"aimed": self.aimed, "photos": self.photos}

    def all_aims(self) -> list[Aim]:
        return [aim for aim in self.aims if isinstance(aim, Aim)]

    def _prepare_batch(self) -> bool:
        return False

    def _paint(self, progress: float) -> Tensor:
        aims = [aim for aim in self.all_aims() if aim.halved == (progress < _HALVED_SHARE)]
        aims = [aim for i in range(_HALVED_ROUNDS) for aim in aims if not i or aim.describer.is_cheaper(aim.halved)]
        views = (stream(self.task.seed, self.steps, "view", i) for i in range(len(aims)))
        return torch.stack([self._towards(*pair, progress) for pair in zip(aims, views, strict=True)]).mean()

    def _towards(self, aim: Aim, rng: Generator, progress: float) -> Tensor:
        rows, frame = self._rows(), aim.describer.model.frame(*self.task.shape[1:], aim.halved)
        views = Views.drawn(frame, rows.stop - rows.start, self.task, rng)

        def errors_of(own: slice) -> Tensor:
            draft = self.canvas.draft(own, aim.describer.is_cheaper(aim.halved))
            return aim.errors(views.of(draft, own), slice(rows.start + own.start, rows.start + own.stop))

        return self._update(errors_of, progress)
