"""RFAD (Loo, Hasani, Amini and Rus, 2022): ridge regression on a random-feature estimate of the NNGP kernel."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.contracts import Footprint, Method, MethodSettings, ParameterGroup
from boildown.core.recipe import Recipe
from boildown.core.settings import setting
from boildown.core.task import Batch, Loss, Task
from boildown.methods.cost import affordable_steps
from boildown.ops.ridge import half_squared_errors, platt_errors, ridge_weights
from boildown.ops.sharding import Sharing
from boildown.training.pool import ModelPool


@dataclass(frozen=True, kw_only=True)
class RFADSettings(MethodSettings):
    networks: int = setting(1, "Random networks, redrawn at each step.", at_least=1)
    real_batch: int = setting(256, "Real images in each step.", at_least=1)
    ridge: float = setting(5e-3, "Regulariser, relative to the mean kernel diagonal.", at_least=1e-10)
    platt: bool = setting(True, "Score predictions by cross-entropy at a learned temperature, not squared error.")
    first_scale: float = setting(8.0, "The inverse temperature at the start.", at_least=1e-3)

    def unused(self) -> dict[str, str]:
        return {} if self.platt else {"first_scale": "platt is off"}


@final
class RFAD(Method):
    settings_type = RFADSettings
    learns_labels = fits_kernel = gives_scores = True
    boost_init = "ntk-coreset"

    def __init__(self, settings: RFADSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.settings, self.sharing = settings, Sharing.one_system(task, settings.real_batch, "balanced")
        self.groups = self.sharing.groups
        self.pool = ModelPool(Recipe(network=settings.network, width=settings.width), task, settings.networks, 0)
        self.log_scale = nn.Parameter(torch.tensor(math.log(settings.first_scale)))

    @classmethod
    def default_protocol(cls, preset: str) -> str:
        return "rfad" if preset == "paper" else "quick"

    @classmethod
    def fast(cls, task: Task) -> RFADSettings:
        return RFADSettings(steps=affordable_steps(task, 2400), network="conv-rfad", width=64, image_lr=0.01)

    @classmethod
    def paper(cls, task: Task) -> RFADSettings:
        return RFADSettings(
            steps=100_000,
            network="conv-rfad",
            width=256,
            optimiser="adabelief",
            image_lr=1e-3,
            label_lr=1e-3,
            final_lr=1.0,
            clamp=False,
            init="random",
            max_examples=0,
            networks=8,
            real_batch=5120,
            first_scale=1.0,
        )

    def parameter_groups(self) -> list[ParameterGroup]:
        return [([self.log_scale], 1e-2)] if self.settings.platt else []

    def _features(self, x: Tensor) -> Tensor:
        # Their products are 2 f.f + 0.01: the weight and bias variances of the missing linear head.
        return functional.pad(math.sqrt(2) * self.pool.joint_features(x), (0, 1), value=0.1)

    def predictor(self, synthetic: Batch, rng: Generator) -> Callable[[Tensor], Tensor]:
        support = self.sharing.rows(self._features, synthetic.x)
        weights = ridge_weights(support, synthetic.target, self.settings.ridge)
        return lambda x: torch.cat([self._features(part) @ weights for part in x.split(512)])

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        predicted = self.predictor(synthetic, rng)(real.x)
        if self.settings.platt:
            errors = platt_errors(predicted, real.label, self.log_scale)
        else:
            errors = half_squared_errors(predicted, real.target) / self.task.classes
        return Loss((real.weight * errors).mean(), errors.detach())

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        self.pool.redraw(rng)

    def footprint(self, examples: int) -> Footprint:
        return Footprint(examples, self.settings.networks)
