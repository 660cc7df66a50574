"""Distribution matching (Zhao and Bilen, 2023): equal class means under random networks."""

from dataclasses import dataclass
from typing import final

import torch
from torch import Generator

from boildown.core.contracts import Method, MethodSettings
from boildown.core.recipe import AUGMENTATIONS, Recipe
from boildown.core.settings import setting
from boildown.core.task import Batch, Loss, Task
from boildown.methods.cost import affordable_steps
from boildown.ops.augment import draw_view
from boildown.ops.sharding import Sharing
from boildown.training.pool import ModelPool

_CLASSES_TOGETHER = 10


@dataclass(frozen=True, kw_only=True)
class DMSettings(MethodSettings):
    real_batch: int = setting(32, "Real images of each class in each step.", at_least=1)
    augment: str = setting("dsa", "Augmentation shared by a class's real and synthetic batch.", choices=AUGMENTATIONS)


@final
class DM(Method):
    settings_type, authors_protocol = DMSettings, "dc"
    gives_scores = True

    def __init__(self, settings: DMSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.settings, self.sharing = settings, Sharing.by_class(task, settings.real_batch, _CLASSES_TOGETHER)
        self.groups = self.sharing.groups
        self.pool = ModelPool(Recipe(network=settings.network, width=settings.width), task, size=1, lifetime=0)

    @classmethod
    def fast(cls, task: Task) -> DMSettings:
        return DMSettings(steps=affordable_steps(task, 1500), network="convnet")

    @classmethod
    def paper(cls, task: Task) -> DMSettings:
        return DMSettings(
            steps=20_000,
            network="convnet",
            width=128,
            optimiser="sgd",
            image_lr=10.0 if task.ipc >= 100 else 1.0,
            momentum=0.5,
            final_lr=1.0,
            clamp=False,
            init="random",
            max_examples=0,
            real_batch=256,
        )

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        classes = len(real) // self.settings.real_batch
        views = [draw_view(self.settings.augment, self.task.mirror, 1, rng) for _ in range(classes)]
        ours, theirs = (
            self.sharing.rows(
                self.pool.current.embed,
                torch.cat([view(part) for view, part in zip(views, batch.x.chunk(classes), strict=True)]),
            ).unflatten(0, (classes, -1))
            for batch in (synthetic, real)
        )
        centres = ours.mean(1, keepdim=True)
        wanted = real.weight.view(classes, 1, -1) @ theirs / self.settings.real_batch
        # DM has no loss per example, so distance from the synthetic mean stands in for one.
        scores = theirs.sub_(centres.detach()).norm(dim=2).flatten().square()
        return Loss((centres - wanted).square().sum(), scores)

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        self.pool.redraw(rng)
