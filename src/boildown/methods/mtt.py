"""MTT (Cazenavette, Wang, Torralba, Efros and Zhu, 2022): match the training trajectories of experts."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import final

import torch
from torch import Generator, Tensor, nn

from boildown.core.contracts import Method, MethodSettings, ParameterGroup, RealData
from boildown.core.hardware import like
from boildown.core.randomness import below, stream
from boildown.core.recipe import AUGMENTATIONS, Recipe
from boildown.core.settings import setting
from boildown.core.task import Batch, Group, Loss, Task
from boildown.methods.cost import affordable_steps
from boildown.networks.own import require_second_derivatives
from boildown.ops.augment import draw_view
from boildown.training.experts import Expert, Experts
from boildown.training.student import after_training
from boildown.training.trainer import Trainer, shuffled_batches

_EXPERT_SHARE = 0.3  # Of --time.
_LEAST_RATE = 1e-4


@dataclass(frozen=True, kw_only=True)
class MTTSettings(MethodSettings):
    experts: int = setting(8, "Most expert trajectories.", at_least=1)
    steps_per_expert: int = setting(50, "A short run trains one expert for each this many steps.", at_least=1)
    expert_lr: float = setting(0.01, "The experts' SGD rate.", at_least=1e-8)
    expert_batch: int = setting(64, "The experts' batch.", at_least=1)
    interval: int = setting(25, "Expert updates between snapshots; 0 means an epoch.", at_least=0)
    max_start: int = setting(6, "A student starts from one of this many first snapshots.", at_least=1)
    span: int = setting(4, "How many snapshots ahead its goal lies.", at_least=1)
    unroll: int = setting(15, "The student's updates.", at_least=1)
    student_batch: int = setting(100, "The student's largest batch.", at_least=1)
    student_lr: float = setting(0.02, "The student's rate at the start; it is learned.", at_least=_LEAST_RATE)
    rate_lr: float = setting(2e-4, "Step size for the student's rate.", at_least=0)
    augment: str = setting("dsa", "Augmentation for experts and students.", choices=AUGMENTATIONS)


@final
class MTT(Method):
    settings_type, authors_protocol = MTTSettings, "dc"

    def __init__(self, settings: MTTSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.settings, self.groups = settings, [Group(range(task.classes), real=0, split="inside")]
        self.training_recipe = Recipe(
            network=settings.network,
            width=settings.width,
            loss="ce",
            optimiser="sgd",
            lr=settings.expert_lr,
            batch=settings.expert_batch,
            augment=settings.augment,
            flip=task.mirror,
        )
        self.student = Trainer.for_task(self.training_recipe, task, stream(0, "student")).network.train()
        require_second_derivatives(self.student, task.shape)
        self.rate = nn.Parameter(torch.tensor(settings.student_lr))
        self.experts: list[Expert] = []

    @classmethod
    def fast(cls, task: Task) -> MTTSettings:
        return MTTSettings(steps=affordable_steps(task, 300), network="convnet", image_lr=0.06)

    @classmethod
    def paper(cls, task: Task) -> MTTSettings:
        # The authors retune for every result. These are their CIFAR-10 settings, and FreD's for grey data.
        tier = 0 if task.ipc < 5 else 1 if task.ipc < 30 else 2
        return MTTSettings(
            steps=5000,
            network="convnet",
            width=128,
            optimiser="sgd",
            image_lr=(100.0, 100.0, 1000.0)[tier],
            momentum=0.5,
            final_lr=1.0,
            whitening="zca-absolute" if tier < 2 else "none",
            clamp=False,
            init="random",
            max_examples=0,
            experts=100,
            expert_batch=256,
            interval=0,
            max_start=((2, 20, 40) if task.colour else (5, 15, 40))[tier],
            span=2,
            unroll=((50, 30, 30) if task.colour else (50, 60, 30))[tier],
            student_batch=1000,
            student_lr=(0.01, 0.01, 0.001)[tier],
            rate_lr=(1e-7, 1e-5, 1e-5)[tier],
        )

    def _experts(self, real: RealData) -> Experts:
        segments = self.settings.max_start - 1 + self.settings.span  # Later snapshots would never be used.
        return Experts(real, self.task, self.training_recipe, segments, self.settings.interval)

    def _wanted(self, seconds: float | None) -> int:
        """How many experts the run can make use of. Under a time limit, the clock decides."""
        settings = self.settings
        useful = math.ceil(max(1, settings.steps) / settings.steps_per_expert)
        return min(settings.experts, useful) if seconds is None else settings.experts

    def prepare(self, real: RealData, seconds: float | None) -> None:
        self.experts = self._experts(real).gather(self._wanted(seconds), seconds and _EXPERT_SHARE * seconds)

    def rehearse(self, real: RealData, seconds: float | None) -> tuple[float, int]:
        trial, needed, size = self._experts(real).rehearse(self._wanted(seconds))
        self.experts = [trial]
        share = min(1, _EXPERT_SHARE * seconds / needed) if seconds and needed else 1
        return share * needed, round(share * size)

    def parameter_groups(self) -> list[ParameterGroup]:
        return [([self.rate], self.settings.rate_lr)]

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        settings = self.settings
        trajectory = self.experts[below(len(self.experts), rng)]()
        span = min(settings.span, len(trajectory) - 1)
        first = below(len(trajectory) - span, rng)
        start, goal = like(trajectory[first], synthetic.x), like(trajectory[first + span], synthetic.x)
        batches = list(islice(shuffled_batches(len(synthetic), settings.student_batch, True, rng), settings.unroll))
        views = [draw_view(settings.augment, self.task.mirror, len(index), rng) for index in batches]

        def distance(weights: Tensor) -> Tensor:
            return (weights - goal).square().sum() / (start - goal).square().sum().clamp(min=1e-20)

        lessons = list(zip(batches, views, strict=True))
        return Loss(after_training(self.student, start, self.rate, synthetic, lessons, distance, self.task, rng))

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        self.rate.data.clamp_(min=_LEAST_RATE)

    def recipe(self, examples: int) -> Recipe:
        recipe = self.task.protocol.recipe  # The learned rate is one for SGD on cross-entropy.
        return replace(recipe, lr=self.rate.item()) if (recipe.optimiser, recipe.loss) == ("sgd", "ce") else recipe
