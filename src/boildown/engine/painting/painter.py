"""Paint a few pictures at a time, each until models describe it as its aims do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.contracts import features_setting, precision_setting
from boildown.core.hardware import like
from boildown.core.protocol import to_levels
from boildown.core.randomness import stream
from boildown.core.recipe import cosine
from boildown.core.settings import Settings, setting
from boildown.core.task import Task
from boildown.engine.painting.aims import Aim
from boildown.engine.painting.canvas import Canvas
from boildown.engine.schedule import Stepper
from boildown.networks.framing import Frame
from boildown.ops.optimiser import Optimiser
from boildown.training.describing import Describer

_HALVED_SHARE = 0.25  # Of a picture's steps.
_HALVED_ROUNDS = 3  # Updates in a step at half size, which then takes as long as a step at full size.
_ZOOMS = (0.63, 1.14)  # The side of a view, beside that of the model's own crop.
_STRETCH, _NOISE = 0.15, 0.04


@dataclass(frozen=True, kw_only=True)
class PaintSettings(Settings):
    steps: int = setting(0, "Steps when neither --time nor --steps is given, shared between the batches.", at_least=0)
    image_lr: float = setting(0.07, "Step size for the pictures.", at_least=0)
    momentum: float = setting(0.8, "Adam's first beta.", at_least=0, at_most=0.999)
    decay: float = setting(0.1, "Pull towards the start, as a share of the step size.", at_least=0, at_most=1)
    final_lr: float = setting(0.1, "Share of the step size left at the end of its cosine.", at_least=0, at_most=1)
    max_examples: int = setting(8, "Pictures that are painted at once; 0 means all.", at_least=0)
    init: str = setting("centres", "What the pictures start from.")
    features: str = features_setting("network")
    precision: str = precision_setting()

    def batches(self, pictures: int) -> int:
        return math.ceil(pictures / (self.max_examples or pictures))


class Painter(Stepper):
    """Pictures do not depend on each other, so only those of the current batch need more than 8 bits."""

    pictures: Tensor

    def __init__(self, describers: Sequence[Describer], task: Task, settings: PaintSettings) -> None:
        super().__init__(task.hardware.world)
        self.task, self.settings, self.batches, count = task, settings, settings.batches(task.examples), task.examples
        self.aims = nn.ModuleList(Aim(each, halved, count) for halved in (False, True) for each in describers)
        self.canvas = Canvas(math.ceil(count / self.batches), task.shape)
        self.register_buffer("pictures", torch.zeros(count, *task.shape, dtype=torch.uint8))
        self.to(task.hardware.device)
        self.optimiser = Optimiser(
            "adam", self.canvas.parameter_groups(settings.image_lr), settings.momentum, shrinkage=settings.decay
        )
        self.batch = -1  # The one on the canvas.
        self.aimed = False
        self.photos = 0  # The most that a class gave its aims.
        self.onto_colours: Callable[[Tensor], Tensor] | None = None

    def get_extra_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("steps", "batch", "aimed", "photos")}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def all_aims(self) -> list[Aim]:
        return [aim for aim in self.aims if isinstance(aim, Aim)]

    def step(self, progress: float) -> None:
        """The batches share the run equally, and each goes through the whole schedule."""
        batch = min(int(progress * self.batches + 1e-9), self.batches - 1)
        if batch != self.batch:
            self._load_batch(batch)
        own = progress * self.batches - batch
        aims = [aim for aim in self.all_aims() if aim.halved == (own < _HALVED_SHARE)]
        aims = [aim for i in range(_HALVED_ROUNDS) for aim in aims if not i or aim.describer.is_cheaper(aim.halved)]
        errors = [self._update(aim, own, stream(self.task.seed, self.steps, "view", i)) for i, aim in enumerate(aims)]
        self.steps += 1
        self.loss = float(torch.stack(errors).mean())
        self.history.add(self.loss)

    def store_batch(self) -> None:
        if self.batch >= 0:
            rows = self._rows()
            painted = self._in_colours(self.canvas.finished()[: rows.stop - rows.start])
            self.pictures[rows] = to_levels(painted)

    def _rows(self) -> slice:
        count = len(self.pictures)
        return slice(count * self.batch // self.batches, count * (self.batch + 1) // self.batches)

    def _load_batch(self, batch: int) -> None:
        self.store_batch()
        self.batch = batch
        own = self.pictures[self._rows()] / 255
        self.canvas.begin(own[torch.arange(len(self.canvas.start)) % len(own)], stream(self.task.seed, "canvas", batch))
        self.optimiser.reset()

    def _update(self, aim: Aim, progress: float, rng: Generator) -> Tensor:
        rows = self._rows()
        count, total = rows.stop - rows.start, self.canvas.start.new_zeros(())
        own, frame = self.world.rows(count), aim.describer.model.frame(*self.task.shape[1:], aim.halved)
        grid, noise = _random_views(frame, count, self.task.shape[0], self.task.mirror, rng)
        if own.start < own.stop:
            draft = self._in_colours(self.canvas.draft(own, aim.describer.is_cheaper(aim.halved)))
            seen = functional.grid_sample(draft, like(grid[own], draft), "bilinear", "reflection", align_corners=False)
            error = aim.errors(
                seen + like(noise[own], seen), slice(rows.start + own.start, rows.start + own.stop)
            ).sum()
            error.backward(inputs=self.optimiser.learned)
            total += error.detach().nan_to_num(0, 0, 0) / count
        for layer in self.optimiser.learned:
            layer.grad = torch.zeros_like(layer) if layer.grad is None else layer.grad.nan_to_num_(0, 0, 0)
        self.world.add_up(total, *self.optimiser.gradients())
        self.optimiser.step(cosine(progress, self.settings.final_lr))
        return total

    def _in_colours(self, pictures: Tensor) -> Tensor:
        return self.onto_colours(pictures) if self.onto_colours else pictures


def _random_views(frame: Frame, count: int, channels: int, mirror: bool, rng: Generator) -> tuple[Tensor, Tensor]:
    """Where to sample each picture, and noise to add. What survives these is what other models can see too."""
    zoom, stretch, across, down, flip, loudness = torch.rand(6, count, generator=rng)
    zoom, stretch = _ZOOMS[0] + (_ZOOMS[1] - _ZOOMS[0]) * zoom, (_STRETCH * (2 * stretch - 1)).exp()
    height = (zoom / stretch * frame.size[0] / frame.scaled[0]).clamp(max=1)
    width = (zoom * stretch * frame.size[1] / frame.scaled[1]).clamp(max=1)
    sign, zero = torch.where((flip < 0.5) & mirror, -1, 1), torch.zeros(count)
    matrix = [sign * width, zero, (1 - width) * (2 * across - 1), zero, height, (1 - height) * (2 * down - 1)]
    size = [count, channels, *frame.size]
    grid = functional.affine_grid(torch.stack(matrix, 1).view(count, 2, 3), size, align_corners=False)
    return grid, _NOISE * loudness[:, None, None, None] * torch.randn(size, generator=rng)
