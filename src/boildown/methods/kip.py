"""KIP (Nguyen, Chen and Lee, 2021): kernel ridge regression with a fixed kernel, and label solve."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import torch
from torch import Generator, Tensor

from boildown.core.contracts import Footprint, Method, MethodSettings, RealData
from boildown.core.recipe import Recipe
from boildown.core.settings import setting
from boildown.core.task import Batch, Loss, Task
from boildown.methods.cost import affordable_steps
from boildown.ops.kernels import relu_kernels
from boildown.ops.ridge import half_squared_errors, ridge_solve, solve_labels
from boildown.ops.sharding import Sharing
from boildown.training.pool import ModelPool


@dataclass(frozen=True, kw_only=True)
class KIPSettings(MethodSettings):
    kernel: str = setting(
        "conv",
        "The fully connected NTK or NNGP kernel, or that of one random `network`, redrawn at each step.",
        choices=("ntk", "nngp", "conv"),
    )
    depth: int = setting(1, "Hidden layers of the fully connected kernels.", at_least=1)
    real_batch: int = setting(256, "Real images in each step.", at_least=1)
    ridge: float = setting(1e-3, "Regulariser, relative to the mean kernel diagonal.", at_least=1e-10)
    label_solve: bool = setting(False, "End by solving for the best labels in closed form.")

    def unused(self) -> dict[str, str]:
        if self.kernel == "conv":
            return {"depth": "the kernel is a network's"}
        return dict.fromkeys(("width", "precision"), f"the {self.kernel} kernel needs no network")

    @property
    def changes_labels(self) -> bool:
        return self.label_solve or self.label_lr > 0


@final
class KIP(Method):
    settings_type, authors_protocol = KIPSettings, "quick"
    learns_labels = fits_kernel = gives_scores = True
    boost_init = "ntk-coreset"

    def __init__(self, settings: KIPSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.settings, self.sharing = settings, Sharing.one_system(task, settings.real_batch, "balanced")
        self.groups = self.sharing.groups
        network = Recipe(network=settings.network, width=settings.width)
        self.pool = ModelPool(network, task, size=int(settings.kernel == "conv"), lifetime=0)

    @classmethod
    def fast(cls, task: Task) -> KIPSettings:
        return KIPSettings(steps=affordable_steps(task, 2400), image_lr=0.01)

    @classmethod
    def paper(cls, task: Task) -> KIPSettings:
        return KIPSettings(
            steps=300,
            image_lr=0.04,
            final_lr=1.0,
            whitening="none",
            clamp=False,
            init="random",
            max_examples=0,
            kernel="ntk",
            real_batch=5000,
            ridge=1e-6,
        )

    def _embed(self, x: Tensor) -> Tensor:
        return (self.pool.joint_features(x) if self.settings.kernel == "conv" else x.flatten(1)).double()

    def _kernel(self, left: Tensor, right: Tensor) -> Tensor:
        if self.settings.kernel == "conv":
            return left @ right.T
        nngp, ntk = relu_kernels(left, right, self.settings.depth)
        return ntk if self.settings.kernel == "ntk" else nngp

    def predictor(self, synthetic: Batch, rng: Generator) -> Callable[[Tensor], Tensor]:
        support = self.sharing.rows(self._embed, synthetic.x)
        coefficients = ridge_solve(self._kernel(support, support), synthetic.target, self.settings.ridge)
        return lambda x: (self._kernel(self._embed(x), support) @ coefficients).to(x.dtype)

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        errors = half_squared_errors(self.predictor(synthetic, rng)(real.x), real.target) / self.task.classes
        return Loss((real.weight * errors).mean(), errors.detach())

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        self.pool.redraw(rng)

    def footprint(self, examples: int) -> Footprint:
        return Footprint(examples, whole_kernel=True)

    def final_targets(self, synthetic: Batch, real: RealData, rng: Generator) -> Tensor:
        if not self.settings.label_solve:
            return synthetic.target
        support = self._embed(synthetic.x)
        batches = map(real.take, torch.randperm(len(real), generator=rng)[:20_000].split(1000))
        blocks = ((self._kernel(self._embed(batch.x), support), batch.target) for batch in batches)
        return solve_labels(self._kernel(support, support), blocks, self.settings.ridge).to(synthetic.target)
