"""Paint a few pictures at a time, each until models describe it as they describe its real images."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from boildown.core.contracts import features_setting, precision_setting
from boildown.core.protocol import to_levels
from boildown.core.randomness import stream
from boildown.core.recipe import cosine
from boildown.core.settings import Settings, setting
from boildown.core.task import Task
from boildown.engine.painting.canvas import Canvas
from boildown.engine.plan import Draft
from boildown.engine.quantiser import Quantiser
from boildown.engine.schedule import Stepper
from boildown.ops.optimiser import Optimiser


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

    def at_once(self, pictures: int) -> int:
        return math.ceil(pictures / self.batches(pictures))


class Painter(Stepper):
    """Only the pictures of the current batch need more than 8 bits."""

    pictures: Tensor

    def __init__(self, canvas: Canvas, task: Task, settings: PaintSettings) -> None:
        super().__init__(task.hardware.world)
        self.task, self.settings, self.batches, self.canvas = task, settings, settings.batches(task.examples), canvas
        self.register_buffer("pictures", torch.zeros(task.examples, *task.shape, dtype=torch.uint8))
        self.to(task.hardware.device)
        groups = canvas.parameter_groups(settings.image_lr)
        self.optimiser = Optimiser("adam", groups, settings.momentum, shrinkage=settings.decay)
        self.batch = -1  # The one on the canvas.
        self.began: float | None = None  # The run's progress at that batch's first update.

    def get_extra_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "batch": self.batch, "began": self.began}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @abstractmethod
    def _prepare_batch(self) -> bool:
        """Give the current batch its starts and aims, and say whether that was a step's work."""

    @abstractmethod
    def _paint(self, progress: float) -> Tensor:
        """Make one step's updates, at `progress` through the batch's schedule, and return the loss."""

    def step(self, progress: float) -> None:
        """The batches that are left share the rest of the run equally, and each goes through the whole schedule."""
        finished = self.batch < 0 or self._within_batch(progress) > 1 - 1e-9
        if not (finished and self.batch + 1 < self.batches and self._load_next_batch()):
            self.began = progress if self.began is None else self.began
            self.loss = float(self._paint(min(1.0, self._within_batch(progress))))
            self.history.add(self.loss)
        self.steps += 1

    def store_batch(self) -> None:
        if self.batch >= 0:
            rows = self._rows()
            self.pictures[rows] = to_levels(self.canvas.finished()[: rows.stop - rows.start])

    def finished(self, pixel_range: tuple[float, float]) -> Tensor:
        """All the pictures on the source's scale, class by class."""
        low, high = pixel_range
        return self.in_class_order().float().div_(255).mul_(high - low).add_(low)

    def in_class_order(self) -> Tensor:
        self.store_batch()
        return self.pictures.cpu()

    def draft(self, images: Tensor) -> Draft:
        task = self.task
        labels = torch.arange(task.classes).repeat_interleave(task.ipc)
        return Draft(Quantiser.holding(images, task), labels, task.protocol.recipe, history=self.history.points())

    def _within_batch(self, progress: float) -> float:
        if self.began is None:
            return 0.0
        return (progress - self.began) * (self.batches - self.batch) / max(1 - self.began, 1e-9)

    def _rows(self, batch: int | None = None) -> slice:
        count, batch = len(self.pictures), self.batch if batch is None else batch
        return slice(count * batch // self.batches, count * (batch + 1) // self.batches)

    def _load_next_batch(self) -> bool:
        self.store_batch()
        self.batch, self.began = self.batch + 1, None
        took_a_step, own = self._prepare_batch(), self.pictures[self._rows()] / 255
        filled = own[torch.arange(len(self.canvas.start)) % len(own)]
        self.canvas.begin(filled, stream(self.task.seed, "canvas", self.batch))
        self.optimiser.reset()
        return took_a_step

    def _update(self, errors_of: Callable[[slice], Tensor], progress: float) -> Tensor:
        """One update by the errors of some rows of the canvas, which the ranks divide. Returns their mean."""
        rows = self._rows()
        count, total = rows.stop - rows.start, self.canvas.start.new_zeros(())
        if (own := self.world.rows(count)).start < own.stop:
            (error := errors_of(own).sum()).backward(inputs=self.optimiser.learned)
            total += error.detach().nan_to_num(0, 0, 0) / count
        for layer in self.optimiser.learned:
            layer.grad = torch.zeros_like(layer) if layer.grad is None else layer.grad.nan_to_num_(0, 0, 0)
        self.world.add_up(total, *self.optimiser.gradients())
        self.optimiser.step(cosine(progress, self.settings.final_lr))
        return total
